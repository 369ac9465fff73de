//! How a phase's agent is started, and which of its tool calls are denied.

use super::{Driver, RunContext};
use crate::agent::{Cap, Options};
use crate::backend::Backend;
use crate::environment::{PYTHONPATH, PhaseContext, locate_dir};
use crate::facts::Digest;
use crate::policy::{Guard, Places};
use crate::process::CI;
use crate::tools;
use crate::workflow::{CheckKind, Permissions, Prompt};
use crate::workspace::{UserWork, Workspace};

impl RunContext {
    pub fn agent_options(&self, phase: &PhaseContext, prompt: &Prompt, attempt: u32) -> Options {
        let (mut settings, project) =
            (self.agents.settings(&phase.instance, &prompt.agent), phase.workspace.project());
        let given = self.parameters.model.clone().filter(|_| settings.driver == self.workflow.main_driver());
        let escalated = prompt.escalate.as_ref().filter(|step| attempt >= step.attempt.get());
        settings.model = escalated.map(|step| step.model.clone()).or(given).or(settings.model);
        for dir in settings.add_dirs.iter_mut().chain(&mut settings.plugins) {
            *dir = locate_dir(dir, &phase.workspace);
        }
        if project != self.workspace.project() {
            settings.add_dirs.push(self.evidence_dir().display().to_string());
        }
        let phases = || self.workflow.all_phases();
        let observed = phases()
            .flat_map(|phase| &phase.checks)
            .filter(|it| matches!(it.kind, CheckKind::Observed { .. }));
        let subagents = if settings.driver.backend == Backend::Claude {
            self.agents.subagents(&phase.instance)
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
        let mut tools = tools::always_offered(
            phases().any(|phase| phase.prompt().is_some() && !phase.outputs.is_empty()),
        );
        tools.extend(
            tools::extra(&phase.instance.workflow.tool_settings)
                .filter(|it| settings.extra_tools.contains(&it.name) && !is_callers(&it.name)),
        );
        tools.extend(self.extensions.tools.iter().map(|own| own.tool.clone()));
        // A command is started anew for each turn, so it can be told all that a phase's own command is.
        let mut variables = match settings.driver.backend {
            Backend::Command => self.phase_variables(phase),
            Backend::Claude | Backend::Codex | Backend::Acp => self.variables(&phase.values),
        };
        variables.extend(self.python_variables(phase, settings.env.get(PYTHONPATH)));
        variables.extend(UserWork::trace_variables(&self.run_dir()));
        variables.extend(self.port_variables(&phase.workspace));
        variables.extend((!settings.env.contains_key(CI.0)).then(|| (CI.0.to_owned(), CI.1.to_owned())));
        let longest_command = observed.map(|check| check.timeout).max();
        let can_learn_exit_codes = self.can_learn_exit_codes(&settings.driver);
        // A turn puts in what is left by then.
        let dollars_left = self.given_budget.or(self.workflow.limits.budget);
        let is_capped = dollars_left.is_some()
            || self.workflow.limits.budget_tokens.is_some()
            || phase.instance.outwards().any(|it| it.phase().budget.is_some());
        Options {
            cap: is_capped.then_some(Cap { dollars_left, owner: None }),
            default_model: self.default_models.get(&phase.instance.path.without_items()).cloned(),
            program: self.program(&settings.driver),
            isolation: None,
            confinement: self.confinement_with(&phase.workspace, settings.add_dirs.clone()),
            dir: project.to_owned(),
            settings,
            variables,
            longest_command,
            exit_codes: (can_learn_exit_codes && longest_command.is_some()).then(|| {
                self.run_dir()
                    .join("exit-codes")
                    .join(format!("{:.12}", Digest::of(project.as_os_str().as_encoded_bytes())))
            }),
            record_dir: Some(self.record_dir()),
            sandbox: self.workflow.policy.sandbox,
            scripted_model: self.scripted_model.clone(),
            tools,
            subagents,
        }
    }

    /// Whether autopilot starts the agent's commands itself, and so can see the exit code behind a pipe.
    pub fn can_learn_exit_codes(&self, driver: &Driver) -> bool {
        matches!(driver.backend, Backend::Claude | Backend::Codex) && !self.workflow.policy.sandbox
    }

    /// For changes to the files of `workspace`, whoever made them.
    pub fn guard(&self, workspace: &Workspace) -> Guard {
        Guard::new(&self.workflow.policy, self.places(workspace))
    }

    /// For the calls of an agent that is started with `options`.
    pub fn agent_guard(
        &self,
        phase: &PhaseContext,
        Options { settings, dir, confinement, .. }: &Options,
    ) -> Guard {
        let also_open =
            settings.add_dirs.iter().chain(&settings.plugins).map(|added| dir.join(added)).collect();
        let (is_frozen, confinement) = (!phase.instance.writes(), confinement.clone());
        let places = Places { also_open, is_frozen, confinement, ..self.places(&phase.workspace) };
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
