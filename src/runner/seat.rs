//! A phase or an item, with all that it takes to do its work: its values, and the tree that it works in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::elsewhere::PYTHONPATH;
use super::setting::Setting;
use super::store;
use crate::agent::{Cap, Options};
use crate::backend::Backend;
use crate::checks::Checker;
use crate::engine::{NodeId, Run};
use crate::policy::{Guard, Places};
use crate::shell::Pattern;
use crate::workflow::{self, CheckKind, Instance, Permissions, Phase, Prompt, Template, Values};
use crate::workspace::{self, UserWork, Workspace};
use crate::{disk, tools};

#[derive(Clone)]
pub struct Seat {
    pub instance: Instance,
    pub values: Values,
    /// The outputs of earlier phases, as variables.
    pub outputs: BTreeMap<String, String>,
    pub workspace: Workspace,
}

/// An `observed` check, ready to be held against commands.
pub struct Watched {
    pub check: String,
    pub pattern: Pattern,
    pub timeout: Duration,
}

impl Seat {
    pub fn phase(&self) -> &Phase {
        self.instance.phase()
    }

    pub fn render(&self, template: &Template) -> Result<String, minijinja::Error> {
        template.render(&self.values)
    }

    pub fn watched(&self) -> Result<Vec<Watched>, minijinja::Error> {
        let mut watched = Vec::new();
        for check in self.instance.checks() {
            if let CheckKind::Observed { pattern } = &check.kind {
                let pattern = Pattern::new(&self.render(pattern)?);
                watched.push(Watched { check: check.name.clone(), pattern, timeout: check.timeout });
            }
        }
        Ok(watched)
    }
}

/// A directory that the workflow names, as it is reached from the project in `workspace`. A worktree has neither what
/// git ignores nor what lies beside the checkout, so those are taken from the checkout.
pub fn locate_dir(written: &str, workspace: &Workspace) -> String {
    let (project, checkout) = (workspace.project(), workspace.checkout_project());
    let is_here =
        || disk::stays_inside(written.trim_start_matches("./").as_ref()) && project.join(written).exists();
    if checkout == project || is_here() {
        written.to_owned()
    } else {
        checkout.join(written).display().to_string()
    }
}

impl Setting {
    pub fn seat(&self, run: &Run, node: NodeId) -> Result<Seat, minijinja::Error> {
        Ok(Seat {
            instance: run.instance(node).clone(),
            values: run.values(node, &self.order.goal)?,
            outputs: run.output_variables(node),
            workspace: self.workspace_of(run, run.home(node)),
        })
    }

    pub fn workspace_of(&self, run: &Run, owner: Option<NodeId>) -> Workspace {
        let worktree = |owner| self.workspace.worktree(&self.order.run_id, Some(run.path(owner)));
        owner.map_or_else(|| self.workspace.clone(), worktree)
    }

    /// Every phase as far as it is known with no run, in the run's own tree. `sample` stands for all items.
    pub fn seats(&self, sample: Option<&str>) -> Result<Vec<Seat>, minijinja::Error> {
        let (goal, run_id, inputs) =
            (self.order.goal.clone(), self.order.run_id.to_string(), self.order.inputs.clone());
        let own = Values { goal, run_id, inputs, is_ahead: true, ..Values::default() };
        let seat = |instance: Instance| {
            let values = instance.values(&own, &|_, values| values.is_ahead = true)?;
            Ok(Seat { instance, values, outputs: BTreeMap::new(), workspace: self.workspace.clone() })
        };
        self.workflow.all_instances(sample).into_iter().map(seat).collect()
    }

    pub fn phase_dir(&self, instance: &Instance) -> PathBuf {
        self.workspace.project().join(workflow::phase_dir(&self.order.run_id.0, &instance.path.dir()))
    }

    /// The variables that are the same in all phases of a workflow, and so can be given to a session.
    pub fn variables(&self, values: &Values) -> BTreeMap<String, String> {
        let label = |key: &str| format!("AUTOPILOT_LABEL_{}", key.to_uppercase().replace('-', "_"));
        let mut variables = BTreeMap::from([
            ("AUTOPILOT_RUN_ID".to_owned(), self.order.run_id.to_string()),
            ("AUTOPILOT_GOAL_FILE".to_owned(), self.goal_file.display().to_string()),
        ]);
        variables.extend(values.item.clone().map(|item| ("AUTOPILOT_ITEM".to_owned(), item)));
        variables.extend(
            values.inputs.iter().map(|(name, value)| (workflow::input_variable(name), value.clone())),
        );
        variables.extend(self.order.labels.iter().map(|(key, value)| (label(key), value.clone())));
        variables
    }

    fn phase_variables(&self, seat: &Seat) -> BTreeMap<String, String> {
        let mut variables = self.variables(&seat.values);
        variables.insert("AUTOPILOT_PHASE".to_owned(), seat.phase().name.clone());
        variables
            .insert("AUTOPILOT_PHASE_DIR".to_owned(), self.phase_dir(&seat.instance).display().to_string());
        variables.extend(seat.outputs.clone());
        variables
    }

    pub fn checker(&self, seat: &Seat) -> Checker {
        let mut variables = self.phase_variables(seat);
        variables.extend(self.overrides.iter().cloned().chain(self.python_variables(seat, None)));
        variables.extend(UserWork::trace_variables(&self.run_dir()));
        if seat.phase().publish {
            let report = store::sealed_dir(&self.run_dir()).join("report.md");
            variables.insert("AUTOPILOT_BRANCH".to_owned(), workspace::branch_of(&self.order.run_id));
            variables.insert("AUTOPILOT_REPORT".to_owned(), report.display().to_string());
            let body = store::pull_request_file(&self.run_dir());
            variables.insert("AUTOPILOT_PR_BODY".to_owned(), body.display().to_string());
        }
        Checker {
            spawner: self.spawner.clone(),
            project: seat.workspace.project().to_owned(),
            variables: variables.into_iter().collect(),
            secrets: Arc::clone(&self.secrets),
            confinement: self.confinement(&seat.workspace),
        }
    }

    pub fn agent_options(&self, seat: &Seat, prompt: &Prompt, attempt: u32) -> Options {
        let (mut settings, project) =
            (self.cast.settings(&seat.instance, &prompt.agent), seat.workspace.project());
        let given = self.order.model.clone().filter(|_| settings.driver == self.workflow.main_driver());
        let escalated = prompt.escalate.as_ref().filter(|step| attempt >= step.attempt.get());
        settings.model = escalated.map(|step| step.model.clone()).or(given).or(settings.model);
        for dir in settings.add_dirs.iter_mut().chain(&mut settings.plugins) {
            *dir = locate_dir(dir, &seat.workspace);
        }
        if project != self.workspace.project() {
            settings.add_dirs.push(self.evidence_dir().display().to_string());
        }
        let phases = || self.workflow.all_phases();
        let observed = phases()
            .flat_map(|phase| &phase.checks)
            .filter(|it| matches!(it.kind, CheckKind::Observed { .. }));
        let subagents = if settings.driver.backend == Backend::Claude {
            self.cast.subagents(&seat.instance)
        } else {
            Vec::new()
        };
        // Claude Code has these two only where they are named. To allow them changes nothing if all is allowed.
        let is_named =
            |tool: &&str| subagents.iter().flat_map(|it| it.tools.iter().flatten()).any(|it| it == tool);
        if self.permissions() == Permissions::Auto && settings.tools.is_none() {
            settings.allowed_tools.extend(["Glob", "Grep"].into_iter().filter(is_named).map(String::from));
        }
        let is_callers = |name: &str| self.extensions.tools.iter().any(|own| own.tool.name == name);
        let mut tools =
            tools::standing(phases().any(|phase| phase.prompt().is_some() && !phase.outputs.is_empty()));
        tools.extend(
            tools::extra(&seat.instance.workflow.kit)
                .filter(|it| settings.extra_tools.contains(&it.name) && !is_callers(&it.name)),
        );
        tools.extend(self.extensions.tools.iter().map(|own| own.tool.clone()));
        // A command is started anew for each turn, so it can be told all that a phase's own command is.
        let mut variables = match settings.driver.backend {
            Backend::Command => self.phase_variables(seat),
            Backend::Claude | Backend::Codex | Backend::Acp => self.variables(&seat.values),
        };
        variables.extend(self.python_variables(seat, settings.env.get(PYTHONPATH)));
        variables.extend(UserWork::trace_variables(&self.run_dir()));
        // A turn puts in what is left by then.
        let dollars_left = self.given_budget.or(self.workflow.limits.budget);
        let is_capped = dollars_left.is_some()
            || self.workflow.limits.budget_tokens.is_some()
            || seat.instance.outwards().any(|it| it.phase().budget.is_some());
        Options {
            cap: is_capped.then_some(Cap { dollars_left, owner: None }),
            default_model: self.default_models.get(&seat.instance.path.without_items()).cloned(),
            program: self.program(&settings.driver),
            isolation: None,
            confinement: self.confinement_with(&seat.workspace, settings.add_dirs.clone()),
            dir: project.to_owned(),
            settings,
            variables,
            longest_command: observed.map(|check| check.timeout).max(),
            record_dir: Some(self.record_dir()),
            sandbox: self.workflow.policy.sandbox,
            scripted_model: self.scripted_model.clone(),
            tools,
            subagents,
        }
    }

    /// For changes to the files of `workspace`, whoever made them.
    pub fn guard(&self, workspace: &Workspace) -> Guard {
        Guard::new(&self.workflow.policy, self.places(workspace))
    }

    /// For the calls of an agent that is started with `options`.
    pub fn agent_guard(&self, seat: &Seat, Options { settings, dir, confinement, .. }: &Options) -> Guard {
        let also_open =
            settings.add_dirs.iter().chain(&settings.plugins).map(|added| dir.join(added)).collect();
        let (is_frozen, confinement) = (!seat.instance.writes(), confinement.clone());
        let places = Places { also_open, is_frozen, confinement, ..self.places(&seat.workspace) };
        Guard::new(&self.workflow.policy, places)
    }

    fn places(&self, workspace: &Workspace) -> Places {
        let mut twin = self.workflow.source.clone();
        twin.relocate(self.workspace.checkout(), workspace.root());
        Places {
            working_tree: workspace.root().to_owned(),
            project: workspace.project().to_owned(),
            other_trees: workspace.other_trees(),
            evidence: self.evidence_dir(),
            record: self.record_dir(),
            home: std::env::home_dir(),
            state: workspace.state_dir(),
            workflow_files: [self.workflow.source.paths(), twin.paths()].concat(),
            ..Places::default()
        }
    }
}
