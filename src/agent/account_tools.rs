//! Tools that come with the user's account, and that act outside the project: mail, drives, cloud jobs, their browser.
//!
//! A run that nobody watches gets one only if its workflow names it in `allowed_tools` or `tools`.

use crate::catalog::tools;
use crate::workflow::AgentSettings;

/// Claude Code's own tools of this kind.
const CLAUDE_TOOLS: &[&str] = &["RemoteTrigger"];

/// How the names of the tools of claude.ai's connectors begin, and those of Claude in Chrome.
const CONNECTORS: &str = "mcp__claude_ai_";
const CHROME: &str = "mcp__claude-in-chrome";

/// Codex's features of this kind, by the name that a workflow gives them.
const CODEX_FEATURES: &[(&str, &[&str])] = &[
    ("apps", &["apps"]),
    ("browser", &["browser_use", "browser_use_external", "in_app_browser"]),
    ("computer_use", &["computer_use"]),
];

fn named(settings: &AgentSettings) -> impl Iterator<Item = &str> {
    settings.allowed_tools.iter().chain(settings.tools.iter().flatten()).map(|entry| tools::split(entry).0)
}

pub(super) fn withheld_from_claude(settings: &AgentSettings) -> impl Iterator<Item = &'static str> {
    CLAUDE_TOOLS.iter().copied().filter(|&tool| named(settings).all(|name| name != tool))
}

pub(super) fn names_a_connector(settings: &AgentSettings) -> bool {
    named(settings).any(|name| name.starts_with(CONNECTORS))
}

pub(super) fn names_chrome(settings: &AgentSettings) -> bool {
    named(settings).any(|name| name.starts_with(CHROME))
}

pub(super) fn withheld_from_codex(settings: &AgentSettings) -> impl Iterator<Item = &'static str> {
    let withheld = CODEX_FEATURES.iter().filter(|(group, _)| named(settings).all(|name| name != *group));
    withheld.flat_map(|(_, features)| features.iter().copied())
}

/// Why `tool` may not be called. Claude Code loads all connectors or none, so those that are not named are denied one by one.
pub fn account_tool_denial(settings: &AgentSettings, tool: &str) -> Option<String> {
    let is_of_account =
        CLAUDE_TOOLS.contains(&tool) || tool.starts_with(CONNECTORS) || tool.starts_with(CHROME);
    let covers = |name: &str| {
        let server = name.trim_end_matches('*').trim_end_matches("__");
        name == tool || (name.starts_with("mcp__") && tool.starts_with(&format!("{server}__")))
    };
    let is_own_server = settings.mcp_servers.keys().any(|server| covers(&format!("mcp__{server}")));
    (is_of_account && !is_own_server && !named(settings).any(covers)).then(|| {
        format!("`{tool}` acts on the user's account, and the workflow does not name it in `allowed_tools`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn to_name_one_connector_allows_no_other() {
        let allowed_tools =
            ["mcp__claude_ai_Linear", "mcp__claude_ai_Drive__search"].map(String::from).into();
        let settings = AgentSettings { allowed_tools, ..AgentSettings::default() };
        for (tool, is_allowed) in [
            ("mcp__claude_ai_Linear__create", true),
            ("mcp__claude_ai_Drive__search", true),
            ("mcp__claude_ai_Drive__delete", false),
            ("mcp__claude_ai_Gmail__send", false),
            ("RemoteTrigger", false),
            ("mcp__db__query", true),
        ] {
            assert_eq!(account_tool_denial(&settings, tool).is_none(), is_allowed, "{tool}");
        }
    }
}
