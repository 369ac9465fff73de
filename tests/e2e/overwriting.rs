//! autopilot itself overwrites nothing that it has not seen and saved.

use crate::site::{PAUSE, Site, shell_agent};

const APPEND: &str = "[[phase]]\nname = 'each'\nfor_each = ['a']\nworktree = true\nrun = 'echo item >> list; test -e new || echo item > new'";

/// Has the user run `line` once, at the first git command in the checkout that matches `pattern` after the item's work.
fn during_git(site: &Site, pattern: &str, line: &str) {
    let real = which::which("git").unwrap();
    let is_due = format!("$PWD = */project && $* = *{pattern}* && ! -e $SITE/done");
    let act =
        format!("grep -qs checks.end e2e-evidence/r1/events.jsonl && touch $SITE/done && {{ {line}; }}");
    site.program(
        "git",
        &format!("#!/bin/bash\nif [[ {is_due} ]]; then {act}; fi\nexec '{}' \"$@\"", real.display()),
    );
}

#[test]
fn a_file_that_the_user_saves_during_a_merge_keeps_both_changes() {
    for moment in ["write-tree", "update-ref", "read-tree", "checkout-index"] {
        let site = Site::new(APPEND);
        site.sh("seq 20 > list; git add list; git commit -qm list");
        during_git(&site, moment, "{ echo mine; cat list; } > ../saved; mv ../saved list");
        site.run().exits(0);
        assert_eq!(site.sh("head -n 1 list; tail -n 2 list"), "mine\n20\nitem", "{moment}");
    }
}

#[test]
fn a_file_that_the_user_creates_during_a_merge_is_not_replaced() {
    let site = Site::new(APPEND);
    during_git(&site, "checkout-index", "echo mine > new");
    site.run().exits(0).says("conflicts");
    assert_eq!(site.read("new") + &site.read("list"), "mine\nitem\n");
}

#[test]
fn nothing_is_merged_while_git_is_at_work_in_the_checkout() {
    let conflict = "git switch -qc other; echo a > f; git add f; git commit -qm a; git switch -q main; echo b > f; git add f; git commit -qm b";
    for (start, end, sign) in [
        ("touch .git/index.lock", "rm .git/index.lock", "index.lock"),
        ("git merge other || true", "git merge --abort", "a git merge is in progress"),
        ("git switch -q other", "git switch -q main", "to branch `other`"),
    ] {
        let site = Site::new(&APPEND.replace("echo item", &format!("{PAUSE}; echo item")));
        site.sh(conflict);
        site.meanwhile("run --run-id r1", start).exits(7).says("CHECKOUT_CHANGED").says(sign);
        assert!(!site.has("list"));
        site.sh(&format!("{end}; $AUTOPILOT resume"));
        assert_eq!(site.read("list"), "item\n");
    }
}

const OTHER_BRANCH: &str = "git switch -qc other; echo .env > .gitignore; echo other > README.md; git add -A; git commit -qm other
    git switch -q main; echo .env > .gitignore; echo '# main' >> .gitignore; git add -A; git commit -qm main; echo mine > .env
    git switch -qc bare main~1; git switch -q main";

#[test]
fn a_switch_during_a_phase_that_may_not_write_stops_the_run_and_changes_no_file() {
    for (branch, status) in [("other", "?? e2e-evidence/"), ("bare", "?? .env\n?? e2e-evidence/")] {
        let site = Site::new(&shell_agent("", PAUSE, "writes = false"));
        site.sh(OTHER_BRANCH);
        site.meanwhile("run --run-id r1", &format!("git switch -q {branch}"))
            .exits(7)
            .says("CHECKOUT_CHANGED");
        assert_eq!(site.sh("git status --short; cat .env"), format!("{status}\nmine"));
        site.autopilot("resume").exits(3).says("git switch main");
        site.sh("git switch -q main");
        site.autopilot("resume").exits(0).says("changed  nothing");
    }
}

#[test]
fn the_agents_own_switch_does_not_put_one_branchs_files_on_another() {
    let site = Site::new(&shell_agent("", "test -e $SITE/go || git switch -q other", "writes = false"));
    site.sh(OTHER_BRANCH);
    site.run().exits(7).says("CHECKOUT_CHANGED");
    assert_eq!(site.sh("git status --short"), "?? e2e-evidence/");
    site.sh("touch $SITE/go; git switch -q main; $AUTOPILOT resume");
}

#[test]
fn a_commit_of_the_users_during_a_run_is_never_reverted_and_one_of_the_agents_still_is() {
    let commit = "mkdir -p tests; echo x > tests/new; git add tests; git commit -qm tests";
    let site = Site::new(&shell_agent("policy.read_only = ['tests']", PAUSE, ""));
    site.meanwhile("run --run-id r1", commit).exits(7).says("CHECKOUT_CHANGED");
    site.autopilot("resume").exits(0);
    assert_eq!(site.sh("git status --short"), "?? e2e-evidence/");

    let site = Site::new(&shell_agent("policy.read_only = ['tests']", commit, "attempts = 1"));
    site.run().exits(1).says("read-only");
    assert!(!site.has("tests/new"));

    let site = Site::new(&shell_agent("", PAUSE, ""));
    site.meanwhile("run --run-id r1", commit).exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn after_a_kill_the_users_changes_to_guarded_paths_stay_and_the_agents_are_put_back() {
    let line = format!("test -e $SITE/go && exit; echo agent >> tests/old; {PAUSE}");
    for more in ["", "writes = false"] {
        let site = Site::new(&shell_agent("policy.read_only = ['tests']", &line, more));
        site.sh("mkdir tests; touch tests/old tests/gone; git add tests; git commit -qm tests");
        site.kill_when_busy("run --run-id r1");
        site.sh("echo mine > tests/new; git add tests/new; git rm -q tests/gone; git commit -qm more; echo mine > tests/draft");
        site.autopilot("resume").exits(0).says("put back: tests/old;");
        assert_eq!(site.sh("git status --short"), "?? e2e-evidence/\n?? tests/draft", "{more}");
        site.sh("git add -A; git commit -qm all; $AUTOPILOT gate");
    }
}

fn failed_in_a_worktree() -> (Site, String) {
    let site = Site::new(&shell_agent("", "touch added; test -e $SITE/go", "attempts = 1"));
    site.autopilot("run --run-id r1 --worktree").exits(1);
    let worktree = site.worktrees().remove(0);
    site.sh(&format!("echo mine > {worktree}/by-hand; touch $SITE/go"));
    (site, worktree)
}

#[test]
fn a_new_clone_at_the_same_path_leaves_the_old_clones_worktree_alone() {
    let (site, worktree) = failed_in_a_worktree();
    site.sh("cd ..; mv project old; git clone -q old project");
    site.autopilot("clean --older-than 0s").exits(0).says("another clone");
    site.autopilot("run --run-id r1 --worktree").exits(3).says("another --run-id");
    assert_eq!(site.sh(&format!("cat {worktree}/by-hand")), "mine");
    assert_eq!(site.sh("cd ../old; $AUTOPILOT resume >&2; git show autopilot/r1:by-hand"), "mine");
}

#[test]
fn a_worktree_that_is_locked_moved_or_in_a_merge_is_left_as_it_is() {
    let (site, worktree) = failed_in_a_worktree();
    site.sh(&format!("git worktree lock {worktree}"));
    site.autopilot("clean r1").exits(0).says("is locked");
    site.sh(&format!("git worktree unlock {worktree}; git worktree move {worktree} ../moved"));
    site.autopilot("clean r1").exits(0).says("git worktree move");
    site.autopilot("resume").exits(3).says("git worktree move");
    site.sh(&format!("git worktree move ../moved {worktree}; git commit -qm more --allow-empty; git -C {worktree} merge -q --no-ff --no-commit main"));
    site.autopilot("clean r1").exits(0).says("git merge");
    assert_eq!(site.sh(&format!("cat {worktree}/by-hand")), "mine");
}

#[test]
fn clean_saves_the_commits_and_the_ignored_files_that_a_person_left_in_a_worktree() {
    let (site, worktree) = failed_in_a_worktree();
    site.sh(&format!("echo .env >> .git/info/exclude; cd {worktree}; echo KEY=1 > .env; git add by-hand; git commit -qm by-hand; rm by-hand"));
    site.autopilot("clean r1").exits(0).says("removed worktree");
    assert_eq!(
        site.sh(
            "git log --branches --format=%s -- by-hand; cat ~/.local/state/autopilot/saved/*/before/.env"
        ),
        "by-hand\nKEY=1"
    );
}

#[test]
fn an_import_overwrites_no_ignored_file() {
    let site = Site::new("phase = [{ name = 'a', run = 'echo run > local.txt' }]");
    site.sh("git clone -q . ../there; $AUTOPILOT run --run-id r1; $AUTOPILOT export -o ../r1.tar");
    site.sh("cd ../there; echo local.txt >> .git/info/exclude; echo mine > local.txt");
    site.spawn_sh("cd ../there; $AUTOPILOT import ../r1.tar").wait().exits(3).says("overwritten");
    assert_eq!(site.read("../there/local.txt"), "mine\n");
}

#[test]
fn a_patch_in_a_pipe_gives_the_same_bytes() {
    let line = r#"printf 'key = "%s" "ghp_%036d"\n\033[31mred\033[0m\r\n\377' "$ANTHROPIC_API_KEY" 1 > text; head -c 99 /dev/urandom > binary"#;
    let site = Site::new(&shell_agent("policy.allow_files = ['text']", line, ""));
    site.sh("git clone -q . ../there; $AUTOPILOT run --run-id r1");
    site.sh("$AUTOPILOT diff | git -C ../there apply 2>/dev/null; cmp text ../there/text; cmp binary ../there/binary");
}
