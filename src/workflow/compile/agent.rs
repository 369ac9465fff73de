//! Lays a phase's `[phase.agent]` over the workflow's `[agent]`.

use std::num::NonZeroU32;

use toml::Spanned;

use super::Compiler;
use crate::backend::{Backend, Driver};
use crate::facts::Prices;
use crate::text;
use crate::workflow::tool_settings::Toolset;
use crate::workflow::{AgentSettings, SettingSource, Template, WORKER, syntax};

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
        self.driver(written, &mut base);
        self.who(written, &mut base);
        let written = written.clone();
        for (name, server) in written.mcp_servers.into_iter().flatten() {
            if name.get_ref() == "autopilot"
                || (name.get_ref() == "codex" && base.extra_tools.iter().any(|it| it == WORKER))
            {
                self.fault(
                    name.span(),
                    format!("the name `{name}` is taken by autopilot's own MCP server"),
                    "choose another",
                );
            } else if server.command.is_some() == server.url.is_some() {
                self.missing(name.span(), format!("MCP server `{name}` needs either `command` or `url`"), "");
            }
            base.mcp_servers.insert(name.into_inner(), server);
        }
        if let Some(window) =
            written.auto_compact_window.as_ref().filter(|size| *size.get_ref() < SMALLEST_WINDOW)
        {
            self.fault(
                window.span(),
                "this context window is too small",
                format!("the minimum is {SMALLEST_WINDOW} tokens"),
            );
        }
        let append_system_prompt = self.text_or_file(
            "the system prompt",
            written.append_system_prompt.as_ref(),
            written.append_system_prompt_file.as_ref(),
        );
        base.env.extend(written.env);
        AgentSettings {
            fallback_model: written.fallback_model.or(base.fallback_model),
            effort: written.effort.or(base.effort),
            max_turns: written.max_turns.map(NonZeroU32::get).or(base.max_turns),
            setting_sources: written.setting_sources.unwrap_or(base.setting_sources),
            plugins: written.plugins.unwrap_or(base.plugins),
            allowed_tools: written.allowed_tools.unwrap_or(base.allowed_tools),
            disallowed_tools: written.disallowed_tools.unwrap_or(base.disallowed_tools),
            add_dirs: written.add_dirs.unwrap_or(base.add_dirs),

            append_system_prompt: append_system_prompt.or(base.append_system_prompt),

            auto_compact_window: written
                .auto_compact_window
                .map(|size| *size.get_ref())
                .or(base.auto_compact_window),
            file_checkpointing: written.file_checkpointing.unwrap_or(base.file_checkpointing),
            ..base
        }
    }

    /// What is particular to one back end is not handed on to another.
    fn driver(&mut self, written: &syntax::Agent, base: &mut AgentSettings) {
        let backend = written.backend.as_ref().map_or(base.driver.backend, |it| *it.get_ref());
        let inherited = base.driver.command.clone().filter(|_| backend == base.driver.backend);
        let driver =
            Driver { backend, command: written.command.as_ref().map(|it| self.command(it)).or(inherited) };
        if driver != base.driver {
            (base.model, base.fallback_model, base.effort, base.prices) = (None, None, None, None);
            (base.plugins, base.auto_compact_window, base.file_checkpointing) = (Vec::new(), None, false);
        }
        let span =
            written.command.as_ref().map(Spanned::span).or(written.backend.as_ref().map(Spanned::span));
        match (span, backend, &driver.command) {
            (Some(span), Backend::Acp | Backend::Command, None) => {
                self.missing(
                    span,
                    "this back end needs a `command`",
                    "such as \"opencode acp\", or give --agent-command",
                );
            }
            (Some(span), Backend::Claude | Backend::Codex, Some(_)) => {
                self.fault(
                    span,
                    "`command` is for the back ends \"acp\" and \"command\"",
                    "to choose the program for Claude Code or Codex, set AUTOPILOT_CLAUDE or AUTOPILOT_CODEX",
                );
            }
            (Some(span), Backend::Acp, _) if driver.words().is_empty() => {
                self.fault(span, "this is not a valid command line", "close its quotes")
            }
            _ => {}
        }
        if let Some(prices) = &written.prices {
            self.check_prices(Some(*prices.get_ref()), prices.span());
            base.prices = Some(*prices.get_ref());
            if backend == Backend::Claude {
                self.fault(prices.span(), "Claude Code reports its own cost", "remove `prices`");
            }
        }
        base.driver = driver;
    }

    pub(super) fn check_prices(&mut self, prices: Option<Prices>, span: std::ops::Range<usize>) {
        if prices.is_some_and(|prices| !prices.are_sound()) {
            self.fault(
                span,
                "a price is wrong",
                "give each price in dollars per million tokens, as 0 or more",
            );
        }
    }

    /// The keys that say which agent it is, and with what.
    fn who(&mut self, written: &syntax::Agent, base: &mut AgentSettings) {
        if written.name.is_some() || written.assemble.is_some() {
            base.name = written.name.clone().filter(|name| !name.is_empty());
            base.assemble =
                written.assemble.as_ref().map(|problem| self.problem(problem, base.name.is_some()));
            (base.model_yields, base.tools_yield) = (true, true);
        }
        let toolset = written.toolset.as_ref().map(|name| self.toolset(name)).unwrap_or_default();
        if let Some(tools) = written.tools.as_deref().map(|names| self.tool_names(names)).or(toolset.tools) {
            (base.tools, base.tools_yield) =
                (Some(tools).filter(|names| !names.contains(&"*".into())), false);
        }
        if written.model.is_some() {
            (base.model, base.model_yields) = (written.model.clone(), false);
        }
        base.skills = written.skills.clone().or(toolset.skills).or(base.skills.take());
        base.subagents = written.subagents.clone().or(base.subagents.take());
        if let Some(pins) = &written.pins {
            base.pins.clone_from(pins);
        }
        if let Some(names) = &written.extra_tools {
            base.extra_tools = self.extra_tools(names);
        }
    }

    fn problem(&mut self, written: &Spanned<String>, has_name: bool) -> Template {
        let template = self.template(written);
        if has_name {
            self.fault(
                written.span(),
                "an agent can have `name` or `assemble`, but not both",
                "remove this or `name`",
            );
        } else if template.uses_results() || template.uses("item") {
            let hint = "an agent is assembled when the run starts, so use only `goal` and `inputs` here";
            self.fault(written.span(), "an agent can't be assembled for an item or an earlier result", hint);
        }
        template
    }

    fn toolset(&mut self, name: &Spanned<String>) -> Toolset {
        let toolsets = &self.nesting.tool_settings.toolsets;
        let (found, hint) = (
            toolsets.get(name.get_ref()).cloned(),
            text::suggest(name.get_ref(), toolsets.keys().map(String::as_str)),
        );
        if found.is_none() {
            self.missing(name.span(), format!("there is no toolset `{name}`"), hint);
        }
        found.unwrap_or_default()
    }
}
