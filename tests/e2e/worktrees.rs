//! Worktrees of phases, of items and of whole runs, their merges, and cleaning them away.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::site::{FIX, Site, assert_has, doing, meet, turn};

fn items(more: &str) -> Site {
    Site::new(&format!("[[phase]]\nname = 'each'\nfor_each = ['a', 'b']\nworktree = true\n{more}"))
}

#[test]
fn worktrees_are_cut_from_the_tree_as_it_is_and_merge_in_order_whichever_ends_first() {
    let work = "test -e uncommitted -a -e fetched; [ $AUTOPILOT_ITEM = b ] || until grep -q each.b.*checks[.]end $SITE/project/e2e-evidence/r1/events.jsonl; do sleep 0.02; done; touch $AUTOPILOT_ITEM; rm -f README.md";
    let site = items(&format!("setup = 'touch fetched'\nrun = 'set -e; {work}'"));
    site.write("uncommitted", "x");
    site.run().exits(0).says("3 files: README.md, a, b");
    assert_eq!(
        [site.nodes("checks.end"), site.nodes("merge.end")],
        [["each[b]", "each[a]"], ["each[a]", "each[b]"]]
    );
    assert_eq!(
        json!([site.worktrees(), site.has("fetched"), site.sh("git branch")]),
        json!([[], false, "* main"])
    );
}

#[test]
fn a_conflict_is_a_failed_attempt_and_markers_that_are_left_fail_the_next() {
    let script = "[[turn]]\nphase = 'each'\nsteps = [{ bash = 'echo $AUTOPILOT_ITEM >> README.md' }]\n"
        .to_owned()
        + &turn("each[b]", 2, "")
        + &turn("each[b]", 3, "{ bash = 'new=$(grep -v \"^[<=>]\" README.md); echo \"$new\" > README.md' }");
    let site = items("prompt = 'Do.'\nsetup = 'mkdir only-once'").script(&script);
    site.run().exits(0).says("in README.md").says("check `conflicts`");
    assert!(site.read("README.md").ends_with("\na\nb\n"));
    assert_has(&site.conversation_of("each[b]"), "the second is yours");
}

#[test]
fn a_command_that_conflicts_runs_again_on_top_of_the_merge() {
    let site = items("run = 'echo $AUTOPILOT_ITEM >> README.md'");
    site.run().exits(0);
    assert!(site.read("README.md").ends_with("\na\nb\n"));
    assert_eq!(site.children("each", "attempts"), json!([1, 2]));
}

#[test]
fn a_conflict_of_a_workflow_goes_to_its_agent() {
    let site = items("workflow = 'inner.toml'").script(
        &("[[turn]]\nphase = 'each/do'\nsteps = [{ bash = 'echo $AUTOPILOT_ITEM > shared' }]\n".to_owned()
            + &turn("each[b]/do", 2, "{ bash = 'echo a b > shared' }")),
    );
    site.write("inner.toml", "phase = [{ name = 'look', run = 'true' }, { name = 'do', prompt = 'Do {{ item }}.' }, { name = 'test', run = 'true' }]");
    site.run().exits(0);
    assert_eq!(
        json!([site.read("shared"), site.children("each[b]", "attempts")]),
        json!(["a b\n", [1, 2, 2]])
    );
    assert_has(&site.conversation_of("each[b]/do"), "it does not merge");
}

#[test]
fn final_checks_run_on_the_merged_tree_and_count_against_the_phase_that_merged() {
    let check = "check = [{ name = 'one', run = '! test -e a -a -e b', final = true }]";
    let phase = |name| {
        format!(
            "[[phase]]\nname = '{name}'\nneeds = []\nworktree = true\nsession = 'fresh'\nprompt = 'Do.'\n{check}\n"
        )
    };
    let script = turn("a", 1, "{ bash = 'touch a' }")
        + &turn("b", 1, "{ bash = 'touch b' }")
        + &turn("b", 2, "{ bash = 'mv b c' }");
    let site = Site::new(&(phase("a") + &phase("b"))).script(&script);
    site.run().exits(0).says("passed, verified").says("2 files: a, c");
    assert_eq!(site.attempts(), [1, 2]);
    site.autopilot("gate --rerun").exits(0);
    items(&format!("run = 'touch $AUTOPILOT_ITEM'\n{check}")).run().exits(1).says("FINAL_CHECK_FAILED");
}

#[test]
fn a_setup_that_fails_costs_no_turn() {
    let site = items("prompt = 'Do.'\nattempts = 1\nsetup = 'echo no network; exit 9'");
    site.run().exits(1).says("check `setup`: exit 9: no network");
    assert_eq!(site.requests().len(), 0);
}

#[test]
fn an_agent_in_a_worktree_is_kept_from_the_checkout() {
    let steps =
        "{ write = { path = '@SITE/project/direct', content = 'x' } }, { bash = 'touch @SITE/project/sly' },
                 { bash = 'git clean -qfdx' }, { write = { path = '{{ phase.dir }}/notes', content = 'x' } }";
    let site = items("prompt = 'Do.'\ncheck = [{ file = '{{ phase.dir }}/notes' }]")
        .script(&turn("each[a]", 1, steps));
    let stray = format!("used {}/sly", site.project.display());
    site.autopilot("run --run-id r1 --only a")
        .exits(0)
        .says("another working tree")
        .says(&stray)
        .says("/project/sly was refused");
    assert!(!site.has("direct") && !site.has("sly") && site.has("e2e-evidence/r1/each/items/a/files/notes"));
}

#[test]
fn a_merge_that_is_killed_half_way_is_finished_and_not_taken_for_a_conflict() {
    let site = items(
        "run = 'echo >> $SITE/ran; [ $AUTOPILOT_ITEM = b ] || for f in README.md leap.sh test.sh; do echo \\# >> $f; done'",
    );
    site.hang_in_a_merge();
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    crate::site::wait_until("both items", || site.events("checks.end").len() == 2);
    running.signal(Signal::SIGKILL);
    assert_eq!(site.sh("git diff --name-only"), "README.md");
    site.write("test.sh", format!("# mine\n{}", site.read("test.sh")));
    site.touch("go");
    site.autopilot("resume").exits(0).says("3 files");
    assert_eq!(
        site.sh("head -n 1 test.sh; grep -cx '#' README.md test.sh"),
        "# mine\nREADME.md:1\ntest.sh:1"
    );
    assert_eq!(json!([site.read("../ran"), site.worktrees()]), json!(["\n\n", []]));
}

#[test]
fn no_worktree_is_cut_from_half_a_merge() {
    let site = Site::new(
        "phase = [{ name = 'a', worktree = true, run = 'echo merged | tee -a README.md leap.sh' },
                  { name = 'gate', needs = [], worktree = true, writes = false, run = 'test -e $SITE/open || sleep 600' },
                  { name = 'b', worktree = true, attempts = 1, run = 'test $(cat README.md leap.sh | grep -c merged) != 1' }]",
    );
    site.hang_in_a_merge();
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.touch("open");
    // The merge hangs once more, and meanwhile `b` starts.
    let running = site.spawn("resume");
    crate::site::wait_until("phase b", || site.nodes("command.end").contains(&"b".to_owned()));
    drop(running);
    assert_eq!(site.events("command.end").last().unwrap()["data"]["passed"], true);
}

#[test]
fn many_runs_go_at_once_and_leave_the_checkout_alone() {
    let site = Site::calc().script(&doing(&format!("{}; {FIX}; echo $AUTOPILOT_RUN_ID > who", meet(3))));
    site.write("private", "x");
    let runs = ["r1", "r2", "r3"].map(|id| (id, site.spawn(&format!("run --worktree --run-id {id}"))));
    for (id, running) in runs {
        running.wait().exits(0).says(&format!("branch   autopilot/{id}")).says(": private");
        assert_eq!(site.sh(&format!("git show autopilot/{id}:who")), id);
    }
    assert_eq!(site.sh("git status --short --ignored; git branch --show-current"), "?? private\nmain");
    site.autopilot("resume r1").exits(0);
    assert_eq!(site.sh("git rev-list --count main..autopilot/r1"), "1");
    site.sh("git clone -q -b autopilot/r2 file://$PWD ../clone; cd ../clone; test ! -e private; $AUTOPILOT gate --rerun");
    site.autopilot("clean").exits(0).never_says("saved");
    assert_eq!(site.worktrees(), [""; 0]);
}

fn stopped_with_work() -> Site {
    let site = Site::new(
        "worktree = true\nphase = [{ name = 'a', run = 'echo >> work; test -e $SITE/go', attempts = 1 }]",
    );
    site.run().exits(1).says("worktree ");
    std::fs::write(format!("{}/by-hand", site.worktrees()[0]), "x").unwrap();
    site
}

#[test]
fn a_run_gets_its_worktree_back_after_clean() {
    let site = stopped_with_work();
    site.autopilot("clean --dry-run").exits(0).says("would remove worktree");
    assert_eq!(site.worktrees().len(), 1);
    site.autopilot("clean").exits(0).never_says("the run");
    assert_eq!(site.worktrees(), [""; 0]);
    site.touch("go");
    site.autopilot("resume").exits(0).says("2 files: by-hand, work").says("not verified");
    assert_eq!(site.sh("git show autopilot/r1:work | wc -l").trim(), "2");
}

#[test]
fn clean_puts_unfinished_work_on_a_branch_before_it_removes_a_run() {
    let site = stopped_with_work();
    let nested = format!("{}/nested", site.worktrees()[0]);
    site.sh(&format!("git init -q {nested}; git -C {nested} commit -q --allow-empty -m mine"));
    site.autopilot("clean r1").exits(0).says("not cleaned").says("nested");
    site.sh(&format!("rm -rf {nested}; $AUTOPILOT clean"));
    site.autopilot("clean --older-than 0s").exits(0).says("saved unfinished work").says("removed the run");
    assert_eq!(
        site.sh("git diff --name-only main $(git branch --list 'autopilot/r1-saved/*')"),
        "by-hand\nwork"
    );
    assert_eq!(site.sh("git for-each-ref refs/autopilot; $AUTOPILOT list --json"), "[]");
}

#[test]
fn clean_leaves_a_live_run_alone() {
    let site = items("run = 'touch $SITE/busy; until test -e $SITE/go; do sleep 0.02; done'");
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    site.autopilot("clean r1").exits(0).says("still running");
    site.touch("go");
    running.wait().exits(0);
}

#[test]
fn the_work_in_an_items_worktree_goes_along_in_an_export() {
    let site =
        items("attempts = 1\nrun = 'echo >> $AUTOPILOT_ITEM; test $AUTOPILOT_ITEM = a -o -e $SITE/go'");
    site.run().exits(1);
    site.sh("$AUTOPILOT export -o ../r1.tar; git clone -q . ../clone; touch $SITE/go");
    assert_eq!(
        site.sh("cd ../clone; $AUTOPILOT import ../r1.tar >&2; $AUTOPILOT resume >&2; cat a b | wc -l")
            .trim(),
        "3"
    );
}

#[test]
fn a_merge_that_would_destroy_what_no_tree_holds_fails_instead() {
    let site = items(
        "attempts = 1\nrun = 'if [ $AUTOPILOT_ITEM = a ]; then echo new > local; : > .gitignore; else git init -q lib; touch lib/f; fi'",
    );
    site.sh("echo local > .gitignore; echo mine > local");
    site.run().exits(1).says(": local").says("nested repositories: lib");
    assert_eq!(json!([site.read("local"), site.worktrees().len()]), json!(["mine\n", 2]));
}

#[test]
fn a_conflict_without_markers_takes_the_agents_word_and_is_reported() {
    let script = "[[turn]]\nphase = 'each'\nsteps = [{ bash = 'printf \"\\0$AUTOPILOT_ITEM\" > binary' }]\n"
        .to_owned()
        + &turn("each[b]", 2, "")
        + &turn("each[b]", 3, "{ verdict = 'pass' }");
    let site = items("prompt = 'Do.'").script(&script);
    site.run().exits(0).says("check `conflicts`: the merge holds").says("only one side of each");
}

#[test]
fn what_setup_changes_is_no_part_of_the_work() {
    let site = Site::new(
        "worktree = true\nsetup = 'echo drift >> README.md'\nphase = [{ name = 'a', worktree = true, run = 'touch work' }]",
    );
    site.run().exits(0);
    assert_eq!(site.sh("git diff --name-only main autopilot/r1 -- ':!e2e-evidence'"), "work");
}

#[test]
fn a_persons_commit_on_the_runs_branch_is_not_undone() {
    let site = Site::new("worktree = true\nphase = [{ name = 'a', run = 'echo >> work' }]");
    site.run().exits(0);
    site.sh("git switch -q autopilot/r1; touch mine; git add mine; git commit -qm mine; git switch -q main");
    site.autopilot("resume --from a").exits(3).says("git branch -m");
    site.sh("git branch -m autopilot/r1 mine; $AUTOPILOT resume");
}

#[test]
fn clean_keeps_evidence_that_is_on_no_branch() {
    let site = Site::new(
        "worktree = true\nphase = [{ name = 'a', run = 'echo found > $AUTOPILOT_PHASE_DIR/notes' }]",
    );
    site.run().exits(0);
    site.autopilot("clean r1").exits(0).says(".git/autopilot/evidence/r1");
    assert_eq!(site.read(".git/autopilot/evidence/r1/a/files/notes"), "found\n");
}

#[test]
fn a_hand_edit_in_a_worktree_that_is_replaced_is_kept_and_named() {
    let site = items("attempts = 1\nrun = 'test -e $SITE/go'");
    site.run().exits(1);
    std::fs::write(format!("{}/by-hand", site.worktrees()[0]), "x").unwrap();
    site.touch("go");
    site.autopilot("clean").exits(0);
    site.autopilot("resume --from each").exits(0).says("new one: by-hand");
    assert_eq!(site.sh("$AUTOPILOT clean r1 >&2; git show $(git for-each-ref --format='%(refname)' refs/autopilot):by-hand"), "x");
}

/// A project whose package is installed as `pip install -e` does it: by a path, or by setuptools' finder, which may give
/// the directory another name.
fn editable(workflow: &str, package: &str, by_finder: bool) -> Site {
    let site = Site::new(workflow);
    site.write("src/mine/__init__.py", "");
    site.write(".gitignore", "__pycache__");
    site.sh("git add -A; git commit -qm python; python3 -m venv --without-pip ../venv");
    let packages = site.sh("echo ../venv/lib/*/site-packages");
    let source = site.project.join("src").display().to_string();
    let finder = format!(
        "import sys, importlib.util as u\nMAPPING = {{'{package}': '{source}/mine'}}\nclass Finder:\n  \
         def find_spec(name, *_): return name in MAPPING and u.spec_from_file_location(name, MAPPING[name] + '/__init__.py') or None\n\
         sys.meta_path.append(Finder)"
    );
    site.write(&format!("{packages}/__editable___mine_finder.py"), finder);
    site.write(
        &format!("{packages}/mine.pth"),
        if by_finder { "import __editable___mine_finder" } else { &source },
    );
    site.program("python3", "#!/bin/sh\nexec $SITE/venv/bin/python3 \"$@\"");
    site
}

#[test]
fn python_imports_the_work_and_not_the_checkout_that_is_installed_as_editable() {
    let (spoil, rename) = ("run = 'echo broken > src/mine/__init__.py'", "run = 'mv src/mine src/other'");
    for (work, flags, package, by_finder, error) in [
        (spoil, "--worktree", "mine", false, "NameError"),
        (spoil, "--worktree", "aliased", true, "NameError"),
        (rename, "--worktree", "mine", false, "ModuleNotFoundError"),
        (rename, "--worktree", "mine", true, "FileNotFoundError"),
        (&format!("worktree = true\n{spoil}"), "", "mine", false, "NameError"),
        (spoil, "--rehearse ../empty.toml", "mine", false, "NameError"),
    ] {
        let check = format!("check = [{{ run = 'python3 -c \"import {package}\"', final = true }}]");
        let site =
            editable(&format!("[[phase]]\nname = 'work'\nattempts = 1\n{work}\n{check}"), package, by_finder);
        site.write("../empty.toml", "");
        site.autopilot(&format!("run {flags}")).exits(1).says(error);
        assert_eq!(site.read("src/mine/__init__.py"), "");
    }
}

#[test]
fn an_agents_python_imports_the_work_and_keeps_its_own_path_and_sitecustomize() {
    let show = "{ bash = 'python3 -c \"import os, mine; print(os.path.relpath(mine.__file__))\"' }";
    let site = editable("", "mine", false).script(&turn("work", 1, show));
    site.write("../own/sitecustomize.py", "print('customised')");
    let own = site.sh("cd ../own; pwd");
    site.write(
        "autopilot.toml",
        format!("agent.env.PYTHONPATH = '{own}'\nphase = [{{ name = 'work', prompt = 'Do.' }}]"),
    );
    site.autopilot("run --worktree").exits(0);
    assert_eq!(site.results(), [(false, "customised\nsrc/mine/__init__.py".to_owned())]);
}

#[test]
fn a_worktree_that_would_lack_the_dependencies_is_warned_of() {
    let site = Site::new(
        "setup = 'eval \"$AUTOPILOT_INPUT_SETUP\"'\ninputs.setup.default = ''\nphase = [{ name = 'a', run = 'true' }]",
    );
    let warning = "has no `node_modules`";
    site.autopilot("run --worktree").exits(0).never_says(warning);
    site.sh("mkdir node_modules");
    site.autopilot("run").exits(0).never_says(warning);
    site.autopilot("run --worktree").exits(0).says(warning).says("--set setup=");
    site.autopilot("run --worktree --set setup=true").exits(0).never_says(warning);
}
