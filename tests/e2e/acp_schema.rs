//! All that autopilot sends to a real ACP agent is valid by the protocol's published schema.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::conformance::OPENCODE;
use crate::site::{HANG, Site, one_phase, pinned, repository, work};

const SCHEMA: &str = "target/tools/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json";

/// What is wrong with a message of the client's.
fn errors_in(schema: &Value, message: &Value) -> Vec<String> {
    let (side, method, body) = match message["method"].as_str() {
        Some(method) => ("agent", method, &message["params"]),
        None => ("client", "session/request_permission", &message["result"]),
    };
    let is_for_it = |(name, it): &(&String, &Value)| {
        it["x-method"] == method && it["x-side"] == side && name.ends_with("Response") == (side == "client")
    };
    let Some((name, definition)) = schema["$defs"].as_object().unwrap().iter().find(is_for_it) else {
        return vec![format!("ACP has no method {method}")];
    };
    let part =
        json!({ "$schema": schema["$schema"], "$defs": schema["$defs"], "$ref": format!("#/$defs/{name}") });
    let mut errors = Vec::from_iter(jsonschema::validate(&part, body).err().map(|error| error.to_string()));
    // The schema allows unknown fields, but an agent would ignore them.
    let names_field = |field: &&String| definition.to_string().contains(&format!("\"{field}\""));
    errors.extend(body.as_object().unwrap().keys().filter(|field| !names_field(field)).cloned());
    errors.extend((message["jsonrpc"] != "2.0").then(|| "not JSON-RPC 2.0".to_owned()));
    errors
}

#[test]
fn every_message_to_the_agent_is_valid() {
    let schema = std::fs::read(repository().join(SCHEMA)).expect("the schema is missing: run scripts/test");
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let agent = OPENCODE.replace(" }", ", model = 'mine/n' }");
    let workflow = one_phase(&format!("{agent}\npolicy.deny_commands = ['touch no']"), "");
    let site = Site::new(&workflow).script(&work(&format!("{{ bash = 'touch no' }}, {HANG}"))).with_others();
    site.program(
        "opencode",
        &format!("#!/bin/bash\nexec '{}' \"$@\" < <(tee -a $SITE/sent.jsonl)", pinned("opencode").display()),
    );
    let running = site.spawn("run --run-id r1");
    site.wait_for("busy");
    running.signal(nix::sys::signal::Signal::SIGINT).exits(130);
    site.touch("go");
    site.autopilot("resume").exits(0);

    let sent = Vec::from_iter(
        site.read("../sent.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    for message in &sent {
        assert_eq!(errors_in(&schema, message), [""; 0], "{message}");
    }
    let methods =
        BTreeSet::from_iter(sent.iter().map(|message| message["method"].as_str().unwrap_or("an answer")));
    let expected = "an answer, initialize, session/cancel, session/new, session/prompt, session/resume, session/set_config_option";
    assert_eq!(Vec::from_iter(methods).join(", "), expected);
    let without_directory =
        json!({ "jsonrpc": "2.0", "method": "session/new", "params": { "mcpServers": [] } });
    assert_ne!(errors_in(&schema, &without_directory), [""; 0]);
}
