//! `undo` takes a run's changes back, and keeps the user's.

use crate::site::{PAUSE, Site, shell_agent};
use crate::user_work::DIRTY;

const PHASES: &str = "[[phase]]\nname = 'one'\nrun = 'echo one > added; echo one >> list; rm README.md'
    [[phase]]\nname = 'two'\nrun = 'echo two >> added; echo KEY=agent > .env; test ! -e $SITE/fail'\nattempts = 1";
const FILES: &str = "grep -r '' . --exclude-dir=.git --exclude-dir=e2e-evidence | sort; git status --short";

fn site(workflow: &str) -> Site {
    let site = Site::new(workflow);
    site.sh(&format!("seq 20 > list; git add list; {DIRTY}; mkdir e2e-evidence; touch e2e-evidence/.keep"));
    site
}

#[test]
fn it_goes_back_to_the_start_or_to_a_phase_and_can_be_taken_back() {
    let site = site(PHASES);
    let before = site.sh(FILES);
    site.run().exits(0);
    let after = site.sh(FILES);
    site.autopilot("undo --redo").exits(2);
    site.autopilot("undo").exits(0).says("removed  added").says("autopilot undo r1 --redo");
    assert_eq!(site.sh(FILES), before);
    site.autopilot("undo r1").exits(0).says("nothing to change");
    site.autopilot("undo r1 --redo").exits(0);
    assert_eq!(site.sh(FILES), after);
    site.sh("$AUTOPILOT undo; git gc -q --prune=now; $AUTOPILOT undo --to one");
    assert_eq!(site.read("added"), "one\n");
    site.autopilot("undo --redo").exits(0);
    assert_eq!(site.sh(FILES), after);
    site.autopilot("undo --to tow").exits(2).says("`two`");
}

#[test]
fn later_edits_are_kept_also_those_from_between_two_starts() {
    let site = site(PHASES);
    site.touch("fail");
    site.run().exits(1);
    site.autopilot("undo --to two").exits(2).says("`two`");
    site.sh("echo mine > between; { echo first; cat list; } > ../new; cp ../new list; rm $SITE/fail; $AUTOPILOT resume");
    site.sh("echo mine > afterwards; echo KEY=later > .env");
    site.autopilot("undo").exits(0).says(": .env");
    assert_eq!(
        site.sh("cat between afterwards .env; head -n 1 list; tail -n 1 list"),
        "mine\nmine\nKEY=later\nfirst\n20"
    );
    assert!(!site.has("added") && site.has("README.md"));
}

#[test]
fn it_refuses_whole_where_a_later_edit_is_in_the_way() {
    let site = site(PHASES);
    site.run().exits(0);
    site.sh("echo mine >> added; echo mine >> list");
    let before = site.sh(FILES);
    site.autopilot("undo").exits(3).says("in: added, list");
    assert_eq!(site.sh(FILES), before);
    site.sh("rm added; git checkout -q list; echo README.md >> .git/info/exclude; git rm -q --cached README.md; echo mine > README.md");
    site.autopilot("undo").exits(3).says("README.md");
    assert_eq!(site.read("README.md"), "mine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn it_takes_back_the_unchecked_work_of_a_killed_run_and_waits_for_a_live_one() {
    let site = site(&format!("phase = [{{ name = 'a', run = 'touch added; echo x >> list; {PAUSE}' }}]"));
    site.kill_when_busy("run --run-id r1");
    site.sh(
        "echo mine > afterwards; $AUTOPILOT undo; $AUTOPILOT undo --redo; test -e added; $AUTOPILOT undo",
    );
    assert!(!site.has("added") && site.has("afterwards") && site.sh("git diff list").is_empty());

    site.sh("rm $SITE/go $SITE/busy");
    site.meanwhile("run --run-id r2", "$AUTOPILOT undo r1 && exit 1; test -e added").exits(0);
}

#[test]
fn for_a_run_with_a_worktree_it_changes_only_that() {
    let site = site(PHASES);
    let before = site.sh(FILES);
    site.sh("$AUTOPILOT run --run-id r1 --worktree; $AUTOPILOT undo --to one");
    assert_eq!(site.sh(&format!("cat {}/added", site.worktrees()[0])), "one");
    assert_eq!(site.sh(FILES), before);
    site.autopilot("clean").exits(0);
    site.autopilot("undo").exits(3).says("git revert");
}

#[test]
fn it_keeps_what_the_user_wrote_in_the_checkout_while_an_item_worked_in_its_worktree() {
    for (ending, code) in [("true", 0), ("false", 1)] {
        let line = format!("touch $AUTOPILOT_ITEM; {PAUSE}; {ending}");
        let site = Site::new(&shell_agent("", &line, "for_each = ['a', 'b']\nworktree = true\nattempts = 1"));
        site.meanwhile("run --run-id r1", "echo mine >> README.md; echo mine > notes.txt").exits(code);
        site.autopilot("undo").exits(0);
        assert_eq!(site.sh("git status --short"), " M README.md\n?? e2e-evidence/\n?? notes.txt");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn it_keeps_that_too_if_the_run_was_killed() {
    let line =
        format!("touch $SITE/started; until test -e $SITE/project/notes.txt; do sleep 0.02; done; {PAUSE}");
    let site = Site::new(&shell_agent("", &line, "for_each = ['a']\nworktree = true"));
    let _user = site.spawn_sh("until test -e $SITE/started; do sleep 0.02; done; echo mine > notes.txt");
    site.kill_when_busy("run --run-id r1");
    site.autopilot("undo").exits(0);
    assert!(site.has("notes.txt"));
}
