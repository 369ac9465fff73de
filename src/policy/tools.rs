//! The tools that a named agent is limited to.

use crate::catalog::tools;
use crate::facts::Action;
use crate::shell::{self, Pattern};

pub struct ToolAllowlist {
    entries: Vec<String>,
    /// What each `Bash(…)` among them lets through.
    commands: Vec<Pattern>,
}

impl ToolAllowlist {
    pub fn new(entries: Vec<String>) -> Self {
        let scopes = entries.iter().map(|entry| tools::split(entry)).filter(|(tool, _)| *tool == "Bash");
        let pattern = |scope: &str| {
            // Commands are known by their program's name, wherever it lies.
            let scope = pattern!(r"^\S*/").replace(scope, "");
            Pattern::new(&scope.strip_suffix(":*").map_or(scope.to_string(), |start| format!("{start} *")))
        };
        Self { commands: scopes.filter_map(|(_, scope)| scope.map(pattern)).collect(), entries }
    }

    /// For an agent that has no tools for reading and searching, and does both by commands.
    pub fn reading_by_shell(entries: Vec<String>) -> Self {
        let readers = ["cat", "cd", "grep", "head", "ls", "nl", "pwd", "rg", "sed -n", "tail", "wc"];
        let reads = entries.iter().any(|entry| ["Read", "Grep", "Glob"].contains(&entry.as_str()));
        let more = readers.into_iter().filter(|_| reads).map(|command| format!("Bash({command} *)"));
        Self::new(entries.iter().cloned().chain(more).collect())
    }

    /// Why the call is not the agent's to make, in words for it.
    pub fn denial(&self, tool: &str, action: &Action) -> Option<String> {
        let names = |entry: &str| {
            let (name, server) = (tools::split(entry).0, entry.trim_end_matches('*').trim_end_matches("__"));
            let is_of_server = entry.starts_with("mcp__") && tool.starts_with(&format!("{server}__"));
            name == tool || is_of_server || (name, tool) == ("Agent", "SendMessage")
        };
        let is_allowed = match action {
            Action::Command(line) => self.entries.iter().any(|entry| entry == tool) || self.may_run(line),
            // These are autopilot's to offer or to refuse.
            Action::Harness(_) | Action::Question | Action::LeaveSandbox => true,
            Action::Read(_) | Action::Write(_) | Action::Delegate | Action::Other => {
                tool == "ToolSearch" || self.entries.iter().any(|entry| names(entry))
            }
        };
        (!is_allowed).then(|| format!("this agent has only these tools: {}", self.entries.join(", ")))
    }

    fn may_run(&self, line: &str) -> bool {
        let fits = |command: &shell::Command| {
            self.commands.iter().any(|pattern| pattern.matches(&command.words))
                && command.writes.iter().all(|file| file == "/dev/null")
        };
        shell::commands(line).is_some_and(|commands| !commands.is_empty() && commands.iter().all(fits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_listed_is_allowed() {
        let entries =
            ["Read", "Bash(git diff:*)", "Bash(./gradlew test)", "mcp__db", "mcp__web__get", "mcp__x__*"];
        let allowlist = ToolAllowlist::new(entries.map(String::from).into());
        let runs = |line: &str| allowlist.denial("Bash", &Action::Command(line.into())).is_none();
        for line in ["git diff", "git diff a && git diff b 2>/dev/null", "git diff 2>&1", "./gradlew test"] {
            assert!(runs(line), "{line}");
        }
        for line in [
            "git difftool",
            "git diff; touch a",
            "git diff $(touch a)",
            "git diff > a",
            "> a",
            "git diff; > a",
            "./gradlew test x",
        ] {
            assert!(!runs(line), "{line}");
        }
        let tools = [
            "Read",
            "mcp__db__query",
            "mcp__web__get",
            "mcp__x__y",
            "Edit",
            "mcp__db2__query",
            "mcp__web__put",
        ];
        let allowed = tools.map(|tool| allowlist.denial(tool, &Action::Other).is_none());
        assert_eq!(allowed, [true, true, true, true, false, false, false]);
    }
}
