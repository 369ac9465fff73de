//! Finds each agent that the workflow needs, starts it once, and asks whether it is ready.

use std::collections::{BTreeMap, BTreeSet};

use super::{Diagnosis, Preflight, capabilities};
use crate::agent::{self, Installed, Opening, Options, Readiness, Session};
use crate::backend::{Backend, Capability, Driver};
use crate::environment::PhaseContext;
use crate::error::RequestError;
use crate::facts::{Fault, Obstacle};
use crate::runner::context::RunContext;
use crate::runner::jobs::{prompt, turn};
use crate::workflow::WORKER;

impl Preflight {
    pub(super) async fn agent(
        &mut self,
        context: &mut RunContext,
        phase_contexts: &[PhaseContext],
        is_new: bool,
    ) -> Result<(), RequestError> {
        let limit = context.workflow.limits.startup_timeout;
        let prompts = || phase_contexts.iter().filter_map(|phase| Some((phase, phase.instance.prompt()?)));
        let has_worker = prompts()
            .any(|(phase, it)| context.agent_options(phase, it, 1).tools.iter().any(|it| it.name == WORKER));
        let worker = has_worker.then_some(Driver { backend: Backend::Codex, command: None });
        let mut titles = BTreeMap::new();
        for driver in BTreeSet::from_iter(
            prompts().map(|(_, prompt)| prompt.agent.driver.clone()).chain(worker.clone()),
        ) {
            match agent::locate(&context.spawner, &driver, context.workspace.project(), limit).await {
                Ok(Installed { program, title }) => {
                    self.add(Diagnosis::Fine(format!("{title} at {}", program.display())));
                    context.programs.insert(driver.clone(), program);
                    titles.insert(driver, title);
                }
                Err(obstacle) => self.add(Diagnosis::Obstacle(obstacle)),
            }
        }

        if worker.is_some_and(|driver| titles.contains_key(&driver)) {
            self.worker(context).await?;
        }

        let mut agents = Vec::new();
        let mut variables = Vec::new();
        // An earlier command could change what the agent loads, so a process is kept only for the very first phase.
        let mut keep = is_new
            && phase_contexts[0].instance.prompt().is_some()
            && !phase_contexts[0].instance.has_worktree();
        for (options, commands, phases) in launches(context, phase_contexts)? {
            let driver = &options.settings.driver;
            let Some(title) = titles
                .get(driver)
                .filter(|_| options.scripted_model.is_none() || driver.has(Capability::Rehearsal))
            else {
                continue;
            };
            for dir in options.settings.add_dirs.iter().filter(|dir| !options.dir.join(dir).is_dir()) {
                let advice = "create it; the path is relative to the project";
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    format!("added directory `{dir}` does not exist"),
                    advice,
                )));
            }
            let mut session = match first_session(context, &options).await {
                Ok(session) => session,
                Err(fault) => {
                    let advice = format!(
                        "check that `{}` starts in this directory, and that the `[agent]` settings are right",
                        agent::program(driver).display()
                    );
                    self.add(Diagnosis::Obstacle(Obstacle::new(fault.detail, advice)));
                    continue;
                }
            };
            let Readiness { billing, obstacles, warnings, variables: more, model, is_cost_estimated } =
                session.readiness(&commands, limit).await;
            let about = billing.map_or(title.clone(), |billing| format!("{title}, billed to {billing}"));
            if !agents.contains(&about) && about != *title {
                self.add(Diagnosis::Fine(about.clone()));
            }
            agents.extend(Some(about).filter(|about| !agents.contains(about)));
            if obstacles.is_empty() && options.settings.driver.backend == Backend::Claude {
                self.add(Diagnosis::Fine(
                    "hooks are on, and every plugin, agent and command has loaded".to_owned(),
                ));
            }
            for it in obstacles
                .into_iter()
                .map(Diagnosis::Obstacle)
                .chain(warnings.into_iter().map(Diagnosis::Warning))
            {
                self.add(it);
            }
            variables.extend(more);
            context.phases_with_estimated_cost.extend(phases.iter().filter(|_| is_cost_estimated).cloned());
            if let Some(model) = &model {
                let served = phase_contexts
                    .iter()
                    .map(|phase| &phase.instance)
                    .filter(|it| phases.contains(&it.path.without_items()));
                if let Some(it) = capabilities::price(context, served.collect(), &options, model).await {
                    self.add(it);
                }
            }
            let model = model.filter(|_| options.settings.model.is_none());
            context
                .default_models
                .extend(phases.into_iter().filter_map(|phase| Some((phase, model.clone()?))));
            if std::mem::take(&mut keep) {
                self.warm = Some(session);
            } else {
                session.close().await;
            }
        }
        self.agent = Some(agents.join("; on "));
        context.learn_variables(variables).await;
        Ok(())
    }

    /// It has none of the user's configuration, so it may lack a credential that their own Codex has.
    async fn worker(&mut self, context: &RunContext) -> Result<(), RequestError> {
        let (limit, options) = (
            context.workflow.limits.startup_timeout,
            turn::worker_options(context, context.workspace.project(), false)?,
        );
        match Session::open(&context.spawner, &options, &Opening::fresh(), limit).await {
            Ok(mut session) => {
                let Readiness { billing, obstacles, .. } = session.readiness(&[], limit).await;
                if let Some(it) = billing {
                    self.add(Diagnosis::Fine(format!("the Codex worker, billed to {it}")));
                }
                for it in obstacles {
                    self.add(Diagnosis::Obstacle(it));
                }
                session.close().await;
            }
            Err(fault) => self.add(Diagnosis::Obstacle(Obstacle::new(
                fault.detail,
                "check that `codex app-server` starts",
            ))),
        }
        Ok(())
    }
}

/// An ACP agent is confined as a whole, and on its first start it may have to create its settings. So if it fails, it is
/// started once without confinement, and ended before it has had a prompt.
async fn first_session(context: &RunContext, options: &Options) -> Result<Session, Fault> {
    let limit = context.workflow.limits.startup_timeout;
    let open = async |options| Session::open(&context.spawner, options, &Opening::fresh(), limit).await;
    let opened = open(options).await;
    if opened.is_ok() || options.confinement.is_none() || options.settings.driver.backend != Backend::Acp {
        return opened;
    }
    let unconfined = Options { confinement: None, ..options.clone() };
    open(&unconfined).await?.close().await;
    open(options).await.map_err(|fault| {
        let cause =
            "the agent starts only without confinement, so add the path that it writes to `policy.writable`";
        Fault::new(fault.kind, format!("{}; {cause}", fault.detail))
    })
}

/// A slash command's name, after the phase that sends it.
type Commands = Vec<(String, String)>;

/// Each distinct way in which the workflow starts the agent, with the phases that do.
fn launches(
    context: &RunContext,
    phase_contexts: &[PhaseContext],
) -> Result<Vec<(Options, Commands, Vec<String>)>, RequestError> {
    let mut launches: Vec<(Options, Commands, Vec<String>)> = Vec::new();
    for (phase, prompt) in phase_contexts.iter().filter_map(|phase| Some((phase, phase.instance.prompt()?))) {
        let (options, text) = (context.agent_options(phase, prompt, 1), phase.render(&prompt.template)?);
        let command = prompt::command_name(&prompt.template, &text)
            .filter(|name| !name.contains('{'))
            .map(|name| (phase.instance.path.without_items(), name.to_owned()));
        match launches.iter_mut().find(|(known, ..)| {
            (&known.settings, &known.subagents) == (&options.settings, &options.subagents)
        }) {
            Some((_, commands, phases)) => {
                commands.extend(command);
                phases.push(phase.instance.path.without_items());
            }
            None => launches.push((
                options,
                command.into_iter().collect(),
                vec![phase.instance.path.without_items()],
            )),
        }
    }
    Ok(launches)
}
