//! The named values in a file of settings, whatever its syntax.
//!
//! Programs read the same line in different ways, so one assignment may give several values.

use serde_json::Value;

/// Each name with a value that some program would read for it. A line that is commented out counts too, since it may
/// hold a password that still works.
pub fn assignments(file_name: &str, text: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let is_yaml = file_name.ends_with(".yml") || file_name.ends_with(".yaml");
    match serde_json::from_str(text) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => add_fields("", &json, &mut found),
        _ if is_yaml && let Ok(yaml) = serde_saphyr::from_str(text) => add_fields("", &yaml, &mut found),
        _ => {
            add_quoted(text, &mut found);
            for line in text.lines() {
                add_line(file_name, line, &mut found);
            }
        }
    }
    found
}

fn add_fields(name: &str, json: &Value, found: &mut Vec<(String, String)>) {
    match json {
        Value::String(value) => found.push((name.to_owned(), value.clone())),
        Value::Object(fields) => {
            let holds_only_secrets = pattern!("(?i)^(?:passwords|secrets|tokens)$").is_match(name);
            for (field, value) in fields {
                add_fields(if holds_only_secrets && value.is_string() { name } else { field }, value, found);
            }
        }
        Value::Array(items) => {
            // In the arguments of a command, `--api-key` is the name of the next one.
            let mut flag = None;
            for item in items {
                add_fields(flag.unwrap_or(name), item, found);
                flag = item.as_str().and_then(|word| word.strip_prefix("--"));
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// A value in quotes may go on over several lines.
fn add_quoted(text: &str, found: &mut Vec<(String, String)>) {
    let quoted =
        pattern!(r#"([A-Za-z_][\w.-]*)["']?[ \t]*[=:][ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|`([^`]*)`)"#);
    for (_, [name, value]) in quoted.captures_iter(text).map(|found| found.extract()) {
        found.push((name.to_owned(), value.to_owned()));
        found.push((name.to_owned(), pattern!(r"\\(\W)").replace_all(value, "$1").into_owned()));
    }
}

fn add_line(file_name: &str, line: &str, found: &mut Vec<(String, String)>) {
    let mut add = |name: &str, value: &str| found.push((name.to_owned(), value.to_owned()));
    let to_the_end = pattern!(r#"([A-Za-z_][\w.-]*)[ \t]*(?:=[ \t]*|:[ \t]+)([^\s"'`].*?)(?:\s+#.*|\s*)$"#);
    if let Some((_, [name, value])) = to_the_end.captures(line).map(|found| found.extract()) {
        add(name, value);
        add(name, value.split('#').next().unwrap_or_default());
    }
    // As a shell reads it, with the default of `${NAME:-default}`.
    let words = pattern!(r#"([A-Za-z_]\w*)(?:=|:-)([^\s"'`;$][^\s;}]*)"#);
    for (_, [name, value]) in words.captures_iter(line).map(|found| found.extract()) {
        add(name, value);
    }
    if line.contains("://") && !line.contains('=') {
        add("", line);
    }
    let password = match file_name {
        ".netrc" | "_netrc" => {
            pattern!(r"\bpassword\s+(\S+)").captures(line).map(|it| it.extract::<1>().1[0])
        }
        ".pgpass" => line.splitn(5, ':').nth(4),
        _ => None,
    };
    if let Some(value) = password {
        add("password", value);
    }
}
