//! What is installed for the agent: named agents, and the skills, commands and servers that one can be assembled from.
//!
//! It only reads files, and gives the same answer for the same files.

mod agent;
mod assembly;
mod files;
mod front_matter;
mod places;
#[cfg(test)]
mod tests;
pub mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use self::agent::{Agent, AgentOverrides, Effort, plain_name};
use self::assembly::Kind;
pub use self::assembly::{Assembly, AssemblyRequest, Part, WorkflowParts};
pub use self::files::PassedOver;
use self::front_matter::Page;
use self::places::SearchDir;
pub use self::places::{Place, Search, user_dir};
use crate::text;

const ROSTER: [&str; 6] = [
    include_str!("roster/orchestrator.md"),
    include_str!("roster/architect.md"),
    include_str!("roster/implementer.md"),
    include_str!("roster/code-reviewer.md"),
    include_str!("roster/tester.md"),
    include_str!("roster/debugger.md"),
];

#[derive(Clone)]
pub struct Catalog {
    /// Each name once, in the order in which they are looked for.
    pub agents: Vec<Agent>,
    pub passed_over: Vec<PassedOver>,
    search: Search,
}

impl Catalog {
    /// A built-in one does not stand in for a faulty file of its name.
    pub fn usable(&self) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(|it| it.source != Place::BuiltIn || self.agent(&it.name).is_ok())
    }

    pub fn as_json(&self) -> serde_json::Value {
        let agents = Vec::from_iter(self.usable().map(Agent::as_json));
        serde_json::json!({ "agents": agents, "passed_over": self.passed_over })
    }

    /// `overrides` are the workflow's. The error has the cause and, on its next line, what to do.
    pub fn read(search: &Search, overrides: &BTreeMap<String, AgentOverrides>) -> Result<Self, String> {
        let defined = overrides.iter().filter(|(_, sketch)| sketch.prompt.is_some());
        let mut found = Vec::from_iter(defined.map(|(name, _)| {
            Ok(Agent { name: name.clone(), description: name.clone(), ..Agent::default() })
        }));
        for root in &search.roots {
            if !root.is_dir() {
                return Err(format!(
                    "agent root {} is not a directory\n  correct --agent-root",
                    root.display()
                ));
            }
            let shelf = SearchDir { place: Place::AgentRoot, dir: root.clone(), plugin: None };
            found.extend(files::agents(&root.join(".claude/agents"), &shelf, false));
            found.extend(files::agents(root, &shelf, true));
        }
        for shelf in search.search_dirs() {
            found.extend(files::agents(&shelf.dir.join("agents"), &shelf, false));
        }
        let built_in = |text| Page::parse(text).and_then(|page| Agent::read(&page, "", Place::BuiltIn));
        found.extend(ROSTER.map(|text| Ok(built_in(text).expect("the tests read the roster"))));

        let mut catalog = Self { agents: Vec::new(), passed_over: Vec::new(), search: search.clone() };
        catalog.add_unless_known(found);
        for (name, sketch) in overrides {
            let place = catalog
                .position(name)
                .map_err(|why| format!("`[agents.{name}]` has no prompt, and {why}"))?;
            catalog.agents[place].amend(sketch);
        }
        Ok(catalog)
    }

    fn add_unless_known(&mut self, found: Vec<Result<Agent, PassedOver>>) {
        let mut first: BTreeMap<String, String> = BTreeMap::new();
        for entry in found {
            match entry {
                Err(passed_over) => self.passed_over.push(passed_over),
                Ok(Agent { name, source, path, .. }) if first.contains_key(&name) => {
                    let why = format!("{} has the same name, and is used instead", first[&name]);
                    self.passed_over.push(PassedOver { name, source, path, why, is_faulty: false });
                }
                Ok(agent) => {
                    let origin = agent.path.as_ref().map(|path| path.display().to_string());
                    first.insert(agent.name.clone(), origin.unwrap_or_else(|| "the workflow".to_owned()));
                    self.agents.push(agent);
                }
            }
        }
    }

    /// The error has the cause and, on its next line, what to do.
    pub fn agent(&self, name: &str) -> Result<&Agent, String> {
        Ok(&self.agents[self.position(name)?])
    }

    fn position(&self, written: &str) -> Result<usize, String> {
        let name = plain_name(written);
        let is_it = |known: &str| plain_name(known) == name || known.rsplit(':').next() == Some(&name);
        let is_file =
            |path: &Option<PathBuf>| path.as_ref().is_some_and(|path| plain_name(&files::stem(path)) == name);
        let fitting =
            self.agents.iter().enumerate().filter(|(_, agent)| is_it(&agent.name) || is_file(&agent.path));
        let place =
            fitting.min_by_key(|(_, agent)| (agent.source, !is_it(&agent.name))).map(|(place, _)| place);
        let source = place.map(|place| self.agents[place].source);
        // Whoever wrote that file means it, and not another agent of its name.
        let is_meant = |it: &&PassedOver| {
            it.is_faulty
                && (is_it(&it.name) || is_file(&it.path))
                && source.is_none_or(|found| it.source < found)
        };
        if let Some(PassedOver { path: Some(path), why, .. }) = self.passed_over.iter().find(is_meant) {
            return Err(format!("agent `{name}` can't be read: {why}\n  fix {}", path.display()));
        }
        let of_plugins =
            self.agents.iter().filter(|agent| agent.source == Place::Plugin && is_it(&agent.name));
        let of_plugins = Vec::from_iter(of_plugins.map(|agent| &agent.name));
        if source == Some(Place::Plugin) && of_plugins.len() > 1 {
            let names = text::some_of(&of_plugins, 10);
            return Err(format!("several plugins have an agent `{name}`\n  name one of them: {names}"));
        }
        place.ok_or_else(|| {
            let hint = text::suggest(&name, self.agents.iter().map(|agent| agent.name.as_str()));
            format!(
                "there is no agent `{}`\n  {hint} (see `autopilot agents list`)",
                text::one_line(written, 100)
            )
        })
    }

    /// All that an agent can be assembled from. `more` are the workflow's own tools and servers.
    fn parts(&self, more: &[Part]) -> Vec<Part> {
        let agents = self.agents.iter().map(Part::of_agent);
        let search_dirs = self.search.search_dirs();
        let servers = self.search.servers().into_iter().map(|(name, server, source)| {
            let words =
                server["args"].as_array().into_iter().flatten().chain([&server["command"], &server["url"]]);
            Part::of_server(name, source, words.filter_map(serde_json::Value::as_str))
        });
        let all =
            agents.chain(more.iter().cloned()).chain(search_dirs.iter().flat_map(files::skills_and_commands));
        let mut seen = BTreeSet::new();
        all.chain(servers).chain(Part::optional_tools()).filter(|part| seen.insert(part.id())).collect()
    }
}
