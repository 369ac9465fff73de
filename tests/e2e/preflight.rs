//! Mistakes are free: each is refused before the first token, with its cause and its cure.

use nix::sys::signal::Signal;

use crate::site::{HANG, Site, one_phase, repository, work};

#[track_caller]
fn refuses(site: &Site, cause: &str, cure: &str) {
    site.run().exits(3).says(cause).says(cure);
    assert_eq!(site.requests().len(), 0);
    assert!(!site.has("e2e-evidence"));
    assert_eq!(site.autopilot("list --json").exits(0).stdout, "[]\n");
    site.autopilot("doctor").exits(3).says(cause).says(cure);
}

fn plain() -> Site {
    Site::new(&one_phase("", ""))
}

#[test]
fn a_missing_cli() {
    refuses(
        &plain().env("AUTOPILOT_CLAUDE", "/no/such/claude"),
        "`/no/such/claude`, which is not a program",
        "unset it",
    );
    let site = plain();
    site.sh("cd $SITE/bin && ln -s $(command -v bash) bash && rm claude");
    let path = site.root.join("bin");
    refuses(
        &site.env("PATH", path.to_str().unwrap()),
        "`claude` is not on PATH",
        "npm install -g @anthropic-ai/claude-code",
    );
}

#[test]
fn a_cli_that_is_too_old() {
    let site = plain();
    site.program("claude", "#!/bin/sh\necho '2.1.9 (Claude Code)'");
    refuses(&site, "Claude Code 2.1.9, which is too old", "update it");
}

#[test]
fn a_cli_that_does_not_start_or_never_answers() {
    refuses(
        &plain().wrap_agent("echo 'no licence' >&2; exit 9"),
        "exited with code 9: no licence",
        "`claude` starts",
    );
    let site = Site::new(&one_phase("limits.startup_timeout = '3s'", "")).wrap_agent("sleep 600");
    site.run().exits(3).says("within 3s");
}

#[test]
fn no_credentials() {
    refuses(&plain().without_env("ANTHROPIC_API_KEY"), "no credentials", "set ANTHROPIC_API_KEY");
}

#[test]
fn hooks_that_are_disabled_in_any_file_that_applies() {
    let site = plain();
    site.write("../home/.claude/settings.json", "\u{feff}{\r\n\"disableAllHooks\": true\r\n}");
    site.write(".claude/settings.json", r#"{"disableAllHooks": false}"#);
    refuses(&site, "`disableAllHooks` is set in the user's settings", "remove that setting");

    let site = Site::new(&one_phase("agent.setting_sources = ['local']", ""));
    site.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    refuses(&site, "settings.local.json", "remove that setting");
}

#[test]
fn a_settings_file_that_the_cli_cannot_read_is_a_warning() {
    let site = plain();
    site.write(".claude/settings.json", "{ not json");
    site.run().exits(0).says("settings.json").says("settings.json");
}

#[test]
fn a_slash_command_that_did_not_load_even_in_a_late_phase() {
    let plugin = repository().join("fixtures/plugins/mine");
    let with = |command| {
        Site::new(&format!(
            "{}[[phase]]\nname = 'late'\nprompt = '{command}'\nagent.plugins = [{plugin:?}]",
            one_phase("", "")
        ))
    };
    refuses(&with("/mine:sepc now"), "phase `late` uses `/mine:sepc`", "did you mean `/mine:spec`?");
    refuses(&with("/spec"), "uses `/spec`", "did you mean `/mine:spec`?");
}

#[test]
fn a_plugin_or_an_agent_that_did_not_load() {
    refuses(
        &Site::new(&one_phase("agent.plugins = ['gone']", "")),
        "plugin `gone` does not exist",
        "relative to the project",
    );
    let site = Site::new(&one_phase("agent.plugins = ['bad']", ""));
    site.write("bad/.claude-plugin/plugin.json", "{\"name\":");
    refuses(&site, "plugin `bad` did not load", "claude plugin validate bad");
    refuses(
        &Site::new(&one_phase("agent.name = 'code-reviwer'", "")),
        "there is no agent `code-reviwer`",
        "did you mean `code-reviewer`?",
    );
    refuses(
        &Site::new(&one_phase("agent.add_dirs = ['gone']", "")),
        "added directory `gone` does not exist",
        "create it",
    );
}

#[test]
fn all_failed_preconditions_at_once() {
    let head = "[preconditions]\nprograms = ['jqq']\nvariables = ['DB_URL']\nfiles = ['.env']\ncommands = ['echo down; test -e .env']\nclean_tree = true";
    let site = Site::new(&one_phase(head, "")).without_env("ANTHROPIC_API_KEY");
    site.write("stray.txt", "x");
    for cause in [
        "`jqq` is not on PATH",
        "DB_URL is not set",
        ".env is missing",
        "exited 1: down",
        "not committed: stray.txt",
        "no credentials",
    ] {
        refuses(&site, cause, "");
    }
    site.program("jqq", "");
    site.sh("mv stray.txt .env && git add -A && git commit -qm env");
    let site = site.env("DB_URL", "x").env("ANTHROPIC_API_KEY", "some-key-or-other");
    site.autopilot("doctor").exits(0).never_says("✗");
    site.run().exits(0);
}

#[test]
fn a_directory_that_is_no_repository() {
    let site = Site::empty().without_env("ANTHROPIC_API_KEY");
    site.autopilot("run goal").exits(3).says("git init");
    site.autopilot("doctor").exits(3).says("git init").says("no credentials");
    assert!(!site.has(".git"));
}

#[test]
fn a_live_run_holds_the_tree_and_a_dead_one_does_not() {
    let site = plain().script(&work(HANG));
    let first = site.spawn("run --run-id r1");
    site.wait_for("busy");
    let holder = format!("run `r1` (pid {}) is working in this tree", first.pid());
    for command in ["run --run-id r2", "run --run-id r1", "resume", "doctor"] {
        site.autopilot(command).exits(3).says(&holder);
    }
    assert_eq!(site.status()["status"], "running");
    first.signal(Signal::SIGKILL);
    site.touch("go");
    site.autopilot("run --run-id r2").exits(0);
}

#[test]
fn a_lock_file_that_names_another_programs_pid_blocks_nothing_and_harms_nobody() {
    let site = plain();
    let mut bystander = site.spawn_sh("exec sleep 600");
    let holder = format!(r#"{{"run_id":"r1","pid":{}}}"#, bystander.pid());
    site.write(".git/autopilot/trees/main/lock", &holder);
    site.write(".git/autopilot/locks/r1", &holder);
    site.run().exits(0);
    assert!(bystander.is_alive());
}

#[test]
fn the_built_in_workflow_needs_a_goal_and_a_test_command() {
    let site = Site::new("");
    site.autopilot("run --set test=true").exits(2).says("--goal-file");
    site.autopilot("run goal --workflow fix-issue").exits(2).says("--set test=");
    site.autopilot("run goal --set 'test= '").exits(2).says("--set test=");
    site.autopilot("run goal --set tset=true").exits(2).says("`test`?");
    site.write("Makefile", "test:\n\tsh test.sh\n");
    site.autopilot("run goal --dry-run").exits(0).says("test: make test");
    assert_eq!(site.requests().len(), 0);
}

#[test]
fn an_id_that_is_taken_by_another_goal_or_workflow() {
    let site = Site::new("inputs.n.default = 1\n[[phase]]\nname = 'work'\nrun = 'true'");
    site.autopilot("run one --run-id r1").exits(0);
    site.autopilot("run one --run-id r1").exits(0).says("skipped");
    site.autopilot("run two --run-id r1").exits(2).says("another goal");
    site.autopilot("run one --run-id r1 --set n=2").exits(2).says("other inputs");
    site.write("autopilot.toml", "[[phase]]\nname = 'work'\nrun = 'false'");
    site.autopilot("run one --run-id r1").exits(2).says("another workflow");
    site.autopilot("resume r1 --from work").exits(0);
    assert_eq!(site.attempts(), [2]);
}

#[test]
fn an_mcp_server_or_a_test_command_that_cannot_start() {
    refuses(
        &Site::new(&one_phase("agent.mcp_servers.db.command = 'no-such-server'", "")),
        "MCP server `db` did not start",
        "by hand",
    );
    Site::new("").autopilot("run goal --set 'test=pytset -q'").exits(3).says("`pytset`");
}
