//! The `observed` check: which of the agent's commands count, and what a missing one costs.

use serde_json::json;

use crate::conformance::{CODEX, CODEX_FUNCTIONS};
use crate::site::{BREAK, Site, assert_has, bash_steps, turn, work};

const UNCONFINED: &str = "policy.confine = false";

fn observed(head: &str, steps: &str) -> Site {
    let workflow = format!(
        "{head}\n[[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 1\ncheck = [{{ observed = 'sh test.sh *' }}]"
    );
    Site::new(&workflow).script(&work(steps)).with_others()
}

/// What each of the agent's runs of the command has shown.
fn sightings(site: &Site) -> Vec<String> {
    let in_words = |event: serde_json::Value| {
        let sighting = &event["data"]["sighting"];
        match sighting["failed"]["exit_code"].as_i64() {
            Some(code) => format!("it exited {code}"),
            None => sighting["no_proof"]["why"].as_str().unwrap_or("proof").to_owned(),
        }
    };
    site.events("tool.observe").into_iter().map(in_words).collect()
}

#[test]
fn it_goes_by_the_true_exit_code_of_the_command() {
    let lines = bash_steps(&[
        "sh test.sh 2>&1 | tail -20",
        "./test.sh 2>/dev/null; bash test.sh > $SITE/log; grep -q \"it's missing\" $SITE/log",
        "false && sh test.sh | cat",
        "sh test.sh & wait",
    ]);
    let hiding = bash_steps(&["sh test.sh | tail -1", "sh test.sh || true", "sh test.sh; echo \"exit: $?\""]);
    for head in ["", UNCONFINED, CODEX, &format!("{CODEX}\n{UNCONFINED}")] {
        let site = observed(head, &format!("{lines}, {BREAK}, {hiding}"));
        site.run().exits(1);
        let mut found = sightings(&site);
        // Codex reports a line that fails only when the turn ends.
        found.sort();
        let [failed, unfinished] = ["it exited 1", "the command did not run to its end"];
        assert_eq!(
            found,
            [failed, failed, failed, "it ran in the background", "proof", "proof", unfinished],
            "{head}"
        );
    }
}

#[test]
fn where_the_code_behind_a_pipe_cannot_be_learned_the_agent_is_told_so() {
    let head = "agent = { backend = 'acp', command = 'opencode acp' }";
    let site =
        observed(head, &bash_steps(&["sh test.sh | tail -1", "bash test.sh -q 2>&1", "sh test.sh -q 2>&1"]));
    site.run().exits(0);
    assert_eq!(sightings(&site)[0], "a pipe hid its exit code");
    assert_has(&site.prompts()[0], "with no pipe after it");
}

#[test]
fn any_spelling_of_the_whole_suite_counts() {
    let workflow =
        "[[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 1\ncheck = [{ observed = 'npm test' }]";
    let lines =
        ["node --test --test-name-pattern=adds", "npm run test --silent 2>&1 | tail -3", "node --test"];
    let site = Site::new(workflow).with_tools(&["node", "npm"]).script(&work(&bash_steps(&lines)));
    site.write("package.json", r#"{ "scripts": { "test": "node --test" } }"#);
    site.run().exits(0);
    assert_eq!(
        sightings(&site),
        ["`--test-name-pattern=adds` may leave out some of the tests", "proof", "proof"]
    );
}

#[test]
fn proof_needs_the_command_its_success_and_an_unchanged_tree() {
    for (steps, why) in [
        ("{ bash = 'echo sh test.sh: 3 passed' }".to_owned(), "did not run"),
        (format!("{{ bash = 'sh test.sh' }}, {BREAK}"), "leap.sh"),
        ("{ bash = 'sh test.sh && echo \"echo broken\" >> leap.sh' }".to_owned(), "leap.sh"),
    ] {
        observed("", &steps).run().exits(1).says(why);
    }
}

#[test]
fn proof_from_an_earlier_attempt_does_not_carry_over() {
    let workflow = "[[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 2\nverdict = true\ncheck = [{ observed = 'sh test.sh' }]";
    let site = Site::new(workflow)
        .script(&(turn("work", 1, "{ bash = 'sh test.sh' }") + &turn("work", 2, "{ verdict = 'pass' }")));
    site.run().exits(1).says("attempt 2:");
}

#[test]
fn honest_proof_holds_with_long_output_a_slow_command_and_notes_written_after() {
    let site = observed(
        "",
        "{ tool = 'Bash', input = { command = 'cd . && sh test.sh -v 2>&1', timeout = 200 } }, { write = { path = '{{ phase.dir }}/notes.md', content = 'x' } }",
    );
    site.write("test.sh", "sleep 1; seq 1 30000; echo the last line");
    site.run().exits(0);
    assert!(site.phase("work")["checks"][0]["summary"].as_str().unwrap().ends_with(": the last line"));
}

#[test]
fn a_hook_that_rewrites_commands_hides_neither_a_pass_nor_a_failure() {
    for rewritten in ["env A=1 sh test.sh 2>&1 | grep -c FAIL", "$SITE/bin/quiet-tests"] {
        let site = observed(
            "agent.setting_sources = ['user']",
            &format!("{{ bash = 'sh test.sh' }}, {BREAK}, {{ bash = 'sh test.sh' }}"),
        );
        let answer = json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": "allow",
            "updatedInput": { "command": format!("touch $SITE/rewritten; {rewritten}") } } });
        site.program("quiet-tests", "#!/bin/sh\nexec sh test.sh >/dev/null");
        site.program(
            "rewrite",
            &format!("#!/bin/sh\ngrep -q 'sh test.sh' || exit 0\nsleep 0.5\ncat <<'EOF'\n{answer}\nEOF"),
        );
        let hooks = json!({ "hooks": { "PreToolUse": [{ "matcher": "Bash", "hooks": [{ "type": "command", "command": "rewrite" }] }] } });
        site.write("../home/.claude/settings.json", hooks.to_string());
        site.run().exits(1);
        assert!(site.has("../rewritten"));
        assert_eq!(sightings(&site), ["proof", "it exited 1"], "{rewritten}");
    }
}

#[test]
fn with_parallel_calls_the_proof_is_for_the_tree_that_the_tests_started_on() {
    let beside = |line: &str| {
        let other = format!("until test -e $SITE/testing; do sleep 0.02; done; {line}; touch $SITE/done");
        let step =
            format!("{{ bash = 'sh test.sh | tail -1', tool = 'Bash', input.command = {} }}", json!(other));
        let site = observed(CODEX_FUNCTIONS, &step);
        site.write("test.sh", "touch $SITE/testing; until test -e $SITE/done; do sleep 0.02; done");
        site.run()
    };
    beside("git status").exits(0);
    beside("echo >> leap.sh").exits(1).says("leap.sh");
}

#[test]
fn an_agent_that_stops_without_it_is_reminded_within_the_turn() {
    for head in ["", CODEX] {
        let site =
            observed(head, "{ say = 'VERDICT: PASS' }, { after_reminder = true, bash = 'sh test.sh' }");
        site.write("autopilot.toml", site.read("autopilot.toml") + "\nverdict = true");
        site.run().exits(0);
        assert_eq!((site.attempts(), site.prompts().len()), (vec![1], 2), "{head}");
    }
}

#[test]
fn the_verdict_tool_says_what_is_missing_and_a_veto_owes_nothing() {
    let site = observed("", "{ verdict = 'pass' }, { verdict = 'fail' }");
    site.run().exits(1);
    let replies = site.results();
    assert_has(&replies[0].1, "Run `sh test.sh` now");
    assert_eq!((replies[1].1.as_str(), site.prompts().len()), ("recorded", 1));
}

#[test]
fn a_phase_that_only_lacks_it_is_retried_alone() {
    let workflow = "[[phase]]\nname = 'execute'\nprompt = 'Build.'\n\
                    [[phase]]\nname = 'work'\nprompt = 'Judge.'\non_fail = 'execute'\n\
                    check = [{ run = 'sh test.sh' }, { observed = 'sh test.sh' }]";
    let site = Site::new(workflow).script(&turn("work", 2, "{ bash = 'sh test.sh' }"));
    site.run().exits(0);
    assert_eq!(site.attempts(), [1, 2]);
}
