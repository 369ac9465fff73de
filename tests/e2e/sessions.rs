//! The agent's own conversations: `sessions` lists them, and `attach` opens one.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::site::{API_KEY, AUTOPILOT, BREAK, HANG, Site, assert_has, one_phase, wait_until, work};

#[test]
fn sessions_of_others_are_listed_and_an_estimate_is_marked_and_right() {
    let usage = "usage = { input = 1000, output = 200, cache_read = 50000, cache_write = 3000 }";
    let script = format!("[[turn]]\nsubagent = 'parrot'\nsteps = [{{ say = 'Fed.', {usage} }}]\n");
    let site = Site::new(&one_phase("", "")).script(&(script + &work("{ bash = 'true' }")));
    site.autopilot("sessions").exits(3).says("CLAUDE_CONFIG_DIR");
    site.run().exits(0);
    let prompt = format!("Feed the parrot {}", "é".repeat(200));
    let theirs = site.spawn_sh(&format!("claude -p '{prompt}' --output-format json")).wait().exits(0).json();
    site.sh("mkdir ../project-b; cd ../project-b; claude -p 'Another parrot'");

    let listed = site.autopilot("sessions --json").exits(0).json();
    let (latest, ours) = (&listed[0], &listed[1]);
    assert_eq!(listed.as_array().unwrap().len(), 2);
    assert_eq!(
        json!([ours["session_id"], ours["cost_usd"]]),
        json!([site.phase("work")["session_id"], site.report()["cost_usd"]])
    );
    assert_eq!(latest["summary"].as_str().unwrap().chars().count(), 120);
    assert_eq!(json!([latest["activity"], latest["cost_is_estimate"]]), json!(["exited", false]));

    // As if the CLI had been killed in mid-line, before it saved the cost.
    let file =
        site.sh(&format!("ls $HOME/.claude/projects/*/{}.jsonl", theirs["session_id"].as_str().unwrap()));
    site.write(&file, site.sh(&format!("grep -v cost-state {file}")) + "\n{\"type\":\"assis");
    let estimated = &site.autopilot("sessions --json --idle-after 1h").json()[0];
    assert_eq!(json!([estimated["activity"], estimated["cost_is_estimate"]]), json!(["ready", true]));
    assert_eq!(estimated["tokens"], latest["tokens"]);
    assert!(
        (estimated["cost_usd"].as_f64().unwrap() - theirs["total_cost_usd"].as_f64().unwrap()).abs() < 1e-6
    );
    site.autopilot("sessions").says("~$").says("estimated");
}

#[test]
fn what_a_person_does_while_attached_is_judged_by_the_checks() {
    let site = Site::new(&one_phase("", "attempts = 1"))
        .script(&work(&format!("{{ say = 'Parrots.', bash = 'true' }}, {HANG}")));
    let project = site.project.to_str().unwrap();
    let settings = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": { "approved": [&API_KEY[API_KEY.len() - 20..]] },
        "projects": { project: { "hasTrustDialogAccepted": true } },
    });
    site.write("../home/.claude.json", settings.to_string());
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    site.autopilot("attach r1").exits(2).says("terminal");

    let size = nix::pty::Winsize { ws_row: 50, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let end = || terminal.slave.try_clone().unwrap();
    let mut attach = site.command(AUTOPILOT);
    attach.args(["attach", "r1"]).env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
    let mut attach = attach.spawn().unwrap();
    let (mut keys, shown) = (std::fs::File::from(terminal.master), Arc::new(Mutex::new(Vec::new())));
    let (mut screen, seen) = (keys.try_clone().unwrap(), Arc::clone(&shown));
    std::thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(count @ 1..) = screen.read(&mut bytes) {
            seen.lock().unwrap().extend(&bytes[..count]);
        }
    });
    let shows = |text: &str| {
        let has = || String::from_utf8_lossy(&shown.lock().unwrap()).contains(text);
        let waited = std::panic::catch_unwind(|| wait_until(text, has));
        assert!(
            waited.is_ok(),
            "{}",
            String::from_utf8_lossy(&strip_ansi_escapes::strip(&*shown.lock().unwrap()))
        );
    };
    running.wait().exits(143).says("STOPPED");
    shows("Parrots.");
    site.autopilot("resume r1").exits(3);
    site.touch("go");
    let mut enter = |line: &str, echo: &str| {
        keys.write_all(line.as_bytes()).unwrap();
        shows(echo);
        keys.write_all(b"\r").unwrap();
    };
    enter("!", "shell");
    enter(&format!("{} # handmade", BREAK.split('\'').nth(1).unwrap()), "handmade");
    // The CLI saves a command some time after its effect shows, and forgets one that `/exit` cuts short.
    wait_until("the command to be saved", || {
        site.sh("cat $HOME/.claude/projects/*/*.jsonl")
            .lines()
            .any(|line| line.contains("<bash-input>") && line.contains("handmade"))
    });
    assert_has(&site.read("leap.sh"), "broken");
    enter("/exit", "Exit");
    shows("next: autopilot resume r1");
    assert!(attach.wait().unwrap().success());

    site.autopilot("resume r1").exits(1).says("check `tests`");
    assert_has(&site.conversation(), "handmade");
    assert_eq!(site.events("run.attach").len(), 1);
}
