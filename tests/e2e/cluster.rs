//! Runs on a real Temporal server, with workers that die, freeze and are cut off.

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::site::{API_KEY, Site, assert_has, assert_lacks, one_phase, repository, turn, wait_until, work};

const HASTY: &str = "--heartbeat-timeout 6s";
const CHECKED: &str = "check = [{ run = 'sh test.sh', final = true }]";

fn fleet(workflow: &str, script: &str) -> Fleet {
    Fleet::new(Site::new(workflow).script(script).without_env("ANTHROPIC_API_KEY"))
}

/// Two phases of one conversation. Worker `a` hangs in the second, after it has done a part.
fn two_phases() -> Fleet {
    let first = "[[phase]]\nname = 'first'\nprompt = 'Begin.'";
    let workflow = one_phase(first, "[[phase.check]]\nfile = '{{ phase.dir }}/notes'");
    let steps = "{ write = { path = '{{ phase.dir }}/notes', content = 'Half way.' } }, { bash = 'echo $WORKER > half' }, \
        { bash = 'touch $SITE/busy; test $WORKER != a || sleep 600' }, { bash = 'echo $WORKER | tee rest >> $SITE/done' }";
    fleet(
        &workflow,
        &(turn("first", 1, "{ say = 'The parrot is blue.', bash = 'echo $WORKER >> $SITE/begun' }")
            + &work(steps)),
    )
}

#[track_caller]
fn assert_b_has_gone_on(site: &Site) {
    assert_eq!([site.read("../begun"), site.read("../done")], ["a\n", "b\n"]);
    assert_eq!(site.sh("git show autopilot/r1:half autopilot/r1:rest"), "a\nb");
    assert_eq!(site.attempts(), [1, 1]);
    assert_eq!(site.phase("first")["session_id"], site.phase("work")["session_id"]);
    assert_has(&site.conversation(), "The parrot is blue.");
    assert_has(&site.conversation(), "> half");
}

#[cfg(target_os = "linux")]
fn wait_for_the_agent_to_end(site: &Site) {
    wait_until("its agent to end", || !site.processes().iter().any(|line| line.starts_with("sleep 600")));
}

#[test]
fn a_run_is_sent_with_its_tree_and_comes_home_and_no_credential_travels() {
    let fleet = fleet(&one_phase("", ""), &work("{ bash = 'env; cp draft work' }"));
    let site = &fleet.site;
    site.write("draft", "Not committed.");
    let (one, twin) = (fleet.run("'Feed it' --json"), fleet.run("'Feed it' --detach"));
    assert_eq!(twin.wait().exits(0).stdout, "r1\n");
    site.autopilot("status").exits(0).says("for a worker");
    fleet.run("'Another goal'").wait().exits(2).says("another goal");
    site.autopilot("resume r1 --note Hurry").exits(3).says("still running");
    site.sh("touch more");
    fleet.run("").wait().exits(2).says("another tree");
    site.sh("rm more");
    site.autopilot("export r1").exits(3).says("cluster");
    let (_worker, logs) = (fleet.worker("a", ""), site.spawn("logs r1 --follow"));
    let report = one.wait().exits(0).says("✓ work").json();
    logs.wait().exits(0).says("env; cp draft work").says("the run has passed");
    assert_eq!(report, site.report());
    assert_eq!(
        json!([report["verified"], site.attempts(), site.events("run.start").len()]),
        json!([true, [1], 1])
    );
    assert_lacks(&site.conversation(), "TEMPORAL_ADDRESS");
    assert_has(&site.conversation(), API_KEY);

    fleet.wait_for_workflow("COMPLETED");
    let stored = site.sh("git -C ../remote.git cat-file --batch-all-objects --batch | strings");
    assert_has(&stored, "ANTHROPIC_API_KEY=[redacted]");
    assert_lacks(&stored, API_KEY);
    let history = site.sh("cat ../temporal.db* | strings");
    assert_has(&history, "autopilot/r1");
    [API_KEY, "Feed it"].iter().for_each(|text| assert_lacks(&history, text));

    assert_eq!(site.sh("git status --porcelain"), "?? draft");
    site.sh("rm draft; git merge -q autopilot/r1; $AUTOPILOT status; $AUTOPILOT gate --rerun; git diff --exit-code");
    assert_eq!(site.read("work"), "Not committed.");
    let elsewhere = format!(
        "git clone -q -b autopilot/r1 ../remote.git ../other; cd ../other; $AUTOPILOT gate; $AUTOPILOT list {}",
        fleet.flags()
    );
    assert_has(&site.sh(&elsewhere), "Feed it");
    fleet.run("'Feed it'").wait().exits(0).never_says("▸");
}

#[test]
fn another_worker_goes_on_in_the_same_conversation_after_a_kill() {
    let fleet = two_phases();
    let (a, running) = (fleet.worker("a", HASTY), fleet.run(""));
    fleet.wait_for_log("sleep 600");
    fleet.site.wait_for("busy");
    a.signal(Signal::SIGKILL);
    let _b = fleet.worker("b", HASTY);
    running.wait().exits(0).never_says("new session");
    assert_b_has_gone_on(&fleet.site);
    #[cfg(target_os = "linux")]
    wait_for_the_agent_to_end(&fleet.site);
}

#[test]
fn a_frozen_worker_that_wakes_is_fenced_off() {
    let fleet = two_phases();
    let (a, running) = (fleet.worker("a", HASTY), fleet.run(""));
    fleet.wait_for_log("sleep 600");
    kill(a.pid(), Signal::SIGSTOP).unwrap();
    let _b = fleet.worker("b", HASTY);
    running.wait().exits(0);
    let refs = fleet.site.sh("git ls-remote ../remote.git");
    kill(a.pid(), Signal::SIGCONT).unwrap();
    wait_until("the fence", || a.stderr().contains("taken the run over"));
    assert_eq!(fleet.site.sh("git ls-remote ../remote.git"), refs);
    assert_b_has_gone_on(&fleet.site);
    #[cfg(target_os = "linux")]
    wait_for_the_agent_to_end(&fleet.site);
}

#[test]
fn a_worker_that_is_cut_off_stops_its_agent_and_the_run_survives_a_restart_of_the_server() {
    let mut fleet = two_phases();
    let (a, running) = (fleet.worker("a", HASTY), fleet.run(""));
    fleet.site.wait_for("busy");
    fleet.kill_server();
    wait_until("the hand-over", || a.stderr().contains("another worker"));
    #[cfg(target_os = "linux")]
    wait_for_the_agent_to_end(&fleet.site);
    fleet.site.autopilot("send r1 Hello").exits(3).says("Temporal at 127.0.0.1");
    fleet.site.autopilot("status r1").exits(0).says("for a worker");
    a.signal(Signal::SIGKILL);
    fleet.start_server();
    let _b = fleet.worker("b", HASTY);
    running.wait().exits(0);
    assert_b_has_gone_on(&fleet.site);
}

#[test]
fn sigterm_hands_a_run_on_without_waiting_for_a_timeout() {
    let fleet = two_phases();
    let (a, running) = (fleet.worker("a", "--heartbeat-timeout 1h --grace 0s"), fleet.run(""));
    fleet.site.wait_for("busy");
    let _b = fleet.worker("b", "");
    a.signal(Signal::SIGTERM).exits(0).says("another worker").says("shutting down");
    running.wait().exits(0);
    assert_b_has_gone_on(&fleet.site);
    assert_eq!(fleet.site.events("run.end").len(), 1);
}

#[test]
fn an_approval_parks_the_run_and_frees_the_slot() {
    let workflow = format!(
        "notify.command = 'echo $AUTOPILOT_RUN_ID >> $SITE/told'\n[[phase]]\nname = 'a'\nrun = 'echo x >> made'\n{CHECKED}\n\
         [[phase]]\nname = 'ship'\napproval = true\npublish = true\nrun = 'git push origin $AUTOPILOT_BRANCH:refs/heads/shipped'"
    );
    let fleet = fleet(&workflow, "");
    let (site, worker) = (&fleet.site, fleet.worker("a", "--slots 1"));
    fleet.run("").wait().exits(6).says("autopilot approve r1");
    site.autopilot("diff r1").says("+x");
    site.autopilot(&format!("run --run-id r2 {}", fleet.flags())).exits(6);
    assert_eq!(site.autopilot("list --json").json()[1]["activity"], "waiting_input");

    site.autopilot("reject r2 --note 'Not that'").exits(0);
    site.autopilot("logs r2 --follow").says("rejected: Not that").says("REJECTED");
    site.autopilot("resume r2 --from nothing").exits(2);
    site.autopilot("resume r2").exits(6);
    worker.signal(Signal::SIGTERM).exits(0);
    site.autopilot("approve r1 ship").exits(0);
    site.autopilot("reject r1 --note Late").exits(3).says("already been answered");
    let _worker = fleet.worker("a", "");
    site.autopilot("resume r1").exits(0);
    assert_eq!(site.sh("git -C ../remote.git show shipped:made"), "x");
    assert_eq!(site.attempts(), [1, 1]);
    assert_lacks(&site.sh("git ls-remote ../remote.git"), "inbox");
    wait_until("a second execution", || site.sh("temporal workflow list").contains("ContinuedAsNew"));
    wait_until("five notices", || site.read("../told").lines().count() == 5);
}

#[test]
fn a_run_is_told_something_stopped_and_resumed() {
    let steps = work("{ bash = 'mkdir first' }, { bash = 'mkdir asked' }, { bash = 'touch done' }");
    let rules = "policy.permissions = 'ask'\nagent.allowed_tools = ['Bash(touch *)']";
    let fleet = fleet(&one_phase(rules, ""), &steps);
    let site = &fleet.site;
    fleet.run("--detach").wait().exits(0);
    site.autopilot("stop r1").exits(0).says("interrupted (STOPPED)");
    let (_worker, running) = (fleet.worker("a", HASTY), site.spawn("resume r1 --note 'Be gentle'"));
    fleet.wait_for_log("waits for permission: mkdir first");
    site.autopilot("send r1 'Mind the parrot'").exits(0);
    fleet.wait_for_log("Mind the parrot");
    site.autopilot("approve r1").exits(0);
    fleet.wait_for_log("waits for permission: mkdir asked");
    assert_has(&site.conversation(), "Mind the parrot");
    assert_has(&site.conversation(), "Be gentle");
    running.signal(Signal::SIGINT).exits(130).says("still running");

    let running = site.spawn("resume r1");
    wait_until("it to follow", || running.stderr().contains("has taken"));
    site.autopilot("stop r1").exits(0).says("interrupted (STOPPED)");
    running.wait().exits(143);
    fleet.wait_for_workflow("COMPLETED");
    site.autopilot("resume r1").exits(0);
    assert_eq!(site.report()["changes"][0]["path"], "done");
    assert_eq!(site.events("message.send").len(), 1);
}

#[test]
fn a_usage_limit_frees_the_slot_until_it_resets() {
    let headers =
        "{ anthropic-ratelimit-unified-status = 'rejected', anthropic-ratelimit-unified-reset = '@RESET' }";
    let reset = (chrono::Utc::now().timestamp() + 3600).to_string();
    let step = format!("{{ error = {{ status = 429, headers = {} }} }}", headers.replace("@RESET", &reset));
    let site = Site::new(&one_phase("", "")).script(&work(&step)).env("ANTHROPIC_API_KEY", "");
    let fleet = Fleet::new(site.env("CLAUDE_CODE_OAUTH_TOKEN", "a-token-of-a-subscription"));
    let (site, worker) = (&fleet.site, fleet.worker("a", "--slots 1"));
    fleet.run("--detach").wait().exits(0);
    wait_until("it to park", || worker.stderr().contains("another worker"));
    site.write("../quick.toml", "[[phase]]\nname = 'a'\nrun = 'true'");
    site.autopilot(&format!("run --workflow ../quick.toml {}", fleet.flags())).exits(0);
    let status = site.status();
    assert_eq!(
        json!([status["status"], status["worker"], status["waiting_until"].is_string()]),
        json!(["running", Value::Null, true])
    );
    assert_has(&site.sh("temporal workflow show -w autopilot/r1"), "TimerStarted");
    site.autopilot("stop r1").exits(0);
    fleet.wait_for_workflow("COMPLETED");
}

#[test]
fn a_remote_that_is_away_holds_the_run_up_and_loses_nothing() {
    let command = "echo x >> $SITE/ran; mv $SITE/remote.git $SITE/away.git; touch made";
    let fleet = fleet(&format!("[[phase]]\nname = 'a'\nrun = '{command}'\n{CHECKED}"), "");
    let site = &fleet.site;
    let wrong = fleet.flags().replace("remote.git", "nothing.git");
    site.autopilot(&format!("run {wrong}")).exits(3).says("../nothing.git");
    site.autopilot(&format!("worker {wrong} --dir ../w")).exits(3).says("../nothing.git");
    fleet.run("--namespace nope").wait().exits(3).says("nope");
    let with_key = format!(
        "echo a-key-of-mine > .env; ANTHROPIC_API_KEY=a-key-of-mine $AUTOPILOT run {}",
        fleet.flags()
    );
    site.spawn_sh(&with_key).wait().exits(3).says("ANTHROPIC_API_KEY");
    assert_eq!(site.autopilot("list --json").json(), json!([]));
    assert_eq!(site.sh("rm .env; git ls-remote ../remote.git"), "");

    let (worker, running) = (fleet.worker("a", HASTY), fleet.run(""));
    wait_until("the worker to notice", || worker.stderr().contains("tried again"));
    site.autopilot("status r1").exits(3).says("git ls-remote");
    site.sh("mv ../away.git ../remote.git");
    running.wait().exits(0);
    assert_eq!(site.read("../ran"), "x\n");
}

#[test]
fn what_a_worker_cannot_do_ends_the_run_with_the_cause() {
    let workflow = format!(
        "preconditions.programs = ['parrot']\n[[phase]]\nname = 'a'\nrun = 'parrot > notes'\n{CHECKED}"
    );
    let fleet = fleet(&workflow, "");
    let (site, _worker) = (&fleet.site, fleet.worker("a", ""));
    fleet.run("").wait().exits(7).says("WORKER_REFUSED").says("`parrot`");
    site.program("parrot", "#!/bin/sh\nenv");
    site.autopilot("resume").exits(7).says("ANTHROPIC_API_KEY");
    assert_lacks(&site.sh("git -C ../remote.git cat-file --batch-all-objects --batch | strings"), API_KEY);
    site.write("autopilot.toml", workflow.replace("parrot >", "echo >"));
    site.autopilot("resume --reload").exits(0);

    site.sh("git init -q --bare ../other.git");
    let astray = fleet.flags().replace("remote.git", "other.git");
    site.autopilot(&format!("run {astray}")).exits(3).says("the same --remote");
}

#[test]
fn a_publish_command_and_finished_items_are_not_repeated_by_a_takeover() {
    let note = |file: &str| format!("echo $AUTOPILOT_ITEM >> $SITE/{file}");
    let workflow = format!(
        "limits.concurrency = 1\n[[phase]]\nname = 'each'\nfor_each = ['x', 'y']\nworktree = true\n\
         run = '{}; touch $AUTOPILOT_ITEM; test $WORKER$AUTOPILOT_ITEM != ay || {{ touch $SITE/busy; sleep 600; }}'\n\
         [[phase]]\nname = 'test'\n{CHECKED}\n[[phase]]\nname = 'ship'\npublish = true\nrun = '{}; sleep 600'",
        note("items"),
        note("shipped")
    );
    let fleet = fleet(&workflow, "");
    let (site, running) = (&fleet.site, fleet.run(""));
    for (name, file) in [("a", "busy"), ("b", "shipped")] {
        let worker = fleet.worker(name, HASTY);
        site.wait_for(file);
        worker.signal(Signal::SIGKILL);
    }
    let _c = fleet.worker("c", HASTY);
    running.wait().exits(1).says("PUBLISH_FAILED");
    site.autopilot("resume --published").exits(0);
    assert_eq!([site.read("../items"), site.read("../shipped")], ["x\ny\ny\n", "\n"]);
    site.sh("git show autopilot/r1:x autopilot/r1:y");
}

#[test]
fn a_run_that_no_worker_gets_anywhere_with_ends() {
    let fleet = fleet("[[phase]]\nname = 'a'\nrun = 'touch $SITE/$WORKER.busy; sleep 600'", "");
    let running = fleet.run("");
    for name in 0..10 {
        let worker = fleet.worker(&name.to_string(), "--grace 0s");
        fleet.site.wait_for(&format!("{name}.busy"));
        worker.signal(Signal::SIGTERM).exits(0);
    }
    let _last = fleet.worker("last", "");
    running.wait().exits(7).says("10 times");
}

#[test]
fn a_worker_that_is_heard_from_keeps_its_run_past_the_heartbeat_timeout() {
    let fleet = fleet("[[phase]]\nname = 'a'\nrun = 'sleep 15'", "");
    let _workers =
        [fleet.worker("a", "--heartbeat-timeout 10s"), fleet.worker("b", "--heartbeat-timeout 10s")];
    fleet.run("").wait().exits(0);
    assert_eq!(fleet.site.events("run.assign").len(), 1);
}

#[test]
fn a_workflow_that_is_terminated_stops_its_command_and_one_that_is_cancelled_stops_its_run() {
    let fleet = fleet(
        "[[phase]]\nname = 'a'\nrun = 'git rev-parse origin/theirs && touch $SITE/busy && sleep 600'",
        "",
    );
    let site = &fleet.site;
    site.sh("git branch theirs");
    let worker = fleet.worker("a", &format!("{HASTY} --origin ../project"));
    fleet.run("--detach").wait().exits(0);
    site.wait_for("busy");
    site.sh("rm ../busy; temporal workflow terminate -w autopilot/r1");
    wait_until("it to let go", || worker.stderr().contains("another worker"));
    site.autopilot("status").says("Temporal has stopped");
    let running = site.spawn("resume");
    site.wait_for("busy");
    site.sh("temporal workflow cancel -w autopilot/r1");
    running.wait().exits(143).says("STOPPED");

    drop(worker);
    site.sh("$AUTOPILOT resume --detach; git push -q ../remote.git :refs/autopilot/runs/r1/state; $AUTOPILOT clean r1");
    assert_eq!(site.autopilot("list --json").json(), json!([]));
}

#[test]
fn a_push_that_the_remote_turns_down_is_shown() {
    let fleet = fleet(&format!("[[phase]]\nname = 'a'\nrun = 'touch made $SITE/full'\n{CHECKED}"), "");
    let site = &fleet.site;
    site.program("hook", "#!/bin/sh\ncase $1 in refs/heads/*) exit 1;; esac\n! test -e $SITE/full || { echo too large; exit 1; }");
    site.sh("cp ../bin/hook ../remote.git/hooks/update");
    let (_worker, running) = (fleet.worker("a", ""), fleet.run(""));
    wait_until("the warning", || running.stderr().contains("too large"));
    site.sh("rm ../full");
    running.wait().exits(0).says("the run's branch is here, but not on the remote");
}

#[test]
fn a_state_and_a_history_of_format_1_go_on_with_the_request_that_waits_for_them() {
    let site = Site::new("").env("STORED", repository().join("fixtures/formats/cluster-1").to_str().unwrap());
    site.sh("gzip -dc $STORED/temporal.db.gz > ../temporal.db");
    let fleet = Fleet::new(site);
    let site = &fleet.site;
    site.sh("git -C ../remote.git fetch -q $STORED/remote.bundle 'refs/*:refs/*'");
    let _worker = fleet.worker("a", "");
    assert_has(&site.sh("temporal workflow result -w autopilot/stored"), "passed");
    site.autopilot(&format!("status stored {}", fleet.flags())).exits(0).says("passed, verified");
    assert_eq!(site.sh("git show autopilot/stored:made"), "once");
}
