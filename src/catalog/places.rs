//! Where agents, skills, commands and MCP servers are installed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text;

/// In the order in which a name is looked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[default]
    Workflow,
    AgentRoot,
    Project,
    User,
    Plugin,
    BuiltIn,
    Assembled,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// What may be looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Search {
    pub roots: Vec<PathBuf>,
    pub project: PathBuf,
    /// Plugin directories, beside those that are installed.
    pub plugins: Vec<PathBuf>,
    /// Which of Claude Code's settings load.
    pub with_user: bool,
    pub with_project: bool,
    pub with_local: bool,
}

/// A directory that may hold `agents`, `skills` and `commands`.
pub(super) struct SearchDir {
    pub place: Place,
    pub dir: PathBuf,
    pub plugin: Option<String>,
}

/// Claude Code's directory of the user's.
pub fn user_dir() -> PathBuf {
    chosen_dir().unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".claude"))
}

fn chosen_dir() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// Null if it can't be read, in which case Claude Code does without it too.
fn json(path: &Path) -> Value {
    text::read(path).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

impl Search {
    /// The project's, the user's and the plugins', in that order.
    pub(super) fn search_dirs(&self) -> Vec<SearchDir> {
        let own = self.project_dirs().map(|dir| (Place::Project, dir.join(".claude")));
        let own = own.chain(self.with_user.then(|| (Place::User, user_dir())));
        let plugins = self.plugin_dirs().into_iter().map(|dir| {
            let named = json(&dir.join(".claude-plugin/plugin.json"))["name"].as_str().map(str::to_owned);
            let plugin = named.or_else(|| Some(dir.file_name()?.to_string_lossy().into_owned()));
            SearchDir { place: Place::Plugin, dir, plugin }
        });
        own.map(|(place, dir)| SearchDir { place, dir, plugin: None }).chain(plugins).collect()
    }

    /// From the project up to the top of its repository.
    fn project_dirs(&self) -> impl Iterator<Item = &Path> {
        let top = self.project.ancestors().position(|dir| dir.join(".git").exists()).unwrap_or(0);
        self.project.ancestors().take(top + 1).filter(|_| self.with_project)
    }

    fn plugin_dirs(&self) -> Vec<PathBuf> {
        let settings = [
            (self.with_user, user_dir().join("settings.json")),
            (self.with_project, self.project.join(".claude/settings.json")),
            (self.with_local, self.project.join(".claude/settings.local.json")),
        ];
        let mut enabled = BTreeMap::new();
        for (_, file) in settings.iter().filter(|(loads, _)| *loads) {
            enabled
                .extend(entries(&json(file)["enabledPlugins"]).map(|(id, flag)| (id.clone(), *flag == true)));
        }
        let installed = json(&user_dir().join("plugins/installed_plugins.json"));
        let is_for_here =
            |copy: &&Value| copy["projectPath"].as_str().is_none_or(|dir| self.project.starts_with(dir));
        let dirs = enabled.iter().filter(|(_, is_on)| **is_on).filter_map(|(id, _)| {
            Some(
                installed["plugins"][id].as_array()?.iter().rfind(is_for_here)?["installPath"]
                    .as_str()?
                    .into(),
            )
        });
        self.plugins.iter().cloned().chain(dirs).collect()
    }

    /// Each MCP server's name as it stands in the names of its tools, its configuration, and where that is.
    pub(super) fn servers(&self) -> Vec<(String, Value, Place)> {
        let state = chosen_dir().or_else(std::env::home_dir).unwrap_or_default().join(".claude.json");
        // It also holds the history of every project, and may be far larger than a file that a person writes.
        let state: Value =
            std::fs::read(state).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        let local = &state["projects"][&*self.project.to_string_lossy()];
        let mut files =
            Vec::from_iter(self.with_local.then(|| (local.clone(), String::new(), Place::Project)));
        files.extend(
            self.project_dirs().map(|dir| (json(&dir.join(".mcp.json")), String::new(), Place::Project)),
        );
        files.extend(self.with_user.then(|| (state, String::new(), Place::User)));
        files.extend(self.search_dirs().into_iter().filter_map(|SearchDir { place, dir, plugin }| {
            Some((json(&dir.join(".mcp.json")), format!("plugin_{}_", plugin?), place))
        }));
        let of_file = |(file, prefix, place): &(Value, String, Place)| {
            let name =
                |name| pattern!(r"[^A-Za-z0-9_-]").replace_all(&format!("{prefix}{name}"), "_").into_owned();
            Vec::from_iter(
                entries(&file["mcpServers"]).map(|(key, server)| (name(key), server.clone(), *place)),
            )
        };
        files.iter().flat_map(of_file).collect()
    }
}
