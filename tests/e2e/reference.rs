//! The reference pages that are generated from the code. `UPDATE_DOCS=1` writes them.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use crate::site::{Site, assert_has, repository};

#[track_caller]
fn assert_is_current(name: &str, text: &str) {
    let path = repository().join("docs/reference").join(name);
    let text =
        format!("<!-- Generated from the code by `UPDATE_DOCS=1 scripts/test reference`. -->\n\n{text}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "run `UPDATE_DOCS=1 scripts/test reference`");
}

/// Text for a table's cell. Outside of code, `<` and `*` would be read as markup.
fn cell(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|");
    let escaped = |(place, part): (usize, &str)| match place % 2 {
        0 => part.replace('<', "&lt;").replace('*', "\\*"),
        _ => part.to_owned(),
    };
    Vec::from_iter(text.split('`').enumerate().map(escaped)).join("`")
}

fn table(heading: &str, rows: &[String]) -> String {
    if rows.is_empty() {
        String::new()
    } else {
        format!("| {heading} | Meaning |\n|---|---|\n{}\n", rows.concat())
    }
}

const ABOUT_COMMANDS: &str = "# Commands

Results go to stdout, and progress goes to stderr. `NO_COLOR` turns colours off. `autopilot COMMAND --help` gives examples.
[Exit codes](exit-codes.md) has a page of its own.

";

#[test]
fn the_page_on_commands_is_current() {
    let mut commands = crate::surface::commands(&Site::empty());
    let overview = commands.remove(0).1;
    commands.sort_by_key(|(name, _)| {
        (overview.find(&format!("\n  {} ", name.split(' ').nth(1).unwrap())), name.clone())
    });
    let option = Regex::new(r"(?m)^ +([-<\[]\S*(?: \S+)*)\s{2,}(\S.*)$").unwrap();
    let line_break = Regex::new(r"\n {10,}").unwrap();
    let rows_of = |help: &str| {
        let help = &line_break.replace_all(help, "  ");
        let found = option
            .captures_iter(help)
            .map(|found| found.extract().1)
            .filter(|[name, _]| !name.contains("--help"));
        Vec::from_iter(
            found.map(|[name, meaning]| format!("| `{}` | {} |\n", name.replace('|', "\\|"), cell(meaning))),
        )
    };
    let mut shown = BTreeSet::from_iter(rows_of(&overview));
    let mut page = ABOUT_COMMANDS.to_owned() + &table("For every command", &rows_of(&overview));
    page += "An option that several commands share is described under the first of them.\n\n";
    for (name, help) in commands {
        assert_has(&help, "Example");
        let (new, shared): (Vec<_>, Vec<_>) =
            rows_of(&help).into_iter().partition(|row| shown.insert(row.clone()));
        let shared = shared
            .iter()
            .map(|row| row.split(['`', ' ']).nth(2).unwrap())
            .filter(|name| !name.starts_with("-v"));
        let shared = Vec::from_iter(shared.map(|name| format!("`{name}`"))).join(", ");
        let also = if shared.is_empty() { shared } else { format!(" It takes {shared}.") };
        let about = cell(help.lines().next().unwrap());
        page +=
            &format!("## `{name}`\n\n{}.{also}\n\n{}", about.trim_end_matches('.'), table("Argument", &new));
    }
    assert_is_current("commands.md", &(page.trim_end().to_owned() + "\n"));
}

/// The name of the definition that a key's value has, and how TOML writes a table of it below `path`.
fn definition_of(key: &Value, path: &str) -> Option<(String, String)> {
    let named = |it: &Value| Some(it["$ref"].as_str()?.rsplit('/').next()?.to_owned());
    let plain = named(key).or_else(|| named(&key["allOf"][0])).or_else(|| named(&key["anyOf"][0]));
    (plain.map(|name| (name, format!("[{path}]"))))
        .or_else(|| Some((named(&key["items"])?, format!("[[{path}]]"))))
        .or_else(|| Some((named(&key["additionalProperties"])?, format!("[{path}.NAME]"))))
}

/// The words that a value may be, each with its meaning if it has one.
fn choices(definition: &Value) -> Vec<String> {
    let words = definition["enum"].as_array().into_iter().flatten().map(|word| format!("`{word}`"));
    let described = definition["const"].as_str().map(|word| match definition["description"].as_str() {
        Some(meaning) => format!("`\"{word}\"`: {}", cell(meaning)),
        None => format!("`\"{word}\"`"),
    });
    words
        .chain(described)
        .chain(definition["oneOf"].as_array().into_iter().flatten().flat_map(choices))
        .collect()
}

fn section(schema: &Value, of: &Value, heading: &str, shown: &mut BTreeSet<String>) -> String {
    let (mut rows, mut below) = (Vec::new(), String::new());
    for (name, key) in of["properties"].as_object().unwrap() {
        let path = format!("{}.{name}", heading.trim_matches(['[', ']']));
        let mut meaning =
            cell(key["description"].as_str().unwrap_or_else(|| panic!("{path} has no description")));
        if let Some((kind, heading)) = definition_of(key, path.trim_start_matches('.')) {
            let definition = &schema["definitions"][&kind];
            if definition["properties"].is_object() && shown.insert(kind) {
                below += &format!("## `{heading}`\n\n{}", section(schema, definition, &heading, shown));
            }
            choices(definition).iter().for_each(|choice| meaning += &format!("<br>{choice}"));
        }
        rows.push(format!("| `{name}` | {meaning} |\n"));
    }
    table("Key", &rows) + &below
}

#[test]
fn the_page_on_workflow_keys_is_current() {
    let schema = Site::empty().autopilot("schema workflow").json();
    let about = "# Workflow keys\n\n[Workflows](workflows.md) explains how these work together. A length of time is written as \
        `\"90s\"` or `\"1h 30m\"`.\n`autopilot schema workflow` prints the same as a JSON Schema, for your editor.\n\n";
    let keys = section(&schema, &schema, "", &mut BTreeSet::new());
    assert_is_current("workflow-keys.md", &format!("{about}{}\n", keys.trim_end()));
}

#[test]
fn the_page_on_rehearsals_names_every_key() {
    let text = std::fs::read_to_string(repository().join("docs/reference/rehearsals.md")).unwrap();
    let schema = Site::empty().autopilot("schema rehearsal").json();
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for key in tables.filter_map(|table| table["properties"].as_object()).flat_map(|keys| keys.keys()) {
        let forms = [format!("`{key}`"), format!("[{key}]"), format!("{key} = ")];
        assert!(forms.iter().any(|form| text.contains(form)), "`{key}` is not in rehearsals.md");
    }
}
