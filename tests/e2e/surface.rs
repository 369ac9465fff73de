//! What programs are written against. `fixtures/surface.txt` has a line for each thing that was ever released.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::site::{BREAK, MEND, Site, one_phase, repository, turn};

/// Each command, with its `--help`.
pub fn commands(site: &Site) -> Vec<(String, String)> {
    let (mut found, mut ahead) = (Vec::new(), vec![String::new()]);
    while let Some(command) = ahead.pop() {
        let help = site.autopilot(&format!("{command} --help")).exits(0).stdout;
        let is_list_of_commands = |block: &&str| {
            let heading = block.lines().next().unwrap_or_default();
            heading == "Commands:"
                || (command.is_empty()
                    && heading.ends_with(':')
                    && !["Options:", "Examples:"].contains(&heading))
        };
        let lines = help.split("\n\n").filter(is_list_of_commands).flat_map(|block| block.lines().skip(1));
        let names =
            lines.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
        ahead.extend(names.filter(|&name| name != "help").map(|name| format!("{command} {name}")));
        found.push((format!("autopilot{command}"), help));
    }
    found
}

/// A line for each field, type, value and route.
fn flatten(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            let is_prose = |key: &str, value: &Value| {
                value.is_string() && ["description", "summary", "title", "version"].contains(&key)
            };
            for (key, value) in fields.iter().filter(|(key, value)| !is_prose(key, value)) {
                let is_frame = ["properties", "definitions", "schema", "oneOf", "anyOf", "allOf"]
                    .contains(&key.as_str())
                    && !value["type"].is_string();
                flatten(&if is_frame { path.to_owned() } else { format!("{path} {key}") }, value, lines);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| flatten(path, item, lines)),
        plain => drop(lines.insert(format!("{path} {plain}"))),
    }
}

/// A line for each field of a sample, and for its type.
fn shape(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let is_keyed_by_the_user =
        ["env", "inputs", "models", "agents", "tools"].iter().any(|it| path.ends_with(it));
    let kind = match value {
        Value::Object(fields) => {
            let name = |key| if is_keyed_by_the_user { "*" } else { key };
            return fields
                .iter()
                .for_each(|(key, value)| shape(&format!("{path} .{}", name(key)), value, lines));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| shape(&format!("{path} []"), item, lines));
            " array"
        }
        Value::Null => "",
        Value::Bool(_) => " boolean",
        Value::Number(_) => " number",
        Value::String(_) => " string",
    };
    lines.extend([path.to_owned(), format!("{path}{kind}")]);
}

/// What has no schema, from a run that has failed once. Also the tools that its agent was given.
fn samples(lines: &mut BTreeSet<String>) {
    let head = "agent.extra_tools = ['finding', 'think', 'memory', 'knowledge_search', 'github']\nknowledge.folders = ['.']";
    let script =
        turn("work", 1, &format!("{{ bash = 'git push --force' }}, {BREAK}")) + &turn("work", 2, MEND);
    let site = Site::new(&one_phase(head, "")).script(&script);
    site.program("gh", "#!/bin/sh");
    site.run().exits(0);
    let asking =
        Site::new(&one_phase("", "outputs.sample = 'string'\nattempts = 1")).script(&turn("work", 1, MEND));
    asking.run().exits(1);
    let requests = [site.request_of("work"), asking.request_of("work")];
    for tool in requests.iter().flat_map(|request| request["tools"].as_array().unwrap()) {
        let name = tool["name"].as_str().filter(|name| name.starts_with("mcp__"));
        name.into_iter().for_each(|name| flatten(name, &tool["input_schema"], lines));
    }
    site.write("since", "");
    for command in [
        "agents assemble 'review the tests' --explain --json",
        "agents list --json",
        "agents show tester --json",
        "gate --rerun --json",
        "report --all --format json",
        "run --dry-run --json",
        "sessions --json",
    ] {
        shape(command, &site.autopilot(command).json(), lines);
    }
    for line in site.autopilot("logs --json").stdout.lines() {
        shape("logs --json", &serde_json::from_str(line).unwrap(), lines);
    }
    shape("hooks.jsonl", &site.log("hooks").into(), lines);
    for mut line in site.log("transcript") {
        line["message"].take();
        shape("transcript.jsonl", &line, lines);
    }
}

/// What no one run shows in full, from where it is declared.
fn names(lines: &mut BTreeSet<String>) {
    let read = |path: &str| std::fs::read_to_string(repository().join(path)).unwrap();
    let mut add = |kind: &str, pattern: &str, text: &str| {
        let pattern = regex::Regex::new(pattern).unwrap();
        lines.extend(pattern.captures_iter(text).map(|it| format!("{kind} {}", &it[1])));
    };
    add(
        "event",
        r#"serde\(rename = "(.+?)""#,
        &(read("src/engine/event/groups.rs") + &read("src/engine/event/data.rs")),
    );
    let gate = read("src/gate/mod.rs");
    let codes =
        gate.split("\"SCREAMING_SNAKE_CASE\")]\npub enum Code").nth(1).unwrap().split('}').next().unwrap();
    assert!(!codes.contains("serde"), "a code is renamed");
    let codes = regex::Regex::new("([a-z])([A-Z])").unwrap().replace_all(codes, "${1}_$2").to_uppercase();
    add("gate code", r"(?m)^    (\w+),$", &codes);
    for file in walkdir::WalkDir::new(repository().join("src")).into_iter().flatten() {
        let text = std::fs::read_to_string(file.path()).unwrap_or_default();
        if !file.path().to_string_lossy().rsplit("/src/").next().unwrap().contains("tests") {
            add(
                "variable",
                r#""(AUTOPILOT_[A-Z_]+)["{]"#,
                text.split("#[cfg(test)]\nmod tests {").next().unwrap(),
            );
        }
    }
}

fn mcp_tools(site: &Site) -> Vec<Value> {
    let client = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    let messages = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }),
    ];
    site.write("asked", messages.map(|it| format!("{it}\n")).concat());
    let ask = "cat asked; until grep -qs pool_spawn answers; do sleep 0.02; done";
    let answer = site.sh(&format!("git init -q; {{ {ask}; }} | $AUTOPILOT mcp > answers; tail -n 1 answers"));
    serde_json::from_str::<Value>(&answer).unwrap()["result"]["tools"].as_array().unwrap().clone()
}

#[test]
fn no_command_flag_key_field_tool_or_route_has_gone_or_changed() {
    let (site, mut lines) = (Site::empty(), BTreeSet::new());
    let words = regex::Regex::new(r"(?m)^ {2,6}((?:-\w, )?--?[\w-]+(?: \[?<)?|[\[<][A-Z]\S*)").unwrap();
    let choices = regex::Regex::new(r"\[possible\s+values:([^\]]+)|(?m)^ +- ([\w-]+)").unwrap();
    for (command, help) in commands(&site) {
        let help = help.split("\nExample").next().unwrap();
        let arguments =
            words.captures_iter(help).map(|it| it[1].replace(" [<", " [VALUE]").replace(" <", " VALUE"));
        lines.extend(arguments.map(|argument| format!("{command} {argument}")));
        let lists = choices.captures_iter(help).map(|it| it.extract::<1>().1[0]);
        lines.extend(lists.flat_map(|it| it.split(',')).map(|it| format!("{command} takes {}", it.trim())));
        lines.insert(command);
    }
    for kind in ["workflow", "rehearsal", "report", "openapi"] {
        flatten(kind, &site.autopilot(&format!("schema {kind}")).json(), &mut lines);
    }
    for tool in mcp_tools(&site) {
        flatten(&format!("mcp {}", tool["name"].as_str().unwrap()), &tool["inputSchema"], &mut lines);
    }
    samples(&mut lines);
    names(&mut lines);
    let file = repository().join("fixtures/surface.txt");
    let stored = BTreeSet::from_iter(std::fs::read_to_string(&file).unwrap().lines().map(str::to_owned));
    let gone = Vec::from_iter(stored.difference(&lines));
    assert!(gone.is_empty(), "this would break programs that use: {gone:#?}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(file, String::from_iter(lines.iter().map(|line| format!("{line}\n"))))
            .unwrap();
    }
    let new = Vec::from_iter(lines.difference(&stored));
    assert!(new.is_empty(), "if these are meant to stay for good, run this with UPDATE_DOCS=1: {new:#?}");
}
