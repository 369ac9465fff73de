//! Which named agent each phase runs as, and which it may delegate to.
//!
//! That is settled at the start and frozen with the run. Otherwise an agent could rewrite its own reviewer.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::load::load;
use crate::backend::Backend;
use crate::catalog::{self, Agent, AssemblyRequest, Catalog, Part, Place, Search, WorkflowParts, tools};
use crate::disk::{self, At, DiskError};
use crate::environment::{Environment, PhaseContext};
use crate::error::RequestError;
use crate::facts::Obstacle;
use crate::secrets::Secrets;
use crate::workflow::{AgentSettings, Instance, SettingSource, Task, ToolSettings, Workflow};

const FILE: &str = "agents.json";
const FORMAT: u32 = 1;

/// Where agents come from, beside the workflow and what is installed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AgentSources {
    pub roots: Vec<PathBuf>,
    /// One that is known already, and comes before any other of its name.
    pub known: Option<Agent>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ResolvedAgents {
    format: u32,
    pub sources: AgentSources,
    /// Whether the program that started the run had hooks of its own to deny calls with.
    pub had_guards: bool,
    agents: Vec<Arc<Agent>>,
    /// By the phase's path without items.
    roles: BTreeMap<String, PhaseAgents>,
}

/// Places in [`ResolvedAgents::agents`].
#[derive(Serialize, Deserialize)]
struct PhaseAgents {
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
fn workflow_parts(tool_settings: &ToolSettings, settings: &AgentSettings) -> WorkflowParts {
    let tools =
        crate::tools::extra(tool_settings).filter(|tool| tool.name != crate::workflow::WORKER).map(|tool| {
            let source = if tool_settings.commands.contains_key(&tool.name) {
                Place::Workflow
            } else {
                Place::BuiltIn
            };
            Part::of_tool(&format!("{}{}", tools::SERVED, tool.name), source, &tool.description)
        });
    let servers = settings.mcp_servers.iter().map(|(name, server)| {
        let words = server.args.iter().chain(&server.command).chain(&server.url);
        Part::of_server(name.clone(), Place::Workflow, words.map(String::as_str))
    });
    WorkflowParts {
        parts: tools.chain(servers).collect(),
        tools: settings.tools.clone(),
        disallowed_tools: settings.disallowed_tools.clone(),
    }
}

/// What a task would find.
pub struct InstalledAgents {
    pub workflow: Workflow,
    pub catalog: Catalog,
    pub workflow_parts: WorkflowParts,
}

impl InstalledAgents {
    pub fn read(workflow: Option<&str>, project: &Path, roots: &[PathBuf]) -> Result<Self, RequestError> {
        let workflow = load(workflow, project, Some(Task::default()))?;
        let settings = &workflow.prompts().next().expect("a task has a prompt").agent;
        let catalog = Catalog::read(&search(settings, project, roots), &workflow.tool_settings.agents)
            .map_err(RequestError::Usage)?;
        Ok(Self { workflow_parts: workflow_parts(&workflow.tool_settings, settings), catalog, workflow })
    }
}

impl ResolvedAgents {
    pub fn choose(
        environment: &Environment,
        sources: AgentSources,
        had_guards: bool,
    ) -> Result<Self, RequestError> {
        let project = environment.workspace.checkout_project();
        let mut agents = Self { format: FORMAT, sources, had_guards, ..Self::default() };
        let has_names =
            environment.workflow.prompts().any(|it| it.agent.name.is_some() || it.agent.assemble.is_some());
        let (mut catalogs, mut places, mut obstacles) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        // A template that fails is the preflight's to tell of.
        for phase in environment.phase_contexts(Some("item")).unwrap_or_default() {
            let Some(prompt) = phase.instance.prompt() else { continue };
            let (search, tool_settings) = (
                search(&prompt.agent, &project, &agents.sources.roots),
                &phase.instance.workflow.tool_settings,
            );
            let catalog = match catalogs.entry((search.clone(), Arc::as_ptr(&phase.instance.workflow))) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Catalog::read(&search, &tool_settings.agents)),
            };
            let known = agents.sources.known.as_ref();
            match catalog
                .as_ref()
                .map_err(String::clone)
                .and_then(|it| agents_of_phase(it, &phase, &prompt.agent, known, has_names))
            {
                Ok((agent, subagents)) => {
                    let agent = agent.map(|agent| agents.place_of(&agent, &mut places));
                    let subagents =
                        subagents.into_iter().map(|it| agents.place_of(it, &mut places)).collect();
                    let all = catalog.iter().flat_map(|catalog| &catalog.agents);
                    let limits = all
                        .filter_map(|it| Some((catalog::plain_name(&it.name), it.tools.clone()?)))
                        .collect();
                    agents.roles.insert(
                        phase.instance.path.without_items(),
                        PhaseAgents { agent, subagents, limits },
                    );
                }
                Err(message) if obstacles.contains(&Obstacle::from_message(&message)) => {}
                Err(message) => obstacles.push(Obstacle::from_message(&message)),
            }
        }
        if obstacles.is_empty() { Ok(agents) } else { Err(RequestError::Obstacles(obstacles)) }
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

    pub fn load_frozen(run_dir: &Path) -> Result<Self, DiskError> {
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
            apply_agent_defaults(&mut settings, agent);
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
fn agents_of_phase<'a>(
    catalog: &'a Catalog,
    phase: &PhaseContext,
    settings: &AgentSettings,
    known: Option<&Agent>,
    with_roster: bool,
) -> Result<(Option<Agent>, Vec<&'a Agent>), String> {
    let tool_settings = &phase.instance.workflow.tool_settings;
    let agent = match (&settings.name, &settings.assemble) {
        (Some(name), _) => {
            Some(known.filter(|it| it.name == *name).map_or_else(|| catalog.agent(name), Ok)?.clone())
        }
        (None, Some(problem)) => {
            let request = AssemblyRequest::new(
                &phase.render(problem).map_err(|error| error.to_string())?,
                &settings.pins,
            );
            Some(catalog.assemble(&request, &workflow_parts(tool_settings, settings))?.agent)
        }
        (None, None) => None,
    };
    let is_amended =
        |agent: &Agent| tool_settings.agents.contains_key(&catalog::plain_name(agent.short_name()));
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

fn apply_agent_defaults(settings: &mut AgentSettings, agent: &Agent) {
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
        if let Some(names) = &mut settings.tools {
            names.push("Skill".to_owned());
        }
    }
    parts.extend(settings.append_system_prompt.take());
    settings.append_system_prompt = Some(parts.join("\n\n"));
}
