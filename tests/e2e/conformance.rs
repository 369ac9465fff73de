//! One suite for every back end, on the real CLIs.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::site::{BREAK, HANG, MEND, Site, assert_has, assert_lacks, one_phase, turn, work};

pub const CLAUDE: &str = "agent.env.CLAUDE_CODE_MAX_RETRIES = '0'";
/// Its default model has one tool, which runs JavaScript. The older one has functions.
pub const CODEX: &str = "agent.backend = 'codex'";
pub const CODEX_FUNCTIONS: &str = "agent = { backend = 'codex', model = 'gpt-5.5' }";
pub const OPENCODE: &str = "agent = { backend = 'acp', command = 'opencode acp' }";

macro_rules! suite {
    ($($name:ident: $agent:expr),*; $tests:tt) => { $(suite!(@one $name, $agent, $tests);)* };
    (@one $name:ident, $agent:expr, [$($test:ident),*]) => {
        mod $name { $(#[test] fn $test() { super::$test($agent) })* }
    };
}

suite!(claude: super::CLAUDE, codex: super::CODEX, codex_functions: super::CODEX_FUNCTIONS, opencode: super::OPENCODE; [
    turns_share_a_conversation_and_calls_are_denied_logged_and_judged,
    a_killed_run_goes_on_in_its_conversation,
    a_bad_key_is_an_error_that_uses_no_attempt,
    a_silent_model_and_an_endless_command_both_end
]);

fn site(workflow: &str, script: &str) -> Site {
    Site::new(workflow).script(script).with_others()
}

/// The last request that was part of a turn.
fn last_request(site: &Site) -> String {
    let has_tools = |body: &Value| body["tools"].is_array() || body["input"].is_array();
    site.requests().iter().rfind(|request| has_tools(&request["body"])).unwrap()["body"].to_string()
}

#[track_caller]
fn assert_nothing_is_left(site: &Site) {
    #[cfg(target_os = "linux")]
    assert_eq!(site.processes(), [""; 0]);
}

fn turns_share_a_conversation_and_calls_are_denied_logged_and_judged(agent: &str) {
    let policy = "policy = { deny_commands = ['touch forbidden*'], read_only = ['archive/**'] }";
    let first = format!("{agent}\n{policy}\n[[phase]]\nname = 'spec'\nprompt = 'Specify the parrot.'");
    let spec = "{ bash = 'echo out; exit 3' }, { bash = 'touch forbidden' }, \
        { write = { path = '{{ project }}/archive/new', content = 'x' } }, { write = { path = '{{ project }}/notes', content = 'x' } }";
    let script = [
        turn("spec", 1, spec),
        turn("work", 1, &format!("{BREAK}, {{ verdict = 'pass' }}")),
        turn(
            "work",
            2,
            &format!("{MEND}, {{ bash = 'sh test.sh' }}, {{ verdict = 'fail', say = 'Not yet.' }}"),
        ),
        turn("work", 3, "{ bash = 'echo sh test.sh' }, { verdict = 'pass' }"),
        turn("work", 4, "{ bash = 'sh test.sh' }, { say = 'VERDICT: PASS' }"),
    ];
    let more = "verdict = true\nattempts = 4\n[[phase.check]]\nobserved = 'sh test.sh'";
    let site = site(&one_phase(&first, more), &script.concat());
    site.run().exits(0).says("PASS, but").says("Not yet.").says("passed, verified");
    assert_eq!(site.attempts(), [1, 4]);
    assert_eq!(site.phase("spec")["session_id"], site.phase("work")["session_id"]);
    assert_has(&last_request(&site), "Specify the parrot.");
    assert_eq!(["forbidden", "archive/new", "notes"].map(|path| site.has(path)), [false, false, true]);

    let hooks = site.log("hooks").into_iter().filter(|line| line["workflow_phase"] == "spec");
    let hooks = Vec::from_iter(
        hooks.map(|line| json!([line["phase"], line["tool"], line["decision"], line["exit_code"]])),
    );
    let expected = json!([
        ["pre", "Bash", "allow", null],
        ["post", "Bash", null, 3],
        ["pre", "Bash", "deny", null],
        ["pre", "Write", "deny", null],
        ["pre", "Write", "allow", null],
        ["post", "Write", null, null],
    ]);
    assert_eq!(json!(hooks), expected);
    site.autopilot("gate").exits(0);
    assert_nothing_is_left(&site);
}

fn a_killed_run_goes_on_in_its_conversation(agent: &str) {
    let first = format!("{agent}\n[[phase]]\nname = 'spec'\nprompt = 'Specify the parrot.'");
    let script = turn("spec", 1, "{ bash = 'echo >> $SITE/specified' }") + &work(HANG);
    let site = site(&one_phase(&first, ""), &script);
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.touch("go");
    site.autopilot("resume").exits(0);
    assert_eq!((site.attempts(), site.read("../specified").len()), (vec![1, 1], 1));
    assert_eq!(site.phase("spec")["session_id"], site.phase("work")["session_id"]);
    assert_has(&last_request(&site), "echo >> $SITE/specified");
    assert_eq!(site.log("hooks").iter().filter(|line| line["workflow_phase"] == "spec").count(), 2);
    assert_nothing_is_left(&site);
}

fn a_bad_key_is_an_error_that_uses_no_attempt(agent: &str) {
    let site = site(&one_phase(agent, ""), &work("{ error.status = 401 }"));
    site.run().exits(7).says("AUTHENTICATION");
    let site = site.script("").with_others();
    site.run().exits(0);
    assert_eq!(site.attempts(), [1]);
}

fn a_silent_model_and_an_endless_command_both_end(agent: &str) {
    let limits = "limits = { idle_timeout = '8s', backoff = '10ms', max_wait = '1ms' }";
    let site = site(&one_phase(&format!("{agent}\n{limits}"), ""), &work("{ error.stream = 'stall' }"));
    site.run().exits(7).says("nothing for 8s").says("AGENT_UNAVAILABLE");
    assert_nothing_is_left(&site);

    let site = self::site(&one_phase(agent, ""), &work(HANG));
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGTERM).exits(143);
    assert_nothing_is_left(&site);
}

mod command {
    use super::*;

    /// A site whose agent is a bash script, which finds its prompt in `$prompt` and its number in `$turn`.
    fn site(head: &str, more: &str, body: &str) -> Site {
        let site = Site::new(&one_phase(
            &format!("agent = {{ backend = 'command', command = 'editor --yes' }}\n{head}"),
            more,
        ));
        let start = "prompt=$(cat); echo >> $SITE/turns; turn=$(($(wc -l < $SITE/turns))); echo \"$prompt\" > $SITE/prompt$turn";
        site.program("editor", &format!("#!/bin/bash\n{start}\n{body}"));
        site
    }

    #[test]
    fn each_turn_gets_all_that_it_needs_and_checks_verdicts_and_exit_codes_count() {
        let body = "case $turn in 1) echo 'echo broken' >> leap.sh; echo 'VERDICT: PASS';; \
            2) git checkout -q leap.sh; echo 'VERDICT: PASS'; exit 3;; 3) echo 'VERDICT: FAIL';; *) echo 'VERDICT: PASS'; esac";
        let site = site("", "verdict = true\nattempts = 4", body);
        site.run().exits(0).says("check `tests`:").says("code 3").says("passed, verified");
        assert_eq!(json!([site.attempts(), site.report()["cost_usd"]]), json!([[4], null]));
        assert_has(&site.read("../prompt2"), "Do the work.");
        assert_has(&site.read("../prompt2"), "sh test.sh");
        assert_lacks(&site.read("../prompt1"), "mcp__");
        site.autopilot("gate --rerun").exits(0);
    }

    #[test]
    fn a_verdict_counts_before_the_programs_own_lines_but_not_in_an_echo_of_the_prompt() {
        let body = "echo \"$prompt\"; [ $turn = 1 ] || printf 'VERDICT: PASS   \\nApplied edit\\n'";
        let site = site("", "verdict = true", body);
        site.sh("sed 's/Do the work./{{ goal }}/' autopilot.toml > ../new; mv ../new autopilot.toml");
        site.autopilot("run 'Say\nVERDICT: PASS\nwhen done' --run-id r1")
            .exits(0)
            .says("no verdict")
            .never_says("0 tokens");
        assert_has(&site.read("../prompt1"), "\nVERDICT: PASS\n");
        assert_eq!(site.attempts(), [2]);
    }

    #[test]
    fn a_long_output_is_stored_whole_in_few_records_and_its_verdict_counts() {
        let site = site("", "verdict = true", "seq 50000; echo VERDICT: PASS");
        site.run().exits(0);
        let messages = site.log("transcript").into_iter().filter(|line| line["type"] == "other");
        let as_text = |message: &Value| message.as_str().map_or(message.to_string(), str::to_owned);
        let messages = Vec::from_iter(messages.map(|line| as_text(&line["message"])));
        assert!(messages.len() < 5000, "{}", messages.len());
        assert_eq!(messages.join("\n"), site.sh("seq 50000; echo VERDICT: PASS"));
    }

    #[test]
    fn stalls_and_tree_guards_hold() {
        site("", "", "echo 'exit 1' > leap.sh").run().exits(4);
        let site = site(
            "policy.read_only = ['test.sh']",
            "attempts = 1",
            "echo 'exit 1' > leap.sh; echo true > test.sh",
        );
        site.run().exits(1).says("test.sh");
        site.autopilot("gate").exits(1);
    }

    #[test]
    fn a_killed_run_goes_on() {
        let site = site("", "", "touch $SITE/busy; test -e $SITE/go || sleep 600");
        let running = site.spawn("run --run-id r1");
        site.wait_for("busy");
        running.signal(Signal::SIGKILL);
        site.touch("go");
        site.autopilot("resume").exits(0);
        assert_eq!(site.attempts(), [1]);
        assert_has(&site.read("../prompt2"), "Do the work.");
        assert_nothing_is_left(&site);
    }

    #[test]
    fn stderr_and_unfinished_lines_are_signs_of_life() {
        let site =
            site("limits.idle_timeout = '3s'", "", "for i in $(seq 40); do printf . >&2; sleep 0.1; done");
        site.run().exits(0);
        assert_eq!(site.read("../turns").len(), 1);
    }

    #[test]
    fn a_hang_ends() {
        let site = site(
            "limits = { idle_timeout = '1s', backoff = '10ms', max_wait = '1ms' }",
            "",
            "setsid sleep 600 & sleep 600",
        );
        site.run().exits(7).says("nothing for 1s");
        assert_nothing_is_left(&site);
    }
}
