//! Watching and steering a run from another terminal.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::conformance::{CLAUDE, CODEX, OPENCODE};
use crate::site::{
    BREAK, HANG, MEND, Site, WAIT, assert_has, assert_lacks, one_phase, turn, wait_until, work,
};

fn listed(site: &Site, flags: &str, field: &str) -> Value {
    let runs = site.autopilot(&format!("list --json {flags}")).exits(0).json();
    runs.as_array().unwrap().iter().map(|run| run[field].clone()).collect()
}

#[test]
fn a_detached_run_outlives_its_terminal_and_can_be_stopped_resumed_and_followed() {
    let site = Site::new(&one_phase("", "")).script(&work(HANG));
    let terminal = site.spawn_sh(
        "echo 'Feed it' | $AUTOPILOT run --detach --goal-file - --run-id r1 > ../id; exec sleep 600",
    );
    site.wait_for("busy");
    wait_until("the id", || site.read("../id") == "r1\n");
    // Not SIGHUP, which the whole suite ignores under `nohup`.
    terminal.signal_group(Signal::SIGKILL);
    assert_eq!(json!([site.status()["status"], site.status()["goal"]]), json!(["running", "Feed it"]));
    site.autopilot("run --detach").exits(3).says("r1");
    let following = site.spawn("logs r1 --follow");

    site.autopilot("stop r1").exits(0).says("interrupted (STOPPED)").says("autopilot resume r1");
    following.wait().exits(0).says("Do the work.").says("(STOPPED)");
    #[cfg(target_os = "linux")]
    wait_until("its processes to end", || site.processes().is_empty());
    site.autopilot("stop r1").exits(0).says("not running");
    assert_has(&site.read(".git/autopilot/runs/r1/detached.log"), "interrupted (STOPPED)");

    site.touch("go");
    assert_eq!(site.autopilot("resume --detach").exits(0).says("on Claude Code").stdout, "r1\n");
    site.autopilot("logs -f").exits(0).says("the run has passed");
    assert_eq!(site.attempts(), [1]);
}

#[test]
fn a_detached_run_is_refused_as_any_other_is() {
    let site = Site::new("[[phase]]\nname = 'a'\npromt = 'x'");
    site.autopilot("run --detach").exits(2).says("promt");
    let site = Site::new(&one_phase("", "")).without_env("ANTHROPIC_API_KEY");
    site.autopilot("run --detach").exits(3);
    assert_eq!(listed(&site, "", "run_id"), json!([]));
}

#[test]
fn a_message_reaches_the_running_turn_or_else_the_next() {
    for (agent, phase) in [(CLAUDE, "first"), (CODEX, "first"), (OPENCODE, "work")] {
        let first = format!("{agent}\n[[phase]]\nname = 'first'\nprompt = 'Go.'");
        let script = turn("first", 1, &format!("{WAIT}, {{ bash = 'true' }}, {{ say = 'All fed.' }}"));
        let site = Site::new(&one_phase(&first, "")).script(&script).with_others();
        let running = site.spawn("run --run-id r1");
        site.wait_for("busy");
        site.autopilot("send r1 'Mind the <parrot>'").exits(0);
        wait_until("the message", || site.status()["messages"][0].is_object());
        site.touch("go");
        running.wait().exits(0);
        let hears = |request: &&Value| request["body"].to_string().contains("Mind the <parrot>");
        assert_eq!(site.requests().iter().find(hears).unwrap()["phase"], phase, "{agent}");
        assert_eq!(
            site.requests().iter().rfind(hears).unwrap()["body"].to_string().matches("Mind the").count(),
            1
        );
        assert_eq!(site.report()["messages"][0]["heard_in"], phase);
        assert_has(&site.read("e2e-evidence/r1/report.html"), "Mind the &lt;parrot&gt;");
        site.autopilot("logs").says("person Mind the <parrot>").says("agent All fed.");
        site.autopilot("send r1 more").exits(3).says("has passed");
    }
}

#[test]
fn a_message_outlives_a_kill_and_holds_no_secret() {
    let site =
        Site::new(&one_phase("policy.secrets = ['PIN']", "")).script(&work(HANG)).env("PIN", "hush-hush");
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    site.autopilot("send r1 First").exits(0);
    wait_until("the message", || site.status()["messages"][0].is_object());
    running.signal(Signal::SIGKILL);
    site.autopilot("send r1 'Second, hush-hush'").exits(0).says("autopilot resume r1");
    site.autopilot("send r1 ' '").exits(2);
    site.spawn_sh("grep -r hush-hush .git/autopilot").wait().exits(1);
    site.touch("go");
    site.autopilot("resume").exits(0);
    let prompt = site.prompts().pop().unwrap();
    assert!(prompt.find("First").unwrap() < prompt.find("Second").unwrap());
}

#[test]
fn the_list_says_which_run_needs_a_person() {
    let site = Site::new("[[phase]]\nname = 'a'\nrun = 'true'");
    site.write("../ask.toml", "[[phase]]\nname = 'a'\napproval = true\nrun = 'true'");
    site.write("../stall.toml", "[[phase]]\nname = 'a'\nattempts = 3\nrun = 'test -e $SITE/mended'");
    site.write("../busy.toml", "[[phase]]\nname = 'a'\nrun = 'touch $SITE/busy; sleep 600'");
    site.autopilot("run --run-id asks --workflow ../ask.toml --label project=x").exits(6);
    site.autopilot("run --run-id stalls --workflow ../stall.toml").exits(4);
    site.autopilot("run --run-id done").exits(0);
    let running = site.spawn("run --run-id busy --workflow ../busy.toml");
    site.wait_for("busy");
    assert_eq!(listed(&site, "", "run_id"), json!(["asks", "stalls", "busy", "done"]));
    assert_eq!(
        listed(&site, "--idle-after 1h", "activity"),
        json!(["waiting_input", "blocked", "active", "exited"])
    );
    assert_eq!(listed(&site, "--idle-after 0s", "activity")[2], "idle");
    running.signal(Signal::SIGKILL);
    assert_eq!(listed(&site, "", "activity")[2], "exited");

    site.touch("mended");
    site.autopilot("label stalls project=x issue=4").exits(0);
    site.autopilot("label asks project=").exits(0);
    assert_eq!(listed(&site, "--label project=x", "status"), json!(["stalled"]));
    site.autopilot("resume stalls").exits(0);
    assert_eq!(listed(&site, "--label project=x", "status"), json!(["passed"]));
    site.autopilot("list --verbose --label issue=4").says("issue=4 project=x").never_says("asks");
}

#[test]
fn branch_pull_request_and_labels_follow_the_agent() {
    let lines = [
        "git branch taken; N=mine; git switch -c \"$N\"",
        "git checkout -b taken 2>&1 | tail -1",
        "git checkout -b bad..name || true",
        "URL=$(gh pr create --fill); echo Made $URL",
        "gh pr merge 9 --squash",
        &format!("{} label $AUTOPILOT_RUN_ID issue=7", crate::site::AUTOPILOT),
    ];
    let site = Site::new(&one_phase("", ""))
        .script(&work(&lines.map(|it| format!("{{ bash = '{it}' }}")).join(",")));
    site.program("gh", "#!/bin/sh\necho https://forge.test/o/r/pull/9");
    site.run().exits(0);
    let run = &site.autopilot("list --json").json()[0];
    assert_eq!(
        json!([run["branch"], run["pull_request"], run["labels"]]),
        json!(["mine", { "url": "https://forge.test/o/r/pull/9", "merged": true, "closed": false, "draft": false }, { "issue": "7" }])
    );
    site.autopilot("list --verbose").says("pull/9 (merged)");

    let site = site.script(&work("{ bash = 'gh pr create --fill' }, { bash = 'gh pr merge 1234' }"));
    site.autopilot("run --run-id r2").exits(0);
    assert_eq!(listed(&site, "", "pull_request")[0]["merged"], false);
}

#[test]
fn logs_are_filtered_and_stay_text() {
    let say = "{ say = \"Fine\\u001b[2J.\\n00:00:00    person Forged\" }";
    let script = turn("work", 1, &format!("{BREAK}, {{ bash = 'exit 3' }}, {say}")) + &turn("work", 2, MEND);
    let site = Site::new(&one_phase("[[phase]]\nname = 'wo'\nrun = 'true'", "")).script(&script);
    site.run().exits(0);
    let all = site.autopilot("logs").exits(0).says("── work, attempt 2").says("✗ check `tests`").stdout;
    assert_lacks(&all, "\u{1b}");
    assert_lacks(&all, "\n00:00:00");
    site.autopilot("logs --phase wo").says("── wo,").never_says("── work");
    site.autopilot("logs --phase wrok").exits(2).says("`work`");
    let calls = site.autopilot("logs --tool bash --json").stdout;
    let kinds = Value::from_iter(
        calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["kind"].clone()),
    );
    assert_eq!(kinds, json!(["call", "call", "failed", "call"]));
}

#[test]
fn a_command_and_a_webhook_are_told_and_their_failure_changes_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let notify = "notify = { command = 'cat >> $SITE/told; exit 9', webhook = '$HOOK' }";
    let site = Site::new(&format!("{notify}\n[[phase]]\nname = 'a'\napproval = true\nrun = 'true'"));
    site.run().exits(3).says("`notify.webhook`");
    let site = site.env("HOOK", &format!("http://{}/hook", listener.local_addr().unwrap()));
    let receiver = std::thread::spawn(move || crate::http::receive(&listener).1);
    let goal = r#"Say "hi" \n <!channel>"#;
    site.autopilot(&format!("run '{goal}' --run-id r1"))
        .exits(6)
        .says("`notify.command` failed: exit 9")
        .never_says("webhook` failed");
    let posted: Value = serde_json::from_slice(&receiver.join().unwrap()).unwrap();
    assert_eq!(
        json!([posted["event"], posted["activity"], posted["summary"]]),
        json!(["waiting", "waiting_input", goal])
    );
    assert_lacks(posted["text"].as_str().unwrap(), "<!channel>");

    site.autopilot("approve r1").exits(0);
    site.autopilot("resume").exits(0).says("`notify.webhook` failed");
    let told = Value::from_iter(
        site.read("../told")
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["status"].clone()),
    );
    assert_eq!(told, json!(["running", "passed"]));
}

#[test]
fn tracing_is_shown_only_when_asked_for() {
    let site = Site::new("[[phase]]\nname = 'a'\nrun = 'true'");
    site.autopilot("run").exits(0).never_says("DEBUG");
    site.autopilot("run -v").exits(0).says("DEBUG");
}

#[test]
fn a_waiting_tool_call_is_answered_from_another_terminal() {
    let steps = work("{ bash = 'mkdir allowed' }, { bash = 'mkdir refused' }, { bash = 'mkdir stopped' }");
    let site = Site::new(&one_phase("policy.permissions = 'ask'", "")).script(&steps);
    let running = site.spawn("run --run-id r1");
    let waiting = |command: &str| {
        let calls = || site.autopilot("status r1 --json").stdout.parse::<Value>().unwrap_or_default();
        wait_until(command, || calls()["waiting_calls"][0]["detail"] == command);
        calls()["waiting_calls"][0]["number"].clone()
    };
    let first = waiting("mkdir allowed");
    assert_eq!(listed(&site, "", "activity"), json!(["waiting_input"]));
    site.autopilot("status r1").says("mkdir allowed").says("autopilot approve r1");
    site.autopilot("approve r1").exits(0).says("mkdir allowed");
    let second = waiting("mkdir refused");
    site.autopilot(&format!("approve r1 --call {first}")).exits(3);
    site.autopilot(&format!("reject r1 --call {second} --note 'Not there'")).exits(0);
    waiting("mkdir stopped");
    site.autopilot("stop r1").exits(0);
    running.wait().exits(143);
    site.autopilot("approve r1").exits(3);
    assert_eq!(["allowed", "refused", "stopped"].map(|name| site.has(name)), [true, false, false]);
    assert_has(&site.conversation(), "Not there");

    site.write("autopilot.toml", one_phase("limits.ask_timeout = '11m'", ""));
    site.autopilot("lint").exits(2).says("ask_timeout");
}

#[test]
fn a_message_that_no_turn_has_heard_is_pointed_out() {
    let site = Site::new(
        "[[phase]]\nname = 'a'\nrun = '$AUTOPILOT send r1 Wait; until $AUTOPILOT logs | grep Wait$; do :; done'",
    );
    site.env("AUTOPILOT", crate::site::AUTOPILOT).run().exits(0).says("message: Wait");
}
