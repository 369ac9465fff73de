//! What is in a tree, and that taking one leaves the user's repository alone.

use crate::site::Site;

fn checked_by(command: &str) -> String {
    format!("[[phase]]\nname = 'work'\nattempts = 1\ncheck = [{{ run = '''{command}''', final = true }}]")
}

fn files(site: &Site) -> String {
    site.sh(&format!(
        "git ls-tree -r --full-tree --name-only {} | xargs",
        site.status()["tree"].as_str().unwrap()
    ))
}

#[test]
fn a_tree_holds_tracked_and_unignored_files_and_the_users_git_state_is_untouched() {
    let site = Site::new(&checked_by("true"));
    site.sh("echo '*.log' > .gitignore; touch kept.log junk.log new; git add -f kept.log; echo x >> leap.sh; git stash -q; git stash apply -q --index; rm README.md");
    let state = "cksum .git/index; git rev-parse HEAD; git branch; git stash list";
    let before = site.sh(state);
    site.run().exits(0);
    assert_eq!(site.sh(state), before);
    assert_eq!(files(&site), ".gitignore autopilot.toml kept.log leap.sh new test.sh");
    assert_eq!(site.sh("git rev-parse refs/autopilot/r1/work/1"), site.report()["tree"]);
    assert_eq!(site.sh("git add -A . ':!e2e-evidence' && git write-tree"), site.report()["tree"]);
}

#[test]
fn a_repository_with_no_commit_works() {
    let site = Site::empty();
    site.write("autopilot.toml", checked_by("true"));
    site.sh("git init -q; git init -q nested");
    site.run().exits(0);
    assert_eq!(files(&site), "autopilot.toml");
}

#[test]
fn committing_the_work_and_its_evidence_keeps_the_tree() {
    let site = Site::new(&checked_by("echo ran >> $SITE/count"));
    site.write("new", "x");
    site.run().exits(0);
    site.sh("git add -A && git commit -qm all");
    site.run().exits(0);
    assert_eq!(site.read("../count"), "ran\n");
}

#[test]
fn by_products_stay_out_of_the_tree_until_something_else_writes_to_them() {
    let site =
        Site::new(&checked_by("echo ran >> $SITE/count; mkdir -p cache; echo $RANDOM$$ > cache/report"));
    site.run().exits(0).says("changed  nothing");
    site.run().exits(0);
    assert_eq!(site.read("../count"), "ran\nran\n", "once more in a copy, to see whose the new file is");
    site.autopilot("run --run-id r2").exits(0).says("changed  nothing");

    site.write("cache/report", "as after a test run by hand");
    site.run().exits(0).says("ran again");
    assert_eq!(files(&site), "README.md autopilot.toml leap.sh test.sh");
}

#[test]
fn a_formatter_may_change_the_tree_once() {
    let site = Site::new(&checked_by("echo ran >> $SITE/count; echo tidy > README.md"));
    site.run().exits(0).says("passed, verified");
    assert_eq!(site.read("../count"), "ran\nran\n");
    assert_eq!(site.sh(&format!("git show {}:README.md", site.report()["tree"].as_str().unwrap())), "tidy");
    Site::new(&checked_by("echo more >> README.md")).run().exits(1).says("changed README.md");
}

#[test]
fn telling_git_not_to_look_hides_no_change() {
    for flag in ["--assume-unchanged", "--skip-worktree"] {
        let site = Site::new(&checked_by("sh test.sh"));
        site.run().exits(0);
        site.sh(&format!("git update-index {flag} leap.sh; echo exit > leap.sh"));
        site.run().exits(1);
    }
}

#[test]
fn a_file_may_become_a_directory_or_a_link() {
    let site = Site::new(
        "[[phase]]\nname = 'work'\nrun = 'rm README.md; mkdir README.md; touch README.md/in; mv dir moved; ln -s moved dir'",
    );
    site.sh("mkdir dir; touch dir/file; git add -A; git commit -qm dir");
    site.run().exits(0);
    assert_eq!(files(&site), "README.md/in autopilot.toml dir leap.sh moved/file test.sh");
}

#[test]
fn the_project_is_the_nearest_directory_with_a_workflow() {
    let site = Site::new("");
    site.write("services/api/autopilot.toml", "[[phase]]\nname = 'work'\nrun = 'touch made'");
    site.sh("mkdir services/api/src; cd services/api/src; $AUTOPILOT run --run-id r1");
    assert!(site.has("services/api/e2e-evidence/r1/report.json"));
    site.autopilot("resume").exits(0).says("services/api/e2e-evidence/r1/report.md");
    assert_eq!(files(&site), "README.md leap.sh services/api/autopilot.toml services/api/made test.sh");
}

#[test]
fn a_linked_worktree_has_its_own_runs_and_its_own_lock() {
    let site = Site::new(&checked_by("true"));
    site.sh("git worktree add -q ../linked; cd ../linked; touch only-here; GIT_DIR=/nowhere $AUTOPILOT run --run-id r1");
    assert_eq!(files(&site), "README.md autopilot.toml leap.sh only-here test.sh");
    site.autopilot("resume r1").exits(3).says("git worktree list");
}

#[test]
fn a_former_by_product_that_has_become_work_stays_in_when_a_formatter_touches_it() {
    let workflow = "[[phase]]\nname = 'generate'\ncheck = [{ run = 'echo draft > made' }]
        [[phase]]\nname = 'work'\nrun = 'echo UNTIDY > made'\ncheck = [{ run = 'echo tidy > made', final = true }]";
    Site::new(workflow).run().exits(0).says("1 file: made");
}

#[test]
fn a_second_look_misses_no_change_that_keeps_a_files_size_and_time() {
    let rewrite = "cp -p made $SITE/old; echo b > made; touch -r $SITE/old made";
    let site =
        Site::new(&checked_by(rewrite).replace("attempts", "run = 'echo a > made; sleep 0.1'\nattempts"));
    site.run().exits(0);
    assert_eq!(site.sh(&format!("git show {}:made", site.report()["tree"].as_str().unwrap())), "b");
}

#[test]
fn a_write_through_a_memory_map_is_a_change() {
    let site = Site::new(&format!(
        "{}\n[[phase]]\nname = 'tidy'\nattempts = 1\nrun = 'touch $SITE/go; until test -e $SITE/done; do sleep 0.02; done'",
        checked_by("grep -q good answer")
    ));
    site.write("answer", "....");
    site.write(
        "../holder.py",
        "import mmap, os, time
page = mmap.mmap(os.open('answer', os.O_RDWR), 4)
page[:] = b'good'
open('../up', 'w')
while os.path.exists('../up') and not os.path.exists('../go'): time.sleep(0.02)
page[:] = b'evil'
open('../done', 'w')",
    );
    site.sh("python3 ../holder.py >/dev/null 2>&1 &");
    site.wait_for("up");
    site.run().exits(1).says("check `grep");
    assert_eq!(site.report()["verified"], false);
}

#[cfg(target_os = "linux")]
#[test]
fn a_filter_that_hangs_does_not_outlive_the_run() {
    let site = Site::new(&checked_by("true"));
    site.sh("git config filter.slow.clean 'touch $SITE/busy; sleep 600'; echo 'new filter=slow' > .gitattributes; echo x > new");
    let running = site.spawn("run");
    site.wait_for("busy");
    running.signal(nix::sys::signal::Signal::SIGKILL);
    crate::site::wait_until("the end of all processes", || site.processes().is_empty());
}
