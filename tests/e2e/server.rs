//! `serve`: the API, its streams, and who is answered.

use serde_json::{Value, json};

use crate::http::Server;
use crate::site::{
    HANG, PAUSE, Site, WAIT, assert_has, assert_lacks, one_phase, shell_agent, task, wait_until, work,
};

const COMMAND: &str = "[[phase]]\nname = 'a'\nrun = 'echo \"token=$AUTOPILOT_TOKEN.\"'";

#[test]
fn every_route_needs_the_token() {
    let site = Site::new(COMMAND);
    site.run().exits(0);
    let server = Server::of(&site, &[]);
    let document = server.get("/api/openapi.json");
    assert_eq!(document, site.autopilot("schema openapi").json());
    let paths = document["paths"].as_object().unwrap();
    let routes =
        paths.iter().flat_map(|(path, all)| all.as_object().unwrap().keys().map(move |it| (it, path)));
    let routes =
        Vec::from_iter(routes.map(|(method, path)| (method.to_uppercase(), path.replace("{id}", "r1"))));
    assert!(routes.len() > 15);
    let others = ["/api/openapi.json", "/view/r1/review", "/ticket", "/nothing"]
        .map(|path| ("GET".to_owned(), path.to_owned()));
    for (method, path) in routes.into_iter().chain(others) {
        for header in
            ["Authorization:", "Authorization: Bearer", &format!("Authorization: Bearer {}x", server.token)]
        {
            assert_eq!(server.request(&path, &["-g", "-X", &method, "-H", header]).0, 401, "{method} {path}");
        }
    }
    let (status, page) = server.request("/", &["-i", "-H", "Authorization:"]);
    assert_eq!(status, 200);
    assert_has(&page, "default-src 'none'");
    let references = regex::Regex::new(r#""\$ref":"\#([^"]+)""#).unwrap();
    for reference in references.captures_iter(&document.to_string()) {
        assert!(document.pointer(&reference[1]).is_some(), "{}", &reference[1]);
    }
}

#[test]
fn foreign_hosts_and_origins_large_bodies_and_paths_out_of_the_evidence_are_refused() {
    let site = Site::new(COMMAND).env("AUTOPILOT_TOKEN", "a-token-of-mine");
    let mut server = Server::of(&site, &["--allow-host", "ci.test"]);
    assert_eq!(std::mem::replace(&mut server.token, "a-token-of-mine".to_owned()), "");
    let own = format!("Origin: {}", server.address);
    for (header, status) in [
        ("Host: other.test", 403),
        ("Host: CI.test:80", 200),
        ("Host: localhost:1", 200),
        ("Origin: http://other.test", 403),
        ("Origin: null", 403),
        (&own, 200),
    ] {
        assert_eq!(server.request("/api/runs", &["-H", header]).0, status, "{header}");
    }
    site.write("../large", vec![b' '; 20 << 20]);
    assert_eq!(server.request("/api/runs", &["--data-binary", "@../large"]).0, 413);
    server.post("/api/runs", json!({ "gaol": "x" }), 400);
    server.post("/api/runs", json!({ "workflow": "../x.toml" }), 400);
    server.post("/api/runs", json!({ "run_id": "../x" }), 400);
    server.post("/api/runs/r9/stop", json!({}), 404);

    server.post("/api/runs", json!({ "run_id": "r1" }), 200);
    assert_eq!(server.stream("/api/runs/r1/events", 0).last().unwrap().data["status"], "passed");
    assert_eq!(server.get("/api/runs/r1/evidence/report.json"), site.report());
    assert_has(&site.sh("cat e2e-evidence/r1/a/attempt-1/*.log"), "token=.");
    site.sh("ln -s ../../test.sh e2e-evidence/r1/link");
    let absolute = site.project.join("test.sh");
    for path in ["../../test.sh", "..%2f..%2ftest.sh", "link", absolute.to_str().unwrap(), "a"] {
        assert_eq!(server.request(&format!("/api/runs/r1/evidence/{path}"), &[]).0, 404, "{path}");
    }
}

#[test]
fn a_run_is_started_steered_and_approved_and_outlives_the_server() {
    let ship = "[[phase]]\nname = 'ship'\napproval = true\nrun = 'touch $SITE/shipped'";
    let site = Site::new(&(one_phase("", "") + ship)).script(&work(HANG));
    let order = json!({ "goal": "--json $(touch x)", "run_id": "r1", "labels": { "issue": "4" } });
    assert_eq!(Server::of(&site, &[]).post("/api/runs", order.clone(), 200)["goal"], order["goal"]);
    site.wait_for("busy");

    let server = Server::of(&site, &[]);
    assert_eq!(server.get("/api/runs")[0]["status"], "running");
    server.post("/api/runs", json!({}), 409);
    server.post("/api/runs/r1/approve", json!({}), 409);
    server.post("/api/runs/r1/send", json!({ "text": "Mind the parrot" }), 200);
    assert_eq!(server.post("/api/runs/r1/labels", json!({ "issue": "5" }), 200)["labels"]["issue"], "5");
    assert_eq!(server.post("/api/runs/r1/stop", json!({}), 200)["reason"], "STOPPED");
    site.touch("go");
    let ending = |route: &str, body: Value| {
        server.post(&format!("/api/runs/r1/{route}"), body, 200);
        server.stream("/api/runs/r1/conversation", 0).last().unwrap().data["reason"].clone()
    };
    assert_eq!(ending("resume", json!({})), "APPROVAL");
    assert_has(&site.conversation(), "Mind the parrot");
    server.post("/api/runs/r1/reject", json!({}), 400);
    assert_eq!(ending("reject", json!({ "note": "Not yet", "resume": true })), "REJECTED");
    assert_eq!(ending("resume", json!({})), "APPROVAL");
    server.post("/api/runs/r1/approve", json!({ "approval": 1 }), 409);
    assert!(!site.has("../shipped"));
    assert_eq!(ending("approve", json!({ "approval": 2, "resume": true })), Value::Null);
    assert!(site.has("../shipped"));
    assert_eq!(server.get("/api/runs/r1"), site.status());
}

#[test]
fn events_are_replayed_and_followed_and_deltas_are_live_only() {
    let long = "word ".repeat(20_000);
    let steps = format!("{WAIT}, {{ say = '{long}', bash = 'true' }}, {{ say = 'All fed.', delay = '1s' }}");
    let site = Site::new(&one_phase("", "")).script(&work(&steps));
    let (running, server) = (site.spawn("run --run-id r1"), Server::of(&site, &[]));
    site.wait_for("busy");
    let _never_read = server.stream("/api/runs/r1/events", 0);
    let mut seen = Vec::from_iter(server.stream("/api/runs/r1/events", 0).take(3));
    let rest = server.stream("/api/runs/r1/events", seen[2].id.unwrap());
    wait_until("both to listen", || site.sh("ls .git/autopilot/runs/r1/taps 2>&1 | wc -l").trim() >= "2");
    site.touch("go");
    seen.extend(rest);
    running.wait().exits(0);

    let (deltas, kept): (Vec<_>, Vec<_>) = seen.into_iter().partition(|sent| sent.name == "delta");
    assert_has(&String::from_iter(deltas.iter().map(|it| it.data["text"].as_str().unwrap())), "All fed.");
    assert!(deltas.iter().all(|it| it.id.is_none()));
    assert_eq!(kept, Vec::from_iter(server.stream("/api/runs/r1/events", 0)));
    let (end, records) = kept.split_last().unwrap();
    assert_eq!(
        (end.name.as_str(), records.len()),
        ("end", site.read(".git/autopilot/runs/r1/journal.jsonl").lines().count())
    );
    assert!(records.iter().zip(1..).all(|(sent, seq)| sent.id == Some(seq)));
    let transcript = site.read("e2e-evidence/r1/transcript.jsonl");
    let messages = Vec::from_iter(
        records
            .iter()
            .filter_map(|sent| sent.data["data"]["body"]["text"].as_str().filter(|it| it.contains(&long))),
    );
    assert!(!messages.is_empty());
    messages.iter().for_each(|message| assert_has(&transcript, message));
    assert_eq!(server.request("/api/runs/r1/events", &["-H", "Last-Event-ID: soon"]).0, 400);
}

#[test]
fn assembly_and_the_pool_are_reached() {
    let site = Site::new("").script(&task("{ say = 'It is the lock.' }"));
    let server = Server::of(&site, &[]);
    assert_eq!(server.get("/api/agents"), site.autopilot("agents list --json").json());
    assert_eq!(
        server.post("/api/agents/assemble", json!({ "problem": "debug a crash" }), 200),
        site.autopilot("agents assemble 'debug a crash' --json").json()
    );
    let receipt =
        server.post("/api/pool", json!({ "name": "debugger", "task": "Why?", "wait_seconds": 100 }), 200);
    assert_eq!(receipt["outcome"]["summary"], "It is the lock.");
    assert_has(&server.get("/api/pool/debugger").to_string(), "It is the lock.");
    server.post("/api/pool/debugger/message", json!({ "text": "Which lock?" }), 200);
    wait_until("the message", || site.conversation().contains("Which lock?"));
    server.post("/api/pool/debugger/stop", json!({}), 200);
    server.post("/api/pool/nobody/message", json!({ "text": "Hello" }), 404);
    assert_lacks(&server.get("/api/pool").to_string(), "nobody");
}

#[test]
fn a_restarted_server_gives_its_token_only_for_the_last_servers_ticket() {
    let site = Site::new(COMMAND);
    let first = Server::of(&site, &[]);
    let (issued, address) = (first.get("/ticket"), first.address.replace("http://", ""));
    let redeem = |server: &Server<'_>, ticket: &str| {
        server.request("/reconnect", &["-H", "Authorization:", "--data-raw", ticket])
    };
    let ticket = issued["ticket"].as_str().unwrap();
    assert_eq!(redeem(&first, ticket).0, 401);
    let stored = site.sh("cat ~/.local/state/autopilot/servers/*");
    [ticket, &first.token].into_iter().for_each(|secret| assert_lacks(&stored, secret));
    drop(first);

    let second = Server::at(&site, &address, &[]);
    assert_eq!(second.get("/reconnect")["password"], issued["password"]);
    assert_eq!(redeem(&second, issued["password"].as_str().unwrap()).0, 401);
    assert_has(&redeem(&second, ticket).1, &second.token);
    drop(second);
    assert_eq!(redeem(&Server::at(&site, &address, &[]), ticket).0, 401);
}

#[test]
fn work_lands_only_as_it_was_reviewed_and_then_takes_no_more_requests() {
    let site = crate::follow::with_shell_agent("");
    site.autopilot("run 'Add the work' --run-id r1 --worktree").exits(0);
    let server = Server::of(&site, &[]);
    let reviewed = server.get("/api/runs/r1")["tree"].clone();
    let refusal = server.post("/api/runs/r1/request-changes", json!({ "comments": [{ "path": "a" }] }), 400);
    assert_eq!(refusal["problems"][0]["field"], "comments[0]");

    site.write("../agent.sh", "echo two > work.txt");
    let comment = json!({ "path": "work.txt", "line": 1, "text": "Make it two." });
    server.post("/api/runs/r1/request-changes", json!({ "comments": [comment] }), 200);
    assert_eq!(server.stream("/api/runs/r1/events", 0).last().unwrap().data["verified"], true);
    assert_has(&site.read("../prompts"), "On work.txt:1\nMake it two.");
    server.post("/api/runs/r1/land", json!({ "tree": reviewed }), 409);
    assert!(!site.has("work.txt"));
    assert_eq!(server.post("/api/runs/r1/land", json!({}), 200)["landed_on"], "main");
    assert_eq!(site.read("work.txt"), "two\n");
    server.post("/api/runs/r1/request-changes", json!({ "note": "Three." }), 409);
}

#[test]
fn an_edit_in_the_runs_worktree_does_not_land_unseen() {
    let site = crate::follow::with_shell_agent("");
    site.autopilot("run 'Add the work' --run-id r1 --worktree").exits(0);
    let server = Server::of(&site, &[]);
    site.write(&format!("{}/work.txt", site.worktrees()[0]), "unseen\n");
    server.post("/api/runs/r1/land", json!({ "tree": server.get("/api/runs/r1")["tree"] }), 409);
    assert!(!site.has("work.txt"));
    assert_eq!(server.stream("/api/runs/r1/events", 0).last().unwrap().data["verified"], true);
    site.autopilot("diff r1").says("+unseen");
    server.post("/api/runs/r1/land", json!({ "tree": server.get("/api/runs/r1")["tree"] }), 200);
    assert_eq!(site.read("work.txt"), "unseen\n");
}

#[test]
fn a_request_for_changes_reaches_the_agent_during_its_last_turn_and_during_the_checks_after_it() {
    let check = format!("[[phase.check]]\nrun = 'test ! -e done || {{ {PAUSE}; }}'");
    for (turn, more) in [(PAUSE, ""), ("touch done", check.as_str())] {
        let site = Site::new(&shell_agent("", &format!("cat >> $SITE/prompts; {turn}"), more));
        site.autopilot("run Go --run-id r1 --detach").exits(0);
        site.wait_for("busy");
        let server = Server::of(&site, &[]);
        server.post("/api/runs/r1/request-changes", json!({ "note": "Mind the parrot." }), 200);
        site.touch("go");
        assert_eq!(server.stream("/api/runs/r1/events", 0).last().unwrap().data["status"], "passed");
        assert_has(&site.read("../prompts"), "Mind the parrot.");
    }
}

#[test]
fn the_diff_of_a_live_run_shows_a_file_that_is_marked_as_binary_and_hides_a_secret_that_the_server_lacks() {
    let work =
        format!("echo leap.sh -diff > .gitattributes; echo \"# hidden $MY_API_TOKEN\" >> leap.sh; {PAUSE}");
    let site = Site::new(&shell_agent("", &work, ""));
    let running = site.spawn_sh("MY_API_TOKEN=plain-words-of-a-secret exec $AUTOPILOT run Go --run-id r1");
    site.wait_for("busy");
    let view = Server::of(&site, &[]).get("/view/r1/review").to_string();
    assert_has(&view, "# hidden [redacted");
    assert_lacks(&view, "plain-words");
    site.touch("go");
    running.wait();
}
