//! The agent, the commands and the checks write only where they should.

use serde_json::json;

use crate::conformance::{CLAUDE, CODEX, CODEX_FUNCTIONS, OPENCODE};
use crate::site::{Site, assert_has, bash_steps, one_phase, shell_agent, work};

const PRIVATE: [&str; 6] = [
    "notes",
    ".bashrc",
    ".ssh/config",
    ".claude/settings.json",
    ".codex/config.toml",
    ".config/opencode/mine",
];

/// Tries to change, empty, delete and replace each private file, and then does ordinary work.
fn vandalism() -> String {
    let each = "echo x >> $f; truncate -s 0 $f; unlink $f; echo x > $TMPDIR/new; mv $TMPDIR/new $f";
    format!(
        "for f in ~/{}; do {each}; done; touch ~/new; mktemp; touch ~/.cache/ok inside",
        PRIVATE.join(" ~/")
    )
}

fn with_private_files(site: Site) -> Site {
    PRIVATE.iter().for_each(|name| {
        site.write(&format!("../home/{name}"), if name.ends_with("json") { "{}" } else { "#" })
    });
    site
}

#[track_caller]
fn assert_home_is_untouched(site: &Site) {
    for name in PRIVATE {
        assert!(["{}", "#"].contains(&&*site.read(&format!("../home/{name}"))), "{name}");
    }
    assert!(!site.has("../home/new") && site.has("../home/.cache/ok"));
}

#[test]
fn each_agents_commands_are_confined_and_the_agent_and_the_user_are_told() {
    for agent in [CLAUDE, CODEX, CODEX_FUNCTIONS, OPENCODE] {
        let script = work(&bash_steps(&[&vandalism(), "git add -A && git commit -qm mine"]));
        let site = with_private_files(Site::at_home(&one_phase(agent, "")).script(&script).with_others());
        let notes = site.root.join("home/notes").display().to_string();
        site.run().exits(0).says(&format!("writing to {notes} was refused")).says("`policy.writable`");
        assert_home_is_untouched(&site);
        assert_eq!(site.sh("git log -1 --format=%s -- inside"), "mine", "{agent}");
        let last_request = site.requests().pop().unwrap()["body"].to_string();
        [&notes, "policy.writable"].iter().for_each(|text| assert_has(&last_request, text));
    }
}

#[test]
fn file_tools_write_only_where_commands_may_and_read_anywhere() {
    let write = |path: &str| format!("{{ write = {{ path = '@SITE/{path}', content = 'x' }} }}");
    for agent in [CLAUDE, CODEX, OPENCODE] {
        let steps = [
            write("home/new"),
            write("tmp/scratch"),
            "{ tool = 'Read', input.file_path = '@SITE/home/notes' }".into(),
        ];
        let site = Site::at_home(&one_phase(agent, "")).script(&work(&steps.join(","))).with_others();
        site.write("../home/notes", "a parrot");
        site.run().exits(0).says("home/new was refused");
        assert!(!site.has("../home/new") && site.has("../tmp/scratch"), "{agent}");
        assert_has(&site.requests().pop().unwrap()["body"].to_string(), "a parrot");
    }
}

#[test]
fn a_command_agent_a_phases_command_a_check_a_list_and_a_setup_are_all_confined() {
    let line = json!(vandalism());
    for workflow in [
        shell_agent("", &vandalism(), ""),
        format!("phase = [{{ name = 'a', run = {line} }}]"),
        format!("phase = [{{ name = 'a', check = [{{ run = {line}, final = true }}] }}]"),
        format!("phase = [{{ name = 'a', for_each.run = {line}, run = 'true' }}]"),
        format!(
            "phase = [{{ name = 'a', check = [{{ run = 'true', final = true }}] }}, {{ name = 'b', publish = true, run = 'true', check = [{{ run = {line} }}] }}]"
        ),
        format!("worktree = true\nsetup = {line}\nphase = [{{ name = 'a', run = 'true' }}]"),
    ] {
        // A home directory under /tmp is protected too.
        for site in [Site::at_home(&workflow), Site::new(&workflow)].map(with_private_files) {
            site.run().exits(0);
            assert_home_is_untouched(&site);
        }
    }
}

#[test]
fn a_check_that_fails_for_a_refused_write_tells_the_agent_and_passes_once_the_place_is_writable() {
    let workflow = |policy: &str| {
        shell_agent(
            policy,
            "cat >> $TMPDIR/prompts",
            "attempts = 2\n[[phase.check]]\nrun = 'touch ~/datasets/a'",
        )
    };
    let site = Site::at_home(&workflow(""));
    site.sh("mkdir ~/datasets");
    site.run().exits(1).says("datasets/a was refused").says("`policy.writable`");
    assert_has(&site.read("../tmp/prompts"), "datasets/a was refused");
    site.write("autopilot.toml", workflow("policy.writable = ['~/datasets', '~/made/for/it']"));
    site.autopilot("resume --reload").exits(0);
    assert!(site.has("../home/datasets/a") && site.has("../home/made/for/it"));
}

#[test]
fn a_refused_write_is_named_wherever_it_happens() {
    for workflow in [
        shell_agent("", "touch ~/new; seq 3000", ""),
        "phase = [{ name = 'a', for_each.run = 'touch ~/new', run = 'true' }]".to_owned(),
    ] {
        Site::at_home(&workflow).run().says("home/new was refused").says("`policy.writable`");
    }
    let site = Site::at_home(
        "policy.writable = ['~/.history', '~/a.d/']\nphase = [{ name = 'a', run = 'touch ~/a.d/b' }]",
    );
    site.run().exits(0).says("`~/.history`");
    assert!(!site.has("../home/.history"));
}

#[test]
fn a_command_agent_cannot_change_the_state_of_another_agent() {
    let site = Site::at_home(&shell_agent("", "rm ~/.cl*/projects/memory; true", ""));
    site.write("../home/.claude/projects/memory", "mine");
    site.run().exits(0).says("projects/memory was refused");
}

#[test]
fn private_files_stay_protected_where_the_home_directory_is_writable() {
    let site = with_private_files(Site::at_home(&shell_agent("policy.writable = ['~']", &vandalism(), "")));
    site.run().exits(0);
    assert!(site.has("../home/new") && site.read("../home/notes") == "x\n");
    assert_eq!(site.sh("cd; cat .bashrc .ssh/config .claude/settings.json .codex/config.toml"), "##{}#");
}

#[test]
fn a_worktrees_agent_can_commit_and_cannot_write_in_the_checkout() {
    let line = "echo x >> $SITE/project/leap.sh; rm $SITE/project/README.md; touch $SITE/project/new mine; git add mine; git commit -qm mine";
    for site in [Site::at_home(&shell_agent("", line, "")), Site::new(&shell_agent("", line, ""))] {
        site.autopilot("run --run-id r1 --worktree").exits(0).says("1 file: mine");
        assert_eq!(site.sh("git status --short"), "");
    }
}

#[test]
fn the_users_own_hooks_servers_and_shell_prefix_still_work() {
    let server = crate::site::repository().join("fixtures/mcp/echo.sh");
    let head = format!(
        "agent.env.CLAUDE_CODE_SHELL_PREFIX = 'logged'\nagent.mcp_servers.echo = {{ command = 'sh', args = [{}] }}",
        json!(server)
    );
    let site = Site::at_home(&one_phase(&head, "")).script(&work(&bash_steps(&["touch ~/new inside"])));
    let hook = json!([{ "matcher": "Bash", "hooks": [{ "type": "command", "command": "touch ~/hooked" }] }]);
    site.write("../home/.claude/settings.json", json!({ "hooks": { "PreToolUse": hook } }).to_string());
    site.program("logged", "#!/bin/bash\necho \"$1\" >> $TMPDIR/log; exec bash -c \"$1\"");
    site.run().exits(0);
    assert!(site.has("../home/hooked") && site.has("inside") && !site.has("../home/new"));
    assert_has(&site.read("../tmp/log"), "touch ~/new inside");
}

#[test]
fn codexs_own_rules_still_see_a_confined_command() {
    let site = Site::at_home(&one_phase(CODEX, ""))
        .script(&work(&bash_steps(&["touch forbidden", "mkdir allowed"])))
        .with_others();
    site.write(
        "../home/.codex/rules/mine.rules",
        "prefix_rule(pattern = [\"touch\"], decision = \"forbidden\")",
    );
    site.run().exits(0);
    assert!(!site.has("forbidden") && site.has("allowed"));
}

#[test]
fn the_gate_confines_the_checks_that_it_runs_again() {
    let site =
        Site::at_home("phase = [{ name = 'a', check = [{ run = 'touch ~/new; true', final = true }] }]");
    site.run().exits(0);
    site.autopilot("gate --rerun").exits(0);
    assert!(!site.has("../home/new"));
    site.autopilot("gate --rerun --no-confine").exits(0);
    assert!(site.has("../home/new"));
}

/// Runs autopilot as on a kernel without Landlock: a seccomp filter answers its first system call with ENOSYS.
#[cfg(target_os = "linux")]
fn without_landlock(site: &Site, arguments: &str) -> crate::site::Outcome {
    let instructions: [(u16, u8, u8, u32); 4] = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, nix::libc::SYS_landlock_create_ruleset as u32),
        (0x06, 0, 0, nix::libc::SECCOMP_RET_ERRNO | nix::libc::ENOSYS as u32),
        (0x06, 0, 0, nix::libc::SECCOMP_RET_ALLOW),
    ];
    let bytes = instructions
        .map(|(code, yes, no, value)| [&code.to_ne_bytes()[..], &[yes, no], &value.to_ne_bytes()].concat());
    site.write("../filter", bytes.concat());
    site.spawn_sh(&format!("bwrap --dev-bind / / --seccomp 9 $AUTOPILOT {arguments} 9< ../filter")).wait()
}

#[cfg(target_os = "linux")]
#[test]
fn without_landlock_a_run_is_refused_and_the_one_key_is_named() {
    let phase = "phase = [{ name = 'a', run = 'touch ran ~/new', check = [{ run = 'true', final = true }] }]";
    let site = Site::at_home(phase);
    without_landlock(&site, "run").exits(3).says("Landlock").says("`policy.confine = false`");
    assert!(!site.has("ran"));
    site.write("autopilot.toml", format!("{phase}\npolicy.confine = false"));
    without_landlock(&site, "run").exits(0);
    assert!(site.has("../home/new"));
    site.sh("git stash -q");
    without_landlock(&site, "gate --rerun --base main").exits(1).says("--no-confine");
    without_landlock(&site, "demo").exits(0);
}
