//! Retries, trips round `on_fail`, stalls, and what `resume` grants.

use serde_json::json;

use crate::site::{BREAK, MEND, Site, assert_has, assert_lacks, one_phase, turn, work};

/// A check that fails with the next line of `outputs` each time, and passes once they are used up.
fn failing_with(outputs: &[&str]) -> Site {
    let command = r#"n=$(( $(cat $SITE/n || echo 0) + 1 )); echo $n > $SITE/n; line=$(sed -n ${n}p outputs); [ -z "$line" ] || { eval "echo $line"; exit 1; }"#;
    let site = Site::new(&format!(
        "limits.attempts = 10\n[[phase]]\nname = 'work'\ncheck = [{{ name = 'tests', run = '''exec 2>/dev/null; {command}''' }}]"
    ));
    site.write("outputs", outputs.join("\n"));
    site
}

const JUDGED: &str = "limits.attempts = 5
    [[phase]]\nname = 'execute'\nprompt = 'Build it.'
    [[phase]]\nname = 'qa'\nprompt = 'Poke it.'
    [[phase]]\nname = 'validate'\nprompt = 'Judge it.'\nverdict = true\non_fail = 'execute'\n";

#[test]
fn a_retry_goes_to_the_same_session_and_says_what_failed() {
    let site = Site::new(&one_phase("", "")).script(&(turn("work", 1, BREAK) + &turn("work", 2, MEND)));
    site.run().exits(0);
    let retry = &site.prompts()[1];
    for part in [
        "attempt 2 of phase `work`",
        "Check `tests` failed: exit 1",
        "Command: sh test.sh",
        "FAIL 2023: expected common",
    ] {
        assert_has(retry, part);
    }
    assert_lacks(retry, "Do the work.");
    assert!(site.requests().iter().all(|request| request["session"] == site.phase("work")["session_id"]));
}

#[test]
fn one_failure_under_new_times_pids_and_paths_is_a_stall() {
    let site = failing_with(&["$(date +%FT%T.%N) pid $$ cannot open $(mktemp) after 0.${RANDOM}s"; 9]);
    site.run().exits(4);
    assert_eq!(site.attempts(), [3]);
}

#[test]
fn fewer_failures_each_time_is_progress() {
    let site = failing_with(&["5 failed", "3 failed", "1 failed"]);
    site.run().exits(0);
    assert_eq!(site.attempts(), [4]);
}

#[test]
fn going_round_in_circles_is_a_stall() {
    let site = failing_with(&["A", "B", "C", "A", "B", "C", "A", "B"]);
    site.run().exits(4);
    assert_eq!(site.attempts(), [7]);
}

#[test]
fn resume_grants_fresh_attempts_and_run_does_not() {
    let site = failing_with(&["A"; 7]);
    site.run().exits(4);
    site.run().exits(4);
    assert_eq!(site.attempts(), [3]);
    site.autopilot("resume --run-id r1").exits(4);
    site.autopilot("resume").exits(0);
    assert_eq!(site.attempts(), [8]);
}

#[test]
fn on_fail_takes_the_findings_back_and_runs_all_that_follows_again() {
    let script = turn("validate", 1, "{ verdict = 'fail', findings = ['1900 is still leap'] }")
        + &turn("validate", 2, "{ verdict = 'pass' }");
    let site = Site::new(JUDGED).script(&script);
    site.run().exits(0).says("↩");
    assert_eq!(site.attempts(), [2, 2, 2]);
    let prompts = site.prompts();
    assert_has(&prompts[3], "Phase `validate`");
    assert_has(&prompts[3], "1900 is still leap");
    assert_has(&prompts[4], "Poke it.");
    assert_has(&prompts[5], "Judge it.");
}

#[test]
fn a_trip_uses_an_attempt_of_the_phase_that_failed() {
    let edits = "[[turn]]\nphase = 'execute'\nsteps = [{ bash = 'echo x >> notes' }]\n";
    let vetoes: String = (1..=5)
        .map(|n| turn("validate", n, &format!("{{ verdict = 'fail', findings = ['fault {n}'] }}")))
        .collect();
    let site =
        Site::new(&JUDGED.replace("'Build it.'", "'Build it.'\nattempts = 1")).script(&(vetoes + edits));
    site.run().exits(1).says("phase `validate` failed 5 attempts");
    assert_eq!(json!([site.attempts(), site.phase("execute")["status"]]), json!([[5, 5, 5], "passed"]));
}

#[test]
fn vetoes_are_the_same_if_their_trees_or_their_findings_are() {
    let reworded: String = (1..=5)
        .map(|n| turn("validate", n, &format!("{{ verdict = 'fail', findings = ['wording {n}'] }}")))
        .collect();
    Site::new(JUDGED).script(&reworded).run().exits(4);
    let repeated = "[[turn]]\nphase = 'execute'\nsteps = [{ bash = 'echo x >> notes' }]
        [[turn]]\nphase = 'validate'\nsteps = [{ verdict = 'fail', findings = ['the same'] }]";
    Site::new(JUDGED).script(repeated).run().exits(4);
}

#[test]
fn a_fresh_session_that_is_sent_back_to_gets_its_prompt_too() {
    let script = turn("validate", 1, "{ verdict = 'fail', say = 'not yet' }")
        + &turn("validate", 2, "{ verdict = 'pass' }");
    let site = Site::new(&JUDGED.replace("'Build it.'", "'Build it.'\nsession = 'fresh'")).script(&script);
    site.run().exits(0);
    assert_has(&site.prompts()[3], "Build it.");
    assert_has(&site.prompts()[3], "not yet");
    let history = &site.phase("execute")["history"];
    assert_ne!(history[0]["session_id"], history[1]["session_id"]);
}

#[test]
fn a_turn_that_is_cut_short_uses_an_attempt_and_shows_why() {
    let site = Site::new(&one_phase("agent.max_turns = 1", "")).script(&turn(
        "work",
        1,
        "{ bash = 'true' }, { bash = 'true' }",
    ));
    site.run().exits(0).says("max_turns");
    assert_eq!(site.attempts(), [2]);
}

#[test]
fn a_turn_that_a_hook_stops_is_no_pass() {
    let site = Site::new(&one_phase("", "attempts = 1")).script(&work("{ bash = 'true' }"));
    let hook = json!({ "type": "command", "command": r#"echo '{"continue": false, "stopReason": "enough for today"}'"# });
    site.write(
        ".claude/settings.json",
        json!({ "hooks": { "PostToolUse": [{ "hooks": [hook] }] } }).to_string(),
    );
    site.run().exits(1).says("a PostToolUse hook stopped it: enough for today");
}

#[test]
fn a_command_that_fails_to_expand_is_no_pass() {
    let site = Site::new("[[phase]]\nname = 'work'\nprompt = '/broken'\nattempts = 2");
    site.write(".claude/commands/broken.md", "Look: !`touch made`");
    site.run().exits(1).says("the prompt never reached the model").says("touch made");
    assert!(site.prompts()[1].starts_with("/broken"));
}

#[test]
fn command_phases_run_in_the_order_of_their_needs_and_get_values_as_variables() {
    let workflow = r#"
        inputs.who.default = "nobody"
        [[phase]]
        name = "last"
        needs = ["first"]
        run = 'echo "$AUTOPILOT_PHASE $AUTOPILOT_RUN_ID $AUTOPILOT_INPUT_WHO $AUTOPILOT_LABEL_ISSUE $(cat "$AUTOPILOT_GOAL_FILE")" >> log'
        [[phase]]
        name = "first"
        needs = []
        run = 'echo first >> log; echo x > "$AUTOPILOT_PHASE_DIR/made"'
        check = [{ file = "{{ phase.dir }}/made" }]"#;
    let site = Site::new(workflow).wrap_agent("exit 1").without_env("ANTHROPIC_API_KEY");
    site.autopilot("run '$(touch a) {{ goal }}' --run-id r1 --set 'who=`touch b`' --label issue=7").exits(0);
    assert_eq!(site.read("log"), "first\nlast r1 `touch b` 7 $(touch a) {{ goal }}\n");
    assert_eq!(site.report()["cost_usd"], 0.0);
}

#[test]
fn a_command_that_fails_fails_its_attempt_and_keeps_its_log() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\nattempts = 1\nrun = 'echo no disk; exit 9'\n[[phase]]\nname = 'next'\nrun = 'touch ran'",
    );
    site.run().exits(1).says("exit 9: no disk");
    assert_eq!(site.read("e2e-evidence/r1/work/attempt-1/command.log"), "no disk\n");
    assert_eq!(json!([site.has("ran"), site.phase("next")["status"]]), json!([false, "pending"]));
}

#[test]
fn a_note_for_a_run_that_has_passed_is_refused_unless_a_phase_runs_again() {
    let site = Site::new(&crate::site::shell_agent("", "cat >> $SITE/prompts", ""));
    site.run().exits(0);
    site.autopilot("resume --note canary").exits(2);
    assert_eq!(site.events("run.resume").len(), 0);
    site.autopilot("resume --note canary --from work").exits(0);
    assert_has(&site.read("../prompts"), "canary");
}
