//! Rehearsals and the demo: real tools, no key, nothing paid.

use serde_json::json;

use crate::site::{BREAK, MEND, Site, assert_has, one_phase, turn, work};

#[test]
fn the_demo_catches_a_false_pass_and_leaves_verified_evidence() {
    let site = Site::empty().without_env("ANTHROPIC_API_KEY").without_env("ANTHROPIC_BASE_URL");
    site.sh("rm $HOME/.gitconfig");
    site.autopilot("demo --dir leap")
        .exits(0)
        .says("what it checks: 2000 is a leap year")
        .says("proven: 1 test");
    let report: serde_json::Value =
        serde_json::from_str(&site.read("leap/e2e-evidence/demo/report.json")).unwrap();
    assert_eq!(json!([report["verified"], report["rehearsal"]]), json!([true, true]));
    assert_eq!(site.sh("cd leap; sh leap.sh 1900; sh leap.sh 2000"), "common\nleap");
    site.autopilot("demo --dir leap").exits(3).says("not empty");
}

#[test]
fn a_rehearsal_works_on_a_copy_with_ignored_files_and_keeps_only_its_evidence() {
    let site = Site::new(&one_phase("", ""));
    site.sh("echo deps > .gitignore; mkdir deps; echo here > deps/lib; git remote add origin ../elsewhere");
    site.write("../script.toml", work("{ bash = 'cp deps/lib new; git remote > remotes; git add -A; git commit -qm mine; cat new remotes > $SITE/saw' }"));
    let state = "git status --short; git log --oneline --all; ls -A . .git";
    let before = site.sh(state);
    let outcome = site
        .autopilot("run --run-id r1 --rehearse ../script.toml")
        .exits(0)
        .says("rehearsal r1: passed, verified");
    assert_eq!((site.sh(state), site.read("../saw")), (before, "here\n".to_owned()));
    let evidence = outcome.stdout.lines().find_map(|line| line.trim().strip_prefix("evidence ")).unwrap();
    assert_has(&site.read(evidence), "**Rehearsal.**");
    assert_eq!(site.sh("ls $TMPDIR/autopilot-rehearsal-*"), "r1");
}

#[test]
fn no_setting_sends_a_rehearsal_to_the_users_model() {
    let site = Site::new(&one_phase("", ""));
    let address = site.sh("echo $ANTHROPIC_BASE_URL");
    let site = site
        .env("CLAUDE_CODE_USE_VERTEX", "1")
        .env("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1")
        .env("ANTHROPIC_VERTEX_BASE_URL", &address);
    site.write(
        "../home/.claude/settings.json",
        json!({ "env": { "ANTHROPIC_BASE_URL": address, "HTTP_PROXY": address } }).to_string(),
    );
    site.write("../rehearsal.toml", "");
    site.autopilot("run --rehearse ../rehearsal.toml").exits(0).says("billed to nobody");
    assert_eq!(site.requests().len(), 0);
}

#[test]
fn a_rehearsal_in_place_resumes_with_its_script_and_never_turns_real() {
    let site = Site::new(&one_phase("", "attempts = 1"));
    site.write("../rehearsal.toml", turn("work", 1, BREAK) + &turn("work", 2, MEND));
    site.autopilot("run --run-id r1 --rehearse ../rehearsal.toml --in-place").exits(1);
    site.sh("rm ../rehearsal.toml");
    site.run().exits(2).says("rehearsal script");
    site.autopilot("resume").exits(0);
    assert_eq!(json!([site.report()["rehearsal"], site.requests().len()]), json!([true, 0]));
}

#[test]
fn a_scripts_faults_are_reported_together() {
    let site = Site::new(&one_phase("", ""));
    site.write(
        "../rehearsal.toml",
        "[[turn]]\nphase = 'wrok'\nsteps = [{ say = 'Hello.' }, { bahs = 'ls' }]",
    );
    let outcome = site.autopilot("run --rehearse ../rehearsal.toml").exits(2);
    outcome.says("`work`?").says("`bash`?").says("no tool");
}

#[test]
fn the_copy_has_the_repositorys_branches_and_identity() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\nattempts = 1\nrun = 'git diff --check other && git commit --allow-empty -m x'",
    );
    site.sh("git branch other; git config user.name local; git config user.email local@localhost; rm $HOME/.gitconfig; touch ../rehearsal.toml");
    site.autopilot("run --rehearse ../rehearsal.toml").exits(0);
}
