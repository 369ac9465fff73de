//! Serves the calls of autopilot's own tools.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::agent::Tool;
use crate::database::{Knowledge, Memory};
use crate::engine::{self, AgentEvent, AttemptEvent, Event};
use crate::environment::PhaseContext;
use crate::error::HarnessError;
use crate::facts::{CheckResult, Claim};
use crate::runner::jobs::checks::{self, Plan};
use crate::runner::jobs::context::JobContext;
use crate::runner::jobs::prompt;
use crate::tools::{self, CommandEnvironment, Reply, Request, run_blocking};

type Serving = LocalBoxFuture<'static, Result<Reply, HarnessError>>;

pub struct Server {
    job: JobContext,
    phase: PhaseContext,
    offered: Vec<Tool>,
    environment: CommandEnvironment,
    memory: Arc<Memory>,
    knowledge: Arc<Knowledge>,
    /// Whether the index has been brought up to date since a tool last may have changed a file. Searches take turns.
    is_indexed: Arc<tokio::sync::Mutex<bool>>,
    may_have_written: Cell<bool>,
    claim: RefCell<Option<Claim>>,
    /// Ends the worker's jobs. Each that is running holds a count on it.
    jobs: Rc<CancellationToken>,
}

impl Server {
    pub fn new(job: JobContext, phase: &PhaseContext, offered: Vec<Tool>) -> Self {
        let (context, checker) = (&job.context, job.context.checker(phase));
        let folders = context.knowledge_folders(&phase.instance.workflow.tool_settings);
        Self {
            phase: phase.clone(),
            offered,
            environment: CommandEnvironment {
                spawner: checker.spawner,
                project: checker.project,
                variables: checker.variables,
                secrets: checker.secrets,
                confinement: checker.confinement,
            },
            memory: Arc::new(Memory::new(&context.workspace.state_dir())),
            knowledge: Arc::new(Knowledge::new(&context.workspace.cache_dir(), folders)),
            is_indexed: Arc::default(),
            may_have_written: Cell::new(false),
            claim: RefCell::default(),
            jobs: Rc::new(job.stop.child_token()),
            job,
        }
    }

    pub fn files_may_have_changed(&self) {
        self.may_have_written.set(true);
    }

    /// Has the worker's jobs end, and says whether any has yet to.
    pub fn end_jobs(&self) -> bool {
        self.jobs.cancel();
        Rc::strong_count(&self.jobs) > 1
    }

    pub fn serve(&self, name: &str, arguments: Value, plan: &mut Plan) -> Serving {
        let (context, tool_settings, environment) =
            (&self.job.context, &self.phase.instance.workflow.tool_settings, self.environment.clone());
        match tools::request(&self.offered, name, arguments) {
            Err(why) => reply(async { Err(why) }),
            Ok(Request::Verdict(claim)) => self.take_verdict(claim, plan),
            Ok(Request::Explain(explanation)) => {
                plan.due.explanations.push(explanation.clone());
                self.record(Event::Agent(AgentEvent::Explained(explanation)))
            }
            Ok(Request::Evidence { title, content }) => {
                self.record(Event::Agent(AgentEvent::EvidenceNoted { title, content }))
            }
            Ok(Request::Finding(finding)) => self.record(Event::Agent(AgentEvent::FindingNoted(finding))),
            Ok(Request::Think(text)) => self.record(Event::Agent(AgentEvent::Thought { text })),
            Ok(Request::Outputs(given)) => match self.phase.instance.phase().outputs.accept(given) {
                Ok(outputs) => self.record(Event::Attempt(AttemptEvent::OutputsGiven { outputs })),
                Err(why) => reply(async move { Err(format!("{why}; call again with all of them")) }),
            },
            Ok(Request::Check) => {
                let advice = self.phase.instance.prompt().map(|it| prompt::how_to_explain(&it.agent.driver));
                checks::preview(self.job.clone(), plan.clone())
                    .map(|results| results.map(|it| in_words(it, advice)))
                    .boxed_local()
            }
            Ok(Request::Memory(arguments)) => {
                let (memory, run) = (Arc::clone(&self.memory), context.parameters.run_id.clone());
                reply(run_blocking(move || {
                    tools::memory::call(&memory, &run, &environment.secrets, arguments)
                }))
            }
            Ok(Request::Knowledge(arguments)) => reply(self.search(arguments)),
            Ok(Request::Github(arguments)) => reply(tools::github::call(
                environment,
                tool_settings.github.clone(),
                context.scripted_model.is_some(),
                arguments,
            )),
            Ok(Request::Worker(arguments)) => super::codex_worker::run(
                self.job.clone(),
                self.phase.clone(),
                arguments,
                Rc::clone(&self.jobs),
            )
            .boxed_local(),
            Ok(Request::Custom(arguments)) => {
                match context.extensions.tools.iter().find(|own| own.tool.name == name) {
                    Some(own) => reply(own.clone().call(arguments.into())),
                    None => reply(tools::command::call(
                        environment,
                        tool_settings.commands[name].clone(),
                        arguments,
                    )),
                }
            }
        }
    }

    /// The last verdict that the agent has given in this turn.
    pub fn claim(&self) -> Option<Claim> {
        self.claim.borrow().clone()
    }

    fn take_verdict(&self, claim: Claim, plan: &Plan) -> Serving {
        self.claim.replace(Some(claim.clone()));
        let is_owed = engine::owes_observations(self.claim(), "");
        let recorded = self.record(Event::Agent(AgentEvent::VerdictGiven(claim)));
        let (job, phase, plan) = (self.job.clone(), self.phase.clone(), plan.clone());
        async move {
            let reply = recorded.await?;
            let missing =
                if is_owed { checks::missing_observations(&job, &phase, &plan).await? } else { None };
            Ok(missing.map_or(reply, |missing| Ok(format!("Recorded. {missing}"))))
        }
        .boxed_local()
    }

    fn record(&self, event: Event) -> Serving {
        let job = self.job.clone();
        async move { job.record(event).await.map(|_| Ok("recorded".to_owned())) }.boxed_local()
    }

    fn search(&self, arguments: tools::knowledge::Arguments) -> impl Future<Output = Reply> + use<> {
        let (index, secrets) = (Arc::clone(&self.knowledge), Arc::clone(&self.environment.secrets));
        let (is_indexed, may_have_written) = (Arc::clone(&self.is_indexed), self.may_have_written.take());
        async move {
            let mut is_indexed = is_indexed.lock().await;
            let is_stale = may_have_written || !*is_indexed;
            let reply =
                run_blocking(move || tools::knowledge::call(&index, is_stale, &secrets, arguments)).await;
            *is_indexed = reply.is_ok();
            reply
        }
    }
}

/// For work that can only fail the call, and not the run.
fn reply(work: impl Future<Output = Reply> + 'static) -> Serving {
    work.map(Ok).boxed_local()
}

/// `advice` is for an agent whose work has review points.
fn in_words(results: Option<Vec<CheckResult>>, advice: Option<String>) -> Reply {
    match results {
        None => Err("the run is stopping".to_owned()),
        Some(results) if results.is_empty() => Ok("This phase has no checks.".to_owned()),
        Some(results) => {
            let advice = advice.filter(|_| results.iter().flat_map(prompt::unexplained).next().is_some());
            Ok(Vec::from_iter(results.iter().map(prompt::check).chain(advice)).join("\n"))
        }
    }
}
