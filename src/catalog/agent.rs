//! An agent's definition: a prompt, and the model and tools that go with it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::front_matter::Page;
use super::{Place, tools};

/// Keys that Claude Code acts on for a subagent, each with a test of its value. One that it refuses would make it drop
/// all definitions.
type Test = fn(&Value) -> bool;
const SUBAGENT_KEYS: [(&str, Test); 4] = [
    ("hooks", Value::is_object),
    ("mcpServers", Value::is_array),
    ("permissionMode", |mode| ["default", "acceptEdits", "dontAsk", "plan"].iter().any(|it| mode == it)),
    ("memory", |scope| ["user", "project", "local"].iter().any(|it| scope == it)),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    /// A plugin's has the plugin's name and a colon before it.
    pub name: String,
    pub description: String,
    pub prompt: String,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub max_turns: Option<u32>,
    /// `None` for all.
    pub tools: Option<Vec<String>>,
    pub disallowed_tools: Vec<String>,
    pub skills: Vec<String>,
    /// Keys of its file that count only where it is a subagent.
    pub as_subagent: Map<String, Value>,
    /// Those that count nowhere, or whose value is wrong.
    pub ignored: Vec<String>,
    pub source: Place,
    /// It is of this machine, so it is not stored.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

/// How hard the model thinks.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// What a workflow says of an agent. With a prompt it defines one; without, it changes the one of that name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentOverrides {
    pub description: Option<String>,
    pub prompt: Option<String>,
    pub model: Option<String>,
    pub tools: Option<Vec<String>>,
    pub skills: Option<Vec<String>>,
}

/// `Code Reviewer` and `code_reviewer` are `code-reviewer`.
pub fn plain_name(written: &str) -> String {
    let words =
        written.split(|c: char| c.is_whitespace() || matches!(c, '-' | '_')).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

fn model(written: &str) -> Option<String> {
    match written.to_lowercase().as_str() {
        "inherit" | "default" => None,
        alias @ ("opus" | "sonnet" | "haiku") => Some(alias.to_owned()),
        _ => Some(written.to_owned()),
    }
}

impl Agent {
    /// With its path, which a frozen copy lacks.
    pub fn as_json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json["path"] = serde_json::json!(self.path.as_ref().map(|path| path.to_string_lossy()));
        json
    }

    /// `stem` names it if the page does not. The error says why the page is no agent.
    pub(super) fn read(page: &Page<'_>, stem: &str, source: Place) -> Result<Self, String> {
        let name = plain_name(&page.word("name").unwrap_or_else(|| stem.to_owned()));
        if name.is_empty() || name.len() > 100 || name.contains(crate::text::is_unprintable) {
            return Err("its name must be from 1 to 100 printable characters".to_owned());
        } else if page.has_stray_limit() {
            return Err("it has a `tools:` line outside the front matter at the top of the file".to_owned());
        } else if page.body.is_empty() {
            return Err("it has no prompt".to_owned());
        }
        let list = |key| page.list(key).map(|names| names.map(|names| tools::spelled(&names)));
        // Claude Code takes none of these from a plugin.
        let kept = SUBAGENT_KEYS.into_iter().filter(|_| source != Place::Plugin);
        let as_subagent = Map::from_iter(
            kept.filter_map(|(key, fits)| Some((key.into(), page.value(&key.to_lowercase()).filter(fits)?))),
        );
        if source != Place::Plugin && page.has("hooks") && !as_subagent.contains_key("hooks") {
            return Err("its `hooks` is not a valid YAML table".to_owned());
        }
        let effort =
            page.word("effort").and_then(|word| serde_json::from_value(word.to_lowercase().into()).ok());
        let max_turns = page.word("maxturns").and_then(|word| word.parse().ok()).filter(|&turns| turns > 0);
        let taken = SUBAGENT_KEYS.map(|(key, _)| (key, as_subagent.contains_key(key))).into_iter();
        let taken = taken.chain([
            ("effort", effort.is_some()),
            ("maxTurns", max_turns.is_some()),
            ("isolation", false),
        ]);
        Ok(Self {
            ignored: taken
                .filter(|(key, is_taken)| !is_taken && page.has(&key.to_lowercase()))
                .map(|it| it.0.into())
                .collect(),
            as_subagent,
            effort,
            max_turns,
            description: Some(page.description()).filter(|text| !text.is_empty()).unwrap_or(name.clone()),
            prompt: page.body.to_owned(),
            model: page.word("model").and_then(|written| model(&written)),

            tools: list("tools")?.or(list("allowedtools")?).filter(|names| !tools::means_all(names)),
            disallowed_tools: list("disallowedtools")?.unwrap_or_default(),
            skills: page.list("skills").ok().flatten().unwrap_or_default(),

            name,
            source,
            path: None,
        })
    }

    /// Its name without its plugin's.
    pub fn short_name(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or_default()
    }

    pub(super) fn amend(&mut self, sketch: &AgentOverrides) {
        let AgentOverrides { description, prompt, model: written, tools: names, skills } = sketch.clone();
        self.description =
            description.filter(|text| !text.trim().is_empty()).unwrap_or(self.description.clone());
        self.prompt = prompt.unwrap_or(self.prompt.clone());
        self.model = written.map_or(self.model.take(), |written| model(&written));
        self.tools = names
            .map_or(self.tools.take(), |names| (!tools::means_all(&names)).then(|| tools::spelled(&names)));
        self.skills = skills.unwrap_or(self.skills.clone());
    }

    /// A file that reads back as this agent, here and in Claude Code.
    pub fn to_file(&self) -> String {
        let list = |names: &[String]| (!names.is_empty()).then(|| serde_json::json!(names));
        let fields = [
            ("description", Some(self.description.as_str().into())),
            ("tools", self.tools.as_ref().map(|names| serde_json::json!(names))),
            ("disallowedTools", list(&self.disallowed_tools)),
            ("skills", list(&self.skills)),
            ("model", self.model.as_deref().map(Into::into)),
            ("effort", self.effort.map(|effort| serde_json::json!(effort))),
            ("maxTurns", self.max_turns.map(Into::into)),
        ];
        let more = self.as_subagent.iter().map(|(key, value)| (key.as_str(), Some(value.clone())));
        // JSON is YAML, and needs no thought about quoting.
        let lines: String = fields
            .into_iter()
            .chain(more)
            .filter_map(|(key, value)| Some(format!("{key}: {}\n", value?)))
            .collect();
        format!("---\nname: {}\n{lines}---\n\n{}\n", self.short_name(), self.prompt)
    }
}
