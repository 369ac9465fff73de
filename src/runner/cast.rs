//! Which named agent each phase runs as, and which it may delegate to.
//!
//! That is settled at the start and frozen with the run. Otherwise an agent could rewrite its own reviewer.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Refusal;
use super::seat::Seat;
use super::setting::Setting;
use crate::backend::Backend;
use crate::catalog::{self, Agent, Catalog, Frame, Part, Place, Search, Wish, tools};
use crate::disk::{self, At, DiskError};
use crate::facts::Obstacle;
use crate::secrets::Secrets;
use crate::workflow::{AgentSettings, Instance, Kit, SettingSource, Task, Workflow};

const FILE: &str = "agents.json";
const FORMAT: u32 = 1;

/// Where agents come from, beside the workflow and what is installed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sources {
    pub roots: Vec<PathBuf>,
    /// One that is known already, and comes before any other of its name.
    pub known: Option<Agent>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Cast {
    format: u32,
    pub sources: Sources,
    /// Whether the program that started the run had hooks of its own to deny calls with.
    pub had_guards: bool,
    agents: Vec<Arc<Agent>>,
    /// By the phase's path without items.
    roles: BTreeMap<String, Role>,
}

/// Places in [`Cast::agents`].
#[derive(Serialize, Deserialize)]
struct Role {
    agent: Option<usize>,
    subagents: Vec<usize>,
    /// Also of agents that are not offered, since Claude Code finds some by itself.
    limits: BTreeMap<String, Vec<String>>,
}

/// What a phase with these settings can find.
fn search(settings: &AgentSettings, project: &Path, roots: &[PathBuf]) -> Search {
    let loads = |source| settings.setting_sources.contains(&source);
    Search {
        roots: roots.to_vec(),
        project: project.to_owned(),
        plugins: settings.plugins.iter().map(|dir| project.join(dir)).collect(),
        with_user: loads(SettingSource::User),
        with_project: loads(SettingSource::Project),
        with_local: loads(SettingSource::Local),
    }
}

/// What the workflow itself has for an agent to be assembled from.
fn frame(kit: &Kit, settings: &AgentSettings) -> Frame {
    let tools = crate::tools::extra(kit).filter(|tool| tool.name != crate::workflow::WORKER).map(|tool| {
        let source = if kit.commands.contains_key(&tool.name) { Place::Workflow } else { Place::BuiltIn };
        Part::of_tool(&format!("{}{}", tools::SERVED, tool.name), source, &tool.description)
    });
    let servers = settings.mcp_servers.iter().map(|(name, server)| {
        let words = server.args.iter().chain(&server.command).chain(&server.url);
        Part::of_server(name.clone(), Place::Workflow, words.map(String::as_str))
    });
    Frame {
        parts: tools.chain(servers).collect(),
        tools: settings.tools.clone(),
        disallowed_tools: settings.disallowed_tools.clone(),
    }
}

/// What a task would find.
pub struct Installed {
    pub workflow: Workflow,
    pub catalog: Catalog,
    pub frame: Frame,
}

impl Installed {
    pub fn read(workflow: Option<&str>, project: &Path, roots: &[PathBuf]) -> Result<Self, Refusal> {
        let workflow = super::load(workflow, project, Some(Task::default()))?;
        let settings = &workflow.prompts().next().expect("a task has a prompt").agent;
        let catalog =
            Catalog::read(&search(settings, project, roots), &workflow.kit.agents).map_err(Refusal::Usage)?;
        Ok(Self { frame: frame(&workflow.kit, settings), catalog, workflow })
    }
}

impl Cast {
    pub fn choose(setting: &Setting, sources: Sources) -> Result<Self, Refusal> {
        let (project, had_guards) = (setting.workspace.checkout_project(), setting.extensions.has_guards());
        let mut cast = Self { format: FORMAT, sources, had_guards, ..Self::default() };
        let has_names =
            setting.workflow.prompts().any(|it| it.agent.name.is_some() || it.agent.assemble.is_some());
        let (mut catalogs, mut places, mut obstacles) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        // A template that fails is the preflight's to tell of.
        for seat in setting.seats(Some("item")).unwrap_or_default() {
            let Some(prompt) = seat.instance.prompt() else { continue };
            let (search, kit) =
                (search(&prompt.agent, &project, &cast.sources.roots), &seat.instance.workflow.kit);
            let catalog = match catalogs.entry((search.clone(), Arc::as_ptr(&seat.instance.workflow))) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Catalog::read(&search, &kit.agents)),
            };
            let known = cast.sources.known.as_ref();
            match catalog
                .as_ref()
                .map_err(String::clone)
                .and_then(|it| players(it, &seat, &prompt.agent, known, has_names))
            {
                Ok((agent, subagents)) => {
                    let agent = agent.map(|agent| cast.place_of(&agent, &mut places));
                    let subagents = subagents.into_iter().map(|it| cast.place_of(it, &mut places)).collect();
                    let all = catalog.iter().flat_map(|catalog| &catalog.agents);
                    let limits = all
                        .filter_map(|it| Some((catalog::plain_name(&it.name), it.tools.clone()?)))
                        .collect();
                    cast.roles.insert(seat.instance.path.without_items(), Role { agent, subagents, limits });
                }
                Err(message) if obstacles.contains(&Obstacle::from_message(&message)) => {}
                Err(message) => obstacles.push(Obstacle::from_message(&message)),
            }
        }
        if obstacles.is_empty() { Ok(cast) } else { Err(Refusal::Obstacles(obstacles)) }
    }

    fn place_of(&mut self, agent: &Agent, by_name: &mut BTreeMap<String, Vec<usize>>) -> usize {
        let places = by_name.entry(agent.name.clone()).or_default();
        places.iter().copied().find(|&place| *self.agents[place] == *agent).unwrap_or_else(|| {
            places.push(self.agents.len());
            self.agents.push(Arc::new(agent.clone()));
            self.agents.len() - 1
        })
    }

    pub fn freeze(&self, run_dir: &Path, secrets: &Secrets) -> Result<(), DiskError> {
        let json = secrets.redact_structure(self).unwrap_or_else(|| serde_json::json!(self));
        disk::replace_durably(&run_dir.join(FILE), json.to_string())
    }

    pub fn thaw(run_dir: &Path) -> Result<Self, DiskError> {
        let path = run_dir.join(FILE);
        fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)).at("read", &path)
    }

    pub fn agent(&self, instance: &Instance) -> Option<&Agent> {
        Some(self.agents.get(self.roles.get(&instance.path.without_items())?.agent?)?)
    }

    pub fn subagents(&self, instance: &Instance) -> Vec<Arc<Agent>> {
        let places =
            self.roles.get(&instance.path.without_items()).into_iter().flat_map(|role| &role.subagents);
        places.filter_map(|&place| self.agents.get(place).cloned()).collect()
    }

    /// The phase's settings, with those of its named agent in their places.
    pub fn settings(&self, instance: &Instance, written: &AgentSettings) -> AgentSettings {
        let mut settings = written.clone();
        if let Some(agent) = self.agent(instance) {
            lay_under(&mut settings, agent);
        }
        let has_skills = settings.skills.as_ref().is_some_and(|skills| !skills.is_empty());
        if let Some(names) = &mut settings.tools {
            names.extend(has_skills.then(|| "Skill".to_owned()));
            *names = tools::spelled(names);
            let served = names.iter().filter_map(|name| name.strip_prefix(tools::SERVED));
            settings.extra_tools.extend(served.map(str::to_owned));
        }
        settings
    }

    /// The tools of each kind of subagent that has only some, by its plain name.
    pub fn limits(&self, instance: &Instance) -> BTreeMap<String, Vec<String>> {
        self.roles.get(&instance.path.without_items()).map(|role| role.limits.clone()).unwrap_or_default()
    }
}

/// The phase's own agent, and its subagents. The roster is on offer only in a workflow that names some agent.
fn players<'a>(
    catalog: &'a Catalog,
    seat: &Seat,
    settings: &AgentSettings,
    known: Option<&Agent>,
    with_roster: bool,
) -> Result<(Option<Agent>, Vec<&'a Agent>), String> {
    let kit = &seat.instance.workflow.kit;
    let agent = match (&settings.name, &settings.assemble) {
        (Some(name), _) => {
            Some(known.filter(|it| it.name == *name).map_or_else(|| catalog.agent(name), Ok)?.clone())
        }
        (None, Some(problem)) => {
            let wish = Wish::new(&seat.render(problem).map_err(|error| error.to_string())?, &settings.pins);
            Some(catalog.assemble(&wish, &frame(kit, settings))?.agent)
        }
        (None, None) => None,
    };
    let is_amended = |agent: &Agent| kit.agents.contains_key(&catalog::plain_name(agent.short_name()));
    let subagents: Vec<&Agent> = match &settings.subagents {
        Some(names) => names.iter().map(|name| catalog.agent(name)).collect::<Result<_, _>>()?,
        None => catalog
            .agents
            .iter()
            .filter(|it| it.source != Place::BuiltIn || with_roster || is_amended(it))
            .collect(),
    };
    Ok((agent, subagents))
}

fn lay_under(settings: &mut AgentSettings, agent: &Agent) {
    fn first<T: Clone>(written: Option<T>, own: &Option<T>, yields: bool) -> Option<T> {
        if yields { own.clone().or(written) } else { written }
    }
    settings.name = Some(agent.name.clone());
    // An agent file's model and effort are written for Claude Code.
    if settings.driver.backend == Backend::Claude {
        settings.model = first(settings.model.take(), &agent.model, settings.model_yields);
        settings.effort = settings.effort.or(agent.effort);
    } else if agent.source == Place::Workflow {
        settings.model = first(settings.model.take(), &agent.model, settings.model_yields);
    }
    settings.tools = first(settings.tools.take(), &agent.tools, settings.tools_yield);
    settings.max_turns = settings.max_turns.or(agent.max_turns);
    settings.disallowed_tools.extend(agent.disallowed_tools.clone());
    let mut parts = vec![agent.prompt.clone()];
    if agent.source == Place::Assembled {
        settings.skills.get_or_insert_default().extend(agent.skills.clone());
    } else if !agent.skills.is_empty() {
        parts.push(format!("Use these skills where they apply: {}.", agent.skills.join(", ")));
        settings.hinted_skills.clone_from(&agent.skills);
        settings.tools.iter_mut().for_each(|names| names.push("Skill".to_owned()));
    }
    parts.extend(settings.append_system_prompt.take());
    settings.append_system_prompt = Some(parts.join("\n\n"));
}
