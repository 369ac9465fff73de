//! A `publish` phase: what goes onto the branch, and that it acts on the outside world only once.

use nix::sys::signal::Signal;

use crate::site::{FIX, Site, assert_has, doing};

const OPEN: &str = r#"echo "$AUTOPILOT_BRANCH $(head -1 "$AUTOPILOT_REPORT")" >> $SITE/opened"#;

fn publishing(line: &str, command: &str) -> Site {
    let site = Site::calc().script(&doing(line));
    site.write(
        "autopilot.toml",
        site.read("autopilot.toml")
            + &format!("[[phase]]\nname = 'ship'\npublish = true\nrun = '''{command}'''\n"),
    );
    site.sh("git commit -qam ship");
    site
}

fn branch_files(site: &Site) -> String {
    site.sh("git ls-tree -r --name-only autopilot/r1")
}

#[test]
fn a_clone_of_the_branch_passes_the_gate_and_the_users_checkout_is_left_alone() {
    let site = publishing(
        &format!("{FIX}; echo private > leaked; git add leaked; git commit -qm oops; git rm -q leaked"),
        OPEN,
    );
    site.sh("mkdir -p e2e-evidence/older; touch e2e-evidence/older/kept; git add -A; git commit -qm older; rm $HOME/.gitconfig; git config user.name a; git config user.email a@localhost");
    let start = site.sh("git rev-parse HEAD");
    site.autopilot("run 'Mend add' --run-id r1").exits(0).says("branch   autopilot/r1");
    assert_eq!(site.read("../opened"), "autopilot/r1 # Run r1: passed, verified\n");
    assert_eq!(
        site.sh("git branch --show-current; git status --short"),
        "main\n M calc.mjs\nD  leaked\n?? e2e-evidence/r1/"
    );
    assert_eq!(site.sh("git log -1 --format='%s %P' autopilot/r1"), format!("Mend add {start}"));
    let files = branch_files(&site);
    assert!(
        files.contains("older/kept") && files.contains("r1/summary.txt") && !files.contains("transcript"),
        "{files}"
    );
    site.sh(
        "git clone -q --depth 1 -b autopilot/r1 file://$PWD ../clone; cd ../clone; $AUTOPILOT gate --rerun",
    );
    site.autopilot("gate").exits(0);
}

#[test]
fn transcripts_can_be_published_or_kept_out_altogether() {
    for (policy, is_local, is_published) in [("published", true, true), ("none", false, false)] {
        let site = publishing(FIX, "true");
        site.write(
            "autopilot.toml",
            format!("evidence.transcript = '{policy}'\n{}", site.read("autopilot.toml")),
        );
        site.sh("git commit -qam policy; rm $HOME/.gitconfig");
        site.run().exits(0);
        assert_eq!(
            (site.has("e2e-evidence/r1/transcript.jsonl"), branch_files(&site).contains("transcript")),
            (is_local, is_published)
        );
        assert_eq!(site.report()["left_out"].to_string().contains("transcript"), !is_published);
    }
}

#[test]
fn stray_files_and_a_taken_branch_are_refused_before_the_first_token() {
    let site = publishing(FIX, OPEN);
    site.sh("touch .env; echo >> test.sh; git branch autopilot/r2");
    site.run().exits(3).says("not committed: test.sh, .env").says("--allow-dirty");
    site.autopilot("run --run-id r2 --allow-dirty").exits(3).says("branch `autopilot/r2`");
    assert_eq!(site.requests().len(), 0);
    site.autopilot("run --run-id r1 --allow-dirty").exits(0);
    assert_has(&branch_files(&site), ".env");
}

#[test]
fn a_tree_that_is_not_verified_is_not_published() {
    let site = publishing(&format!("{FIX}; touch hidden; echo hidden >> .gitignore"), OPEN);
    site.run().exits(1).says("NOT_VERIFIED").says("`hidden`");
    assert_eq!((site.sh("git branch --list 'autopilot/*'").as_str(), site.has("../opened")), ("", false));
    site.sh("rm hidden");
    site.autopilot("resume").exits(0);
}

#[test]
fn a_crash_never_opens_a_second_pull_request() {
    let site = publishing(FIX, &format!("{OPEN}; touch $SITE/busy; test -e $SITE/go || sleep 600"));
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGKILL);
    site.touch("go");
    for command in ["run --run-id r1", "resume"] {
        site.autopilot(command).exits(1).says("PUBLISH_FAILED").says("autopilot resume r1 --published");
    }
    site.autopilot("resume --published").exits(0);
    site.autopilot("resume --published").exits(2);
    assert_eq!(
        (site.read("../opened").lines().count(), site.sh("git rev-list --count main..autopilot/r1").as_str()),
        (1, "1")
    );
}

#[test]
fn a_command_that_fails_is_repeated_only_when_asked_and_then_publishes_the_tree_as_it_is() {
    let site = publishing(FIX, &format!("{OPEN}; test -e $SITE/go"));
    site.run().exits(1).says("PUBLISH_FAILED");
    site.touch("go");
    site.autopilot("resume").exits(1);
    site.write("later", "x");
    site.autopilot("resume --from ship --allow-dirty").exits(0).says("ran again");
    assert_eq!(site.read("../opened").lines().count(), 2);
    site.sh("git clone -q -b autopilot/r1 . ../clone; cd ../clone; test -e later; $AUTOPILOT gate");
}

#[test]
fn an_imported_run_makes_its_branch_again_before_it_publishes() {
    let site = publishing(FIX, "git rev-parse --verify $AUTOPILOT_BRANCH && test -e $SITE/go");
    site.run().exits(1);
    site.touch("go");
    site.sh("$AUTOPILOT export -o ../r1.tar; git clone -q --single-branch . ../clone; cd ../clone; $AUTOPILOT import ../r1.tar; $AUTOPILOT resume --from ship");
}
