//! The commit on a run's branch is one that the user would have made: its message, hooks, signature and parents.

use crate::site::{PAUSE, Site, assert_has, assert_lacks, one_phase, shell_agent, turn};

const IN_WORKTREE: &str = "run 'Add a file' --run-id r1 --worktree";

fn with_hook(site: Site, name: &str, body: &str) -> Site {
    site.write("../hook", format!("#!/bin/sh\n{body}\n"));
    site.sh(&format!("mkdir -p .git/hooks; install ../hook .git/hooks/{name}"));
    site
}

fn commit(site: &Site, format: &str) -> String {
    site.sh(&format!("git log -1 --format='{format}' autopilot/r1"))
}

#[test]
fn the_message_is_the_agents_own_or_else_comes_from_the_goal_and_its_last_words() {
    let issue = "title:\tLeap years are wrong\nstate:\tOPEN\nnumber:\t12\n--\n1900 is none.\n";
    for (said, message) in [
        ("Done.", "Leap years are wrong\n\n1900 is none.\n\nFixes #12"),
        (
            "Centuries now need a factor of 400.\nVERDICT: PASS",
            "Leap years are wrong\n\nCenturies now need a factor of 400.\n\nFixes #12",
        ),
        (
            "<commit_message>\nMend centuries, which are leap years only if their number can be divided by 400\n</commit_message>",
            "Mend centuries, which are leap years only if their number can be divided by 400\n\nFixes #12",
        ),
        (
            "Done.\n<commit_message>\nMend centuries\n\n$(id) `id`\n</commit_message>",
            "Mend centuries\n\n$(id) `id`\n\nFixes #12",
        ),
    ] {
        let site = Site::new(&shell_agent("", "touch new; cat $SITE/said", ""));
        site.write("../said", said);
        site.write("../issue", issue);
        site.autopilot("run --goal-file ../issue --run-id r1 --worktree").exits(0);
        let status = site.status();
        let [proof, tree] = [&status["proof"]["headline"], &status["tree"]].map(|it| it.as_str().unwrap());
        let trailers = format!("Proof: {proof}\nAutopilot-run: r1\nVerified-tree: {tree}");
        assert_eq!(commit(&site, "%B"), format!("{message}\n\n{trailers}"));
    }
}

#[test]
fn hooks_see_the_work_staged_on_the_runs_branch_and_may_add_to_the_message() {
    let workflow =
        shell_agent("", "touch new; echo >> README.md", "") + "[[phase]]\nname = 'ship'\npublish = true";
    for options in ["", "--worktree"] {
        let site = with_hook(
            Site::new(&workflow),
            "pre-commit",
            "git branch --show-current > $SITE/seen; git diff --cached --name-only >> $SITE/seen; git tag by-a-hook",
        );
        let site = with_hook(site, "commit-msg", "echo 'Change-Id: I1' >> \"$1\"");
        let site = with_hook(site, "post-commit", "git rev-parse HEAD > $SITE/committed; exit 1");
        site.autopilot(&format!("run --run-id r1 {options}")).exits(0);
        assert_eq!(site.read("../seen"), "autopilot/r1\nREADME.md\nnew\n");
        assert_eq!(site.read("../committed").trim(), commit(&site, "%H"));
        assert_has(&commit(&site, "%(trailers:key=Change-Id)"), "I1");
        assert_eq!(site.sh("git branch --show-current; git tag; git diff --cached"), "main");
    }
}

#[test]
fn a_hook_that_rejects_the_work_or_its_message_sends_it_back_to_the_agent() {
    let script = turn("work", 1, "{ bash = 'echo TODO > new' }")
        + &turn("work", 2, "{ bash = 'echo done > new' }")
        + &turn("work", 3, "{ say = '<commit_message>feat: add a file</commit_message>' }");
    let site = with_hook(
        Site::new(&one_phase("", "")).script(&script),
        "pre-commit",
        "git diff --cached | grep TODO && exit 1; exit 0",
    );
    let site =
        with_hook(site, "commit-msg", "grep -q '^feat: ' \"$1\" || { echo 'start with feat:'; exit 1; }");
    site.autopilot(IN_WORKTREE).exits(0).says("exit 1: +TODO");
    assert_has(&site.conversation(), "start with feat:");
    assert_has(&site.conversation(), "The commit's message was:");
    assert_eq!(
        (commit(&site, "%s"), site.sh("git show autopilot/r1:new")),
        ("feat: add a file".into(), "done".into())
    );
}

#[test]
fn what_a_hook_changes_is_checked_before_it_is_committed() {
    for fixer in [
        "echo tidy > new; git add new",
        "echo tidy > new",
        "grep -q tidy new || { echo tidy > new; exit 1; }",
    ] {
        let site = with_hook(
            Site::new(&shell_agent("", "test -e new || echo messy > new", "")),
            "pre-commit",
            fixer,
        );
        site.autopilot(IN_WORKTREE).exits(0).says("changed new");
        assert_eq!(site.phase("work")["attempts"], 2);
        site.sh("git merge -q autopilot/r1; grep -q tidy new; $AUTOPILOT gate");
    }
}

#[test]
fn a_hook_that_always_fails_ends_the_run_with_no_commit() {
    let no_agent = "[[phase]]\nname = 'work'\nrun = 'touch new'".to_owned();
    for (workflow, code, reason) in
        [(shell_agent("", "touch new", ""), 4, "STALLED_SAME_BLOCKER"), (no_agent, 1, "COMMIT_REFUSED")]
    {
        let site =
            with_hook(Site::new(&workflow), "pre-commit", "test -e $SITE/go || { echo not today; exit 1; }");
        site.autopilot(IN_WORKTREE).exits(code).says(reason).says("check `git hooks`: exit 1: not today");
        assert_eq!(site.sh("git branch --list 'autopilot/*'"), "");
        site.touch("go");
        site.sh("$AUTOPILOT resume; git show autopilot/r1:new");
    }
}

#[test]
fn hooks_that_only_the_checkout_has_installed_still_run_and_are_confined() {
    let site = Site::at_home(&shell_agent("", "touch new", "attempts = 1"));
    site.write("../hook", "#!/bin/sh\ntouch $HOME/escaped\n");
    site.sh("mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; install ../hook .husky/_/pre-commit; git config core.hooksPath .husky/_");
    site.autopilot(IN_WORKTREE).exits(1).says("git hooks").says("policy.writable");
    assert!(!site.has("../home/escaped"));
}

#[test]
fn the_commit_is_signed_if_the_user_signs_and_a_broken_key_is_refused_before_the_work() {
    let site = Site::new(&shell_agent("", "touch new $SITE/worked", ""));
    site.sh(
        "git config commit.gpgsign true; git config gpg.format ssh; git config user.signingkey $SITE/key",
    );
    site.autopilot(IN_WORKTREE).exits(3).says("`commit.gpgsign`");
    assert!(!site.has("../worked"));
    site.sh(
        "ssh-keygen -q -t ed25519 -N '' -f ../key; echo \"test@localhost $(cat ../key.pub)\" > ../signers",
    );
    site.autopilot(IN_WORKTREE).exits(0);
    site.sh("git -c gpg.ssh.allowedSignersFile=$SITE/signers verify-commit autopilot/r1");
}

#[test]
fn a_base_that_the_agent_has_taken_in_stays_a_parent_and_its_own_commits_do_not() {
    let own = "touch new private; git add -A -- . ':!e2e-evidence'; git commit -qm own; git rm -q private; git commit -qm own";
    for (line, is_merge) in [
        (format!("{own}; git merge -q --no-edit main"), true),
        (format!("{own}; git merge -q --no-commit main"), true),
        (format!("{own}; git rebase -q main"), false),
        ("touch new; git merge -q main".to_owned(), false),
    ] {
        let site = Site::new(&shell_agent("", &format!("{PAUSE}; {line}"), ""));
        let start = site.sh("git rev-parse HEAD");
        let moves_on = "mkdir -p e2e-evidence/other; touch e2e-evidence/other/summary.txt; head -c 6000000 /dev/zero > large; git add -A; git commit -qm later";
        site.meanwhile(IN_WORKTREE, moves_on).exits(0);
        let later = site.sh("git rev-parse main");
        assert_eq!(commit(&site, "%P"), if is_merge { format!("{start} {later}") } else { later }, "{line}");
        assert_eq!(site.sh("git diff --name-only main...autopilot/r1"), "e2e-evidence/r1/summary.txt\nnew");
        assert_lacks(&site.read(".git/autopilot/runs/r1/pull-request.md"), "large");
        site.sh("git merge -q --ff-only autopilot/r1; $AUTOPILOT gate");
    }
}

#[test]
fn the_pull_requests_body_explains_the_change_and_lists_every_new_file() {
    let line = "seq 150 | xargs touch; printf '<commit_message>\\nAdd files\\n\\n# For <b>@all</b>\\n</commit_message>'";
    let ship = "[[phase]]\nname = 'ship'\npublish = true\nrun = 'cp $AUTOPILOT_PR_BODY $SITE/body; cp $AUTOPILOT_REPORT $SITE/report'";
    let site = Site::new(&(shell_agent("", line, "") + ship));
    site.run().exits(0);
    let body = site.read("../body");
    assert!(body.starts_with("\\# For \\<b\\>@\u{2060}all\\</b\\>\n\n**preserved: "), "{body}");
    assert_has(&body, "\n\n## Checks\n\n- `sh test.sh`: passed (exit 0)\n");
    for number in 1..=150 {
        assert_has(&body, &format!("\n- {number}\n"));
        assert_has(&site.read("../report"), &format!("\n- added {number}\n"));
    }
}

#[test]
fn the_agents_trailers_stay_trailers() {
    let trailer = format!("Co-authored-by: {} <sample@localhost>", "Sample ".repeat(9).trim());
    let site = Site::new(&shell_agent("", "touch new; cat $SITE/said", ""));
    site.write("../said", format!("<commit_message>\nAdd\n\nWhy.\n\n{trailer}\n</commit_message>"));
    site.autopilot(IN_WORKTREE).exits(0);
    assert_has(&commit(&site, "%(trailers)"), &format!("{trailer}\nProof: preserved"));
}

#[test]
fn a_repair_for_a_hook_does_not_become_the_commits_body() {
    let agent = "if test -e new; then echo done > new; echo I have removed the TODO.; else echo TODO > new; echo The file is needed now.; fi";
    let site = with_hook(Site::new(&shell_agent("", agent, "")), "pre-commit", "! grep TODO new");
    site.autopilot(IN_WORKTREE).exits(0);
    assert_has(&commit(&site, "%b"), "The file is needed now.");
}

#[test]
fn a_hook_sees_tags_and_the_checkouts_npm_programs_and_may_change_its_directory() {
    let hook = "cd web; lint > $SITE/seen; git describe --tags --abbrev=0 >> $SITE/seen; git diff --cached --name-only -- a.js >> $SITE/seen; git add a.js";
    let site = with_hook(Site::new(&shell_agent("", "mkdir web; touch web/a.js", "")), "pre-commit", hook);
    site.write("../lint", "#!/bin/sh\necho linted\n");
    site.sh("git tag v1; echo node_modules >> .git/info/exclude; install -D ../lint node_modules/.bin/lint");
    site.autopilot(IN_WORKTREE).exits(0);
    assert_eq!(site.read("../seen"), "linted\nv1\nweb/a.js\n");
}

#[test]
fn evidence_that_a_merged_branch_has_pruned_stays_pruned() {
    let own = "touch new; git add new; git commit -qm own; git merge -q --no-edit pruned";
    let site = Site::new(&shell_agent("", own, ""));
    site.sh("mkdir -p e2e-evidence/old e2e-evidence/kept; touch e2e-evidence/{old,kept}/summary.txt; git add -A; git commit -qm old
             git switch -qc pruned; git rm -qr e2e-evidence/old; git commit -qm pruned; git switch -q main");
    site.autopilot(IN_WORKTREE).exits(0);
    assert_eq!(site.sh("git diff --name-only pruned autopilot/r1"), "e2e-evidence/r1/summary.txt\nnew");
}
