//! The gate, the baseline, and the scripts that CI runs.

use serde_json::json;

use crate::site::{FIX, Site, assert_has, assert_lacks, doing, repository};

fn verified_by_hand() -> Site {
    let site = Site::calc().without_env("ANTHROPIC_API_KEY");
    site.program("claude", "#!/bin/sh\nexit 1");
    site.sh(&format!("git checkout -q -b work; {FIX}"));
    site.autopilot("run --workflow verify --run-id r1").exits(0);
    site
}

fn codes(outcome: crate::site::Outcome) -> serde_json::Value {
    outcome.json()["reasons"].as_array().unwrap().iter().map(|reason| reason["code"].clone()).collect()
}

#[test]
fn a_pass_survives_a_commit_a_squash_ignore_rules_and_line_ending_conversion() {
    let site = Site::calc();
    site.sh(&format!("{FIX}; printf '*.log\\n*.json*\\n' >> .gitignore"));
    site.autopilot("run --workflow verify --run-id r1").exits(0);
    for which in ["", "r1", "e2e-evidence/r1"] {
        site.autopilot(&format!("gate {which}")).exits(0).says("gate passed: run r1");
    }
    site.sh("git add -A; git commit -qm one; git checkout -q --orphan squashed");
    let outcome = site.in_clone("--depth 1 -c core.autocrlf=true", "$AUTOPILOT gate --json").exits(0);
    assert_eq!(outcome.json()["tree"], site.report()["tree"]);
}

#[test]
fn every_reason_is_listed_and_the_matching_run_is_found() {
    let site = Site::calc().script(&doing("true"));
    site.autopilot("gate --json").exits(1).says("NO_EVIDENCE");
    site.autopilot("run --run-id r1 --rehearse ../script.toml --in-place").exits(1);
    site.sh(&format!("{FIX}; echo '# more' >> e2e-evidence/r1/summary.txt"));
    assert_eq!(
        codes(site.autopilot("gate --json").exits(1)),
        json!(["DAMAGED", "NOT_PASSED", "REHEARSAL", "STALE"])
    );
    site.autopilot("run --workflow verify --run-id good").exits(0);
    site.autopilot("run --workflow verify --run-id later --set test=false").exits(1);
    site.autopilot("gate").exits(0).says("run good");
    site.autopilot("gate r2 --json").exits(1).says("NO_EVIDENCE");
    site.autopilot("gate goof").exits(1).says("`good`?");
    site.autopilot("gate --set a=b").exits(2);
    Site::empty().autopilot("gate").exits(1);
}

#[test]
fn stale_paths_are_named_in_a_shallow_clone_and_by_directory_in_a_large_tree() {
    let site = verified_by_hand();
    site.sh("rm test.sh; touch new; chmod +x calc.mjs");
    let outcome = site.in_clone("--depth 1", "$AUTOPILOT gate --json").exits(1);
    assert_eq!(outcome.json()["reasons"][0]["paths"], json!(["calc.mjs", "new", "test.sh"]));

    site.sh("mkdir -p a/b a/c; touch a/c/x; cd a/b; seq 1 2100 | xargs touch");
    site.autopilot("run --workflow verify --set test=true --run-id r2").exits(0);
    site.write("a/b/7", "changed");
    assert_eq!(
        site.in_clone("--depth 1", "$AUTOPILOT gate r2 --json").exits(1).json()["reasons"][0]["paths"],
        json!(["a/b/"])
    );
}

#[test]
fn stale_evidence_comes_with_the_cure_that_fits() {
    let site = verified_by_hand();
    site.sh("git add -A; git commit -qm work; mkdir __pycache__; touch __pycache__/a.pyc");
    site.autopilot("gate").exits(1).says(".gitignore: __pycache__/a.pyc");

    site.sh("rm -r __pycache__; git checkout -q main; touch other; git add -A; git commit -qm other; git merge -q work");
    let outcome = site.autopilot("gate").exits(1).says("HEAD is a merge commit").says("--workflow verify");
    let cure = outcome.stdout.split("commit: ").nth(1).unwrap().lines().next().unwrap();
    site.sh(&format!("{cure} -q"));
    site.autopilot("gate").exits(0);
}

#[test]
fn a_killed_or_running_run_has_no_summary_to_pass_on() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\ncheck = [{ run = 'test -e $SITE/go || { touch $SITE/busy; sleep 600; }', final = true }]",
    );
    let _running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    site.autopilot("gate --json").exits(1).says("no summary.txt").says("NOT_PASSED");
}

#[test]
fn base_alone_runs_nothing_and_asks_for_the_same_checks() {
    let site = verified_by_hand();
    assert_eq!(
        site.in_clone("", "$AUTOPILOT gate --base origin/main --json").exits(0).json()["checks"],
        json!([])
    );
    site.autopilot("run --workflow verify --run-id weak --set test=true").exits(0);
    site.in_clone("", "$AUTOPILOT gate weak --base origin/main").exits(1).says("defines it, `sh test.sh`");
    site.autopilot("gate --base nowhere").exits(1).says("`nowhere`");
    site.in_clone("--single-branch", "$AUTOPILOT gate --base origin/main")
        .exits(1)
        .says("git fetch origin main:refs/remotes/origin/main");
    site.in_clone("--depth 1 --no-single-branch", "$AUTOPILOT gate --base origin/main")
        .exits(1)
        .says("git fetch --unshallow");
}

#[test]
fn the_baseline_records_every_test_before_the_agent_and_a_workflow_may_allow_a_loss() {
    let site = Site::calc().script(&doing("edit '/\"adds\"/,/^});/d' calc.test.mjs"));
    site.sh("edit 's/final = true/&, allow_lost = [\"add*\"]/' autopilot.toml");
    site.run().exits(0).says("2 tests run: 1 passed, 1 failed").says("allows: adds");
    let baseline: serde_json::Value =
        serde_json::from_str(&site.read("e2e-evidence/r1/baseline-1.json")).unwrap();
    assert_eq!(
        baseline["cases"],
        json!([{ "name": "adds", "outcome": "failed" }, { "name": "doubles", "outcome": "passed" }])
    );
}

#[test]
fn the_built_in_workflow_names_failing_and_lost_tests_to_the_agent() {
    let note = |phase, file| {
        crate::site::turn(
            phase,
            1,
            &format!(
                "{{ write = {{ path = '{{{{ phase.dir }}}}/{file}', content = 'Acceptance criteria' }} }}"
            ),
        )
    };
    let delete = crate::site::turn("execute", 2, r#"{ bash = "edit '/\"adds\"/,/^});/d' calc.test.mjs" }"#);
    let site = Site::calc().script(&(note("spec", "spec.md") + &note("plan", "plan.md") + &delete));
    site.autopilot("run goal --run-id r1 --workflow default").exits(4);
    assert_has(&site.prompts()[3], "Failing tests: adds");
    assert_has(&site.prompts()[4], "skipped: adds");
}

#[test]
fn red_before_green() {
    let workflow = format!(
        "[[phase]]\nname = 'red'\nattempts = 1\ncheck = [{{ run = 'sh test.sh', fails = true }}]
        [[phase]]\nname = 'green'\nrun = \"{FIX}\"\ncheck = [{{ run = 'sh test.sh', final = true }}]"
    );
    let site = Site::calc();
    site.write("autopilot.toml", workflow);
    site.run().exits(0);
    site.autopilot("run --run-id r2").exits(1).says("`fails = true`");
}

#[test]
fn a_flaky_pass_is_reported_as_one_and_unknown_output_says_so() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\nattempts = 1\ncheck = [{ name = 'e2e', retries = 1, final = true, run = 'echo TOTAL 9 1 88%; test -e $SITE/tried || { touch $SITE/tried; false; }' }]",
    );
    site.run().exits(0).says("check `e2e` is flaky");
    let check = &site.phase("work")["checks"][0];
    assert_eq!(json!([check["flaky"], check["by_exit_code"], check["coverage"]]), json!([true, true, 88.0]));
    assert_has(&site.read("e2e-evidence/r1/report.md"), "coverage 88% (judged by its exit code)");
    site.autopilot("gate").exits(0).says("is flaky");
}

fn under_actions(site: Site) -> Site {
    std::os::unix::fs::symlink(crate::site::AUTOPILOT, site.root.join("bin/autopilot")).unwrap();
    let summary = site.root.join("summary.md");
    site.env("GITHUB_ACTIONS", "true")
        .env("GITHUB_STEP_SUMMARY", summary.to_str().unwrap())
        .env("SCRIPTS", repository().join("scripts").to_str().unwrap())
}

#[test]
fn the_ci_gate_fetches_its_base_into_a_shallow_clone_and_annotates() {
    let site = under_actions(verified_by_hand());
    site.in_clone("--depth 1", "$SCRIPTS/ci-gate main").exits(0).says("check `tests` passes on");
    assert_has(&site.read("../summary.md"), "# gate passed");
    site.write("a,b", "x");
    site.in_clone("--depth 1", "$SCRIPTS/ci-gate main").exits(1).says("::error title=autopilot,file=a%2Cb::");
}

#[test]
fn an_agents_text_gives_no_command_to_the_ci_runner() {
    let site = under_actions(
        Site::calc()
            .script(&crate::site::work(r#"{ say = "::add-mask::x ##[error]y\nVERDICT: FAIL ##[error]z" }"#)),
    );
    let printed =
        site.run().exits(1).says("::error title=autopilot::failed").all() + &site.autopilot("report").all();
    assert_lacks(&printed, "##[");
    assert_eq!(printed.lines().filter(|line| line.trim_start().starts_with("::")).count(), 1);
}

#[test]
fn the_nightly_script_resumes_on_another_runner() {
    let costly = format!("{{ bash = \"{FIX}\", usage.output = 99999 }}, {{ verdict = 'pass' }}");
    let site = under_actions(Site::calc().script(&crate::site::work(&costly)));
    let job = |budget| {
        format!("rm -rf $HOME/.claude; $SCRIPTS/ci-run night $SITE/cache/run.tar --budget-usd {budget}")
    };
    site.in_clone("--depth 1", &job(1)).exits(5);
    site.in_clone("--depth 1", &job(9)).exits(0).says("imported run night").never_says("new session");
    assert_eq!(site.requests().len(), 3);
}

#[test]
fn a_baseline_with_tests_that_did_not_load_says_so() {
    let site = Site::calc().script(&doing(&format!("{FIX}; touch later.mjs")));
    site.write("later.test.mjs", "import './later.mjs';");
    site.run().exits(0).says("review   before the work, check `tests` could not load all its tests");
}

#[test]
fn the_checkout_is_tested_before_the_base_and_the_base_builds_apart() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\ncheck = [{ run = 'echo $(cat README.md) $CARGO_TARGET_DIR >> $SITE/built', final = true }]",
    );
    site.sh("git checkout -q -b work; echo head > README.md; $AUTOPILOT run; rm $SITE/built");
    site.sh("CARGO_TARGET_DIR=shared $AUTOPILOT gate --rerun --base main");
    let built = site.read("../built");
    assert!(built.starts_with("head shared\n# leap") && built.ends_with("/copy/target\n"), "{built}");
}

#[test]
fn two_projects_of_one_repository_both_pass() {
    let site = Site::new("");
    site.sh("mkdir a b; touch a/x b/x; for project in a b; do (cd $project; $AUTOPILOT run --workflow verify --set 'test=cat x'); done");
    site.in_clone("--depth 1", "cd a; $AUTOPILOT gate; cd ../b; $AUTOPILOT gate").exits(0);
}

#[test]
fn the_cure_for_stale_evidence_of_a_worktree_is_a_new_run_with_its_test_command() {
    let site = Site::new(&format!(
        "inputs.test.default = 'true'\n[[phase]]\nname = 'a'\nrun = 'touch made'\n{}",
        r#"check = [{ run = 'eval "$AUTOPILOT_INPUT_TEST"', final = true }]"#
    ));
    site.autopilot("run --run-id r1 --worktree --set test='test -e test.sh'").exits(0);
    site.sh("git merge -q autopilot/r1 && touch more");
    site.autopilot("gate")
        .exits(1)
        .says("`autopilot run --workflow verify --set test='test -e test.sh'`")
        .never_says("resume");
}

#[test]
fn a_by_product_that_has_been_committed_is_no_longer_named_as_one() {
    let (site, caution) = (Site::calc(), "the checks created");
    site.autopilot("run --workflow verify --run-id r1 --set test='echo x > out.txt'").exits(0).says(caution);
    site.sh("git add -A && git commit -qm all");
    site.autopilot("resume").exits(0).never_says(caution);
}

#[test]
fn a_template_of_the_base_that_cannot_be_rendered_fails_the_gate() {
    let workflow = |path: &str| {
        format!(
            "inputs.n.default = '1'\n[[phase]]\nname = 'a'\ncheck = [{{ run = 'true', final = true }}, {{ file = '{path}', final = true }}]"
        )
    };
    let site = Site::new(&workflow("{% if inputs.n == \"2\" %}{{ 1 // 0 }}{% endif %}README.md"));
    site.sh("git switch -qc work; $AUTOPILOT run --run-id r1; $AUTOPILOT gate --base main");
    assert_eq!(
        site.autopilot("gate --base main --set n=2 --json").exits(1).json()["reasons"][0]["code"],
        "NO_BASE"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_gate_needs_to_write_nothing_to_the_git_directory() {
    let site = Site::calc();
    site.sh(&format!(
        "git switch -qc work; {FIX}; $AUTOPILOT run --workflow verify --set test='node --test'"
    ));
    let read_only = "mount --bind .git .git; mount -o remount,bind,ro .git";
    let gate = format!(
        "unshare --map-root-user --mount bash -ec '{read_only}; $AUTOPILOT gate --rerun --base main --json'"
    );
    site.in_clone("", &format!("git branch main origin/main; {gate}")).exits(0);
    let stale = site.spawn_sh(&format!("cd ../clone; touch new; {gate}")).wait().exits(1).json();
    assert_eq!(json!([stale["reasons"][0]["code"], stale["reasons"][0]["paths"]]), json!(["STALE", ["new"]]));
}
