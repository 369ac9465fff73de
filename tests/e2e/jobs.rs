//! The built-in workflows `fix-issue`, `migrate` and `review`, each with its rehearsal.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::github::Hosted;
use crate::site::{FIX, Site, assert_has, assert_lacks, call, fixture, turn, wait_until};

const FIX_ISSUE: &str = "run '1900 is no leap year' --workflow fix-issue --run-id r1 --set 'test=sh test.sh'";

fn rehearsing(site: &Site, run: &str, script: &str) -> String {
    site.write("../rehearsal.toml", fixture(&format!("scripts/{script}.toml")));
    format!("{run} --rehearse ../rehearsal.toml")
}

#[test]
fn fix_issue_opens_exactly_one_pull_request_even_if_it_is_killed_doing_so() {
    let site = Hosted::new(Site::new(""));
    site.api("maintainer", "POST /test/pause", json!({ "match": "POST .*/pulls" }));
    let running = site.spawn(&(rehearsing(&site, FIX_ISSUE, "fix-issue") + " --in-place"));
    wait_until("the pull request", || !site.pulls().is_empty());
    running.signal(Signal::SIGKILL);
    let url = "http://github.localhost/acme/app/pull/1";
    site.autopilot("resume")
        .exits(0)
        .says("passed, verified")
        .says(url)
        .says("autopilot follow r1")
        .never_says("git merge");
    site.autopilot("resume").exits(0);

    let pull = site.pull_of("r1");
    assert_eq!(
        json!([pull["title"], pull["draft"]]),
        json!(["Follow the Gregorian rule for centuries", false])
    );
    assert_has(pull["body"].as_str().unwrap(), "**proven: ");
    assert_has(pull["body"].as_str().unwrap(), "## Checks\n\n- `sh test.sh`: passed (exit 0)");
    assert_eq!(site.status()["pull_request"]["url"], url);
    site.autopilot("list --verbose").says(url);
    site.autopilot("report").says(url);
    assert_eq!(
        site.sh("git status --short --ignored; git -C ../origin rev-list --count main..autopilot/r1"),
        "1"
    );
    site.sh("git clone -q -b autopilot/r1 ../origin ../clone; cd ../clone; $AUTOPILOT gate --rerun --allow-rehearsal");
}

#[test]
fn fix_issue_puts_an_issue_that_no_test_can_show_to_a_person() {
    let explain = call("explain", "about = 'no_test', reason = 'It is about the manual.'");
    let script = turn("triage", 1, "{ outputs = { needs_change = true, reason = '', title = 'Say more' } }")
        + &turn("reproduce", 1, &explain)
        + &turn("fix", 1, "{ bash = 'echo More. >> README.md' }")
        + &turn("review", 1, "{ verdict = 'pass' }");
    let site = Hosted::new(Site::new("").script(&script));
    site.autopilot(FIX_ISSUE).exits(6).says("It is about the manual.");
    assert_eq!(json!([site.status()["proof"]["review"][0]["kind"], site.pulls()]), json!(["no_test", []]));
    site.sh("$AUTOPILOT approve r1 && $AUTOPILOT resume r1");
    assert_has(site.pull_of("r1")["body"].as_str().unwrap(), "It is about the manual.");
}

#[test]
fn fix_issue_can_be_rehearsed_on_a_copy_with_no_forge() {
    let site = Site::new("");
    site.autopilot(FIX_ISSUE).exits(3).says("no remote `origin`");
    site.autopilot(&(rehearsing(&site, FIX_ISSUE, "fix-issue") + " --set remote="))
        .exits(0)
        .says("passed, verified");
    assert_eq!(json!([site.sh("git branch"), site.worktrees()]), json!(["* main", []]));
}

#[test]
fn fix_issue_says_so_if_there_is_nothing_to_change() {
    let triage = "{ outputs = { needs_change = false, reason = 'It works as intended.', title = '' } }";
    let site = Hosted::new(Site::new("").script(&turn("triage", 1, triage)));
    site.autopilot(FIX_ISSUE).exits(0).says("passed (nothing to change), not verified");
    assert_eq!(
        json!([site.status()["conclusion"], site.sh("git branch"), site.pulls()]),
        json!(["nothing to change", "* main", []])
    );
    site.autopilot("report").says("It works as intended.");
}

#[test]
fn fix_issue_does_not_let_the_fix_delete_the_test_that_failed() {
    let new_test =
        r#"echo 'import { test } from "node:test"; test("reported", () => { throw 1 })' > new.test.mjs"#;
    let script = turn("triage", 1, "{ outputs = { needs_change = true, reason = '', title = 'x' } }")
        + &turn("reproduce", 1, &format!("{{ bash = {} }}", json!(new_test)))
        + &turn("fix", 1, &format!("{{ bash = {} }}", json!(format!("{FIX}; rm new.test.mjs"))));
    let site = Hosted::new(Site::calc().script(&script));
    site.autopilot(FIX_ISSUE).exits(4);
    assert_eq!(site.phase("fix")["checks"][0]["lost_tests"], json!(["reported"]));
}

const MIGRATE: &str = r#"run 'Use $(…)' --workflow migrate --run-id r1 --set 'items=ls jobs/*' --set 'test=sh test.sh'
    --set 'item_test=! grep -q "\`" "$AUTOPILOT_ITEM"'"#;

fn jobs(count: usize) -> Site {
    let site = Site::new("");
    (1..=count).for_each(|n| site.write(&format!("jobs/{n:02}.sh"), format!("echo `echo {n}`\n")));
    site
}

#[test]
fn migrate_does_thirty_items_four_at_a_time_through_kills_and_retries_only_the_one_that_failed() {
    let site = jobs(30);
    site.hang_in_a_merge();
    // Unlike `resume`, this grants no fresh attempts, so the item that fails does so wherever the kills land.
    let run = rehearsing(&site, MIGRATE, "migrate") + " --in-place";
    let running = site.spawn(&run);
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.touch("go");
    let running = site.spawn(&run);
    wait_until("the middle of the fan-out", || site.events("merge.end").len() >= 10);
    running.signal(Signal::SIGKILL);
    site.autopilot(&run).exits(1).says("1 of 30 items failed (jobs/19.sh)");
    let turns = site.events("turn.end").len();
    site.autopilot("resume").exits(0).says("passed, verified").says("30 files");

    assert_eq!(site.sh("cat jobs/* | grep -c '^echo [$](echo [0-9]*)$'"), "30");
    assert_eq!(site.nodes("turn.end")[turns..], ["migrate[jobs/19.sh]", "integrate"]);
    let attempts = BTreeSet::from_iter(
        site.events("turn.end").iter().map(|it| format!("{} {}", it["node"], it["attempt"])),
    );
    assert_eq!(attempts.len(), turns + 2, "an attempt had two turns");
    let in_order = (1..=30).filter(|&n| n != 19).chain([19]).map(|n| format!("migrate[jobs/{n:02}.sh]"));
    assert_eq!(site.nodes("merge.end")[1..], Vec::from_iter(in_order));
    let (mut at_work, mut most) = (BTreeSet::new(), 0);
    for event in
        site.log("events").iter().filter(|event| event["workspace"].as_str().is_some_and(|it| it != "main"))
    {
        match event["event"].as_str().unwrap() {
            "attempt.start" => at_work.insert(event["node"].to_string()),
            "checks.end" => at_work.remove(&event["node"].to_string()),
            _ => continue,
        };
        most = most.max(at_work.len());
    }
    assert_eq!(most, 4);
    site.autopilot("gate --rerun --allow-rehearsal").exits(0);
}

const REVIEW: &str = "run --workflow review --run-id r1";

#[test]
fn review_merges_the_findings_of_fresh_sessions_into_one_verdict_and_survives_a_kill() {
    let slow = "[[turn]]\nphase = 'review[design]'\nsteps = [{ bash = 'test -e $SITE/go || sleep 600' }, { outputs.findings = [] }]";
    let site = Site::new("").script(&(fixture("scripts/review.toml") + slow));
    site.sh("echo 'eval \"$1\"' >> leap.sh; echo brand-new > new.txt");
    let running = site.spawn(REVIEW);
    wait_until("the other reviewers", || site.events("merge.end").len() == 3);
    running.signal(Signal::SIGKILL);
    site.touch("go");
    site.autopilot("resume").exits(1).says("One finding blocks.");

    assert_eq!(site.events("turn.end").len(), 5);
    let distinct = |key: fn(&Value) -> Value| {
        BTreeSet::from_iter(site.requests().iter().map(|it| key(it).to_string())).len()
    };
    assert_eq!(
        distinct(|it| it["session"].clone()),
        distinct(|it| json!([it["session"], it["phase"]])),
        "a session is shared"
    );
    assert_has(&site.conversation_of("review[correctness]"), "+brand-new");
    assert_lacks(&site.conversation_of("review[tests]"), "run as a command");
    for finding in
        ["leap.sh:9 (blocks): The year is run as a command.", "test.sh:1: No test covers the new line."]
    {
        assert_has(&site.conversation_of("verdict"), finding);
    }
    assert_eq!(site.sh("git status --short"), " M leap.sh\n?? e2e-evidence/\n?? new.txt");
}

#[test]
fn review_spends_nothing_on_an_empty_diff() {
    let site = Site::new("");
    site.autopilot(&rehearsing(&site, REVIEW, "review"))
        .exits(0)
        .says("passed (nothing to review)")
        .says("0 tokens");
}

#[test]
fn review_starts_afresh_on_a_tree_that_has_changed() {
    let site = Site::new("").script(&fixture("scripts/review.toml"));
    site.autopilot(REVIEW).exits(0);
    site.write("first", "first-change");
    site.autopilot(REVIEW).exits(1).says("found    leap.sh:9 runs the year");
    site.write("second", "second-change");
    site.autopilot("resume").exits(1);
    assert_has(&site.conversation_of("review[design]"), "+second-change");
}

#[test]
fn review_finds_its_diff_when_another_workflow_runs_it() {
    let script = fixture("scripts/review.toml")
        .replace("phase = \"", "phase = \"inner/")
        .replace("/diff/", "/inner/phases/diff/");
    let site = Site::new("phase = [{ name = 'inner', workflow = 'review' }]").script(&script);
    site.write("new", "brand-new");
    site.run().exits(1);
    let seen = site.conversation_of("inner/review[design]");
    ["in e2e-evidence/r1/inner/phases/diff/files/change.diff", "+brand-new"]
        .iter()
        .for_each(|text| assert_has(&seen, text));
}

#[test]
fn fix_issue_does_not_publish_a_fix_that_only_takes_the_test_back() {
    let script = fixture("scripts/fix-issue.toml")
        .replace("phase = \"fix\"\nattempt = 1", "phase = \"fix\"\nattempt = 9");
    let site = Site::new("").script(
        &(script + &(1..4).map(|n| turn("fix", n, "{ bash = 'git checkout test.sh' }")).collect::<String>()),
    );
    site.autopilot(&format!("{FIX_ISSUE} --set remote=")).exits(4).says("changed in what it checks: test.sh");
}
