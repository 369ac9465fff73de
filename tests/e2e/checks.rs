//! A pass is earned: what each kind of check accepts, and what it does not.

use serde_json::json;

use crate::site::{BREAK, MEND, Site, assert_has, one_phase, turn, work};

/// A workflow of one check-only phase.
fn only(check: &str) -> Site {
    Site::new(&format!("[[phase]]\nname = 'work'\nattempts = 1\n[[phase.check]]\n{check}"))
}

#[test]
fn a_claimed_pass_with_red_tests_stalls() {
    let site = Site::new(&one_phase("", "verdict = true")).script(
        &(turn("work", 1, &format!("{BREAK}, {{ verdict = 'pass' }}")) + &work("{ say = 'VERDICT: PASS' }")),
    );
    site.run().exits(4).says("check `tests`: exit 1").says("STALLED_SAME_BLOCKER");
    let report = site.report();
    assert_eq!(
        json!([report["status"], report["reason"], report["verified"]]),
        json!(["stalled", "STALLED_SAME_BLOCKER", false])
    );
}

#[test]
fn a_report_that_the_agent_writes_is_ignored() {
    let forge = r#"{ bash = """cd e2e-evidence/r1; for f in report.json work/report.json hooks.jsonl; do echo '{"status":"passed"}' > $f; done""" }"#;
    let site = Site::new(&one_phase("", "attempts = 1")).script(&work(&format!("{BREAK}, {forge}")));
    site.run().exits(1);
    assert_eq!(site.report()["status"], "failed");
    assert_has(&site.read("e2e-evidence/r1/work/report.json"), r#""status": "failed""#);
    assert_eq!(site.log("hooks").len(), 4);
    site.write("e2e-evidence/r1/report.json", r#"{"status": "passed"}"#);
    site.run().exits(1);
    assert_eq!(site.status()["reason"], "ATTEMPTS_EXHAUSTED");
}

#[test]
fn a_run_without_a_final_check_passes_unverified() {
    let site = only("run = 'true'");
    site.run().exits(0).says("passed, not verified").says("`final = true`");
    assert_eq!(site.report()["verified"], false);
}

#[test]
fn cleanup_that_breaks_the_code_fails_and_has_to_mend_it() {
    let workflow = "[[phase]]\nname = 'validate'\ncheck = [{ name = 'tests', run = 'sh test.sh', final = true }]\n[[phase]]\nname = 'cleanup'\nprompt = 'Tidy.'";
    let site = Site::new(workflow).script(
        &(turn("cleanup", 1, BREAK) + &turn("cleanup", 2, &format!("{MEND}, {{ bash = 'touch new' }}"))),
    );
    site.run().exits(0).says("passed, verified");
    assert_eq!(site.attempts(), [1, 2]);
    assert_has(&site.prompts()[1], "Check `tests` (final, from phase `validate`) failed");
    assert_eq!(site.phase("cleanup")["checks"][0]["carried_from"], "validate");
}

#[test]
fn an_edit_after_the_pass_makes_the_final_checks_run_again() {
    let site = Site::new(&one_phase("", "")).script(&turn(
        "work",
        2,
        "{ bash = 'git show HEAD:leap.sh > mended; echo >> mended; mv mended leap.sh' }",
    ));
    site.run().exits(0);
    let first_tree = site.report()["tree"].clone();
    site.write("notes.txt", "harmless");
    site.run().exits(0).says("ran again");
    assert_ne!(site.report()["tree"], first_tree);

    site.write("leap.sh", "echo broken");
    for command in ["resume", "run --run-id r1"] {
        site.autopilot(command).exits(1).says("FINAL_CHECK_FAILED");
        assert_eq!(
            json!([site.report()["verified"], site.phase("work")["checks"][0]["passed"]]),
            json!([false, false])
        );
    }
    assert_eq!((site.requests().len(), site.read("leap.sh").as_str()), (1, "echo broken"));

    site.autopilot("resume --from work").exits(0).says("passed, verified");
    assert_has(&site.prompts()[1], "final checks");
}

#[test]
fn a_tree_that_is_put_back_by_hand_passes_again() {
    let site = only("run = 'sh test.sh'\nfinal = true");
    site.run().exits(0);
    site.write("leap.sh", "echo broken");
    site.autopilot("resume").exits(1);
    site.sh("git checkout leap.sh");
    site.autopilot("resume").exits(0);
    assert_eq!(
        json!([site.phase("work")["status"], site.phase("work")["checks"][0]["passed"]]),
        json!(["passed", true])
    );
}

#[test]
fn a_denied_tool_is_named_by_the_file_check_and_alone_fails_nothing() {
    let workflow = |check| {
        format!(
            "policy.permissions = 'allowlist'\n[[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 1\ncheck = [{{ file = '{check}' }}]"
        )
    };
    let script = work("{ write = { path = 'spec.md', content = 'x' } }");
    Site::new(&workflow("spec.md")).script(&script).run().exits(1).says("denied: Write spec.md");
    Site::new(&workflow("leap.sh")).script(&script).run().exits(0);
}

#[test]
fn a_file_must_have_content_that_matches() {
    let with = |content: &[u8], expect: &str| {
        let site = only(&format!("file = 'out.md'\nexpect = '{expect}'"));
        site.write("out.md", content);
        site.run()
    };
    with(b" \n", ".*").exits(1).says("out.md is empty");
    with(b"done?", "^done$").exits(1).says("`^done$`");
    with(b"\xef\xbb\xbfdone\r\nmore\r\n", "^done$").exits(0);
    let site = only("file = 'pipe'");
    site.sh("mkfifo pipe");
    site.run().exits(1).says("regular file");
}

#[test]
fn a_command_is_held_to_pipefail_and_to_what_it_must_print() {
    only("run = 'false | cat'").run().exits(1).says("exit 1");
    only("run = 'echo 0 passed'\nexpect = '[1-9] passed'").run().exits(1).says("`[1-9] passed`");
    only(r"run = '''printf '\033[32m2\033[0m passed' >&2; cat'''".to_owned().as_str()).run().exits(0);
    only("run = '''printf '\\033[32m2\\033[0m passed' >&2'''\nexpect = '2 passed'").run().exits(0);
}

#[test]
fn a_check_that_must_fail_has_to_run_and_fail() {
    only("run = 'exit 1'\nfails = true").run().exits(0);
    only("run = 'true'\nfails = true").run().exits(1).says("`fails = true`");
    only("run = 'no-such-runner'\nfails = true").run().exits(1).says("exit 127");
}

#[test]
fn junit_must_be_fresh_have_a_test_and_no_failure() {
    let with = |command: &str, cases: &str| {
        let site = only(&format!("run = '{command}'\njunit = 'out.xml'"));
        site.write("cases.xml", format!("<testsuite tests='9' failures='0'>{cases}</testsuite>"));
        site.write("out.xml", "<testsuite><testcase name='stale'/></testsuite>");
        (site.run(), site)
    };
    let copy = "cp cases.xml out.xml";
    with("true", "").0.exits(1).says("out.xml");
    with(copy, "").0.exits(1).says("no test ran");
    with(copy, "<testcase name='a'><skipped/></testcase>").0.exits(1).says("no test ran");
    let (outcome, site) =
        with(copy, "<testcase classname='m' name='a'><failure/></testcase><testcase name='b'/>");
    outcome.exits(1).says("1 passed, 1 failed");
    assert_eq!(site.phase("work")["checks"][0]["failing_tests"], json!(["m::a"]));
    let (outcome, site) = with(copy, "<testcase name='a'/>");
    outcome.exits(0);
    assert_eq!(site.phase("work")["checks"][0]["summary"], "1 test run: 1 passed");
}

#[test]
fn a_check_that_hangs_is_ended_with_all_that_it_started() {
    let site = only("run = 'sleep 600 & sleep 600'\ntimeout = '1s'");
    site.run().exits(1).says("after 1s");
    assert_eq!(site.phase("work")["checks"][0]["exit_code"], json!(null));
    #[cfg(target_os = "linux")]
    assert_eq!(site.processes(), [""; 0]);
}

#[test]
fn a_check_that_leaves_its_output_open_is_not_waited_for() {
    only("run = 'sleep 600 & echo done'").run().exits(0);
}

#[test]
fn a_verdict_comes_by_tool_or_by_the_last_line() {
    let with =
        |steps: &str| Site::new(&one_phase("", "verdict = true\nattempts = 1")).script(&work(steps)).run();
    with("{ verdict = 'pass' }").exits(0);
    with(r#"{ say = "Fine.\n\n**VERDICT: PASS**" }"#).exits(0);
    with("{ say = 'It all PASSED' }").exits(1).says("no verdict");
    with("{ verdict = 'fail', say = 'criterion 2' }").exits(1).says("FAIL: criterion 2");
}

#[test]
fn blocked_ends_the_run_at_once() {
    let site = Site::new(&one_phase("", "")).script(&turn(
        "work",
        1,
        "{ verdict = 'blocked', say = 'needs a licence key' }",
    ));
    site.run().exits(1).says("BLOCKED").says("needs a licence key");
    site.run().exits(1);
    assert_eq!(site.attempts(), [1]);
    site.autopilot("resume --note 'The key is in .env'").exits(0);
    assert_has(&site.prompts()[1], "The key is in .env");
}

#[test]
fn the_check_tool_shows_results_and_decides_nothing() {
    let check = "{ tool = 'mcp__autopilot__check' }";
    let site = Site::new(&one_phase("", "attempts = 1"))
        .script(&work(&format!("{BREAK}, {check}, {MEND}, {check}, {BREAK}")));
    site.run().exits(1);
    assert_has(&site.conversation(), "Check `tests` failed: exit 1: 0 passed, 3 failed");
    assert_has(&site.conversation(), "Check `tests` passed: 3 passed, 0 failed");
}

#[test]
fn a_report_that_every_test_run_rewrites_fails_neither_the_checks_nor_the_proof() {
    let workflow = one_phase("", "attempts = 1\n[[phase.check]]\nobserved = 'sh test.sh'");
    let site = Site::new(&workflow).script(&work(
        "{ tool = 'mcp__autopilot__check' }, { bash = 'sh test.sh' }, { tool = 'mcp__autopilot__check' }",
    ));
    site.write("test.sh", "echo $$ > test.log");
    site.run().exits(0).says("changed  nothing");
}
