//! `export` and `import`.

use nix::sys::signal::Signal;

use crate::site::{HANG, Site, assert_has, assert_lacks, one_phase, work};

fn exported() -> Site {
    let site = Site::new(&one_phase("policy.secrets = ['S']", "")).env("S", "hunter2");
    let site = site.script(&work(&format!("{{ bash = 'echo $S; echo half > work; rm README.md' }}, {HANG}")));
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    site.autopilot("export").exits(3).says("autopilot stop r1");
    running.signal(Signal::SIGKILL);
    site.autopilot("export --output ../r1.tar").exits(0);
    site.sh("git clone -q . ../elsewhere; rm -r $HOME/.claude");
    site
}

#[test]
fn a_killed_run_goes_on_elsewhere_with_its_work_and_its_conversation() {
    let site = exported();
    assert_lacks(&String::from_utf8_lossy(&std::fs::read(site.root.join("r1.tar")).unwrap()), "hunter2");
    site.touch("go");
    let said = site.sh(
        "cd ../elsewhere; $AUTOPILOT import ../r1.tar; $AUTOPILOT resume 2>&1; $AUTOPILOT gate; cat work",
    );
    assert_has(&said, "changed  2 files: README.md, work");
    assert_lacks(&said, "new session");
    assert_has(&site.conversation(), "echo half");
    site.spawn_sh("cd ../elsewhere; $AUTOPILOT import ../r1.tar").wait().exits(3).says("already here");
}

#[test]
fn a_damaged_or_unsafe_archive_and_a_checkout_with_other_work_are_refused() {
    let site = exported();
    let sound = std::fs::read(site.root.join("r1.tar")).unwrap();
    let with_entry = |name: &[u8], kind| {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();
        [header.as_bytes().as_slice(), &sound].concat()
    };
    let mut flipped = sound.clone();
    flipped[sound.windows(9).position(|bytes| bytes == b"run.start").unwrap()] ^= 1;
    for (archive, why) in [
        (flipped, "`run/journal.jsonl` is missing or damaged"),
        (sound[..sound.len() / 2].to_vec(), "not a valid export"),
        (b"plain text".to_vec(), "not a valid export"),
        (with_entry(b"../../escaped", tar::EntryType::Regular), "unexpected file"),
        (with_entry(b"run/goal.txt", tar::EntryType::Symlink), "unexpected file"),
    ] {
        site.write("../bad.tar", archive);
        site.spawn_sh("cd ../elsewhere; $AUTOPILOT import ../bad.tar").wait().exits(3).says(why);
    }
    site.spawn_sh("cd ../elsewhere; echo mine > work; $AUTOPILOT import ../r1.tar")
        .wait()
        .exits(3)
        .says("overwrite");
    assert_eq!(site.sh("cd ../elsewhere; cat work; $AUTOPILOT list --json"), "mine\n[]");
}

#[test]
fn a_codex_conversation_moves_too() {
    let site = Site::new(&one_phase(crate::conformance::CODEX, ""));
    let site = site.script(&work(&format!("{{ bash = 'echo half > work' }}, {HANG}"))).with_others();
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(Signal::SIGTERM);
    site.autopilot("export --output ../r1.tar").exits(0).never_says("not on this machine");
    site.touch("go");
    let said = site.sh("git clone -q . ../elsewhere; rm -r ~/.codex; cd ../elsewhere; $AUTOPILOT import ../r1.tar; $AUTOPILOT resume 2>&1");
    assert_lacks(&said, "new session");
    assert_has(&site.requests().last().unwrap()["body"].to_string(), "echo half");
}

#[test]
fn an_export_takes_the_place_of_nothing_but_a_plain_file() {
    let site = Site::new("phase = [{ name = 'a', run = 'true' }]");
    site.run().exits(0);
    site.sh("cd ..; mkfifo pipe; touch old; ln -s old link");
    for path in ["../pipe", "../link", "..", "-"] {
        site.autopilot(&format!("export --output {path}")).exits(2).says("--output");
    }
    site.autopilot("export --output ../old").exits(0);
    site.sh("cd ..; test -p pipe && test -L link && test -s old");
}
