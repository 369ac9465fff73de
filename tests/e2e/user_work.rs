//! What was there before the run survives the agent.

use serde_json::json;

use crate::site::{PAUSE, Site, assert_has, assert_lacks, bash_steps, one_phase, shell_agent, work};

/// An edit, an untracked file, and ignored files, one of them private.
pub const DIRTY: &str =
    "printf '.env\\ndata/\\nnode_modules/\\n' > .gitignore; git add .gitignore; git commit -qm ignore
    echo '# mine' >> leap.sh; echo mine > notes.txt; echo KEY=mine > .env; chmod 600 .env
    mkdir data; echo mine > data/dev.sqlite";

/// All that the user can see of their work.
const VIEW: &str = "git status --short --ignored | grep -v e2e-evidence; git diff; git diff --cached; git stash list
    git for-each-ref refs/heads refs/tags | grep -v autopilot/; cat notes.txt .env data/* 2>&1 || true; ls -l .env 2>&1 | cut -c -10";

fn dirty(workflow: &str) -> Site {
    let site = Site::new(workflow);
    site.sh(DIRTY);
    site
}

fn claude(lines: &[&str]) -> Site {
    dirty(&one_phase("", "")).script(&work(&bash_steps(lines)))
}

fn denials(site: &Site) -> Vec<bool> {
    let calls = site.log("hooks").into_iter().filter(|line| line["phase"] == "pre");
    calls.map(|line| line["decision"] == "deny").collect()
}

/// After `setup`, an agent that no hook sees runs `line`, and all is as it was.
#[track_caller]
fn survives(setup: &str, line: &str) -> Site {
    let site = dirty(&shell_agent("", line, ""));
    site.sh(setup);
    let before = site.sh(VIEW);
    let outcome = site.run().exits(0);
    assert_eq!(site.sh(VIEW), before, "{line}\n{}", outcome.all());
    site
}

#[test]
fn a_command_is_denied_when_work_of_the_users_is_at_stake() {
    let lines = [
        "git checkout . && git clean -fd",
        "git clean -fdx -e notes.txt",
        "git restore leap.sh",
        "git reset --hard",
        "git stash",
        "git stash pop",
        "git stash clear",
        "rm -rf data",
        "cd data && rm *.sqlite",
        "rm -rf .git",
        "git branch -D idea",
        "git tag -f v1 HEAD~1",
        "git commit --amend -m better",
        "git reset HEAD~1",
        "git worktree remove --force ../other",
    ];
    let site = claude(&lines);
    site.sh("git branch idea; git tag v1; git worktree add -q --detach ../other; echo x >> README.md; git stash -q -- README.md");
    let before = site.sh(VIEW);
    site.run().exits(0).says("work in leap.sh");
    assert_eq!(denials(&site), [true; 15]);
    assert_eq!(site.sh(VIEW), before);
}

#[test]
fn an_agent_that_commits_stashes_and_cleans_only_its_own_work_is_not_hindered() {
    let lines = [
        "echo x >> README.md; touch scratch; mkdir -p node_modules/a; touch node_modules/a/b",
        "git stash -- README.md && git stash pop",
        "git checkout README.md; git clean -f scratch; rm -rf node_modules; git clean -fdx -e .env -e data -e '*.txt' -e e2e-evidence",
        "echo x >> README.md && git commit -qm one README.md",
        "git commit --amend -qm two README.md",
        "git reset HEAD~1 && git restore README.md",
        "git branch own; git tag own",
        "git branch -D own; git tag -d own",
        "git clone -q . $TMPDIR/clone; cd @SITE/tmp/clone && git reset --hard && git clean -fdx",
    ];
    let site = claude(&lines);
    site.sh("echo x >> test.sh; git stash -q -- test.sh; mkdir node_modules; touch node_modules/old");
    let before = site.sh(VIEW).replace("!! node_modules/\n", "");
    site.run().exits(0).never_says("! work");
    assert!(site.results().iter().all(|(is_error, _)| !is_error), "{:?}", site.results());
    assert_eq!(site.sh(VIEW), before);
}

#[test]
fn what_a_script_destroys_is_back_before_the_agents_next_step_and_the_agent_is_told() {
    let site = claude(&["sh ../tidy", "cat .env notes.txt; tail -n 1 leap.sh"]);
    site.write("../tidy", "git checkout -q .; git clean -qfdx");
    let before = site.sh(VIEW);
    site.run().exits(0).says("back: .env, data/dev.sqlite, leap.sh, notes.txt");
    assert_eq!(site.results()[1].1, "KEY=mine\nmine\n# mine");
    assert_has(&site.conversation(), "put back");
    site.autopilot("clean r1").exits(0).never_says("versions of your files");
    assert_eq!(site.sh(VIEW), before);
    assert_eq!(site.sh("find ~/.local/state -type f"), "");
}

#[test]
fn files_are_put_back_whatever_deleted_or_reverted_them() {
    let odd = "echo x > $'odd \\xff\\n\"name'; ln -s nowhere link; printf 'a\\r\\nb\\r\\n' > crlf.txt; git config core.autocrlf input";
    let site = survives(odd, "git reset -q --hard; git clean -qfdx");
    assert_eq!(site.read("crlf.txt"), "a\r\nb\r\n");
    survives("true", "rm -rf .env data notes.txt leap.sh");
    survives("true", "git show HEAD:leap.sh > leap.sh");
    survives("true", "git stash -q --all; git stash drop -q");
    survives("rm README.md", "git checkout -q .");
    survives(
        "echo '# staged' >> test.sh; echo new > new; git add test.sh new; echo '# more' >> test.sh",
        "git reset -q --hard",
    );
    let hidden = survives(
        "git update-index --assume-unchanged README.md; echo mine > README.md",
        "git show HEAD:README.md > README.md",
    );
    assert_eq!(hidden.read("README.md"), "mine\n");
}

#[test]
fn a_check_that_cleans_the_tree_destroys_nothing() {
    let site = dirty(
        "phase = [{ name = 'a', check = [{ run = 'git checkout -q .; git clean -qfdx', final = true }] }]",
    );
    let before = site.sh(VIEW);
    site.run().exits(0).says("passed, verified");
    assert_eq!(site.sh(VIEW), before);
}

#[test]
fn an_edit_that_is_reverted_and_then_written_over_is_merged_back() {
    let site = dirty(&shell_agent(
        "",
        "git checkout -q .; { echo '# agent'; cat leap.sh; } > $TMPDIR/new; cp $TMPDIR/new leap.sh",
        "",
    ));
    site.run().exits(0);
    assert_eq!(site.sh("head -n 1 leap.sh; tail -n 1 leap.sh"), "# agent\n# mine");
}

#[test]
fn a_file_that_is_overwritten_and_then_deleted_comes_back_as_the_user_had_it() {
    let site = claude(&["echo junk > notes.txt", "sh ../tidy"]);
    site.write("../tidy", "rm notes.txt");
    site.run().exits(0).says("in: notes.txt");
    assert_eq!(site.read("notes.txt"), "mine\n");
}

#[test]
fn nested_repositories_submodules_hooks_and_old_evidence_are_put_back() {
    let nested =
        "git init -q vendor; (cd vendor; echo a > a; git add a; git commit -qm only-here; echo b > b)";
    let site = dirty(&shell_agent("", "rm -rf vendor sub/new .git/hooks e2e-evidence/old", ""));
    site.sh(&format!(
        "{nested}; git -c protocol.file.allow=always submodule add -q $PWD/vendor sub; git commit -qm sub"
    ));
    site.sh("echo c > sub/new; mkdir -p .git/hooks e2e-evidence/old; echo d > .git/hooks/pre-push; echo e > e2e-evidence/old/report.md");
    site.run().exits(0);
    let view =
        "git -C vendor log --format=%s; cat vendor/b sub/new .git/hooks/pre-push e2e-evidence/old/report.md";
    assert_eq!(site.sh(view), "only-here\nb\nc\nd\ne");
}

#[test]
fn branches_tags_commits_and_the_stash_are_put_back() {
    let setup = "git branch idea; git tag v1; git stash -q; echo x >> README.md; git stash -q; echo '# again' >> leap.sh";
    survives(setup, "git branch -qD idea; git tag -d v1; git stash clear");
    survives(setup, "git branch -f idea HEAD~1; git stash drop -q");
    survives("echo x >> README.md; git commit -qm unpushed README.md", "git reset -q --hard HEAD~1");
    survives("echo x >> README.md; git commit -qm unpushed README.md", "git reset -q --soft HEAD~1");
}

#[test]
fn commits_that_were_rewritten_are_kept_and_named() {
    let site = dirty(&shell_agent("", "git commit -q --amend -m other", ""));
    let tip = site.sh("git rev-parse HEAD");
    site.run().exits(0).says(&format!("git branch main-before {tip:.10}"));
    site.sh(&format!("$AUTOPILOT clean r1; git reflog expire --expire=now --all; git gc -q --prune=now; git cat-file -e {tip}"));
}

#[test]
fn a_worktrees_agent_does_not_get_the_users_stash() {
    let pop = "git stash; git stash pop";
    let by_shell =
        Site::new(&shell_agent("", &format!("touch added; {pop}; git add -A; git commit -qm all"), ""));
    let by_line = Site::new(&one_phase("", "")).script(&work(&bash_steps(&["touch added", pop])));
    let in_one_line =
        Site::new(&one_phase("", "")).script(&work(&bash_steps(&[&format!("touch added; {pop}")])));
    for site in [&by_shell, &by_line, &in_one_line] {
        let stash = site.sh("echo private >> README.md; echo private > idea; git stash -qu -m wip; git stash list --format='%H %gs'");
        site.autopilot("run --run-id r1 --worktree").exits(0).says("1 file: added");
        assert_eq!(site.sh("git stash list --format='%H %gs'"), stash);
        assert_eq!(site.sh("git diff --name-only main autopilot/r1 -- ':!e2e-evidence'"), "added");
    }
    assert_has(&by_line.results()[1].1, "stash entry");
}

#[test]
fn what_the_user_does_with_git_during_a_run_is_not_taken_back() {
    let site = dirty(&shell_agent(
        "",
        &format!("{PAUSE}; touch added; git add added; git commit -qm own added"),
        "",
    ));
    site.sh("git branch idea; echo x >> README.md; git stash -q -- README.md");
    site.meanwhile(
        "run --run-id r1",
        "git branch -qD idea; git stash drop -q; git stash -qu -- leap.sh notes.txt",
    )
    .exits(0);
    assert_eq!(
        site.sh("git branch --list idea; git stash list | wc -l; git status --short"),
        "1\n?? e2e-evidence/"
    );
    site.sh("git stash pop -q");
}

#[test]
fn a_path_that_the_goal_names_may_go_and_undo_brings_it_back() {
    let site = claude(&["git clean -fdx", "rm notes.txt .env && git checkout leap.sh"]);
    let before = site.sh(VIEW);
    site.autopilot("run --run-id r1 'Delete notes.txt and .env, and revert `leap.sh`.'")
        .exits(0)
        .says("the goal names them");
    assert_eq!(denials(&site), [true, false]);
    assert_eq!(site.sh("git status --short --ignored -- . ':!e2e-evidence'"), "!! data/");
    site.autopilot("undo").exits(0);
    assert_eq!(site.sh(VIEW), before);
}

#[test]
fn a_changed_ignored_file_stays_and_is_named_and_its_old_version_outlives_clean() {
    let site = dirty(&shell_agent("", "echo row >> data/dev.sqlite", ""));
    site.run().exits(0).says(": data/dev.sqlite");
    site.autopilot("clean r1").exits(0).says("versions of your files");
    assert_eq!(site.read("data/dev.sqlite"), "mine\nrow\n");
    let saved =
        "cd ~/.local/state/autopilot/saved/*; ls -ld . | cut -c -10; find . -type f; cat before/data/*";
    assert_eq!(site.sh(saved), "drwx------\n./before/data/dev.sqlite\nmine");
}

#[test]
fn copies_of_ignored_and_large_files_are_in_no_git_object_and_no_export() {
    let site = dirty(&shell_agent("", "rm dump .gitignore", ""));
    site.sh("head -c 11000000 /dev/urandom > dump; truncate -s 101M data/huge; mkdir node_modules; touch node_modules/a");
    let ids = site.sh("git hash-object .env dump");
    site.run().exits(0).says("over 10 MiB").says(": dump").says(": data/huge").says("no longer ignores");
    assert_eq!(site.sh("git hash-object .env dump"), ids);
    let objects = site.sh("git cat-file --batch-all-objects --batch-check");
    ids.lines().for_each(|id| assert_lacks(&objects, id));
    site.sh("$AUTOPILOT export r1 -o ../r1.tar; grep -q KEY=mine ../r1.tar && exit 1; test $(wc -c < ../r1.tar) -lt 1000000");
    site.autopilot("undo").exits(0);
    assert_eq!(site.sh("git hash-object .env dump"), ids);
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_killed_command_destroyed_is_put_back_by_resume_or_undo_and_kept_by_clean() {
    let line =
        format!("test -e $SITE/go && exit; git stash clear; git checkout -q .; git clean -qfdx; {PAUSE}");
    for command in ["resume", "undo", "clean r1"] {
        let site = dirty(&shell_agent("", &line, ""));
        site.sh("echo x >> README.md; git stash -q -- README.md");
        let before = site.sh(VIEW);
        site.kill_when_busy("run --run-id r1");
        site.sh("git gc -q --prune=now");
        site.autopilot(command).exits(0);
        assert_eq!(site.sh(VIEW), before, "{command}");
    }
}

#[test]
fn what_the_user_deletes_between_two_starts_stays_deleted_and_what_they_add_is_protected() {
    let site = dirty(&shell_agent(
        "",
        "test -e $SITE/go || { touch own; exit 1; }; git clean -qfdx",
        "attempts = 1",
    ));
    site.run().exits(1);
    site.sh("rm notes.txt .env; echo new > later.txt; echo new > data/later; touch $SITE/go");
    site.autopilot("resume").exits(0);
    assert_eq!(
        json!(["notes.txt", ".env", "own", "later.txt", "data/later"].map(|it| site.has(it))),
        json!([false, false, false, true, true])
    );
}

#[test]
fn calls_that_overlap_are_each_judged() {
    let each = "for_each = ['a', 'b', 'c']\nwrites = false";
    let lines = ["git clean -n; git status", "git checkout README.md", "git clean -fd", "git stash list"];
    let site = dirty(&one_phase("", each)).script(&work(&bash_steps(&lines)));
    site.run().exits(0);
    assert_eq!(denials(&site).iter().filter(|is_denied| **is_denied).count(), 3);
}

#[test]
fn a_stash_entry_goes_only_if_the_goal_asks_and_is_kept_even_then() {
    for (goal, entries) in [("Fix it. Do not drop my stash.", "1"), ("Drop my stash.", "0")] {
        let site = dirty(&shell_agent("", "git stash clear", ""));
        let stash = site.sh("git stash -q; git rev-parse stash");
        site.autopilot(&format!("run --run-id r1 '{goal}'")).exits(0).says("stash entry");
        assert_eq!(site.sh("git stash list | wc -l"), entries);
        site.sh(&format!("$AUTOPILOT clean r1; git gc -q --prune=now; git cat-file -e {stash}"));
    }
}

#[test]
fn a_file_tool_may_take_out_the_users_edit_and_their_version_is_kept() {
    let read = "{ tool = 'Read', input.file_path = '{{ project }}/leap.sh' }";
    let edit = r##"{ tool = 'Edit', input = { file_path = '{{ project }}/leap.sh', old_string = "# mine\n", new_string = '' } }"##;
    let site = dirty(&one_phase("", "")).script(&work(&format!("{read}, {edit}")));
    site.run().exits(0).says("in: leap.sh");
    assert_eq!(site.sh("git diff; tail -n 1 ~/.local/state/autopilot/saved/*/before/leap.sh"), "# mine");
}

#[test]
fn a_file_that_is_moved_is_protected_under_its_new_name() {
    let site =
        claude(&["git mv leap.sh year.sh; mv notes.txt todo.txt; echo 'sh year.sh $1' > new", "sh ../tidy"]);
    site.write("../tidy", "rm todo.txt; git add new; git mv new leap.sh");
    site.run().exits(0).says("notes.txt to todo.txt, leap.sh to year.sh");
    assert_eq!(site.sh("ls *.txt; cat leap.sh; tail -n 1 year.sh"), "todo.txt\nsh year.sh $1\n# mine");
}

#[test]
fn an_edit_that_cannot_be_merged_back_is_kept_and_named() {
    for edit in ["sed '2s/^/  /'", "sed 2d"] {
        let line = "git checkout -q .; seq 5 | sed 3s/3/agent/ > list";
        let site = Site::new(&shell_agent("", line, ""));
        let mine =
            site.sh(&format!("seq 5 > list; git add list; git commit -qm list; seq 5 | {edit} | tee list"));
        site.run().exits(0).says("in: list");
        assert_eq!(site.sh("cat ~/.local/state/autopilot/saved/*/before/list"), mine);
    }
    survives("chmod +x README.md", "git checkout -q .");
}

#[test]
fn a_stash_that_is_popped_and_then_edited_beside_stays_off_the_branch() {
    let site = Site::new(&shell_agent("", "git stash pop; echo agent >> README.md", ""));
    site.sh("echo private >> README.md; git stash -q");
    site.autopilot("run --run-id r1 --worktree").exits(0).says("out of README.md");
    assert_eq!(site.sh("git show autopilot/r1:README.md"), site.read("README.md") + "agent");
}

#[test]
fn commits_on_a_detached_head_are_protected() {
    let detach = "git checkout -q --detach; git commit -qm mine --allow-empty; git rev-parse HEAD";
    let sites =
        [claude(&["git reset --soft HEAD~1"]), dirty(&shell_agent("", "git reset -q --hard HEAD~1", ""))];
    for (site, said) in sites.iter().zip(["the detached HEAD", "HEAD had been moved"]) {
        let tip = site.sh(detach);
        site.run().exits(0).says(said);
        assert_eq!(site.sh("git rev-parse HEAD"), tip);
    }
    let site = dirty(&shell_agent("", "git switch -q main", ""));
    let tip = site.sh(detach);
    site.run().exits(0).says(&format!("git branch before {tip:.10}"));
}

#[test]
fn a_tag_that_a_fetch_prunes_is_put_back() {
    let setup = "git clone -q . ../origin; git remote add origin ../origin; git tag -am mine v1";
    survives(setup, "git fetch -q --prune --prune-tags origin");
}

#[test]
fn a_directory_that_is_only_named_like_a_builds_is_saved() {
    let setup = "git init -q lib; mkdir -p lib/src/build data/target; echo a > lib/src/build/a; echo b > data/target/b";
    let site = dirty(&shell_agent("", "rm -rf lib data", ""));
    site.sh(setup);
    site.run().exits(0);
    assert_eq!(site.sh("cat lib/src/build/a data/target/b"), "a\nb");
}

#[test]
fn what_the_workflows_own_command_removes_is_not_put_back() {
    let site = dirty("phase = [{ name = 'build', run = 'rm -rf data .env; mkdir data; touch data/new' }]");
    site.run().exits(0);
    assert_eq!((site.sh("ls data").as_str(), site.has(".env")), ("new", false));
}

#[test]
fn a_worktrees_agent_does_not_change_the_repositorys_hooks_or_settings_unseen() {
    let line = "rm $(git rev-parse --git-common-dir)/hooks/pre-push; git config user.email bot@localhost";
    let site = Site::new(&shell_agent("", line, ""));
    site.sh("mkdir -p .git/hooks; echo mine > .git/hooks/pre-push");
    site.autopilot("run --run-id r1 --worktree").exits(0).says("/.git/config;");
    assert_eq!(site.read(".git/hooks/pre-push"), "mine\n");
}

#[test]
fn a_commit_of_the_users_after_one_of_the_agents_is_not_taken_for_the_agents() {
    let noted =
        "until grep -q 'is_followed\":true' .git/autopilot/runs/r1/user-work.json; do sleep 0.05; done";
    let line = format!("touch own; git add own; git commit -qm own own; {noted}; {PAUSE}");
    let site = Site::new(&shell_agent("policy.read_only = ['tests']", &line, ""));
    site.meanwhile("run --run-id r1", "mkdir tests; touch tests/new; git add tests; git commit -qm tests")
        .exits(7)
        .says("CHECKOUT_CHANGED");
    assert!(site.has("tests/new"));
}

#[cfg(target_os = "linux")]
#[test]
fn undo_leaves_an_ignored_file_that_the_user_has_edited_after_a_kill() {
    for resume in ["true", "$AUTOPILOT resume"] {
        let site = dirty(&shell_agent("", PAUSE, ""));
        site.kill_when_busy("run --run-id r1");
        site.sh(&format!("sleep 0.05; echo KEY=new > .env; touch $SITE/go; {resume}; $AUTOPILOT undo"));
        assert_eq!(site.read(".env"), "KEY=new\n");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_a_killed_command_destroyed_and_the_user_wrote_anew_is_named() {
    let site = dirty(&shell_agent("", &format!("test -e $SITE/go && exit; unlink notes.txt; {PAUSE}"), ""));
    site.kill_when_busy("run --run-id r1");
    site.sh("sleep 0.05; echo new > notes.txt; touch $SITE/go");
    site.autopilot("resume").exits(0).says("in: notes.txt");
    assert_eq!(site.read("notes.txt"), "new\n");
}

#[test]
fn a_stash_of_the_users_does_not_excuse_a_loss_that_it_does_not_hold() {
    let site = dirty(&shell_agent("", &format!("unlink leap.sh; {PAUSE}"), ""));
    site.meanwhile("run --run-id r1", "git stash -q").exits(0);
    assert_eq!(site.sh("tail -n 1 leap.sh"), "# mine");
}

#[test]
fn what_the_user_writes_while_an_item_works_is_protected_from_the_items_that_follow() {
    let site = Site::new(&format!(
        "phase = [{{ name = 'a', worktree = true, run = '{PAUSE}' }}, {{ name = 'b', worktree = true, run = 'find . -name new -delete' }}]"
    ));
    site.meanwhile("run --run-id r1", "echo mine > new").exits(0).says("back: new");
    assert_eq!(site.read("new"), "mine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn an_edit_comes_back_with_the_commit_that_a_killed_command_dropped() {
    let site = dirty(&shell_agent(
        "",
        &format!("test -e $SITE/go && exit; git reset -q --hard HEAD~1; {PAUSE}"),
        "",
    ));
    site.sh("git commit -qam mine; echo '# more' >> leap.sh");
    let before = site.sh(VIEW);
    site.kill_when_busy("run --run-id r1");
    site.autopilot("undo").exits(0);
    assert_eq!(site.sh(VIEW), before);
}
