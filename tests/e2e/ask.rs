//! One task from the command line.

use serde_json::json;

use crate::site::{BREAK, FIX, HANG, MEND, Site, assert_has, one_phase, task, turn, wait_until};

#[test]
fn the_answer_alone_is_on_stdout_and_comes_while_the_turn_goes_on() {
    let steps = format!(
        "{{ say = 'First I look.', {}, {{ say = \"It is \\u001b[2Jfine, key-for-the-scripted-model.\" }}",
        &HANG[1..]
    );
    let site = Site::new("").script(&task(
        &steps.replace("test -e $SITE/go || sleep 600", "until [ -e $SITE/go ]; do sleep 0.02; done"),
    ));
    let running = site
        .spawn_sh("printf '\\xef\\xbb\\xbf{{ a }}\\r\\nb\\r\\n' | $AUTOPILOT ask '/is it fine?' > ../answer");
    wait_until("the first words", || {
        std::fs::read_to_string(site.root.join("answer")).is_ok_and(|it| it == "First I look.\n")
    });
    site.touch("go");
    running.wait().exits(0).says("passed, not verified").says("follow up: autopilot ask --session");
    assert_eq!(site.read("../answer"), "First I look.\n\nIt is fine, [redacted].\n");
    assert_has(&site.conversation(), r"/is it fine?\n\n<context>\n{{ a }}\nb\n</context>");
}

#[test]
fn a_check_is_retried_and_json_tells_all() {
    let script = turn("task", 1, BREAK)
        + &turn("task", 2, &format!("{MEND}, {{ bash = 'touch new' }}, {{ say = 'Mended.' }}"));
    let site = Site::new("").script(&script);
    let mut outcome =
        site.autopilot("ask Fix. --agent debugger --check 'sh test.sh' --run-id r1 --json").exits(0).json();
    let report = site.report();
    assert!(outcome["duration_ms"].take().as_u64() > Some(0) && report["cost_usd"].as_f64() > Some(0.0));
    let expected = json!({
        "schema": 1, "run_id": "r1", "status": "passed", "reason": null, "detail": null, "verified": true,
        "summary": "Mended.", "files_changed": ["new"], "branch": null, "session_id": report["phases"][0]["session_id"],
        "agent": "debugger", "proof": report["proof"]["headline"],
        "checks": [{ "name": "check", "passed": true, "exit_code": 0, "summary": report["phases"][0]["checks"][0]["summary"] }],
        "findings": [], "cautions": outcome["cautions"], "tokens": { "input": 500, "output": 50, "cache_read": 0, "cache_write": 0 },
        "cost_usd": report["cost_usd"], "duration_ms": null,
    });
    assert_eq!(outcome, expected);
    site.autopilot("gate --rerun").exits(0).says("the check `sh test.sh`");
    assert_eq!(site.autopilot("ask Fix. --check false --json").exits(4).json()["checks"][0]["exit_code"], 1);
}

#[test]
fn a_session_is_continued_by_its_id_by_a_runs_or_as_the_last() {
    let site = Site::new("");
    site.autopilot("ask more --continue").exits(2).says("no conversation");
    let first = site.autopilot("ask first --run-id r1 --json").exits(0).json();
    let id = first["session_id"].as_str().unwrap();
    for how in [&format!("--session {id}"), "--session r1", "--continue --agent tester"] {
        let next = site.autopilot(&format!("ask more {how} --json")).exits(0).json();
        assert_eq!((&next["session_id"], &next["tokens"]), (&first["session_id"], &first["tokens"]));
    }
    assert_eq!(site.conversation().matches("(autopilot run").count(), 4);
    let agents = ["", "--agent ''"]
        .map(|how| site.autopilot(&format!("ask more --continue {how} --json")).json()["agent"].clone());
    assert_eq!(json!(agents), json!(["tester", null]));
    site.autopilot("ask more --session r2").exits(2).says("run `r2`");
    site.autopilot("ask more --session 00000000-0000-4000-8000-000000000000")
        .exits(3)
        .says("4000-8000-000000000000");
}

#[test]
fn the_projects_guards_and_budget_hold_and_its_phases_do_not_run() {
    let head = "policy.read_only = ['leap.sh']\nlimits.budget_usd = 0.001\ninputs.needed = {}\npreconditions.programs = ['gone']";
    let site = Site::new(&one_phase(head, "")).script(&task(&format!("{BREAK}, {BREAK}, {BREAK}")));
    site.autopilot("ask Go. --run-id r1").exits(5);
    site.autopilot("resume --budget-usd 1 --reload").exits(1).says("leap.sh");
    assert_eq!(
        (site.sh("git diff --name-only"), site.nodes("attempt.start")),
        (String::new(), vec!["task".into()])
    );
}

#[test]
fn a_conversation_in_a_worktree_builds_on_its_branch_until_that_is_merged() {
    let site = Site::new("").script(&task("{ bash = 'cat $AUTOPILOT_GOAL_FILE >> said; ls > seen' }"));
    site.autopilot("ask a --worktree --run-id r1").exits(0);
    site.autopilot("ask b --continue --run-id r2").exits(0);
    assert_eq!((site.sh("git show autopilot/r2:said"), site.has("said")), ("ab".into(), false));
    site.autopilot("ask x --session r1 --run-id rx").exits(0);
    assert_eq!(site.sh("git show autopilot/rx:said"), "abx");
    site.sh("git merge -q --ff-only autopilot/rx && git merge-base --is-ancestor autopilot/r1 HEAD");
    site.sh("touch later && git add later && git commit -qm later");
    site.autopilot("ask c --continue --run-id r3").exits(0);
    assert_has(&site.sh("git show autopilot/r3:seen"), "later");
}

#[test]
fn the_next_task_answers_for_the_work_of_one_that_failed() {
    for place in ["", "--worktree"] {
        let site = Site::calc().script(&task("{ bash = 'sh $AUTOPILOT_GOAL_FILE' }"));
        let ask = |line: &str, more: &str| {
            site.autopilot(&format!("ask \"{line}\" --check 'sh test.sh' --json {more}"))
        };
        ask(&format!("{FIX}; edit '/doubles/s/test(/test.skip(/' calc.test.mjs"), place).exits(4);
        ask("true", "--continue").exits(4).says("skipped");
        let mended = ask("git checkout calc.test.mjs", "--continue").exits(0).json();
        assert_eq!(
            (&mended["files_changed"], mended["branch"].is_null()),
            (&json!(["calc.mjs"]), place.is_empty())
        );
    }
}
