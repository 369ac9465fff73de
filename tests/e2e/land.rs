//! `land`.

use serde_json::json;

use crate::follow::with_shell_agent;
use crate::site::{PAUSE, Site, assert_has};

fn finish(site: &Site, id: &str, line: &str) {
    site.write("../agent.sh", line);
    site.autopilot(&format!("run Go --worktree --run-id {id}"))
        .exits(0)
        .says(&format!("autopilot land {id}"));
}

#[test]
fn work_lands_on_a_branch_that_has_moved_and_the_users_own_work_stays() {
    let site = with_shell_agent("");
    finish(&site, "r1", "echo one > work.txt");
    site.sh("echo new > new.txt; git add new.txt; git commit -qm new; echo mine >> new.txt; echo staged > staged.txt; git add staged.txt");
    for _ in 0..2 {
        site.autopilot("land r1").exits(0).says("landed on main");
    }
    assert_eq!(
        site.sh("cat work.txt new.txt; git status --short"),
        "one\nnew\nmine\n M new.txt\nA  staged.txt"
    );
    assert_eq!(
        site.sh("git log --first-parent --format=%s"),
        "Merge branch 'autopilot/r1' into main\nnew\nstart"
    );
    assert_eq!(json!([site.worktrees(), site.status()["landed_on"]]), json!([[], "main"]));
    site.sh("git clone -q . ../clone; cd ../clone; $AUTOPILOT gate --rerun");
}

#[test]
fn of_two_runs_that_together_break_the_suite_only_one_lands() {
    let site = with_shell_agent("");
    site.sh("echo '! { test -e a && test -e b; }' >> test.sh; git commit -qam rule");
    finish(&site, "a", "touch a");
    finish(&site, "b", "touch b");
    site.write("../agent.sh", "true");
    let both = ["land a", "land b"].map(|command| site.spawn(command));
    let mut exit_codes = both.map(|running| running.wait().code.unwrap());
    exit_codes.sort_unstable();
    assert_eq!(exit_codes, [0, 1]);
    site.sh("sh test.sh; test -e a || test -e b");
    assert_has(&site.read("../prompts"), "The final checks fail on the tree as it is now");
}

#[test]
fn a_conflict_goes_to_the_agent_and_a_branch_that_moves_meanwhile_is_merged_again() {
    let site = with_shell_agent("");
    finish(&site, "r1", "echo one > work.txt");
    site.sh("echo zero > work.txt; git add work.txt; git commit -qm zero; git switch -qc aside");
    site.write("../agent.sh", format!("{PAUSE}; echo both > work.txt"));
    site.meanwhile(
        "land r1",
        "git switch -q main; touch late; git add late; git commit -qm late; git switch -q aside",
    )
    .exits(0);
    assert_eq!(site.sh("git show main:work.txt main:late; cat work.txt; git status --short"), "both\nzero");
}

#[test]
fn a_file_of_the_users_is_never_overwritten() {
    let site = with_shell_agent("");
    finish(&site, "r1", "echo one > work.txt");
    site.write("work.txt", "mine");
    site.autopilot("land r1").exits(3).says("uncommitted work: work.txt");
    site.sh("echo work.txt >> .gitignore");
    site.autopilot("land r1").exits(3).says("was not moved");
    assert_eq!(site.sh("cat work.txt; echo; git rev-list --count main"), "mine\n1");
}

#[test]
fn a_commit_that_the_user_has_added_to_the_branch_is_proven_too() {
    let site = with_shell_agent("");
    finish(&site, "r1", "echo one > work.txt");
    site.sh("git switch -q autopilot/r1; echo two >> work.txt; git commit -qam mine; git switch -q main");
    site.autopilot("land r1").exits(0);
    assert_eq!(site.read("work.txt"), "one\ntwo\n");
    site.autopilot("gate --rerun").exits(0);
}

#[test]
fn only_verified_work_of_a_worktree_can_land() {
    let site = with_shell_agent("");
    site.write("../agent.sh", "echo 'echo broken' >> leap.sh");
    site.autopilot("run Go --worktree --run-id r1").exits(1);
    site.autopilot("land r1").exits(3).says("is not verified");
    finish(&site, "r2", "touch work.txt");
    site.autopilot("land r2 --onto trunk").exits(2).says("no local branch `trunk`");
    site.autopilot("run Go --run-id r3").exits(0);
    site.autopilot("land r3").exits(3).says("in your checkout");
}

#[test]
fn a_commit_that_the_user_has_taken_off_the_branch_does_not_come_back() {
    let site = with_shell_agent("");
    site.sh("echo oops > oops.txt; git add oops.txt; git commit -qm oops");
    finish(&site, "r1", "echo one > work.txt");
    site.sh("git reset -q --hard HEAD~");
    site.autopilot("land r1").exits(0).says("left out").says("oops");
    assert_eq!(site.sh("git log --format=%s; cat work.txt; test ! -e oops.txt"), "Go\nstart\none");
}

#[test]
fn an_approval_that_the_run_has_not_heard_of_yet_holds_for_the_landing() {
    let site = with_shell_agent("");
    site.sh("echo \"claim = 'change'\" >> autopilot.toml; git commit -qam claim");
    site.write(
        "../agent.sh",
        r#"echo one > NOTES.md; echo 'EXPLAIN: {"about": "no_test", "reason": "It is prose."}'"#,
    );
    site.autopilot("run Go --worktree --run-id r1").exits(6);
    site.autopilot("approve r1").exits(0);
    site.sh("touch later; git add later; git commit -qm later");
    site.autopilot("land r1").exits(0).says("landed on main");
}

#[test]
fn work_that_failed_on_a_broken_branch_lands_once_that_is_mended() {
    let site = with_shell_agent("");
    finish(&site, "r1", "echo one > work.txt");
    site.sh("echo false >> test.sh; git commit -qam broken");
    site.autopilot("land r1").exits(1).says("autopilot land r1 --onto main");
    site.sh("git revert --no-edit HEAD");
    site.autopilot("land r1").exits(0).says("landed on main");
}
