//! Standing teammates.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::site::{API_KEY, HANG, Site, assert_has, assert_lacks, call, meet, task, tools_in, wait_until};

const PAUSE: &str = "{ bash = 'touch $SITE/busy; until [ -e $SITE/go ]; do sleep 0.02; done; cat $AUTOPILOT_GOAL_FILE >> $SITE/done' }";

fn view(site: &Site, name: &str) -> Value {
    site.autopilot(&format!("pool check {name} --json")).exits(0).json()
}

fn outcomes(view: &Value, field: &str) -> Value {
    view["messages"].as_array().unwrap().iter().map(|message| message["outcome"][field].clone()).collect()
}

fn wait_until_idle(site: &Site, name: &str) -> Value {
    wait_until("an idle teammate", || view(site, name)["status"] == "idle");
    view(site, name)
}

/// The pid of the process that has the teammate's run.
fn worker(site: &Site) -> Pid {
    let holder: Value = serde_json::from_str(&site.read(".git/autopilot/trees/main/lock")).unwrap();
    Pid::from_raw(holder["pid"].as_i64().unwrap() as i32)
}

#[test]
fn a_teammate_keeps_its_spec_and_its_conversation_and_tells_of_each_outcome() {
    let site = Site::new("[toolsets.lean]\ntools = ['Read', 'finding']\nskills = ['kept']").script(&task(
        &format!("{}, {{ say = 'It is the cache.' }}", call("finding", "title = 'Stale cache'")),
    ));
    site.write(".claude/agents/sleuth.md", "Follow the clues.");
    ["kept", "dropped"].iter().for_each(|it| {
        site.write(
            &format!(".claude/skills/{it}/SKILL.md"),
            format!("---\ndescription: The {it} one.\n---\nB"),
        )
    });
    let spawn = "pool spawn login 'Why does sign-in hang?' --agent sleuth --toolset lean --notify 'cat >> $SITE/told; exit 9' --wait";
    assert_eq!(site.autopilot(spawn).exits(0).stdout, "It is the cache.\n");
    site.write(".claude/agents/sleuth.md", "Guess.");
    site.write("autopilot.toml", "toolsets.lean.tools = ['Bash']");
    let second = site.autopilot("pool message LOGIN 'And now?' --wait --json").exits(0).json();

    let request = site.requests().pop().unwrap()["body"].clone();
    ["Follow the clues.", "Why does sign-in hang?", "The kept one."]
        .iter()
        .for_each(|it| assert_has(&request.to_string(), it));
    assert_lacks(&request.to_string(), "The dropped one.");
    assert_eq!(tools_in(&request)[..3], ["Read", "Skill", "mcp__autopilot__check"]);
    let view = view(&site, "login");
    assert_eq!(outcomes(&view, "session_id"), json!([view["session_id"], second["session_id"]]));
    assert_eq!((&view["status"], view["findings"].as_array().unwrap().len()), (&json!("idle"), 1));
    let told: Value = serde_json::from_str(site.read("../told").lines().nth(1).unwrap()).unwrap();
    assert_eq!(
        [&told["teammate"], &told["run_id"], &told["summary"]],
        [&json!("login"), &second["run_id"], &second["summary"]]
    );
    site.autopilot("pool check login").says("medium: Stale cache").says("exit 9");

    site.autopilot("pool spawn tester 'Cover the parser' --wait").exits(0);
    for (text, names) in [("logn", "login"), ("stael", "login"), ("pars", "tester"), ("zebra", "")] {
        let found = site.autopilot(&format!("pool find '{text}' --json")).exits(0).json();
        assert_eq!(
            found.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect::<String>(),
            names
        );
    }
    site.autopilot("pool spawn login x --agent tester").exits(2).says("other options");
    site.autopilot("pool remove login").exits(0);
    site.autopilot("pool list").exits(0).says("tester").never_says("login");
}

#[test]
fn a_mistake_leaves_no_teammate() {
    let site = Site::new("");
    site.autopilot("pool spawn debuger x").exits(3).says("`debugger`?");
    site.autopilot("pool spawn ../up x").exits(2);
    site.autopilot("pool spawn tester ' '").exits(2).says("empty");
    site.autopilot("pool spawn tester x --skills none").exits(3).says("skill `none`");
    for flag in ["--check", "--notify"] {
        site.autopilot(&format!("pool spawn tester x {flag} 'echo {API_KEY}'")).exits(3).says("secret");
    }
    site.autopilot("pool message tester x").exits(2).says("`tester`");
    let site = site.without_env("ANTHROPIC_API_KEY");
    site.autopilot("pool spawn tester x").exits(3).says("no credentials");
    assert_eq!(site.autopilot("pool list --json").json(), json!([]));
}

#[test]
fn messages_from_many_processes_queue_and_another_teammate_waits_for_the_tree() {
    let site = Site::new("").script(&task(PAUSE));
    site.autopilot("pool spawn tester 0").exits(0).says("has started");
    site.wait_for("busy");
    site.sh("for n in 1 2 3 4; do $AUTOPILOT pool message tester $n & done; wait");
    site.autopilot("pool spawn debugger x").exits(0).says("run tester-");
    let busy = view(&site, "tester");
    assert_eq!(
        json!([busy["status"], busy["queued"], view(&site, "debugger")["status"]]),
        json!(["working", 4, "waiting"])
    );
    site.autopilot("pool remove tester").exits(3);
    site.touch("go");
    let (tester, _) = (wait_until_idle(&site, "tester"), wait_until_idle(&site, "debugger"));
    let sent: String =
        tester["messages"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()).collect();
    assert_eq!((site.read("../done").replace('x', ""), sent.len()), (sent, 5));
    assert_eq!(outcomes(&tester, "session_id"), json!(vec![&tester["session_id"]; 5]));
}

#[test]
fn a_killed_teammate_reads_as_interrupted_and_goes_on_in_the_same_run() {
    let site = Site::new("")
        .script(&task(&format!("{{ bash = 'cat $AUTOPILOT_GOAL_FILE >> $SITE/done' }}, {HANG}")));
    let waiting = site.spawn("pool spawn tester a --wait");
    site.wait_for("busy");
    kill(worker(&site), Signal::SIGKILL).unwrap();
    waiting.wait().exits(3).says("autopilot pool resume tester");
    let cut = view(&site, "tester");
    assert_eq!((&cut["status"], outcomes(&cut, "reason")), (&json!("interrupted"), json!(["PROCESS_DIED"])));
    site.touch("go");
    site.autopilot("pool message tester b --wait").exits(0);
    let after = view(&site, "tester");
    assert_eq!(
        (outcomes(&after, "status"), &after["session_id"]),
        (json!(["passed", "passed"]), &cut["session_id"])
    );
    assert_eq!(site.read("../done"), "ab");
}

#[cfg(target_os = "linux")]
#[test]
fn stop_ends_the_run_and_the_queue_and_leaves_no_process() {
    let site = Site::new("").script(&task(HANG));
    site.autopilot("pool spawn tester a").exits(0);
    site.autopilot("pool message tester b").exits(0).says("1 earlier message");
    site.wait_for("busy");
    site.autopilot("pool stop tester").exits(0).says("2 messages");
    assert_eq!(outcomes(&wait_until_idle(&site, "tester"), "reason"), json!(["SIGTERM", "STOPPED"]));
    wait_until("the end of all processes", || site.processes().is_empty());
}

#[test]
fn teammates_in_worktrees_work_at_once_and_each_builds_on_its_branch() {
    let site =
        Site::new("").script(&task(&format!("{{ bash = '{}; cat $AUTOPILOT_GOAL_FILE >> said' }}", meet(2))));
    site.autopilot("pool spawn tester a --worktree").exits(0);
    site.autopilot("pool spawn debugger b --worktree --wait").exits(0);
    let last = site.autopilot("pool message tester c --wait --json").exits(0).json();
    assert_eq!(site.sh(&format!("git show {}:said", last["branch"])), "ac");
    assert_eq!(site.sh("git status --porcelain"), "");
}

#[test]
fn a_subagent_can_be_resumed_by_the_id_that_the_pool_holds() {
    let delegate = "{ tool = 'Agent', input = { description = 'Look', prompt = 'Dig here', subagent_type = 'debugger' } }";
    let digger = "[[turn]]\nsubagent = 'Dig here'\nsteps = [{ say = 'Found a bone.' }]\n";
    let site = Site::new("").script(&(task(delegate) + digger));
    site.autopilot("pool spawn orchestrator Go. --wait").exits(0);
    let subagent = view(&site, "orchestrator")["subagents"][0].clone();
    assert_eq!([&subagent["agent"], &subagent["description"]], ["debugger", "Look"]);
    let again = format!(
        "{{ tool = 'SendMessage', input = {{ to = {}, message = 'Deeper', summary = 's' }} }}",
        subagent["id"]
    );
    let site = site.script(&(task(&again) + digger));
    site.autopilot("pool message orchestrator More. --wait").exits(0);
    let theirs = site.requests().into_iter().rfind(|request| request["phase"].is_null()).unwrap().to_string();
    ["Found a bone.", "Deeper"].iter().for_each(|it| assert_has(&theirs, it));
}

#[test]
fn a_fault_that_is_not_the_messages_leaves_the_queue_as_it_is() {
    let site = Site::new("").script(&task("{ error = { status = 401 } }"));
    site.autopilot("pool spawn tester a --wait").exits(7).says("AUTHENTICATION");
    site.spawn_sh("AUTOPILOT_CLAUDE=gone $AUTOPILOT pool message tester b")
        .wait()
        .exits(3)
        .says("still queued");
    site.autopilot("pool check tester").says("interrupted, 1 queued").says("AUTOPILOT_CLAUDE names `gone`");
    let site = site.script("");
    site.autopilot("pool resume tester --wait").exits(0);
    assert_eq!(outcomes(&view(&site, "tester"), "status"), json!(["passed", "passed"]));
    site.sh("rm -r ../home/.claude/projects");
    site.autopilot("pool message tester c --wait").exits(0).says("new conversation");
}

#[test]
fn a_notify_command_can_hand_on_to_another_teammate() {
    let site = Site::new("").env("AP", crate::site::AUTOPILOT);
    site.autopilot("pool spawn debugger a --wait").exits(0);
    site.autopilot("pool spawn tester b --notify '$AP pool message debugger c' --wait").exits(0);
    assert_eq!(outcomes(&wait_until_idle(&site, "debugger"), "status"), json!(["passed", "passed"]));
}

#[test]
fn a_teammate_whose_working_tree_is_gone_does_not_move_to_another() {
    let site = Site::new("");
    site.sh("git worktree add -q ../other && cd ../other && $AUTOPILOT pool spawn tester a --wait");
    site.sh("git worktree remove --force ../other");
    site.autopilot("pool message tester b").exits(3).says("autopilot pool remove");
    site.autopilot("pool remove tester").exits(0);
}
