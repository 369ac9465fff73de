//! The commands that start no run, and wrong usage.

use serde_json::json;

use crate::site::{Site, assert_has};

#[test]
fn lint_reports_every_fault_with_its_place_and_run_refuses_the_same() {
    let site = Site::new(
        "[[phase]]\nname = \"qa\"\nneeds = [\"exeucte\"]\nprompt = \"{{ gaol }}\"\natempts = 2\n\n[[phase]]\nname = \"execute\"\nneeds = []\nrun = \"true\"\n",
    );
    let expected = r#"error: phase `qa` needs unknown phase `exeucte`
 --> autopilot.toml:3:10
  |
3 | needs = ["exeucte"]
  |          ^^^^^^^^^ did you mean `execute`?

error: unknown template name `gaol`
 --> autopilot.toml:4:14
  |
4 | prompt = "{{ gaol }}"
  |              ^^^^ did you mean `goal`?

error: unknown key `atempts`
 --> autopilot.toml:5:1
  |
5 | atempts = 2
  | ^^^^^^^ did you mean `attempts`?
"#;
    for command in ["lint", "lint autopilot.toml", "run goal"] {
        assert_eq!(site.autopilot(command).exits(2).stderr, expected);
    }
}

#[test]
fn lint_needs_no_repository_and_knows_the_built_in_workflow() {
    let site = Site::empty();
    site.autopilot("lint").exits(0).says("spec, plan, execute, qa, validate, cleanup");
    site.autopilot("lint defualt").exits(2).says("`default`?");
}

#[test]
fn prompt_files_are_relative_to_the_workflow_and_frozen_with_it() {
    let site = Site::new("");
    site.write("flows/a.toml", "\u{feff}[[phase]]\r\nname = 'work'\r\nprompt_file = 'prompts/work.md'\r\nattempts = 1\r\nverdict = true\r\n");
    site.write("flows/prompts/wrok.md", "\u{feff}First words for {{ run.id }}.\r\n");
    site.autopilot("lint flows/a.toml").exits(2).says("`prompts/wrok.md`?");
    site.sh("mv flows/prompts/wrok.md flows/prompts/work.md");
    site.autopilot("run --workflow flows/a.toml --run-id r1").exits(1);
    site.sh("rm -r flows");
    site.autopilot("resume --from work").exits(1);
    assert!(
        site.prompts().iter().all(|prompt| prompt.starts_with("First words for r1.\n\n")),
        "{:?}",
        site.prompts()
    );
}

#[test]
fn init_writes_a_workflow_that_fits_and_never_overwrites_one() {
    let site = Site::new("");
    site.write("Cargo.toml", "[package]");
    site.autopilot("init").exits(0).says("`cargo test`");
    assert_has(&site.read("autopilot.toml"), "default = \"cargo test\"");
    site.autopilot("lint").exits(0).says("workflow `project` (autopilot.toml)");
    site.write("autopilot.toml", "mine");
    site.autopilot("init").exits(3).says("already there");
    assert_eq!(site.read("autopilot.toml"), "mine");
}

#[test]
fn the_schema_describes_workflows_for_editors() {
    let schema = Site::empty().autopilot("schema").exits(0).json();
    assert_eq!(schema["$schema"], "http://json-schema.org/draft-07/schema#");
    assert_eq!(schema["additionalProperties"], false);
    assert_has(
        schema["definitions"]["Check"]["properties"]["final"]["description"].as_str().unwrap(),
        "hands over",
    );
}

#[test]
fn runs_are_listed_latest_first_and_the_latest_is_the_default() {
    let site = Site::new("[[phase]]\nname = 'work'\nrun = 'test -e ok'");
    site.autopilot("status").exits(2).says("autopilot run");
    site.autopilot("run --run-id zebra").exits(4);
    site.write("ok", "");
    let id = site.autopilot("run --json").exits(0).json()["run_id"].clone();
    let listed = site.autopilot("list --json").exits(0).json();
    assert_eq!(
        json!([listed[0]["run_id"], listed[1]["run_id"], listed[1]["status"]]),
        json!(["zebra", id, "passed"])
    );
    assert_eq!(site.autopilot("status --json").json()["run_id"], id);
    site.autopilot("list").exits(0).says("zebra").says("stalled");
    site.autopilot("status zebra")
        .exits(0)
        .says("✗ work  stalled  3 attempts")
        .says("autopilot resume zebra");
    site.autopilot("resume zerba").exits(2).says("`zebra`?");
    site.autopilot("resume zebra --from wrok").exits(2).says("`work`?");
}

#[test]
fn wrong_usage_exits_2() {
    let site = Site::new("[[phase]]\nname = 'work'\nrun = 'true'");
    for arguments in [
        "--run-id ../up",
        "--run-id -x",
        "--budget-usd 0",
        "--budget-usd nan",
        "--set bare",
        "--goal-file gone",
        "--in-place",
    ] {
        site.autopilot(&format!("run {arguments}")).exits(2);
    }
    assert!(!site.has("e2e-evidence"));
}

#[test]
fn a_reader_that_goes_away_does_not_stop_the_run() {
    let site = Site::new("[[phase]]\nname = 'work'\nrun = 'sleep 0.2'");
    site.sh("set -o pipefail; $AUTOPILOT run --run-id r1 2>&1 | true");
    assert_eq!(site.report()["status"], "passed");
}

#[test]
fn a_pipe_gets_no_colour_and_a_closed_one_ends_nothing_badly() {
    let site = Site::new("[[phase]]\nname = 'a'\nrun = 'touch made'");
    site.sh("set -o pipefail; $AUTOPILOT run --run-id r1 2>&1 | true; $AUTOPILOT run --run-id r2 >&- 2>&-");
    assert_eq!(site.report()["status"], "passed");
    for command in
        ["--help", "status", "list", "logs", "report", "diff r1", "graph", "schema", "completions zsh"]
    {
        site.autopilot(command).exits(0).never_says("\u{1b}");
        site.sh(&format!("exec 3> >(:); wait $!; $AUTOPILOT {command} >&3"));
    }
    let coloured = |variables: &str| site.sh(&format!("{variables} $AUTOPILOT status")).contains('\u{1b}');
    assert!(coloured("CLICOLOR_FORCE=1") && !coloured("CLICOLOR_FORCE=1 NO_COLOR=1"));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_is_lost_is_an_error() {
    let site = Site::new(
        "phase = [{ name = 'a', run = 'echo x > made', check = [{ run = 'true', final = true }] }]",
    );
    site.run().exits(0);
    for (command, code) in
        [("report", 7), ("diff", 7), ("logs", 7), ("status --json", 7), ("--help", 7), ("gate", 1)]
    {
        site.spawn_sh(&format!("$AUTOPILOT {command} > /dev/full")).wait().exits(code).says("stdout");
    }
}

#[test]
fn each_command_has_a_man_page() {
    let site = Site::empty();
    site.autopilot("man pages").exits(0);
    assert_has(&site.read("pages/autopilot.1"), "autopilot\\-gate(1)");
    assert_has(&site.read("pages/autopilot-pool-spawn.1"), "\\-\\-worktree");
}

#[test]
fn any_line_ending_will_do_and_a_no_break_space_is_named() {
    let site = Site::new("[[phase]]\rname = 'a'\rrun = 'true'\r");
    site.autopilot("lint").exits(0);
    for wrong in ["prompt\u{a0}= 'Go.'", "prompt = '{{\u{a0}goal }}'"] {
        site.write("autopilot.toml", format!("[[phase]]\nname = 'a'\n{wrong}"));
        site.autopilot("lint").exits(2).says("no-break space");
    }
}
