//! What a commit holds of the evidence, and that the project's own tools don't trip over any of it.

use serde_json::json;

use crate::site::{
    FIX, Site, assert_has, assert_lacks, bash_steps, fixture, one_phase, shell_agent, turn, work,
};

fn added_evidence(site: &Site, range: &str) -> String {
    site.sh(&format!("git diff --name-only {range} -- e2e-evidence"))
}

#[test]
fn a_run_adds_one_short_file_however_many_tests_there_are_and_a_clone_passes_the_gate() {
    for (options, range) in [("", "main~ main"), ("--worktree", "main autopilot/r1")] {
        let site = Site::calc().script(&work(&bash_steps(&[FIX, "echo canary-of-a-tool"])));
        let many =
            "import test from 'node:test';\nfor (let n = 0; n < 2000; n++) test(`case ${n}`, () => {});";
        site.write("many.test.mjs", many);
        site.sh("edit 's/verdict = true//' autopilot.toml; git add -A; git commit -qm many");
        site.autopilot(&format!("run --run-id r1 {options}")).exits(0);
        if options.is_empty() {
            site.sh("git add -A; git commit -qm work");
        }
        assert_eq!(added_evidence(&site, range), "e2e-evidence/r1/summary.txt");
        let branch = range.split(' ').nth(1).unwrap();
        let summary = site.sh(&format!("git show {branch}:e2e-evidence/r1/summary.txt"));
        assert!(summary.lines().count() < 30 && summary.len() < 1500, "{summary}");
        assert_has(&summary, r#""work: tests" = "passed (2002 tests passed, 0 failed, 0 skipped)""#);
        assert_lacks(&site.sh(&format!("git log -p {branch}")), "canary");
        site.sh(&format!(
            "git clone -q --depth 1 -b {branch} file://$PWD ../clone; cd ../clone; $AUTOPILOT gate --rerun"
        ));
        let dir = if options.is_empty() { ".".to_owned() } else { site.worktrees()[0].clone() };
        site.sh(&format!(
            "cd {dir}/e2e-evidence/r1; test -s report.json -a -s hooks.jsonl -a -s baseline-1.json"
        ));
    }
}

#[test]
fn all_commits_the_whole_record_and_none_commits_nothing() {
    for in_worktree in [false, true] {
        for commit in ["all", "none"] {
            let site = Site::new(&shell_agent(&format!("evidence.commit = '{commit}'"), "touch new", ""));
            site.autopilot(&format!("run --run-id r1 {}", if in_worktree { "--worktree" } else { "" }))
                .exits(0);
            site.sh(if in_worktree {
                "git merge -q autopilot/r1"
            } else {
                "$AUTOPILOT gate; git add -A; git commit -qm new"
            });
            let gate = site.in_clone("", "$AUTOPILOT gate --rerun");
            if commit == "all" {
                gate.exits(0);
                site.sh("cd ../clone/e2e-evidence/r1; test -s report.json -a -f hooks.jsonl -a -z \"$(find . -type l)\"");
            } else {
                gate.exits(1).says("there is no evidence");
                assert_eq!(site.sh("git ls-files e2e-evidence"), "");
            }
        }
    }
}

#[test]
fn a_run_that_commits_everything_resumes_and_keeps_an_edit_of_its_notes() {
    let workflow = "evidence.commit = 'all'\n[[phase]]\nname = 'a'\nrun = 'echo first > $AUTOPILOT_PHASE_DIR/notes'
        [[phase]]\nname = 'b'\nattempts = 1\ncheck = [{ run = 'grep -q second e2e-evidence/r1/a/files/notes', final = true }]";
    let site = Site::new(workflow);
    site.run().exits(1);
    site.sh(
        "git add -A; git commit -qm failed; echo second > e2e-evidence/r1/a/files/notes; $AUTOPILOT resume",
    );
    site.in_clone("", "$AUTOPILOT gate --rerun").exits(0);
}

#[test]
fn the_rules_in_a_summary_are_enough_to_run_the_checks_and_to_compare_them_with_the_base() {
    let site = Site::new("");
    site.write("../inner.toml", "inputs.word = {}\n[[phase]]\nname = 'i'\ncheck = [{ run = 'test $AUTOPILOT_INPUT_WORD = inner', final = true }]");
    let outer = "inputs.word.default = 'outer'\n[[phase]]\nname = 'a'\nrun = 'echo x > $AUTOPILOT_PHASE_DIR/notes'
        check = [{ run = 'echo $AUTOPILOT_INPUT_WORD | tee $AUTOPILOT_PHASE_DIR/log', expect = '^outer$', final = true }, { file = '{{ phase.dir }}/notes', final = true }]
        [[phase]]\nname = 'b'\nworkflow = 'inner.toml'\ninputs.word = 'inner'";
    site.write("../outer.toml", outer);
    site.autopilot("run --run-id r1 --workflow ../outer.toml").exits(0);
    site.sh("mkdir ../rules; mv ../*er.toml ../rules");
    let gate = site.in_clone("", "$AUTOPILOT gate --rerun --json").exits(0).says("not committed").json();
    assert_eq!(gate["checks"].as_array().unwrap().len(), 2);
    site.in_clone("", "$AUTOPILOT gate --base origin/main --workflow $SITE/rules/outer.toml").exits(0);
    site.in_clone(
        "",
        "$AUTOPILOT gate --base origin/main --workflow $SITE/rules/outer.toml --set word=other",
    )
    .exits(1)
    .says("did not pass check");
}

#[test]
fn rules_that_are_too_long_for_the_summary_are_taken_from_the_checkout() {
    let site = Site::new(&format!(
        "[[phase]]\nname = 'a'\ncheck = [{{ run = '''{}''', final = true }}]",
        "true\n".repeat(300)
    ));
    site.run().exits(0);
    assert!(site.read("e2e-evidence/r1/summary.txt").lines().count() < 30);
    site.in_clone("", "$AUTOPILOT gate --rerun; $AUTOPILOT gate --base origin/main")
        .exits(0)
        .says("passes on");
    site.sh("mv autopilot.toml ..; $AUTOPILOT run --workflow ../autopilot.toml --run-id r2");
    site.autopilot("gate --rerun").exits(1).says("too long");
}

#[test]
fn evidence_of_a_newer_autopilot_asks_for_an_upgrade() {
    for (commit, file, old, new) in [
        ("summary", "summary.txt", "format = 2", "format = 3"),
        ("all", "manifest.json", r#""schema": 2"#, r#""schema": 3"#),
        ("all", "events.jsonl", r#""format":2"#, r#""format":3"#),
        ("all", "events.jsonl", "run.settle", "run.ponder"),
    ] {
        let site = Site::new(&shell_agent(&format!("evidence.commit = '{commit}'"), "true", ""));
        site.run().exits(0);
        let path = format!("e2e-evidence/r1/{file}");
        site.write(&path, site.read(&path).replace(old, new));
        let reasons = &site.autopilot("gate --json").exits(1).says("upgrade").json()["reasons"];
        assert_eq!(json!([reasons[0]["code"], reasons[1]]), json!(["NEWER_FORMAT", null]));
    }
}

#[test]
fn prettier_stays_green_through_the_default_workflow_and_after_it() {
    let note = |phase, file| {
        let write = format!(
            "{{ write = {{ path = '{{{{ phase.dir }}}}/{file}', content = '*  Acceptance criteria' }} }}"
        );
        turn(
            phase,
            1,
            &if phase == "validate" {
                write + ", { bash = 'npm test' }, { verdict = 'pass' }"
            } else {
                write
            },
        )
    };
    let notes = [("spec", "spec.md"), ("plan", "plan.md"), ("qa", "qa.md"), ("validate", "validation.md")];
    let site = Site::calc()
        .script(&notes.map(|(phase, file)| note(phase, file)).concat())
        .with_tools(&["npm", "prettier"]);
    site.write(
        "package.json",
        r#"{"name": "calc", "version": "1.0.0", "scripts": {"test": "prettier -c . && node --test"}}"#,
    );
    site.sh(&format!("{FIX}; echo 'useTabs: true' > .prettierrc; git rm -q autopilot.toml; prettier -w .; git add -A; git commit -qm green"));
    site.autopilot("run goal --run-id r1 --set claim=none").exits(0).says("passed, verified");
    site.sh("npm test; $AUTOPILOT gate");
    let packed =
        site.in_clone("", "npm test >&2; $AUTOPILOT gate >&2; npm pack --dry-run --json").exits(0).stdout;
    assert_has(&packed, "calc.mjs");
    assert_lacks(&packed, "e2e-evidence");
}

#[test]
fn pre_commits_fixers_leave_a_summary_alone_and_do_no_damage_to_a_whole_record() {
    for commit in ["summary", "all"] {
        let workflow = format!(
            "evidence.commit = '{commit}'\n[[phase]]\nname = 'a'\ncheck = [{{ run = 'printf \"ok  \\n\\n\"', final = true }}]"
        );
        let site =
            Site::new(&(workflow + "\n")).with_tools(&["trailing-whitespace-fixer", "end-of-file-fixer"]);
        site.run().exits(0);
        let fix = "git ls-files e2e-evidence | xargs";
        site.sh(&format!(
            "git add -A; {fix} trailing-whitespace-fixer || true; {fix} end-of-file-fixer || true"
        ));
        assert_eq!(site.sh("git diff --name-only").is_empty(), commit == "summary");
        site.in_clone("", "$AUTOPILOT gate").exits(0);
    }
}

#[test]
fn the_agents_searches_find_nothing_of_the_run_itself() {
    let search =
        "/usr/bin/grep -rl --exclude-dir=.git 'Do the work' . > $SITE/grep; rg -l 'Do the work' . > $SITE/rg";
    let site = Site::new(&one_phase("", "")).script(&work(&bash_steps(&["true", search])));
    site.run().exits(0);
    assert_eq!([site.read("../grep"), site.read("../rg")], ["./autopilot.toml\n"; 2]);
}

#[test]
fn a_crates_package_holds_no_evidence() {
    let site = Site::new("").with_tools(&["cargo", "rustc"]);
    site.write("Cargo.toml", "[package]\nname = 'leap'\nversion = '0.1.0'\nedition = '2021'\n");
    site.write("src/lib.rs", "");
    site.autopilot("run --workflow verify --run-id r1 --set 'test=sh test.sh'").exits(0);
    let listed = site.in_clone("", "$AUTOPILOT gate >&2; cargo package --list --offline").exits(0).stdout;
    assert_has(&listed, "src/lib.rs");
    assert_lacks(&listed, "e2e-evidence");
}

#[test]
fn another_directory_of_the_same_name_is_part_of_the_work() {
    let site =
        Site::new(&shell_agent("", "echo mended > src/e2e-evidence/x.py; touch src/e2e-evidence/new.py", ""));
    // Beside the file are a summary of the user's own, and that of another project's run.
    site.sh("mkdir -p src/e2e-evidence/login; touch src/e2e-evidence/{x.py,login/summary.txt}; (cd src; cp ../autopilot.toml .; $AUTOPILOT run --workflow verify --set test=true --run-id other); git add -A; git commit -qm x");
    site.autopilot("run --run-id r1 --worktree")
        .exits(0)
        .says("src/e2e-evidence/new.py, src/e2e-evidence/x.py");
    site.sh("git merge -q autopilot/r1; test -s src/e2e-evidence/other/summary.txt; git rm -qr src/e2e-evidence/other; $AUTOPILOT gate; grep -q mended src/e2e-evidence/x.py; echo >> src/e2e-evidence/x.py");
    site.autopilot("gate").exits(1).says("in: src/e2e-evidence/x.py");
}

#[test]
fn notes_can_be_written_whatever_holds_the_agent() {
    let steps = "{ write = { path = '{{ phase.dir }}/by-tool', content = 'x' } }, { bash = 'echo x > {{ phase.dir }}/by-command' }";
    let checks = "check = [{ file = '{{ phase.dir }}/by-tool' }, { file = '{{ phase.dir }}/by-command' }]";
    for head in [
        "policy.permissions = 'allowlist'\nagent.allowed_tools = ['Write', 'Bash']",
        "policy.sandbox = true",
        "policy.confine = true",
        "policy.sandbox = true\nagent.backend = 'codex'",
        "agent.backend = 'acp'\nagent.command = 'opencode acp'",
    ] {
        for options in ["", "--worktree"] {
            let workflow =
                format!("{head}\n[[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 1\n{checks}");
            let site = Site::at_home(&workflow).script(&work(steps)).with_others();
            let outcome = site.autopilot(&format!("run --run-id r1 {options}"));
            assert_eq!(outcome.code, Some(0), "{head} {options}\n{}", outcome.all());
        }
    }
}

#[test]
fn clean_prunes_old_evidence_when_asked_and_keeps_what_proves_the_checkout() {
    let site = Site::new(&fixture("projects/calc/autopilot.toml"));
    site.sh(
        "for id in old new; do touch $id; $AUTOPILOT run --workflow verify --set test=true --run-id $id; done
             mkdir e2e-evidence/mine; touch e2e-evidence/mine/notes; git add -A; git commit -qm runs",
    );
    site.autopilot("clean --evidence").exits(0).says("nothing to clean");
    site.autopilot("clean --older-than 0s").exits(0);
    site.autopilot("clean --evidence --older-than 0s --dry-run")
        .exits(0)
        .says("old: would remove its evidence");
    assert!(site.has("e2e-evidence/old/report.json"));
    site.autopilot("clean --evidence --older-than 0s").exits(0).says("commit that removal");
    assert_eq!(
        site.sh("git status --short; ls .git/autopilot/evidence"),
        " D e2e-evidence/old/summary.txt\nnew"
    );
    site.sh("touch e2e-evidence/new/my-notes; $AUTOPILOT gate; $AUTOPILOT clean --evidence new");
    assert_eq!(
        site.sh("cd e2e-evidence; find . ! -type d | sort; ls"),
        "./mine/notes\n./new/my-notes\nmine\nnew"
    );
}

#[test]
fn a_finished_run_leaves_no_link_that_a_packager_would_follow_into_the_record() {
    let site = Site::new(&shell_agent("", "touch new", ""));
    site.run().exits(0);
    site.sh("touch e2e-evidence/r1/mine; $AUTOPILOT report; test -s e2e-evidence/r1/work/report.json -a ! -L e2e-evidence/r1/mine");
    assert_eq!(site.sh("find e2e-evidence -type l ! -xtype f"), "");
}

#[test]
fn the_links_that_stay_behind_on_another_branch_are_no_evidence_and_do_not_block_the_way_back() {
    let site = Site::new(&shell_agent("", "touch new", ""));
    site.sh("git switch -qc feature; $AUTOPILOT run --run-id r1; git add -A; git commit -qm new; git switch -q main");
    site.autopilot("gate --json").exits(1).says("NO_EVIDENCE");
    site.sh("$AUTOPILOT report r1; git switch -q feature; $AUTOPILOT gate");
}

#[test]
fn the_gate_compares_tests_with_the_base_in_a_shallow_clone() {
    let site = Site::calc().script(&work(&bash_steps(&[FIX])));
    site.sh("edit 's/verdict = true//' autopilot.toml; git commit -qam first; git commit -q --allow-empty -m second");
    site.autopilot("run --run-id r1 --worktree").exits(0);
    site.sh("git clone -q --depth 2 --no-single-branch -b autopilot/r1 file://$PWD ../clone; cd ../clone
             $AUTOPILOT gate --rerun --base origin/main --allow-rehearsal");
}
