//! A resume first looks at what has changed since the run stopped.

use serde_json::json;

use crate::site::{FIX, PAUSE, Site, shell_agent};

const TEAMMATE: &str = "echo theirs > teammate; git add teammate; git commit -qm teammate";

#[test]
fn a_branch_that_the_user_has_rebased_amended_or_checked_out_is_not_built_on() {
    for change in [
        format!("{TEAMMATE}; git rebase -q main autopilot/r1; git switch -q main"),
        "git switch -q autopilot/r1; echo theirs > teammate; git add teammate; git commit -q --amend --no-edit; git switch -q main".into(),
        format!("git switch -q autopilot/r1; {TEAMMATE}; git switch -q main"),
        "git worktree add -q ../review autopilot/r1".into(),
    ] {
        let site = Site::new(&shell_agent("", "echo x >> added; echo >> $SITE/turns", ""));
        site.sh(&format!("$AUTOPILOT run --run-id r1 --worktree; {change}"));
        let tip = site.sh("git rev-parse autopilot/r1");
        site.autopilot("resume r1").exits(0);
        site.autopilot("resume r1 --from work").exits(3).says("branch `autopilot/r1`");
        assert_eq!((site.sh("git rev-parse autopilot/r1"), site.read("../turns")), (tip, "\n".into()));
        site.sh("git branch -m autopilot/r1 mine; $AUTOPILOT resume r1 --from work");
        assert_eq!(site.sh("git diff --name-status main...autopilot/r1 -- ':!e2e-evidence'"), "A\tadded");
    }
}

#[test]
fn a_branch_that_changes_while_the_run_is_going_is_not_built_on() {
    let site =
        Site::new(&shell_agent("", &format!("echo x >> added; test -e $SITE/again || exit 0; {PAUSE}"), ""));
    site.sh("$AUTOPILOT run --run-id r1 --worktree; touch $SITE/again");
    let rebase = format!("{TEAMMATE}; git rebase -q main autopilot/r1; git switch -q main");
    site.meanwhile("resume --from work", &rebase).exits(7).says("git branch -m");
    assert_eq!(site.sh("git show autopilot/r1:teammate"), "theirs");
}

fn failed_before_publishing(head: &str) -> Site {
    let ship = "[[phase]]\nname = 'ship'\npublish = true\nrun = 'git ls-tree -r --name-only $AUTOPILOT_BRANCH > $SITE/pushed'";
    let site = Site::new(&(shell_agent(head, "echo x >> added; test -e $SITE/go", "attempts = 1") + ship));
    site.run().exits(1);
    site.touch("go");
    site
}

#[test]
fn a_resume_publishes_nothing_that_a_new_run_would_refuse() {
    let site = failed_before_publishing("");
    site.sh("echo secret > private; echo secret >> README.md; echo mended >> added");
    site.autopilot("resume").exits(3).says(": README.md, private\n").says("--allow-dirty");
    site.autopilot("run --run-id r1").exits(3);
    site.sh("git checkout -q README.md; git switch -qc secret; git add private; git commit -qm private");
    site.autopilot("resume").exits(3).says("git switch main");
    assert!(!site.has("../pushed"));
    site.sh("git switch -q main; $AUTOPILOT resume; ! grep private ../pushed");
    // A resume that publishes nothing does not make the file the run's.
    site.sh("echo secret > private; $AUTOPILOT resume");
    site.autopilot("resume --from ship").exits(3).says("private");
    site.sh("$AUTOPILOT resume --from ship --allow-dirty; grep private ../pushed");
}

#[test]
fn a_private_file_in_the_runs_worktree_is_not_published_either() {
    let site = failed_before_publishing("worktree = true");
    site.sh(&format!("cd {}; echo secret > private; echo mended >> README.md", site.worktrees()[0]));
    site.autopilot("resume").exits(3).says(": private\n");
}

#[test]
fn a_resume_waits_for_an_unfinished_merge_and_follows_the_work_to_a_new_branch() {
    let site = Site::new(&shell_agent("", "touch added; test -e $SITE/go", "attempts = 1"));
    site.run().exits(1);
    site.sh(&format!("git switch -qc other; {TEAMMATE}; git switch -q main; git merge -q --no-ff --no-commit other; touch $SITE/go"));
    site.autopilot("resume").exits(3).says("git merge");
    site.sh("git merge --abort; git switch -qc feature; git add added; git commit -qm wip");
    site.autopilot("resume").exits(0).says("1 file: added");
}

/// The `calc` project with a second file of tests, and an upstream that has replaced that file with another.
fn behind_upstream(phases: &str) -> Site {
    let site = Site::calc();
    let test = |name: &str| format!("import {{ test }} from 'node:test'; test('{name}', () => {{}});");
    site.write("old.test.mjs", test("old"));
    site.write("autopilot.toml", phases);
    site.sh("git add -A; git commit -qm old; git clone -q . ../upstream");
    site.write("../upstream/new.test.mjs", test("new") + " // It has nothing in common with the other.");
    site.sh(&format!("cd ../upstream; git rm -q old.test.mjs; git add -A; {TEAMMATE}"));
    site
}

const PULL: &str = "git pull -q --rebase --autostash ../upstream main; touch $SITE/go";

#[track_caller]
fn assert_only_the_fix_is_the_runs(site: &Site) {
    let report = site.autopilot("resume --json").exits(0).json();
    assert_eq!(json!([report["verified"], report["changes"].as_array().unwrap().len()]), json!([true, 1]));
    assert_eq!(site.sh("$AUTOPILOT diff | grep '^diff'"), "diff --git a/calc.mjs b/calc.mjs");
}

#[test]
fn what_a_pull_brings_is_not_the_runs_work() {
    for before_pull in ["true", "git commit -qam wip"] {
        let site = behind_upstream(&shell_agent("", &format!("{FIX}; test -e $SITE/go"), "attempts = 1"));
        site.run().exits(1);
        site.sh(&format!("{before_pull}; {PULL}"));
        assert_only_the_fix_is_the_runs(&site);
        site.sh("$AUTOPILOT gate --rerun; $AUTOPILOT undo; test -e teammate; test ! -e old.test.mjs; grep -q 'a - b' calc.mjs");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn nor_is_it_after_a_kill_or_a_pull_in_mid_run() {
    let workflow = shell_agent("policy.read_only = ['*.test.mjs']", &format!("{FIX}; {PAUSE}"), "");
    let site = behind_upstream(&workflow);
    site.kill_when_busy("run --run-id r1");
    site.sh(PULL);
    assert_only_the_fix_is_the_runs(&site);

    let site = behind_upstream(&workflow);
    site.meanwhile("run --run-id r1", PULL).exits(7);
    assert_only_the_fix_is_the_runs(&site);
}

#[test]
fn the_tests_that_a_pull_brings_are_held_and_a_test_that_the_agent_deleted_stays_lost() {
    let site = behind_upstream(&shell_agent(
        "",
        &format!("{FIX}; test -e $SITE/go && rm new.test.mjs"),
        "attempts = 1",
    ));
    site.run().exits(1);
    site.sh(PULL);
    site.autopilot("resume").exits(1).says("skipped: new");

    let site = behind_upstream(&shell_agent("", "rm -f calc.test.mjs", "attempts = 1"));
    site.run().exits(1);
    site.sh(&format!("git commit -qam wip; {PULL}"));
    site.autopilot("resume").exits(1).says("2 tests gone");
}

#[test]
fn a_pull_is_not_blamed_in_a_red_phases_tests_or_in_an_items_worktree() {
    let red = "[[phase]]\nname = 'red'\ncheck = [{ run = 'sh test.sh', fails = true }]\n";
    let workflow = shell_agent("", &format!("{FIX}; test -e $SITE/go"), "attempts = 1");
    for workflow in [
        workflow.replacen("[[phase]]", &format!("{red}[[phase]]"), 1),
        workflow.replace("attempts", "worktree = true\nattempts"),
    ] {
        let site = behind_upstream(&workflow);
        site.run().exits(1);
        site.sh(PULL);
        assert_only_the_fix_is_the_runs(&site);
    }
}

#[test]
fn a_worktree_that_the_user_has_moved_onto_a_newer_main_is_published_from_there() {
    let site = Site::new(&shell_agent("", "touch added; test -e $SITE/go", "attempts = 1"));
    site.autopilot("run --run-id r1 --worktree").exits(1);
    site.sh(&format!("{TEAMMATE}; git -C {} merge -q main; touch $SITE/go", site.worktrees()[0]));
    site.autopilot("resume").exits(0).says("1 file: added");
    assert_eq!(site.sh("git rev-parse autopilot/r1^"), site.sh("git rev-parse main"));
}

#[test]
fn a_cleaned_run_finishes_after_its_start_commit_has_left_every_branch() {
    // A run that an earlier version stored, or that came from elsewhere, has no ref for that commit.
    for (forget, has_history) in
        [("true", true), ("git update-ref -d refs/autopilot/r1/_start-commit", false)]
    {
        let site = Site::new(&shell_agent("", "touch added; test -e $SITE/go", "attempts = 1"));
        let start = site.sh("git switch -qc topic; git commit -qm topic --allow-empty; git rev-parse HEAD");
        site.autopilot("run --run-id r1 --worktree").exits(1);
        site.sh(&format!(
            "$AUTOPILOT clean; git switch -q main; git branch -qD topic; touch $SITE/go; {forget}"
        ));
        site.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
        site.autopilot("resume").exits(0).says("1 file: added");
        assert_eq!(site.sh("git log -1 --format=%P autopilot/r1") == start, has_history);
    }
}

#[test]
fn an_ignore_rule_that_the_user_adds_does_not_keep_the_run_from_being_verified_and_the_agents_still_does() {
    let site = failed_before_publishing("");
    site.sh("touch one two; echo one >> .git/info/exclude; echo two > .gitignore; git add .gitignore; git commit -qm ignore");
    site.autopilot("resume").exits(0).says("passed, verified");

    let site = Site::new(&shell_agent(
        "",
        "touch hidden; echo hidden > .gitignore; test -e $SITE/go",
        "attempts = 1",
    ));
    site.run().exits(1);
    site.sh("echo mine >> .gitignore; touch $SITE/go");
    site.autopilot("resume").exits(0).says("`hidden`");
}

#[test]
fn a_file_that_the_user_has_taken_out_of_their_commits_is_not_published() {
    let site = failed_before_publishing("");
    site.sh("git rm -q --cached README.md; git commit -q --amend --no-edit");
    site.autopilot("resume").exits(3).says(": README.md\n");
}

#[cfg(target_os = "linux")]
#[test]
fn clean_does_not_make_a_private_file_in_a_killed_runs_worktree_the_runs_own() {
    let ship = "[[phase]]\nname = 'ship'\npublish = true\nrun = 'true'";
    let site = Site::new(
        &(shell_agent("worktree = true", &format!("touch added; pwd > $SITE/where; {PAUSE}"), "") + ship),
    );
    site.kill_when_busy("run --run-id r1");
    site.sh("sleep 0.05; echo secret > $(cat ../where)/private; touch $SITE/go; $AUTOPILOT clean");
    site.autopilot("resume r1").exits(3).says(": private\n");
}
