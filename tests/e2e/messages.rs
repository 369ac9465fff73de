//! What a user reads, word for word. Other tests assert on codes and JSON, so that new wording changes only these.
//!
//! To accept new wording, run them with `INSTA_UPDATE=always` and read the diff of `snapshots/`.

use crate::site::{Site, shell_agent};

/// What differs from one run to the next.
const FILTERS: [(&str, &str); 7] = [
    (r"/\S*autopilot-test-\w+", "[site]"),
    (r"\b[0-9a-f]{7,64}\b", "[hash]"),
    (r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:[\d.]+Z?)?", "[date]"),
    (r"\d\d:\d\d:\d\d", "[time]"),
    (r" +\d+(\.\d)?s\b", " [seconds]"),
    (r"\(\d+(\.\d)?s\b", "([seconds]"),
    (r"(?m) +$", ""),
];

/// Runs each line in a shell, and pins all that it prints, with its exit code.
#[track_caller]
fn pin(name: &str, site: &Site, lines: &[&str]) {
    let transcript = lines.iter().map(|line| {
        let outcome = site.spawn_sh(&format!("autopilot() {{ \"$AUTOPILOT\" \"$@\" 2>&1; }}; {line}")).wait();
        format!("$ {line}\n{}[exit {}]\n\n", outcome.all(), outcome.code.unwrap())
    });
    let transcript = String::from_iter(transcript);
    insta::with_settings!({ filters => FILTERS.to_vec(), omit_expression => true, prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!(name, transcript);
    });
}

#[test]
fn help() {
    let pages = crate::surface::commands(&Site::empty())
        .into_iter()
        .map(|(name, help)| format!("$ {name} --help\n{help}\n"));
    let mut pages = Vec::from_iter(pages);
    pages.sort();
    insta::with_settings!({ filters => FILTERS[6..].to_vec(), omit_expression => true, prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("help", pages.concat());
    });
}

#[test]
fn a_run_that_passes() {
    let site =
        Site::new(&shell_agent("", "echo '# more' >> test.sh; touch new; echo I have added a new file.", ""));
    let lines = [
        "autopilot run 'Add a file' --run-id r1",
        "autopilot status",
        "autopilot logs",
        "autopilot diff --stat",
        "autopilot report",
        "autopilot gate --rerun",
        "autopilot resume r1 --note 'Rename it'",
        "autopilot send r1 'Rename it'",
        "autopilot approve r1",
        "autopilot stop r1",
        "autopilot run 'Another goal' --run-id r1",
        "autopilot undo",
        "autopilot gate",
        "autopilot undo --redo",
        "autopilot undo --redo",
        "autopilot clean r1 --dry-run",
    ];
    pin("passed", &site, &lines);
}

#[test]
fn a_run_in_a_worktree() {
    let site = Site::new(&shell_agent("", "touch new; echo I have added a new file.", ""));
    let lines = [
        "touch draft; autopilot run 'Add a file' --run-id r1 --worktree",
        "cat .git/autopilot/runs/r1/pull-request.md",
        "autopilot clean",
        "autopilot undo",
    ];
    pin("worktree", &site, &lines);
}

#[test]
fn runs_that_do_not_pass() {
    let site =
        Site::new(&shell_agent("policy.read_only = ['README.md']", "cat $SITE/does | sh", "verdict = true"));
    let run = |id: &str, does: &str| {
        format!("git checkout -q .; echo '{does}' > ../does; autopilot run --run-id {id}")
    };
    let lines = [
        run("stalled", "echo exit 1 > test.sh; echo VERDICT: PASS"),
        "autopilot gate".to_owned(),
        run("blocked", "echo The key is missing.; echo VERDICT: BLOCKED"),
        run("silent", "true"),
        run("protected", "echo >> README.md; echo VERDICT: PASS"),
        run("private", "echo TOKEN=pk9Zq4Lw7Xv2Tt > .env.local; echo VERDICT: PASS"),
    ];
    pin("not_passed", &site, &lines.each_ref().map(String::as_str));
}

#[test]
fn an_approval() {
    let site = Site::new(
        "phase = [{ name = 'build', run = 'touch new' }, { name = 'ship', run = 'true', approval = true }]",
    );
    let lines = [
        "autopilot run --run-id r1",
        "autopilot reject r1 --note 'Not yet'",
        "autopilot resume",
        "autopilot resume",
        "touch other; autopilot approve r1",
        "rm other; autopilot approve r1",
        "autopilot resume",
        "autopilot gate",
    ];
    pin("approval", &site, &lines);
}

#[test]
fn items_and_a_skipped_phase() {
    let site = Site::new(
        r#"
        limits.concurrency = 1
        [[phase]]
        name = "triage"
        run = '''echo '{"needs_change": true}' > $AUTOPILOT_OUTPUTS'''
        outputs = { needs_change = { type = "boolean" } }
        [[phase]]
        name = "unchanged"
        when = "not outputs.triage.needs_change"
        check = [{ run = "true", final = true }]
        [[phase]]
        name = "each"
        for_each = ["a", "src/a/very/long/path/that/does/not/fit/b"]
        attempts = 1
        run = "test $AUTOPILOT_ITEM = a"
        "#,
    );
    pin(
        "items",
        &site,
        &["autopilot run --run-id r1", "autopilot status", "autopilot resume --give-up '*b'"],
    );
}

#[test]
fn mistakes_that_are_refused_before_any_work() {
    let site = Site::new(&shell_agent("limits.budget_usd = 20", "true", ""));
    let workflow = |text: &str| format!("echo \"{text}\" > ../w.toml; autopilot run --workflow ../w.toml");
    let lines = [
        "autopilot run".to_owned(),
        "autopilot status".to_owned(),
        "autopilot gate".to_owned(),
        "autopilot run --workflow defualt".to_owned(),
        "autopilot run --workflow default".to_owned(),
        "autopilot run --set tset=true".to_owned(),
        "autopilot run --only a".to_owned(),
        "autopilot run --goal-file missing.md".to_owned(),
        "autopilot import README.md".to_owned(),
        "cd ..; autopilot run".to_owned(),
        workflow(
            "preconditions = { programs = ['nothing'], files = ['gone'], commands = ['false'] }\nphase = [{ name = 'a', run = 'true' }]",
        ),
        format!(
            "touch draft; {}",
            workflow(
                "phase = [{ name = 'a', check = [{ run = 'true', final = true }] }, { name = 'b', publish = true }]"
            )
        ),
    ];
    pin("refused", &site, &lines.each_ref().map(String::as_str));
}

#[test]
fn lint() {
    let site = Site::new(
        r#"attempts = 2
[inputs.test]
default = "true"

[[phase]]
name = "work"
prompt = "Work."
model = "opus"
read_only = ["tests"]
final = true
verdict = "yes"
attempts = "3"
check = ["cargo test"]

[[phase]]
name = "test"
run = "{{ inputs.test }}"
"#,
    );
    pin("lint", &site, &["autopilot lint"]);
}
