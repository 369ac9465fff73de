//! `[[service]]`: one for each working tree, on a port of its own, and gone when the run is.

use serde_json::json;

use crate::site::{PAUSE, Site, assert_has, meet, work};

/// It reads the page once, as a server without reloading does.
const SERVER: &str = "const page = require('fs').readFileSync('page');
require('http').createServer((_, reply) => reply.end(page)).listen(process.env.PORT, '127.0.0.1');";
const WEB: &str = "[[service]]\nname = 'web'\nrun = 'node server.js'\nready = 'curl -fs 127.0.0.1:$PORT'";

fn site(workflow: &str) -> Site {
    let site = Site::new(workflow).with_tools(&["node"]);
    site.write("server.js", SERVER);
    site.write("page", "old\n");
    site.sh("git add -A; git commit -qm page");
    site
}

/// The agent is a shell that runs the goal.
fn workflow(services: &str) -> String {
    format!(
        "agent = {{ backend = 'command', command = '. \"$AUTOPILOT_GOAL_FILE\"' }}\n{services}\n\
         [[phase]]\nname = 'work'\nprompt = '{{{{ goal }}}}'\nattempts = 1\n\
         check = [{{ name = 'page', run = 'curl -fs 127.0.0.1:$PORT | grep good', final = true }}]"
    )
}

fn run(site: &Site, id: &str, line: &str) -> crate::site::Running {
    site.spawn(&format!("run --worktree --run-id {id} {}", shlex::try_quote(line).unwrap()))
}

#[test]
fn two_runs_each_judge_their_own_page_and_so_does_the_gate() {
    let site = site(&workflow(WEB));
    let [good, bad] =
        ["good", "broken"].map(|page| run(&site, page, &format!("echo {page} > page; {}", meet(2))));
    good.wait().exits(0).says("passed, verified");
    bad.wait().exits(1);
    site.sh("git switch -q --detach autopilot/good");
    site.autopilot("gate --rerun").exits(0);
    site.autopilot("gate --rerun --base main").exits(0);
    #[cfg(target_os = "linux")]
    assert_eq!(site.processes(), [""; 0]);
}

#[test]
fn the_agent_is_told_the_ports_and_its_commands_have_them() {
    let second = "[[service]]\nname = 'other-web'\nrun = 'node server.js'";
    let line = "curl -fs 127.0.0.1:$PORT 127.0.0.1:$AUTOPILOT_PORT_OTHER_WEB > $SITE/seen; echo $CI $PORT >> $SITE/seen";
    let site = site(&format!("{WEB}\n{second}\n[[phase]]\nname = 'work'\nprompt = 'Go.'"))
        .script(&work(&format!("{{ bash = {} }}", json!(line))));
    site.run().exits(0);
    let seen = site.read("../seen");
    let port = seen.strip_prefix("old\nold\ntrue ").unwrap().trim();
    assert_has(&site.prompts()[0], &format!("`web` on port {port}"));
}

#[test]
fn each_item_has_its_own() {
    let phase = "[[phase]]\nname = 'work'\nfor_each = ['a', 'b']\nworktree = true\nattempts = 1\n";
    let command = format!("{}; echo $PORT >> $SITE/ports; curl -fs 127.0.0.1:$PORT", meet(2));
    let site = site(&format!("{WEB}\n{phase}run = {}", json!(command)));
    site.run().exits(0);
    assert_eq!(site.sh("sort -u $SITE/ports | grep -c ."), "2");
}

#[test]
fn a_final_check_does_not_pass_while_its_service_is_down() {
    for (service, why) in [
        ("run = 'echo no such page; exit 3'", "service `web` exited 3"),
        ("run = 'sleep 600 &'", "has to stay in the foreground"),
        ("run = 'sleep 600'\ntimeout = '200ms'", "nothing listens on $PORT"),
    ] {
        let workflow = format!(
            "[[service]]\nname = 'web'\n{service}\n[[phase]]\nname = 'work'\nattempts = 1\ncheck = [{{ run = 'true', final = true }}]"
        );
        let site = site(&workflow);
        site.run().exits(1);
        assert_has(site.phase("work")["checks"][0]["summary"].as_str().unwrap(), why);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_run_leaves_no_service_and_a_resumed_one_has_it_again() {
    let site = site(&workflow(WEB));
    site.kill_when_busy(&format!("run --run-id r1 'echo good > page; {PAUSE}'"));
    site.autopilot("resume r1").exits(0);
}

#[test]
fn a_service_whose_program_is_missing_is_refused() {
    site(&workflow(&WEB.replace("node server.js", "parrot serve")))
        .autopilot("run true")
        .exits(3)
        .says("`parrot`");
}
