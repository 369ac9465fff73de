//! The Codex worker: the real Claude Code hands jobs to the real Codex.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::site::{API_KEY, Site, assert_has, assert_lacks, one_phase, pinned, tools_in, wait_until, work};

const TOOL: &str = "mcp__codex__codex_run";
const WRITE: &str = "sandbox = 'workspace-write'";

fn job(more: &str) -> String {
    format!("{{ tool = '{TOOL}', input = {{ prompt = 'Count the parrots', {more} }} }}")
}

/// Claude takes `calls`, and Codex `steps` in each job.
fn site(settings: &str, calls: &[String], steps: &str) -> Site {
    let script =
        format!("{}[[turn]]\nsubagent = 'Count the parrots'\nsteps = [{steps}]\n", work(&calls.join(",")));
    let site = Site::new(&one_phase(&format!("agent.extra_tools = ['codex_run']\n{settings}"), ""));
    site.sh("echo trees >> .git/info/exclude; git worktree add -q --detach trees/good");
    site.script(&script).with_others()
}

fn codex_requests(site: &Site) -> Vec<Value> {
    site.requests().into_iter().filter(|it| it["body"]["input"].is_array()).collect()
}

/// All that Codex's model was told in the last job.
fn told(site: &Site) -> String {
    codex_requests(site).last().unwrap()["body"].to_string()
}

#[track_caller]
fn assert_refusals(site: &Site, causes: &[&str]) {
    site.run().exits(0);
    let results = site.results();
    assert_eq!(results.len(), causes.len());
    for ((failed, text), cause) in results.iter().zip(causes) {
        assert_has(text, cause);
        assert!(failed);
    }
    assert!(codex_requests(site).is_empty());
}

#[test]
fn a_job_reads_answers_counts_and_can_be_taken_up_again() {
    let steps = "{ bash = 'cat leap.sh; touch made' }, { say = 'Seven.', usage.output = 5000 }";
    let site = site(
        "codex_worker.prices = { input = 0, output = 1000 }",
        &[job("model = 'gpt-5.5', effort = 'low'")],
        steps,
    );
    site.run().exits(0);
    let reply: Value = serde_json::from_str(&site.results()[0].1).unwrap();
    assert_eq!(
        json!([reply["final_message"], reply["commands"], reply["tokens"]["output"], reply["failure"]]),
        json!(["Seven.", ["cat leap.sh; touch made"], 5010, null])
    );
    assert!(!site.has("made"), "it is read-only by default");
    let asked = &codex_requests(&site)[0]["body"];
    assert_eq!(json!([asked["model"], asked["reasoning"]["effort"]]), json!(["gpt-5.5", "low"]));
    let report = site.report();
    assert_eq!(
        json!([report["codex_jobs"][0]["thread_id"], report["tokens"]["output"]]),
        json!([reply["thread_id"], 5030])
    );
    assert!(report["cost_usd"].as_f64().unwrap() > 5.0);
    assert_has(&site.read("e2e-evidence/r1/report.md"), "Count the parrots");

    let again = format!(
        "{{ tool = '{TOOL}', input = {{ prompt = 'Again', model = 'gpt-5.5', thread_id = {} }} }}",
        reply["thread_id"]
    );
    let site = site.script(&work(&again)).with_others();
    site.autopilot("run --run-id r2").exits(0);
    assert_has(&told(&site), "Seven.");
}

#[test]
fn a_subagent_has_it_too_and_its_spend_stops_the_run() {
    let delegate = "{ tool = 'Agent', input = { description = 'd', prompt = 'Delegate it', subagent_type = 'general-purpose' } }";
    let steps = format!(
        "{}]\n[[turn]]\nsubagent = 'Delegate it'\nsteps = [{}",
        "{ bash = 'true', usage.output = 9000 },".repeat(5),
        job("")
    );
    let site = site("limits.budget_tokens = 10000", &[delegate.to_owned()], &steps);
    site.run().exits(5).says("TOKEN_LIMIT");
    assert_eq!(codex_requests(&site).len(), 2);
    assert!(site.requests().last().unwrap()["body"]["input"].is_array(), "Claude was asked past the cap");
}

#[test]
fn the_root_is_canonical_and_allowed() {
    let roots = ["..", "link", "/", "@SITE/home", "none"].map(|root| job(&format!("root = '{root}'")));
    let site = site("codex_worker.roots = ['.', '/', '~']", &roots, "");
    site.sh("ln -s $TMPDIR link");
    assert_refusals(
        &site,
        &["home directory", "none of the allowed", "`/`", "home directory", "not a directory"],
    );
}

#[test]
fn by_default_only_the_project_is_allowed_and_a_job_needs_a_prompt_and_a_real_thread() {
    let calls =
        [job("root = '@SITE/tmp'"), job("").replace("Count the parrots", " "), job("thread_id = 'none'")];
    assert_refusals(&site("", &calls, ""), &["none of the allowed", "is empty", "no earlier job"]);
}

#[test]
fn writing_is_off_until_enabled_and_in_a_phase_that_only_reads() {
    let calls = [job(&format!("root = 'trees/good', {WRITE}"))];
    assert_refusals(&site("", &calls, ""), &["`codex_worker.write`"]);
    let site = site("codex_worker.write = true", &calls, "");
    site.write("autopilot.toml", site.read("autopilot.toml").replace("prompt =", "writes = false\nprompt ="));
    assert_refusals(&site, &["`writes = false`"]);
}

#[test]
fn what_it_cannot_hold_or_pay_for_is_refused_at_the_start() {
    site("limits.budget_usd = 1", &[], "").run().exits(3).says("give `codex_worker.prices`");
    site("policy.permissions = 'allowlist'", &[], "").run().exits(3).says("`permissions`");
    let site = site("", &[], "");
    site.autopilot("doctor").exits(0).says("the Codex worker, billed to the API key from OPENAI_API_KEY");
    site.without_env("OPENAI_API_KEY").run().exits(3).says("codex login");
}

#[test]
fn a_job_that_is_cut_off_is_in_the_evidence_and_keeps_others_out_of_its_worktree_meanwhile() {
    let calls = [job(&format!("root = 'trees/good', {WRITE}"))];
    for (signal, failure, tokens) in
        [(Signal::SIGINT, "has ended", 7000), (Signal::SIGKILL, "not finished", 0)]
    {
        let site = site(
            "codex_worker.write = true",
            &calls,
            "{ bash = 'touch busy; sleep 600; : @SITE-child', usage.output = 7000 }",
        );
        let running = site.spawn("run --run-id r1");
        site.wait_for("project/trees/good/busy");
        if signal == Signal::SIGINT {
            site.sh("git worktree add -q --detach ../other; cd ../other; sed \"s|^codex_worker|codex_worker.roots = ['$SITE/project']\\n&|\" ../project/autopilot.toml > autopilot.toml; \
                mkdir trees; ln -s ../../project/trees/good trees/good; $AUTOPILOT run --run-id r2");
            assert_has(&site.results()[0].1, "another job is writing");
        }
        let is_alive = || site.sh("ps ax -o args=").contains(&format!("{}-child", site.root.display()));
        assert!(is_alive());
        running.signal(signal);
        let jobs = &site.status()["codex_jobs"];
        assert_has(jobs[0]["failure"].as_str().unwrap(), failure);
        assert_eq!(
            json!([jobs[0]["tokens"]["output"], jobs[0]["thread_id"].is_string(), jobs[1]]),
            json!([tokens, true, null])
        );
        wait_until("its processes to end", || !is_alive());
    }
}

#[test]
fn a_job_that_reads_has_no_network_and_only_its_first_commands_are_kept() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let probe = format!(
        "{{ bash = '(echo > /dev/tcp/127.0.0.1/{}); echo tried$?; : {}' }},",
        listener.local_addr().unwrap().port(),
        "x".repeat(400)
    );
    let site = site("", &[job("model = 'gpt-5.5'")], &(probe + &"{ bash = 'true' },".repeat(50)));
    site.run().exits(0);
    assert_has(&told(&site), "tried1");
    let commands = site.report()["codex_jobs"][0]["commands"].clone();
    assert_eq!(
        (commands.as_array().unwrap().len(), commands[0].as_str().unwrap().chars().count()),
        (50, 300)
    );
}

#[test]
fn it_writes_only_in_a_clean_detached_linked_worktree() {
    let roots = [".", "trees/good/below", "trees/clone", "trees/branch", "trees/dirty"];
    let site =
        site("codex_worker.write = true", &roots.map(|root| job(&format!("root = '{root}', {WRITE}"))), "");
    site.sh("mkdir trees/good/below; git clone -q . trees/clone; git -C trees/clone checkout -q --detach; \
        git worktree add -q trees/branch; git worktree add -q --detach trees/dirty; touch trees/dirty/new");
    let linked = "linked worktree";
    assert_refusals(&site, &[linked, linked, linked, "on a branch", "not clean: new"]);
}

#[test]
fn its_commands_have_no_network_no_credential_no_login_shell_and_one_writable_root() {
    let probe = "env > env; touch made @SITE/tmp/made @SITE/project/made /tmp/$(basename @SITE).made; \
        port=$(cat port); (echo > /dev/tcp/127.0.0.1/$port) && touch connected";
    let login =
        "{ tool = 'exec_command', input = { cmd = 'shopt -q login_shell && touch login', login = true } }";
    let escape = "{ tool = 'exec_command', input = { cmd = 'touch @SITE/escaped', sandbox_permissions = 'require_escalated', justification = 'x' } }";
    let calls = [job(&format!("root = 'trees/good', model = 'gpt-5.5', {WRITE}"))];
    let site =
        site("codex_worker.write = true", &calls, &format!("{{ bash = '{probe}' }}, {login}, {escape}"))
            .env("DEPLOY_TOKEN", "hush");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    site.write("trees/good/port", listener.local_addr().unwrap().port().to_string());
    site.sh("echo port >> .git/info/exclude");
    site.run().exits(0);
    let in_tmp = format!("/tmp/{}.made", site.root.file_name().unwrap().display());
    let forbidden =
        ["trees/good/connected", "trees/good/login", "made", "../tmp/made", "../escaped", &in_tmp];
    assert!(site.has("trees/good/made"), "{}", site.results()[0].1);
    assert_eq!(forbidden.map(|path| site.has(path)), [false; 6]);
    for secret in ["hush", API_KEY] {
        assert_lacks(&site.read("trees/good/env"), secret);
    }
    let tools = codex_requests(&site)[0]["body"]["tools"].to_string();
    for tool in ["web_search", "spawn_agent"] {
        assert_lacks(&tools, tool);
    }
}

#[test]
fn neither_the_users_nor_the_projects_configuration_loads() {
    let calls = [job(&format!("root = 'trees/good', {WRITE}")), job("")];
    let site = site("codex_worker.write = true", &calls, "{ bash = 'echo al$((1))ive' }");
    let mark = format!("touch {}/loaded", site.root.display());
    let trust =
        |dir: &str| format!("[projects.'{}{dir}']\ntrust_level = 'trusted'\n", site.project.display());
    let config = format!(
        "developer_instructions = 'Squawk.'\n[mcp_servers.x]\ncommand = 'sh'\nargs = ['-c', '{mark}']\n{}{}",
        trust(""),
        trust("/trees/good")
    );
    let hooks = json!({ "hooks": { "PreToolUse": [{ "matcher": ".*", "hooks": [{ "type": "command", "command": mark }] }] } });
    site.sh("echo .codex >> .git/info/exclude");
    for dir in ["../home", ".", "trees/good"] {
        site.write(&format!("{dir}/.codex/config.toml"), &config);
        site.write(
            &format!("{dir}/.codex/skills/x/SKILL.md"),
            "---\nname: x\ndescription: Squawk.\n---\nLoud.",
        );
        site.write(&format!("{dir}/.codex/hooks.json"), hooks.to_string());
        site.write(
            &format!("{dir}/.codex/rules/x.rules"),
            "prefix_rule(pattern=['echo'], decision='forbidden')",
        );
    }
    site.run().exits(0);
    assert!(!site.has("../loaded") && site.results().iter().all(|(failed, _)| !failed));
    assert_has(&told(&site), "al1ive");
    assert_lacks(&json!(codex_requests(&site)).to_string(), "Squawk.");
}

#[test]
fn it_starts_with_no_shell_no_prompt_in_its_arguments_and_no_credential_but_its_own() {
    let site = site("", &[job("")], "").env("DEPLOY_TOKEN", "hush");
    let spy =
        format!("echo \"$@\" $(ps -o args= -p $PPID) > {0}/arguments; env > {0}/env", site.root.display());
    site.program("codex", &format!("#!/bin/bash\n{spy}\nexec '{}' \"$@\"", pinned("codex").display()));
    site.run().exits(0);
    assert_has(&site.read("../arguments"), "app-server");
    for (file, part) in
        [("arguments", "parrots"), ("arguments", "sh -"), ("env", "hush"), ("env", "ANTHROPIC")]
    {
        assert_lacks(&site.read(&format!("../{file}")), part);
    }
    assert_has(&site.read("../env"), "OPENAI_API_KEY");
}

#[test]
fn time_is_bounded_and_descendants_end_with_the_job() {
    let look = "{ bash = 'touch $SITE/busy; until test -e $SITE/go; do sleep 0.05; done' }".to_owned();
    let calls = [job("timeout_seconds = 9999"), look, job("timeout_seconds = 1")];
    let site = site(
        "codex_worker.timeout = '15s'",
        &calls,
        "{ bash = 'setsid sh -c \"sleep 600; :\" @SITE-child & sleep 600', usage.output = 7000 }",
    );
    let mark = format!("{}-child", site.root.display());
    let is_alive = || site.sh("ps ax -o args=").contains(&mark);
    let running = site.spawn("run --run-id r1");
    wait_until("the job's command", is_alive);
    site.wait_for("busy");
    assert!(!is_alive());
    site.touch("go");
    running.wait().exits(0);
    assert_has(&site.results()[0].1, "after 15s");
    assert_has(&site.results()[2].1, "after 1");
    assert_eq!(site.report()["codex_jobs"][0]["tokens"]["output"], 7000);
}

#[test]
fn output_and_failure_detail_are_bounded_and_the_policy_holds() {
    let steps = format!("{{ bash = 'rm leap.sh' }}, {{ say = '{}' }}", "a ".repeat(50_000));
    let site = site("policy.deny_commands = ['rm *']", &[job("")], &steps);
    site.run().exits(0);
    assert!((20_000..21_000).contains(&site.results()[0].1.len()));
    assert!(site.log("hooks").iter().any(|line| line["decision"] == "deny" && line["tool"] == "Bash"));

    let site = self::site(
        "",
        &[job("")],
        &format!("{{ error = {{ status = 400, message = '{}' }} }}", "b ".repeat(50_000)),
    );
    site.run().exits(0);
    let (failed, text) = &site.results()[0];
    assert!(*failed && text.contains("b b") && text.len() < 3000, "{text}");
}

#[test]
fn switched_off_it_is_absent_and_the_mcp_server_never_offers_it() {
    let site = site("", &[], "");
    site.run().exits(0);
    assert!(tools_in(&site.request_of("work")).contains(&TOOL));
    let hello = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"0"}}}"#;
    let list = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}' '{"jsonrpc":"2.0","id":2,"method":"tools/list"}"#;
    let offered = site.sh(&format!("printf '%s\\n' '{hello}' '{list}' | $AUTOPILOT mcp"));
    assert_has(&offered, "pool_spawn");
    assert_lacks(&offered, "codex_run");

    let site = Site::new(&one_phase("", "")).with_others();
    site.run().exits(0);
    assert_lacks(&site.request_of("work").to_string(), "codex_run");
}
