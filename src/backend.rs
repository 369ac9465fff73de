//! The kinds of agent that autopilot can drive, and what each can be held to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    #[default]
    Claude,
    Codex,
    /// Any agent that speaks the Agent Client Protocol.
    Acp,
    /// Any program that takes a prompt and edits files.
    Command,
}

/// One program to drive. Phases with different ones never share a conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AgentProgram")]
pub struct Driver {
    pub backend: Backend,
    pub command: Option<String>,
}

/// A back end, told apart by agent where agents differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    Claude,
    Codex,
    OpenCode,
    Gemini,
    OtherAcp,
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    Conversation,
    Fork,
    Policy,
    ExitCodes,
    Tools,
    Dollars,
    Tokens,
    MidTurnCaps,
    Sandbox,
    Model,
    Effort,
    Rehearsal,
    ClaudeSettings,
}

impl Driver {
    /// The command's words, for a back end that starts no shell.
    pub fn words(&self) -> Vec<String> {
        self.command.as_deref().and_then(shlex::split).unwrap_or_default()
    }

    /// An ACP agent is known by its program or its package, so that `npx opencode-ai acp` is OpenCode too.
    pub fn profile(&self) -> Profile {
        let named = |word: &String| match word.rsplit('/').next()?.split(['@', '.']).next()? {
            "opencode" | "opencode-ai" => Some(Profile::OpenCode),
            "gemini" | "gemini-cli" => Some(Profile::Gemini),
            _ => None,
        };
        match self.backend {
            Backend::Claude => Profile::Claude,
            Backend::Codex => Profile::Codex,
            Backend::Acp => self.words().iter().take(3).find_map(named).unwrap_or(Profile::OtherAcp),
            Backend::Command => Profile::Command,
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.profile().has(capability)
    }
}

impl Profile {
    pub fn has(self, capability: Capability) -> bool {
        use Capability::*;
        let all: &[Capability] = match self {
            Self::Claude => return true,
            Self::Codex => &[
                Conversation,
                Fork,
                Policy,
                ExitCodes,
                Tools,
                Tokens,
                MidTurnCaps,
                Sandbox,
                Model,
                Effort,
                Rehearsal,
            ],
            // Its tokens are those of a turn's last request alone.
            Self::OpenCode => &[Conversation, Policy, ExitCodes, Tools, Dollars, Model, Rehearsal],
            // It does not ask about what it takes for harmless.
            Self::Gemini => &[Conversation, Tools, Tokens, Model],
            Self::OtherAcp => &[Conversation, Tools, Model],
            Self::Command => &[Model],
        };
        all.contains(&capability)
    }

    /// What its model calls one of autopilot's tools.
    pub fn tool_name(self, tool: &str) -> String {
        match self {
            Self::Claude | Self::Codex => format!("{}{tool}", crate::facts::SERVED),
            Self::OpenCode => format!("autopilot_{tool}"),
            Self::Gemini => format!("mcp_autopilot_{tool}"),
            Self::OtherAcp | Self::Command => format!("the `{tool}` tool of the MCP server `autopilot`"),
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::OpenCode => "OpenCode",
            Self::Gemini => "Gemini CLI",
            Self::OtherAcp => "this ACP agent",
            Self::Command => "the `command` back end",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: [(Capability, &str); 13] = [
        (Capability::Conversation, "A conversation that lasts through turns and kills"),
        (Capability::Fork, "`fork`"),
        (Capability::Policy, "`deny_commands`, `default_denials`, `permissions`, an agent's `tools`"),
        (Capability::ExitCodes, "Exit codes in the hook log; `observed`"),
        (Capability::Tools, "autopilot's tools; `mcp_servers`"),
        (Capability::Dollars, "Cost in dollars"),
        (Capability::Tokens, "All tokens; `budget_tokens`; `prices`"),
        (Capability::MidTurnCaps, "A cap stops a turn half way"),
        (Capability::Sandbox, "`sandbox`"),
        (Capability::Model, "`model`"),
        (Capability::Effort, "`effort`"),
        (Capability::Rehearsal, "`--rehearse`"),
        (
            Capability::ClaudeSettings,
            "Slash commands, subagents, the Codex worker, and Claude Code's own keys",
        ),
    ];

    /// With `UPDATE_DOCS` set, this writes the table.
    #[test]
    fn the_docs_table_is_what_the_code_states() {
        use Profile::*;
        let profiles = [Claude, Codex, OpenCode, Gemini, OtherAcp, Command];
        let row = |(capability, title): (Capability, &str)| {
            format!(
                "| {title} | {} |\n",
                profiles.map(|it| if it.has(capability) { "yes" } else { "–" }).join(" | ")
            )
        };
        let head = "| Capability | Claude Code | Codex | OpenCode | Gemini CLI | Other ACP | Command |\n|---|---|---|---|---|---|---|\n";
        let table = head.to_owned() + &ROWS.map(row).concat();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/backends.md");
        let page = std::fs::read_to_string(path).unwrap();
        let written = pattern!(r"\| Capability .*\n(?:\|.*\n)*").replace(&page, regex::NoExpand(&table));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            return std::fs::write(path, &*written).unwrap();
        }
        assert!(page.contains(&table), "run `UPDATE_DOCS=1 cargo test backend`");
    }

    #[test]
    fn an_acp_agent_is_known_however_it_is_started() {
        let profile = |line: &str| Driver { backend: Backend::Acp, command: Some(line.into()) }.profile();
        assert_eq!(
            ["/opt/bin/opencode acp", "npx -y opencode-ai@1.19.5 acp"].map(profile),
            [Profile::OpenCode; 2]
        );
        assert_eq!(
            ["npx @google/gemini-cli --acp", "qwen --acp"].map(profile),
            [Profile::Gemini, Profile::OtherAcp]
        );
    }
}
