//! An assembled agent as a workflow that runs as it stands.

use serde_json::{Value, json};

use super::{GITHUB, KNOWLEDGE, Workflow};
use crate::catalog::{Agent, tools};

impl Workflow {
    /// Of this workflow's own settings it takes the guards, and what the agent's tools need. `test` is its final check.
    pub fn for_assembled(&self, agent: &Agent, problem: &str, test: Option<&str>) -> String {
        let own = json!(
            self.source
                .settings
                .as_ref()
                .unwrap_or(&self.source.text)
                .parse::<toml::Table>()
                .unwrap_or_default()
        );
        let has = |name: String| agent.tools.iter().flatten().any(|entry| *entry == name);
        let is_served = |name: &str| has(format!("{}{name}", tools::SERVED));
        let commands = own["tool"].as_array().into_iter().flatten();
        let servers = own["agent"]["mcp_servers"].as_object().into_iter().flatten();
        let servers =
            servers.filter(|(name, _)| has(format!("mcp__{name}"))).map(|(name, it)| (name, it.clone()));
        let check = test
            .map(|_| json!([{ "name": "tests", "run": "eval \"$AUTOPILOT_INPUT_TEST\"", "final": true }]));
        let mut workflow = json!({
            "name": agent.name,
            "inputs": { "problem": { "default": problem }, "test": { "default": test } },
            "limits": own["limits"],
            "policy": own["policy"],
            "agent": {
                "name": agent.name,
                "skills": agent.skills,
                "effort": agent.effort,
                "max_turns": agent.max_turns,
                "disallowed_tools": agent.disallowed_tools,
                "setting_sources": own["agent"]["setting_sources"],
                "plugins": own["agent"]["plugins"],
                "env": own["agent"]["env"],
                "mcp_servers": Value::from_iter(servers),
            },
            "agents": {
                &agent.name: { "description": agent.description, "model": agent.model, "tools": agent.tools, "prompt": agent.prompt },
            },
            "knowledge": is_served(KNOWLEDGE).then_some(&own["knowledge"]),
            "github": is_served(GITHUB).then_some(&own["github"]),
            "phase": [{ "name": "work", "prompt": "{{ inputs.problem }}", "check": check }],
        });
        prune(&mut workflow);
        // After the pruning, since `{}` means something in a schema.
        let commands = Vec::from_iter(commands.filter(|tool| tool["name"].as_str().is_some_and(is_served)));
        if !commands.is_empty() {
            workflow["tool"] = json!(commands);
        }
        toml::to_string_pretty(&workflow).expect("TOML takes any table without a null")
    }
}

/// TOML has no null, and an empty table says nothing.
fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => fields.retain(|key, field| {
            prune(field);
            !field.is_null() && *field != json!({}) && !(key == "disallowed_tools" && *field == json!([]))
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}
