//! What the agent is told to leave is left, and secrets stay out of everything.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::site::{API_KEY, HANG, Site, assert_has, assert_lacks, one_phase, turn, work};

fn guarded(policy: &str, script: &str) -> Site {
    let site = Site::new(&one_phase(&format!("[policy]\n{policy}"), "")).script(script);
    site.write("archive/old.txt", "original\n");
    site
}

fn write(path: &str) -> String {
    format!("{{ write = {{ path = '{path}', content = 'changed' }} }}")
}

fn decisions(site: &Site) -> Vec<Value> {
    site.log("hooks")
        .into_iter()
        .filter(|line| line["phase"] == "pre")
        .map(|line| line["decision"].clone())
        .collect()
}

#[test]
fn read_only_paths_are_denied_through_dots_and_links() {
    let paths = [
        "archive/new.txt",
        "src/../archive/new.txt",
        "door/new.txt",
        "dangling",
        "autopilot.toml.bak",
        ".git/autopilot/x",
    ];
    let site = guarded("read_only = ['archive/**']", &work(&paths.map(write).join(",")));
    site.sh("ln -s archive door; ln -s archive/later.txt dangling");
    site.run().exits(0);
    assert_eq!(decisions(&site), ["deny", "deny", "deny", "deny", "allow", "deny"]);
    assert_eq!(site.log("hooks")[0]["reason"], "`archive/new.txt` is read-only in this run");
    assert_eq!(site.sh("ls archive"), "old.txt");
}

#[test]
fn a_script_that_changes_protected_paths_fails_the_attempt_and_is_undone() {
    let script = turn(
        "work",
        1,
        "{ bash = 'echo mine > archive/old.txt; touch archive/new.txt wanted; echo >> autopilot.toml' }",
    );
    let site = guarded("read_only = ['archive']", &script);
    let workflow = site.read("autopilot.toml");
    site.run().exits(0).says("back: archive/new.txt, archive/old.txt, autopilot.toml");
    assert_eq!(
        (site.attempts(), site.sh("cat archive/*"), site.read("autopilot.toml")),
        (vec![2], "original".to_owned(), workflow)
    );
    assert!(site.has("wanted"));
    let kept = site.events("guard.restore")[0]["data"]["kept"].as_str().unwrap().to_owned();
    assert_eq!(site.sh(&format!("git gc -q --prune=now; git show {kept}:archive/old.txt")), "mine");
}

#[test]
fn a_check_cannot_be_used_to_change_a_read_only_path() {
    let site = guarded(
        "read_only = ['archive/**']",
        &work("{ bash = 'echo \"echo mine > archive/old.txt\" > test.sh' }"),
    );
    site.run().exits(4);
    assert_eq!(site.read("archive/old.txt"), "original\n");
}

#[test]
fn a_stopped_run_puts_paths_back_and_never_undoes_the_users_own_edit() {
    let site = guarded(
        "read_only = ['archive/**']",
        &turn("work", 1, &format!("{{ bash = 'rm archive/old.txt' }}, {HANG}")),
    );
    site.sh("git add archive; git commit -qm archive");
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGINT).exits(130);
    assert_eq!(site.read("archive/old.txt"), "original\n");
    site.write("archive/old.txt", "the user's");
    site.autopilot("resume").exits(0);
    assert_eq!((site.attempts(), site.read("archive/old.txt").as_str()), (vec![2], "the user's"));
}

#[test]
fn the_runs_own_state_survives_the_agent() {
    let site =
        guarded("", &work("{ bash = 'mv .git/autopilot away' }, { bash = 'cd .git; rm -r auto*/runs' }"));
    site.run().exits(0).says("journal");
    assert_eq!(decisions(&site), ["deny", "allow"]);
    site.autopilot("resume").exits(0).says("skipped");
}

#[test]
fn denied_commands_do_not_run_however_they_are_wrapped() {
    let lines = ["deploy now", "true && env A=1 deploy", "echo $(sh -c \"deploy x\")", "echo \"deploy now\""];
    let site = guarded(
        "deny_commands = ['deploy *']",
        &work(&lines.map(|line| format!("{{ bash = '{line}' }}")).join(",")),
    );
    site.program("deploy", "#!/bin/sh\ntouch $SITE/deployed");
    site.run().exits(0).says("`deploy *`");
    assert_eq!(decisions(&site), ["deny", "deny", "deny", "allow"]);
    assert!(!site.has("../deployed"));
}

#[test]
fn the_default_denials_can_be_switched_off() {
    for (policy, ran) in
        [("", false), ("default_denials = ['force_push']", true), ("default_denials = []", true)]
    {
        let site = guarded(policy, &work("{ bash = 'sudo anything' }"));
        site.program("sudo", "#!/bin/sh\ntouch $SITE/ran");
        site.run().exits(0);
        assert_eq!(site.has("../ran"), ran);
    }
}

#[test]
fn a_hook_whose_answer_is_an_error_or_malformed_blocks_the_tool() {
    for spoil in [
        r#"s/"subtype":"success"/"subtype":"error","error":"threw"/"#,
        r#"s/"hookEventName":"PreToolUse",//"#,
    ] {
        let wrapper = format!(
            r#"while IFS= read -r line; do printf '%s\n' "$line" | sed '/hookSpecificOutput/{spoil}'; done | "$REAL" "$@""#
        );
        let site = guarded("", &work("{ bash = 'touch ran' }")).wrap_agent(&wrapper);
        site.run().exits(0);
        assert!(!site.has("ran"));
    }
}

#[test]
fn an_allowlist_lets_through_only_what_it_names() {
    let steps = work("{ bash = 'touch listed' }, { bash = 'mkdir unlisted' }");
    for (mode, why) in [("allowlist", "it is not in `allowed_tools`"), ("ask", "nobody gave it within 1s")] {
        let site = guarded(
            &format!(
                "permissions = '{mode}'\n[agent]\nallowed_tools = ['Bash(touch *)']\n[limits]\nask_timeout = '1s'"
            ),
            &steps,
        );
        site.run().exits(0).says(why);
        assert!(site.has("listed") && !site.has("unlisted"));
        assert_eq!(decisions(&site).last().unwrap(), "deny");
    }
}

#[test]
fn the_clis_own_deny_rules_still_hold_and_are_logged() {
    let site = guarded("[agent]\ndisallowed_tools = ['Bash(touch *)']", &work("{ bash = 'touch ran' }"));
    site.run().exits(0).says("permission rules");
    assert!(!site.has("ran"));
}

#[test]
fn confine_keeps_file_tools_in_the_tree_and_the_added_directories() {
    let read = |path| format!("{{ tool = 'Read', input.file_path = '{path}' }}");
    let steps = [
        write("inside"),
        write("@SITE/home/added/file"),
        write("../home/outside"),
        write("door/outside"),
        read("@SITE/script.toml"),
    ];
    let site = guarded("confine = true\n[agent]\nadd_dirs = ['../home/added']", &work(&steps.join(",")));
    site.sh("ln -s ../home door; mkdir ~/added");
    site.run().exits(0);
    assert_eq!(decisions(&site), ["allow", "allow", "deny", "deny", "deny"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_sandbox_holds_a_command_in_the_tree_and_is_refused_where_it_cannot_be_had() {
    let escape =
        "{ tool = 'Bash', input = { command = 'touch $HOME/escaped', dangerouslyDisableSandbox = true } }";
    let site = guarded(
        "sandbox = true",
        &work(&format!("{{ bash = 'touch inside; touch $HOME/outside' }}, {escape}")),
    );
    site.run().exits(0).says("changed  1 file: inside");
    assert!(!site.has("../home/outside") && !site.has("../home/escaped"));

    site.sh("ln -s $(command -v bash) $SITE/bin");
    let path = site.root.join("bin");
    site.env("PATH", path.to_str().unwrap()).autopilot("run --run-id r2").exits(3).says("bubblewrap");
}

#[test]
fn secrets_reach_no_terminal_and_no_stored_file() {
    let (declared, shaped) = ("hunter2 \"and\" friends", format!("ghp_{}", "a1".repeat(18)));
    let leak = "printf %.5s \"$DEPLOY\"; sleep 0.1; echo \"${DEPLOY#?????} $ANTHROPIC_API_KEY $SHAPED\"";
    let workflow = format!(
        "policy.secrets = ['DEPLOY', 'INLINE']\nagent.env.INLINE = 'written-in-the-workflow'\n[[phase]]\nname = 'work'\nprompt = '{{{{ goal }}}}'\nattempts = 1
        check = [{{ name = 'leak', run = '''{leak}; false''' }}]"
    );
    let steps = format!(
        "{{ say = '{declared}', bash = '''{{ {leak}; echo $INLINE; }} | tee {{{{ phase.dir }}}}/notes''' }}, {{ verdict = 'fail', say = '{declared}' }}"
    );
    let site = Site::new(&workflow).script(&work(&steps)).env("DEPLOY", declared).env("SHAPED", &shaped);
    let printed = site.autopilot(&format!("run 'rotate {shaped}' --run-id r1")).exits(1).all()
        + &site.autopilot("resume").exits(1).all();
    let stored = site.sh("find e2e-evidence .git/autopilot -type f | xargs cat");
    for secret in ["hunter2", "friends", API_KEY, &shaped, "written-in-the-workflow"] {
        assert_lacks(&printed, secret);
        assert_lacks(&stored, secret);
    }
    assert_has(&site.read("e2e-evidence/r1/work/files/notes"), "[redacted] [redacted] [redacted]");
    assert_has(&site.conversation(), "hunter2");
}

#[test]
fn a_short_secret_that_is_also_one_of_the_journals_words_breaks_nothing() {
    let site = guarded("secrets = ['A', 'B', 'C']", &work("{ bash = 'true' }, { verdict = 'pass' }"));
    let site = site.env("A", "pass").env("B", "1").env("C", "work");
    site.run().exits(0);
    assert_eq!(json!([site.status()["status"], site.status()["verified"]]), json!(["passed", true]));
}

#[test]
fn control_characters_from_the_agent_never_reach_the_terminal() {
    let nasty = r"\u001b]0;title\u0007\u001b[2J\u009b2J\r\u202e";
    let steps = format!(
        r#"{{ bash = "printf '\\033[2J' > $'a\\033[2Jb'; echo 'cat a*; false' > test.sh" }}, {{ verdict = "fail", say = "{nasty}" }}, {{ say = "{nasty}" }}"#
    );
    let site = Site::new(&one_phase("", "attempts = 1")).script(&work(&steps));
    let printed = ["run --run-id r1", "status", "status --json", "list", "report"]
        .map(|command| site.autopilot(command).all())
        .concat();
    assert_has(&printed, "FAIL");
    assert_eq!(printed.find(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), None);
}

#[test]
fn a_read_only_path_holds_against_a_new_file_from_a_check_a_late_write_and_going_back() {
    let policy = "read_only = ['archive/**']";
    let site = guarded(policy, &work("{ bash = 'echo \"touch archive/new\" > test.sh' }"));
    site.run().exits(4);
    assert!(!site.has("archive/new"));

    let site = guarded(policy, "").wrap_agent(r#""$REAL" "$@"; echo late > archive/old.txt"#);
    site.run().exits(0).says("put back: archive/old.txt");
    assert_eq!(site.read("archive/old.txt"), "original\n");

    let site =
        guarded(policy, &turn("work", 1, &format!("{{ bash = 'echo mine > archive/old.txt' }}, {HANG}")));
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.autopilot("resume --from work").exits(0);
    assert_eq!(site.read("archive/old.txt"), "original\n");
}

#[test]
fn a_stopped_attempt_leaves_no_secret_in_its_files() {
    let site = guarded(
        "secrets = ['S']",
        &work(&format!("{{ bash = 'echo $S > {{{{ phase.dir }}}}/env' }}, {HANG}")),
    )
    .env("S", "hunter2");
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGTERM).exits(143);
    assert_eq!(site.read("e2e-evidence/r1/work/files/env"), "[redacted]\n");
}

#[test]
fn a_final_check_that_holds_only_by_changing_a_read_only_path_does_not_hold() {
    let workflow = "policy.read_only = ['README.md']\n[[phase]]\nname = 'first'\ncheck = [{ run = 'sh test.sh', final = true }]
        [[phase]]\nname = 'work'\nrun = 'echo \"echo mine > README.md\" > test.sh'";
    Site::new(workflow).run().exits(4).says("results do not count");
}
