//! `autopilot mcp`, with the real CLI as its client.

use serde_json::{Value, json};

use crate::site::{AUTOPILOT, Site, assert_has, one_phase, task, work};

/// Has a person's Claude Code make these calls, and gives what came back.
fn client(site: Site, calls: &[(&str, &str)], script: &str) -> (Site, Vec<(bool, String)>) {
    let steps =
        calls.iter().map(|(tool, input)| format!("{{ tool = 'mcp__ap__{tool}', input = {{ {input} }} }}"));
    let steps = Vec::from_iter(steps).join(",");
    let site = site.script(&format!("{script}[[turn]]\nsubagent = 'Hand it off'\nsteps = [{steps}]"));
    site.write(
        "../mcp.json",
        json!({ "mcpServers": { "ap": { "command": AUTOPILOT, "args": ["mcp"], "alwaysLoad": true } } })
            .to_string(),
    );
    let stdout = site.sh("claude -p 'Hand it off' --mcp-config ../mcp.json --allowedTools mcp__ap --output-format stream-json --verbose");
    let lines = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let blocks =
        lines.map(|line| line["message"]["content"][0].clone()).filter(|it| it["type"] == "tool_result");
    let said = |it: &Value| it.as_str().or(it[0]["text"].as_str()).unwrap().to_owned();
    let results = blocks.map(|block| (block["is_error"] == true, said(&block["content"]))).collect();
    (site, results)
}

fn json_of((failed, text): &(bool, String)) -> Value {
    assert!(!failed, "{text}");
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_client_spawns_messages_and_finds_a_teammate() {
    let calls = [
        ("agents_list", ""),
        ("pool_spawn", "name = 'tester', task = '--help'"),
        ("pool_check", "name = 'tester', wait_seconds = 100"),
        ("pool_message", "name = 'tester', text = 'More.', wait_seconds = 100"),
        ("pool_find", "text = 'testr'"),
        ("pool_message", "name = 'testr', text = 'x'"),
        ("pool_list", "all = true"),
    ];
    let (_site, results) = client(Site::new(""), &calls, &task("{ say = 'Covered.' }"));
    assert_eq!(json_of(&results[0]).as_array().unwrap().len(), 6);
    let (first, second) = (json_of(&results[2])["outcome"].clone(), json_of(&results[3])["outcome"].clone());
    assert_eq!([&first["summary"], &second["summary"]], ["Covered.", "Covered."]);
    assert_eq!(
        (&first["run_id"], &first["session_id"]),
        (&json_of(&results[1])["run_id"], &second["session_id"])
    );
    assert_eq!(json_of(&results[4])[0]["name"], "tester");
    assert_has(&results[5].1, "`tester`?");
    assert_has(&results[6].1, "unknown field `all`");
}

#[test]
fn a_client_starts_watches_resumes_and_gates_a_run() {
    let calls = [
        ("run_start", "workflow = 'defualt'"),
        ("run_start", "goal = 'Go.', run_id = 'r1'"),
        ("run_status", "wait_seconds = 100"),
        ("run_gate", ""),
        ("run_resume", "run_id = 'r1', note = '--mend it'"),
        ("run_status", "run_id = 'r1', wait_seconds = 100"),
        ("run_gate", "rerun = true"),
        ("run_list", ""),
    ];
    let script = crate::site::turn("work", 1, "{ verdict = 'fail' }");
    let (site, results) = client(Site::new(&one_phase("", "attempts = 1")), &calls, &script);
    assert!(results[0].0 && results[0].1.contains("did you mean `default`?"), "{results:?}");
    let fields = [(2, "status"), (3, "passed"), (5, "verified"), (6, "passed")];
    assert_eq!(
        json!(fields.map(|(call, field)| json_of(&results[call])[field].clone())),
        json!(["failed", false, true, true])
    );
    assert_eq!(json_of(&results[7])[0]["goal"], "Go.");
    assert_has(&site.prompts()[1], "--mend it");
}

#[test]
fn work_that_is_handed_off_outlives_the_client() {
    let step = "{ bash = 'until [ -e $SITE/go ]; do sleep 0.02; done' }";
    let calls =
        [("run_start", "run_id = 'r1'"), ("pool_spawn", "name = 'tester', task = 'x', worktree = true")];
    let (site, results) = client(Site::new(&one_phase("", "")), &calls, &(work(step) + &task(step)));
    assert_eq!(json_of(&results[0])["status"], "running");
    assert_eq!(
        [&site.status()["status"], &site.autopilot("pool check tester --json").json()["status"]],
        ["running", "working"]
    );
    site.touch("go");
    site.autopilot("pool resume tester --wait").exits(0);
    crate::site::wait_until("the run's end", || site.status()["status"] == "passed");
}
