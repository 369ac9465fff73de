//! Versions of git other than the machine's. `.ci/install-tools` installs them, and `.ci/run` runs these tests.

use crate::github::Hosted;
use crate::site::{Site, repository, shell_agent};

fn use_git(site: &Site, prefix: &str) {
    let git = repository().join("target").join(prefix).join("bin/git");
    assert!(git.exists(), "{prefix} is missing: run .ci/install-tools");
    site.program("git", &format!("#!/bin/sh\nexec '{}' \"$@\"", git.display()));
}

#[test]
#[ignore = "needs git 2.33"]
fn a_git_that_is_too_old_is_refused_with_the_version_that_is_needed() {
    let site = Site::new(&shell_agent("", "touch done", ""));
    use_git(&site, "conda-old-git");
    for command in ["run Go", "verify", "list"] {
        site.autopilot(command).exits(3).says("needs git 2.34 or later, and this is git version 2.33");
    }
}

#[test]
#[ignore = "needs git 2.56"]
fn hooks_from_gits_configuration_run_for_the_commit_and_the_push_and_for_nothing_else() {
    let site = Hosted::new(Site::new(&shell_agent(
        "pull_request = {}",
        "touch done",
        "[[phase.check]]\nrun = 'test -e done'\nfinal = true",
    )));
    use_git(&site, "conda-git");
    let internal = ["reference-transaction", "post-index-change", "post-checkout", "post-merge"];
    for event in internal.iter().chain(&["pre-commit", "pre-push"]) {
        site.sh(&format!("git config hook.my-{event}.event {event}; git config hook.my-{event}.command 'echo {event} >> $SITE/fired #'"));
    }
    site.autopilot("run Go --run-id r1").exits(0);
    assert_eq!(site.read("../fired"), "pre-commit\npre-push\n");
}
