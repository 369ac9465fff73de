//! The Rust interface, through its examples, each of which is a program of its own.

use nix::sys::signal::Signal;

use crate::site::{BREAK, HANG, MEND, Site, assert_has, call, meet, one_phase, task, turn, wait_until};

#[test]
fn a_task_streams_and_is_held_to_its_check() {
    let script = turn("task", 1, &format!("{BREAK}, {{ say = 'All good.' }}"))
        + &turn("task", 2, &format!("{MEND}, {{ bash = 'touch new' }}, {{ say = 'Mended it.' }}"));
    let site = Site::new("").script(&script);
    let stdout = site.example("ask", &["Do it.", "sh test.sh"]).wait().exits(0).stdout;
    assert_eq!(stdout, "All good.\nMended it.\npassed, verified: true, changed: [\"new\"]\n");
    site.example("ask", &[]).wait().exits(1).says("empty");
}

#[test]
fn a_session_keeps_its_history_from_agent_to_agent() {
    let site = Site::new("").script(&task("{ say = 'Said.' }"));
    let stdout = site.example("session", &["the goal"]).wait().exits(0).stdout;
    let session = stdout.split([' ', ':']).nth(2).unwrap();
    let lines =
        ["architect", "implementer", "code-reviewer"].map(|agent| format!("{agent}, in {session}: Said.\n"));
    assert_eq!(stdout, lines.concat());
    assert_has(&site.conversation(), "in your answer: the goal");
    assert_has(&site.requests().pop().unwrap()["body"]["system"].to_string(), "what is wrong with a change");
    assert_eq!(site.example("session", &["more", session]).wait().exits(0).stdout, stdout);
}

#[test]
fn a_workflow_is_followed_resumed_and_gated() {
    let site =
        Site::new(&one_phase("", "attempts = 1")).script(&(turn("work", 1, BREAK) + &turn("work", 2, MEND)));
    let outcome = site.example("workflow", &[]).wait().exits(0);
    let outcome = outcome.says("work: attempt.start\nwork: attempt.end\nfailed; once more");
    outcome.says("passed, cost by agent: {\"default\":").says("gate passed: true");
}

#[test]
fn tasks_run_side_by_side_each_to_a_branch() {
    let site =
        Site::new("").script(&task(&format!("{{ bash = '{}; cp $AUTOPILOT_GOAL_FILE done' }}", meet(2))));
    let stdout = site.example("parallel", &["one", "", "two"]).wait().exits(0).stdout;
    let branches = stdout.lines().filter_map(|line| line.strip_prefix("passed "));
    assert_eq!(
        Vec::from_iter(branches.map(|branch| site.sh(&format!("git show {branch}:done")))),
        ["one", "two"]
    );
    assert_has(&stdout, "refused: ");
    assert_eq!(site.sh("git status --porcelain"), "");
}

#[test]
fn a_callers_tool_hooks_and_callback_all_apply() {
    let write = |name| format!("{{ write = {{ path = '{{{{ project }}}}/{name}', content = 'x' }} }}");
    let steps = [
        call("price", "count = 3"),
        call("price", "count = 0"),
        write("a.lock"),
        write("a.txt"),
        "{ bash = 'touch b' }".into(),
    ];
    let site = Site::new("").script(&task(&steps.join(",")));
    let stdout = site.example("hooks", &["Go."]).wait().exits(0).stdout;
    let told =
        "mcp__autopilot__price failed: false\nmcp__autopilot__price failed: true\nWrite failed: false\n";
    assert_eq!(stdout, format!("{told}passed: Done.\n"));
    let results = site.results();
    assert_eq!(results[0], (false, "21".into()));
    assert_has(&results[1].1, "`count` is less than the minimum of 1");
    assert_has(&results[2].1, "lock files are not for editing");
    assert_has(&results[4].1, "lets no Bash call through");
    assert_eq!(site.sh("ls a.* b 2>/dev/null || true"), "a.txt");
    assert_eq!(site.sh("grep -c '\"deny\"' e2e-evidence/*/hooks.jsonl"), "2");
    site.autopilot("resume --from task").exits(3).says("own hooks");
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_outlives_a_calling_program_that_is_killed() {
    let site = Site::new("").script(&task(HANG));
    let running = site.example("ask", &["Go."]);
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    wait_until("the end of all processes", || site.processes().is_empty());
    site.touch("go");
    site.autopilot("resume").exits(0);
}
