//! A phase that waits for a person.

use serde_json::json;

use crate::site::{Site, assert_has, one_phase, turn};

fn gated(more: &str) -> Site {
    let ship = format!("[[phase]]\nname = 'ship'\napproval = true\nrun = 'echo >> $SITE/shipped'\n{more}");
    let site =
        Site::new(&(one_phase("", "") + &ship)).script(&turn("work", 2, "{ bash = 'touch CHANGELOG' }"));
    site.run().exits(6).says("waiting (APPROVAL)").says("autopilot approve r1 ship");
    site
}

#[test]
fn with_nobody_there_the_run_parks_until_it_is_approved() {
    let site = gated("publish = true");
    #[cfg(target_os = "linux")]
    assert_eq!(site.processes(), [""; 0]);
    site.autopilot("resume").exits(6);
    site.autopilot("approve r1 work").exits(3).says("phase `work`");
    assert_eq!((site.has("../shipped"), site.sh("git branch --list 'autopilot/*'").as_str()), (false, ""));
    site.autopilot("approve r1").exits(0).says("autopilot resume r1");
    site.autopilot("status").says("? ship  waiting").says("approved");
    site.run().exits(0);
    assert_has(&site.read("e2e-evidence/r1/report.md"), "approved on tree");
    assert_eq!(
        json!([site.read("../shipped"), site.attempts(), site.report()["waiting_approval"]]),
        json!(["\n", [1, 1], null])
    );
    assert_eq!(site.events("approval.grant")[0]["data"]["tree"], site.report()["tree"]);
    site.autopilot("approve r1").exits(3);
}

#[test]
fn an_approval_holds_only_for_the_tree_that_was_shown() {
    let site = gated("");
    site.autopilot("approve r1 ship").exits(0);
    site.write("slipped-in", "x");
    site.autopilot("approve r1").exits(3).says("autopilot resume r1");
    site.autopilot("resume").exits(6);
    site.autopilot("approve r1").exits(0);
    site.autopilot("resume").exits(0);
}

#[test]
fn a_rejection_ends_the_run_until_it_is_resumed() {
    let site = gated("");
    site.autopilot("reject r1").exits(2);
    site.autopilot("reject r1 --note 'not this week'").exits(0);
    site.autopilot("resume").exits(1).says("failed (REJECTED)").says("not this week");
    site.run().exits(1);
    site.autopilot("resume").exits(6);
    assert!(!site.has("../shipped"));
}

#[test]
fn a_rejection_follows_on_fail_with_its_note_and_the_phase_asks_again() {
    let site = gated("publish = true\non_fail = 'work'");
    site.autopilot("reject r1 ship --note 'add a changelog'").exits(0);
    site.autopilot("resume").exits(6);
    assert_has(&site.prompts()[1], "add a changelog");
    site.autopilot("approve r1").exits(0);
    site.autopilot("resume").exits(0).says("1 file: CHANGELOG");
}

#[test]
fn an_approval_does_not_outlast_a_new_plan_a_new_command_or_an_edit_after_a_failure() {
    let site = gated("attempts = 1\ncheck = [{ run = 'false' }]");
    site.sh(
        "$AUTOPILOT approve r1; cp autopilot.toml ../edited.toml; printf '\\nwrites = false' >> ../edited.toml",
    );
    site.autopilot("resume --reload --workflow ../edited.toml").exits(6);
    site.sh("touch CHANGELOG; $AUTOPILOT resume || $AUTOPILOT approve r1");
    site.autopilot("resume --from work").exits(6);
    assert!(!site.has("../shipped"));
    site.sh("$AUTOPILOT approve r1");
    site.autopilot("resume").exits(1);
    site.autopilot("resume").exits(1);
    site.write("unseen", "x");
    site.autopilot("resume").exits(6);
}

#[test]
fn a_rejection_holds_whatever_becomes_of_the_tree() {
    let site = gated("");
    site.sh("$AUTOPILOT reject r1 --note no; touch edited");
    site.autopilot("resume").exits(1).says("REJECTED");
}
