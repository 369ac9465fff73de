//! The names that agent files give to tools.

/// Claude Code's own.
const KNOWN: &[&str] = &[
    "Agent",
    "Bash",
    "Edit",
    "Glob",
    "Grep",
    "NotebookEdit",
    "Read",
    "SendMessage",
    "Skill",
    "TodoWrite",
    "ToolSearch",
    "WebFetch",
    "WebSearch",
    "Write",
];
const RENAMED: &[(&str, &str)] =
    &[("Task", "Agent"), ("MultiEdit", "Edit"), ("LS", "Glob"), ("SlashCommand", "Skill")];

pub use crate::facts::SERVED;

/// What it takes to work on code.
pub const CORE: [&str; 6] = ["Read", "Grep", "Glob", "Edit", "Write", "Bash"];

/// `Bash(git diff *)` is the tool `Bash`, narrowed to `git diff *`.
pub fn split(entry: &str) -> (&str, Option<&str>) {
    match entry.strip_suffix(')').and_then(|entry| entry.split_once('(')) {
        Some((tool, scope)) => (tool, Some(scope.trim()).filter(|scope| !["", "*"].contains(scope))),
        None => (entry, None),
    }
}

/// Names with commas or spaces between them, with or without the brackets, quotes, bullets and comments of a YAML list.
/// What is in parentheses stays with its name. The error is what is none of these, since a guess could grant too much.
pub fn listed(text: &str) -> Result<Vec<String>, String> {
    let piece = pattern!(
        r#"(?m)\A(?:#.*|[-*][ \t]+|\[|\]|[>|][-+]?|["',\s]|(\*|\w(?:[\w*:.@/-]*[\w*])?)(?:[ \t]*(\((?:[^()\n]|\([^()\n]*\))*\)))?)"#
    );
    let is_prose =
        |name: &&str| ["except", "but", "no", "not", "without"].contains(&name.to_lowercase().as_str());
    let (mut names, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let found =
            piece.captures(rest).filter(|it| it.get(1).map(|name| name.as_str()).filter(is_prose).is_none());
        let found = found.ok_or_else(|| crate::text::one_line(rest, 40))?;
        names.extend(
            found.get(1).map(|name| name.as_str().to_owned() + found.get(2).map_or("", |it| it.as_str())),
        );
        rest = &rest[found[0].len()..];
    }
    Ok(names)
}

/// Each once, and as Claude Code spells it today.
pub fn spelled(entries: &[String]) -> Vec<String> {
    let (mut seen, names) = (std::collections::BTreeSet::new(), KNOWN.iter().map(|&name| (name, name)));
    let names = Vec::from_iter(names.chain(RENAMED.iter().copied()));
    let spell = |entry: &String| {
        let (written, scope) = split(entry.trim());
        let tool = names.iter().find(|(old, _)| old.eq_ignore_ascii_case(written)).map_or(written, |it| it.1);
        scope.map_or(tool.to_owned(), |scope| format!("{tool}({scope})"))
    };
    entries.iter().map(spell).filter(|entry| seen.insert(entry.clone())).collect()
}

/// Whether it is a tool of Claude Code's, or of some MCP server.
pub fn is_known(entry: &str) -> bool {
    KNOWN.contains(&split(entry).0) || entry.starts_with("mcp__")
}

pub fn known() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().copied()
}

/// `*`, `all`, `All tools` and `inherit`.
pub(super) fn means_all(entries: &[String]) -> bool {
    ["*", "all", "all tools", "inherit"].contains(&entries.join(" ").to_lowercase().as_str())
}
