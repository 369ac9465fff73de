//! Compiles `[agents]`, `[toolsets]`, `[[tool]]`, `[knowledge]` and `[github]`.

use std::collections::BTreeSet;

use serde_json::json;
use toml::Spanned;

use super::{Compiler, MINUTE};
use crate::catalog::{self, AgentOverrides, tools};
use crate::text;
use crate::workflow::tool_settings::{KNOWLEDGE, Toolset, tool_name_fault, tool_schema};
use crate::workflow::{CommandTool, STANDING_TOOLS, syntax};

impl Compiler<'_> {
    /// Adds to what the outer workflows have declared.
    pub(super) fn declare_tools(&mut self, file: &syntax::File) {
        let mut names = BTreeSet::new();
        for tool in &file.tool {
            let Some((name, compiled)) = self.command_tool(tool) else { continue };
            if !names.insert(name.get_ref()) {
                self.fault(name.span(), format!("there are two tools named `{name}`"), "rename one");
            }
            self.nesting.tool_settings.commands.insert(name.get_ref().clone(), compiled);
        }
        if let Some(worker) = &file.codex_worker {
            self.check_prices(worker.get_ref().prices, worker.span());
            self.nesting.tool_settings.worker.clone_from(worker.get_ref());
        }
        let tool_settings = &mut self.nesting.tool_settings;
        if let Some(knowledge) = &file.knowledge {
            tool_settings.knowledge.clone_from(&knowledge.folders);
        }
        if let Some(github) = &file.github {
            tool_settings.github.clone_from(github);
        }
        for (name, written) in &file.toolsets {
            let tools = written.tools.as_deref().map(|names| self.tool_names(names));
            self.nesting
                .tool_settings
                .toolsets
                .insert(name.clone(), Toolset { tools, skills: written.skills.clone() });
        }
        for (key, written) in &file.agents {
            let name = catalog::plain_name(key.get_ref());
            let prompt =
                self.text_or_file("the prompt", written.prompt.as_ref(), written.prompt_file.as_ref());
            if name.is_empty() || prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
                self.fault(
                    key.span(),
                    "this agent's name or prompt is empty",
                    "say who it is, and how it works",
                );
            }
            let sketch = AgentOverrides {
                description: written.description.clone(),
                prompt: prompt.map(|prompt| prompt.trim().to_owned()),
                model: written.model.clone(),
                tools: written.tools.as_deref().map(|names| self.tool_names(names)),
                skills: written.skills.clone(),
            };
            self.nesting.tool_settings.agents.insert(name, sketch);
        }
    }

    fn command_tool<'a>(
        &mut self,
        written: &'a Spanned<syntax::Tool>,
    ) -> Option<(&'a Spanned<String>, CommandTool)> {
        let tool = written.get_ref();
        if tool.name.is_none() || tool.description.is_none() || tool.run.is_none() {
            self.missing(written.span(), "a tool needs a `name`, a `description` and a `run`", "");
        }
        let name = tool.name.as_ref()?;
        if let Some(hint) = tool_name_fault(name.get_ref()) {
            self.fault(name.span(), format!("`{name}` is not a valid name for a tool"), hint);
        }
        let mut schema = json!({ "type": "object", "properties": {}, "additionalProperties": false });
        if let Some(given) = &tool.schema {
            match tool_schema(given.get_ref().clone()) {
                Ok(sound) => schema = sound,
                Err(why) => {
                    self.fault(given.span(), "this is not the JSON Schema of a tool's arguments", why)
                }
            }
        }
        let compiled = CommandTool {
            description: tool.description.clone().unwrap_or_default(),
            command: tool.run.as_ref().map(|command| self.command(command)).unwrap_or_default(),
            timeout: tool.timeout.map_or(2 * MINUTE, |period| period.0),
            schema,
        };
        Some((name, compiled))
    }

    /// A list of any tools, in which those that autopilot serves may go by their short names.
    pub(super) fn tool_names(&mut self, written: &[Spanned<String>]) -> Vec<String> {
        let mut names = Vec::new();
        for entry in written {
            let (spelled, short) = (tools::spelled(&[entry.get_ref().clone()]), short(entry));
            let tool_settings = &self.nesting.tool_settings;
            if tool_settings.extra_tools().chain(STANDING_TOOLS).any(|name| name == short) {
                names.push(format!("{}{short}", tools::SERVED));
            } else if entry.get_ref() == "*"
                || (short == entry.get_ref() && spelled.iter().all(|it| tools::is_known(it)))
            {
                names.extend(spelled);
            } else {
                self.unknown_tool(entry, tools::known().collect());
            }
        }
        names
    }

    pub(super) fn extra_tools(&mut self, written: &[Spanned<String>]) -> Vec<String> {
        for entry in written {
            if !self.nesting.tool_settings.extra_tools().any(|name| name == short(entry)) {
                self.unknown_tool(entry, Vec::new());
            }
        }
        written.iter().map(|entry| short(entry).to_owned()).collect()
    }

    fn unknown_tool(&mut self, entry: &Spanned<String>, others: Vec<&str>) {
        let hint = match short(entry) {
            KNOWLEDGE => "say what it searches: [knowledge] folders = [\"docs\"]".to_owned(),
            name => text::suggest(name, others.into_iter().chain(self.nesting.tool_settings.extra_tools())),
        };
        self.missing(entry.span(), format!("there is no tool `{entry}`"), hint);
    }
}

fn short(entry: &Spanned<String>) -> &str {
    entry.get_ref().trim_start_matches(tools::SERVED)
}
