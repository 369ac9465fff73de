//! Lays a phase's `[phase.agent]` over the workflow's `[agent]`.

use std::num::NonZeroU32;

use super::Compiler;
use crate::workflow::{AgentSettings, SettingSource, syntax};

/// The CLI refuses a smaller window.
const SMALLEST_WINDOW: u32 = 100_000;

pub(super) fn defaults() -> AgentSettings {
    AgentSettings {
        setting_sources: vec![SettingSource::User, SettingSource::Project],
        ..AgentSettings::default()
    }
}

impl Compiler<'_> {
    /// A key that is written replaces the inherited one. `env` and `mcp_servers` are merged by name.
    pub(super) fn agent(&mut self, written: &syntax::Agent, mut base: AgentSettings) -> AgentSettings {
        let written = written.clone();
        let (None | Some(syntax::Backend::Claude)) = written.backend;
        for (name, server) in written.mcp_servers.into_iter().flatten() {
            if name.get_ref() == "autopilot" {
                self.fault(
                    name.span(),
                    "`autopilot` is the name of the harness's own MCP server",
                    "choose another",
                );
            } else if server.command.is_some() == server.url.is_some() {
                self.missing(
                    name.span(),
                    format!("MCP server `{name}` needs one of `command` and `url`"),
                    "",
                );
            }
            base.mcp_servers.insert(name.into_inner(), server);
        }
        if let Some(window) =
            written.auto_compact_window.as_ref().filter(|size| *size.get_ref() < SMALLEST_WINDOW)
        {
            self.fault(
                window.span(),
                "this window is too small",
                format!("the least is {SMALLEST_WINDOW} tokens"),
            );
        }
        let system_prompt = match (written.system_prompt, written.system_prompt_file) {
            (Some(_), Some(file)) => {
                self.fault(file.span(), "the system prompt is given twice", "remove this or `system_prompt`");
                None
            }
            (None, Some(file)) => self.file(&file).map(|document| document.text.to_string()),
            (text, None) => text.map(toml::Spanned::into_inner),
        };
        base.env.extend(written.env);
        AgentSettings {
            name: written.name.or(base.name),
            model: written.model.or(base.model),
            fallback_model: written.fallback_model.or(base.fallback_model),
            effort: written.effort.or(base.effort),
            max_turns: written.max_turns.map(NonZeroU32::get).or(base.max_turns),
            setting_sources: written.setting_sources.unwrap_or(base.setting_sources),
            plugins: written.plugins.unwrap_or(base.plugins),
            allowed_tools: written.allowed_tools.unwrap_or(base.allowed_tools),
            disallowed_tools: written.disallowed_tools.unwrap_or(base.disallowed_tools),
            add_dirs: written.add_dirs.unwrap_or(base.add_dirs),
            mcp_servers: base.mcp_servers,
            system_prompt: system_prompt.or(base.system_prompt),
            env: base.env,
            auto_compact_window: written
                .auto_compact_window
                .map(|size| *size.get_ref())
                .or(base.auto_compact_window),
            file_checkpointing: written.file_checkpointing.unwrap_or(base.file_checkpointing),
        }
    }
}
