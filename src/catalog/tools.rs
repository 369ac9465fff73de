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

/// How the tools that autopilot serves begin.
pub const SERVED: &str = "mcp__autopilot__";

/// What it takes to work on code.
pub const CORE: [&str; 6] = ["Read", "Grep", "Glob", "Edit", "Write", "Bash"];

/// `Bash(git diff *)` is the tool `Bash`, narrowed to `git diff *`.
pub fn split(entry: &str) -> (&str, Option<&str>) {
    match entry.strip_suffix(')').and_then(|entry| entry.split_once('(')) {
        Some((tool, scope)) => (tool, Some(scope.trim()).filter(|scope| !["", "*"].contains(scope))),
        None => (entry, None),
    }
}

/// Names with commas or spaces between them. What is in parentheses stays with its name.
pub fn listed(text: &str) -> Vec<String> {
    let found = pattern!(r"[\w*][\w*:.@/-]*(?:\((?:[^()]|\([^()]*\))*\))?").find_iter(text);
    found.map(|name| name.as_str().to_owned()).collect()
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
    entries.iter().any(|entry| ["*", "all", "inherit"].contains(&entry.to_lowercase().as_str()))
}
