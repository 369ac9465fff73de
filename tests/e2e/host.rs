//! Driving a plugin, beside other harnesses that go by files on the same machine.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::site::{Site, assert_has, repository, turn, wait_until};

const LOCK: &str = "../home/.claude/locks/shannon-autopilot.lock";
const SESSION: &str = ".shannon/state/autopilot-session.txt";

fn shannon() -> Site {
    let note = |phase, text| {
        format!("{{ write = {{ path = '{{{{ phase.dir }}}}/{phase}.md', content = '{text}' }} }}")
    };
    let script = turn("spec", 1, &note("spec", "Acceptance criteria"))
        + &turn(
            "execute",
            1,
            "{ write = { path = 'archive/old', content = 'x' } }, { bash = 'cp $HOME/.claude/locks/*.lock $SITE/seen' }",
        )
        + &turn("qa", 1, &note("qa", "Nothing."))
        + &turn("validate", 1, "{ bash = 'sh test.sh' }, { verdict = 'pass' }");
    Site::new("").script(&script)
}

#[test]
fn the_shannon_workflow_drives_the_installed_plugin_and_keeps_the_other_harnesses_files() {
    let (site, run) =
        (shannon(), "run 'A goal' --workflow shannon --set claim=none --set 'test=sh test.sh' --run-id");
    site.autopilot(&format!("{run} r1")).exits(3).says("/shannon:plan");
    let plugins = repository().join("fixtures/plugins");
    site.sh(&format!(
        "claude plugin marketplace add {}; claude plugin install shannon@fixtures",
        plugins.display()
    ));
    site.write("../home/.claude/logs/shannon/hooks.jsonl", "{}\n");
    site.autopilot(&format!("{run} r1"))
        .exits(0)
        .says("passed, verified")
        .says("changed  nothing")
        .says("is read-only");

    ["plan", "cook", "validate"]
        .iter()
        .for_each(|name| assert_has(&site.conversation(), &format!("The {name} command got [")));
    let session = json!(site.read(SESSION).trim());
    assert!(
        site.requests()
            .iter()
            .all(|it| it["session"] == session && it["body"]["model"].to_string().contains("opus"))
    );
    assert!(site.read("../seen").starts_with("autopilot run r1") && !site.has(LOCK));
    site.autopilot("resume r1").exits(0);
    let logged = site.read("../home/.claude/logs/shannon/hooks.jsonl");
    assert_eq!(
        Vec::<Value>::from_iter(logged.lines().skip(1).map(|line| line.parse().unwrap())),
        site.log("hooks")
    );

    let first = site.report()["cost_usd"].clone();
    let second = site.autopilot(&format!("{run} r2 --continue --json")).exits(0).json();
    assert_eq!(json!([second["phases"][0]["session_id"], second["cost_usd"]]), json!([session, first]));
    site.write(SESSION, uuid::Uuid::new_v4().to_string());
    site.autopilot(&format!("{run} r3 --continue")).exits(3).says("is not on this machine");
}

fn locking() -> Site {
    Site::new(
        "host.lock_file = '~/.claude/locks/shannon-autopilot.lock'
         phase = [{ name = 'a', run = 'touch $SITE/busy; test -e $SITE/go || sleep 600' }]",
    )
}

#[test]
fn another_programs_lock_file_refuses_the_run_and_stays() {
    let site = locking();
    site.write(LOCK, "");
    site.run().exits(3).says("another program");
    site.autopilot("doctor").exits(3).says("another program");
    assert!(site.has(LOCK) && !site.has("../busy"));
    // As a power cut leaves it.
    site.write(LOCK, "autopilot run r0 (pid 1) #0\n");
    site.touch("go");
    site.run().exits(0);
    assert!(!site.has(LOCK));
}

#[test]
fn our_lock_file_goes_at_any_end() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let site = locking();
        let running = site.spawn("run --run-id r1");
        site.wait_for("busy");
        site.autopilot("run --worktree").exits(3).says("autopilot run r1 (pid");
        running.signal_group(signal);
        wait_until("the lock file to go", || !site.has(LOCK));
    }
}

#[test]
fn the_example_drives_a_plugin_with_one_command_for_each_phase() {
    let site = Site::new(&std::fs::read_to_string(repository().join("examples/plugin.toml")).unwrap());
    let site = site.script(&turn("validate", 1, "{ verdict = 'pass' }"));
    site.sh(&format!(
        "mkdir plugins; cp -R {} plugins",
        repository().join("fixtures/plugins/mine").display()
    ));
    site.autopilot("run Leap --run-id r1 --set 'test=sh test.sh'").exits(0).says("passed, verified");
    for text in [
        "Write the spec for [--run-id r1 Leap]",
        "Build the spec for [--run-id r1]",
        "Validate the work for [--run-id r1]",
    ] {
        assert_has(&site.conversation(), text);
    }
}

#[test]
fn the_session_file_follows_a_conversation_that_is_cleared_in_the_last_turn() {
    let site = Site::new(
        "host.session_file = '../id'\nphase = [{ name = 'a', prompt = 'Hello.' }, { name = 'b', prompt = '/clear' }]",
    );
    site.run().says("never reached the model");
    assert_ne!(site.phase("a")["session_id"], site.phase("b")["session_id"]);
    assert_eq!(site.read("../id").trim(), site.phase("b")["session_id"]);
}
