//! What programs are written against. `fixtures/surface.txt` has a line for each thing that was ever released.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::site::{Site, repository};

/// Each command, with its `--help`.
pub fn commands(site: &Site) -> Vec<(String, String)> {
    let (mut found, mut ahead) = (Vec::new(), vec![String::new()]);
    while let Some(command) = ahead.pop() {
        let help = site.autopilot(&format!("{command} --help")).exits(0).stdout;
        let lines =
            help.split("Commands:\n").nth(1).unwrap_or_default().split("\n\n").next().unwrap().lines();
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

#[test]
fn no_command_flag_key_field_or_route_has_gone_or_changed() {
    let (site, mut lines) = (Site::empty(), BTreeSet::new());
    let words = regex::Regex::new(r"(?m)^ {2,6}((?:-\w, )?--?[\w-]+(?: \[?<)?|[\[<][A-Z]\S*)").unwrap();
    for (command, help) in commands(&site) {
        let arguments = words.captures_iter(help.split("\nExample").next().unwrap());
        lines.extend(arguments.map(|it| format!("{command} {}", it[1].replace(" <", " VALUE"))));
        lines.insert(command);
    }
    for kind in ["workflow", "rehearsal", "report", "openapi"] {
        flatten(kind, &site.autopilot(&format!("schema {kind}")).json(), &mut lines);
    }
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
