//! Nothing is lost, nothing is paid twice, and nothing is left running.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::site::{BREAK, HANG, MEND, Site, assert_has, one_phase, turn, wait_until, work};

const JOURNAL: &str = ".git/autopilot/runs/r1/journal.jsonl";
const FAST: &str = "limits.backoff = '10ms'";

fn two_phases() -> String {
    format!("{FAST}\n[[phase]]\nname = 'spec'\nprompt = 'Specify {{{{ goal }}}}.'\n{}", one_phase("", ""))
}

fn asked_in(site: &Site, phase: &str) -> usize {
    site.requests().iter().filter(|request| request["phase"] == phase).count()
}

#[test]
fn after_a_kill_in_mid_turn_resume_goes_on_in_the_same_conversation_and_counts_what_was_spent() {
    let site = Site::new(&two_phases()).script(&work(HANG));
    let running = site.spawn("run it --run-id r1");
    site.wait_for("busy");
    wait_until("the spend to be read", || site.status()["tokens"]["output"] == 20);
    running.signal(Signal::SIGKILL);
    let status = site.status();
    assert_eq!(
        json!([status["status"], status["phases"][1]["status"]]),
        json!(["interrupted", "interrupted"])
    );

    site.touch("go");
    site.autopilot("resume").exits(0);
    assert_eq!((site.attempts(), asked_in(&site, "spec")), (vec![1, 1], 1));
    assert!(site.requests().iter().all(|request| request["session"] == status["phases"][0]["session_id"]));
    assert_has(&site.conversation(), "Specify it.");
    assert_eq!(site.report()["tokens"]["output"], 10 * site.requests().len());
}

#[test]
fn a_turn_that_had_ended_goes_straight_to_its_checks_with_its_proof_and_verdict() {
    let check = "check = [{ observed = 'sh test.sh' }, { run = 'touch cache $SITE/busy; test -e $SITE/go || sleep 600' }]";
    let site = Site::new(&format!("[[phase]]\nname = 'work'\nprompt = 'Go.'\nverdict = true\n{check}"));
    let site = site.script(&work("{ bash = 'sh test.sh' }, { verdict = 'pass' }"));
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.touch("go");
    site.run().exits(0);
    assert_eq!((site.attempts(), site.requests().len()), (vec![1], 3));
}

#[test]
fn ctrl_c_and_sigterm_stop_cleanly() {
    for (signal, code, reason) in [(Signal::SIGINT, 130, "SIGINT"), (Signal::SIGTERM, 143, "SIGTERM")] {
        let site = Site::new(&one_phase("", "")).script(&work(HANG));
        let running = site.spawn("run --run-id r1");
        site.wait_for("busy");
        running.signal_group(signal).exits(code).says("next     autopilot resume r1");
        let report = site.report();
        assert_eq!(
            json!([report["status"], report["reason"], report["tokens"]["output"]]),
            json!(["interrupted", reason, 10])
        );
        #[cfg(target_os = "linux")]
        assert_eq!(site.processes(), [""; 0]);
        site.autopilot("resume").exits(0);
        assert_eq!(site.attempts(), [1]);
    }
}

#[test]
fn ctrl_c_in_a_check_uses_no_attempt_and_leaves_no_by_product_in_the_tree() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\ncheck = [{ run = 'echo $$ > cache; touch $SITE/busy; test -e $SITE/go || sleep 600' }]",
    );
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGINT).exits(130).says("changed  nothing");
    site.touch("go");
    site.run().exits(0);
    assert_eq!(site.attempts(), [1]);
}

#[cfg(target_os = "linux")]
#[test]
fn no_descendant_outlives_a_run_however_it_ends_and_no_bystander_is_harmed() {
    let leave = r#"{ bash = '''nohup sleep 601 >/dev/null 2>&1 & setsid sh -c "trap '' TERM HUP; (setsid sleep 602 &); sleep 603" >/dev/null 2>&1 & sleep 0.2''' }"#;
    for end in ["pass", "kill", "kill the group"] {
        let site =
            Site::new(&one_phase("", "")).script(&work(&format!("{leave}, {HANG}, {{ bash = 'true' }}")));
        let mut bystander = site.spawn_sh("unset SITE; exec sleep 601");
        if end == "pass" {
            site.touch("go");
            site.run().exits(0);
            assert_eq!(site.processes(), [""; 0]);
        } else {
            let running = site.spawn("run --run-id r1");
            site.wait_for("busy");
            assert!(site.processes().contains(&"sleep 602 ".to_owned()));
            let _ = if end == "kill" {
                running.signal(Signal::SIGKILL)
            } else {
                running.signal_group(Signal::SIGKILL)
            };
            wait_until("every process to end", || site.processes().is_empty());
            assert_eq!(site.requests().len(), 2);
        }
        assert!(bystander.is_alive());
    }
}

#[test]
fn what_a_leftover_process_changes_at_the_very_end_is_checked_too() {
    let site = Site::new(&one_phase("", "")).wrap_agent(r#""$REAL" "$@"; echo exit > leap.sh"#);
    site.run().exits(1).says("FINAL_CHECK_FAILED");
}

#[test]
fn an_agent_that_dies_is_restarted_on_the_same_session() {
    let site = Site::new(&two_phases()).wrap_agent(r#"echo $$ > $SITE/agent; exec "$REAL" "$@""#);
    let site = site.script(&work(
        "{ bash = 'test -e $SITE/died || { touch $SITE/died; kill -9 $(cat $SITE/agent); }' }",
    ));
    site.autopilot("run it --run-id r1").exits(0).says("signal 9");
    assert_eq!(site.attempts(), [1, 1]);
    assert_eq!(site.phase("work")["session_id"], site.phase("spec")["session_id"]);
}

#[test]
fn a_session_that_is_gone_is_replaced_by_a_briefed_one() {
    let spec = turn("spec", 1, "{ write = { path = '{{ phase.dir }}/spec.md', content = 'x' } }");
    let site = Site::new(&two_phases().replace("'Do the work.'", "'Do the work.'\nattempts = 1"));
    let site = site.script(&(spec + &turn("work", 1, BREAK) + &turn("work", 2, MEND)));
    site.autopilot("run 'the leap rule' --run-id r1").exits(1);
    site.sh("rm -r $HOME/.claude/projects");
    site.autopilot("resume").exits(0).says("new session");
    for part in [
        "the leap rule",
        "It left spec.md in e2e-evidence/r1/spec/files/",
        "Do the work.",
        "Check `tests` failed",
    ] {
        assert_has(&site.conversation(), part);
    }
    assert_ne!(site.phase("work")["session_id"], site.phase("spec")["session_id"]);
    assert_has(&site.report()["warnings"].to_string(), "new session");
}

#[test]
fn a_session_that_takes_every_process_down_is_given_up() {
    let site = Site::new(&one_phase(FAST, "attempts = 1"))
        .script(&(turn("work", 1, BREAK) + &turn("work", 2, MEND)));
    site.run().exits(1);
    let site = site.wrap_agent(r#"case "$*" in *--resume*) exit 1;; esac; exec "$REAL" "$@""#);
    site.autopilot("resume").exits(0).says("new session");
}

#[test]
fn a_run_resumes_from_every_record_and_repeats_no_finished_command() {
    let site = Site::new(
        "[[phase]]\nname = 'a'\nrun = 'echo a >> $SITE/ran'\ncheck = [{ run = 'true', final = true }]\n[[phase]]\nname = 'b'\nrun = 'echo b >> $SITE/ran'",
    );
    site.run().exits(0);
    let journal = site.read(JOURNAL);
    let lines: Vec<&str> = journal.split_inclusive('\n').collect();
    for whole in 1..lines.len() {
        let kept = lines[..whole].concat();
        site.write(JOURNAL, kept.clone() + &lines[whole][..lines[whole].len() / 2]);
        site.write("../ran", "");
        assert_eq!(site.status()["status"], "interrupted");
        site.autopilot("resume").exits(0).says("passed, verified");
        assert_eq!(
            site.read("../ran"),
            ["a\nb\n", "b\n", ""][kept.matches("command.end").count()],
            "cut after {whole}"
        );
        assert!(site.read(JOURNAL).starts_with(&kept));
    }
}

#[test]
fn damage_before_the_last_record_is_reported_and_nothing_is_overwritten() {
    let site = Site::new("[[phase]]\nname = 'work'\nrun = 'false'");
    site.run().exits(4);
    let (damaged, report) =
        (site.read(JOURNAL).replacen("\"passed\":false", "\"passed\":true ", 1), site.report());
    site.write(JOURNAL, &damaged);
    for command in ["resume", "run --run-id r1", "status", "report"] {
        site.autopilot(command).exits(3).says("line 4");
    }
    assert_eq!((site.read(JOURNAL), site.report()), (damaged, report));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_ends_the_run_and_it_resumes_once_there_is_room() {
    let fill = "{ bash = 'test -e $SITE/filled || { touch $SITE/filled; cat /dev/zero > filler; }' }";
    let site = Site::new(&two_phases())
        .script(&work(&format!("{fill}, {{ bash = 'seq 1 9999' }}, {{ bash = 'true' }}")));
    site.write(".gitignore", "filler");
    site.write(
        "../on-a-small-disk",
        "mkdir ../small; mount -t tmpfs -o size=4m none ../small; cp -a . ../small; cd ../small
        $AUTOPILOT run it --run-id r1 >&2 || echo $?
        $AUTOPILOT status --json | grep -m1 reason
        $AUTOPILOT resume >&2 || echo $?
        rm filler
        $AUTOPILOT resume --json | grep -E '^  .(status|verified)|attempts'",
    );
    let said = site.sh("unshare --map-root-user --mount bash -e ../on-a-small-disk");
    assert_eq!(
        said.replace([' ', '"', ','], ""),
        "7\nreason:DISK\n7\nstatus:passed\nverified:true\nattempts:1\nattempts:1"
    );
    assert_eq!(asked_in(&site, "spec"), 1);
}
