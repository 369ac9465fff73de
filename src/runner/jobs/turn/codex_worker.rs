//! A job for the Codex worker: one turn of an isolated Codex, within a tool call of the phase's own agent.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::rc::Rc;

use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::INTERRUPT_GRACE;
use crate::agent::{
    self, Answer, Isolation, Opening, Options, Output, Prompt, Session, ToolStep, TurnOutcome,
};
use crate::backend::{Backend, Driver};
use crate::disk::DiskError;
use crate::engine::{AgentEvent, Event, SpendEvent, ToolEvent};
use crate::environment::{PhaseContext, locate_in_checkout};
use crate::error::HarnessError;
use crate::facts::{Action, Call, Digest, FaultKind, Job};
use crate::policy::Guard;
use crate::runner::context::RunContext;
use crate::runner::jobs::context::JobContext;
use crate::text;
use crate::tools::Reply;
use crate::tools::codex_worker::{Access, Arguments, misplaced};
use crate::workflow::AgentSettings;
use crate::workspace::{self, Workspace};

const MAX_MESSAGE_CHARACTERS: usize = 20_000;
const MAX_COMMANDS: usize = 50;
const COMMAND_CHARACTERS: usize = 300;

/// `ending` is cancelled when the turn is over, or the run is stopping.
pub async fn run(
    job: JobContext,
    phase: PhaseContext,
    arguments: Arguments,
    ending: Rc<CancellationToken>,
) -> Result<Reply, HarnessError> {
    let (context, worker) = (&job.context, &phase.instance.workflow.tool_settings.worker);
    let (root, guard, _lock) = match admit(&job, &phase, &arguments).await {
        Ok(admitted) => admitted,
        Err(why) => return Ok(Err(why)),
    };
    let writes = arguments.sandbox == Access::WorkspaceWrite;
    let mut options = options(context, &root, writes)?;
    let settings = &mut options.settings;
    (settings.model, settings.effort, settings.prices) =
        (arguments.model.clone().or(worker.model.clone()), arguments.effort, worker.prices);
    let (started, limit) = (Instant::now(), arguments.limit(worker));
    let shown =
        root.strip_prefix(phase.workspace.project()).map_or(root.clone(), |below| Path::new(".").join(below));
    let mut record = Job {
        id: uuid::Uuid::new_v4().to_string(),
        prompt: text::one_line(&context.secrets.redact(&arguments.prompt), 1000),
        root: shown.display().to_string(),
        writes,
        failure: Some("it has not finished".to_owned()),
        ..Job::default()
    };

    let mut cut_off = pin!(async {
        match timeout(limit, ending.cancelled()).await {
            Ok(()) => "the turn that it was part of has ended".to_owned(),
            Err(_) => format!("it timed out after {}", text::duration(limit)),
        }
    });
    let opening = arguments.thread_id.clone().map_or_else(Opening::fresh, Opening::Resume);
    let opened = tokio::select! {
        opened = Session::open(&context.spawner, &options, &opening, context.workflow.limits.startup_timeout) => {
            opened.map_err(|fault| match fault.kind {
                FaultKind::SessionGone => "no earlier job has that `thread_id`".to_owned(),
                _ => fault.detail,
            })
        }
        why = &mut cut_off => Err(why),
    };
    let failure = match opened {
        Ok(mut session) => {
            record.thread_id = Some(session.id().clone());
            // So that the evidence has it even if the run is killed.
            job.record(Event::Agent(AgentEvent::CodexJob(Box::new(record.clone())))).await?;
            session.prompt("", &Prompt { text: arguments.prompt.clone(), command: None });
            let failure = follow(&job, &guard, &mut session, &mut record, cut_off).await?;
            // Before the reply, so that nothing of it is still at work when the agent looks.
            session.close().await;
            failure
        }
        Err(why) => Some(why),
    };
    record.failure = failure.map(|why| text::one_line(&context.secrets.redact(&why), 1000));
    record.duration_ms = started.elapsed().as_millis() as u64;
    job.record(Event::Agent(AgentEvent::CodexJob(Box::new(record.clone())))).await?;
    let Job { final_message, thread_id, commands, tokens, duration_ms, failure, .. } = record;
    let reply = json!({
        "final_message": final_message, "thread_id": thread_id, "commands": commands,
        "tokens": tokens, "duration_ms": duration_ms, "failure": failure,
    });
    Ok(if failure.is_some() { Err(reply.to_string()) } else { Ok(reply.to_string()) })
}

pub fn options(context: &RunContext, root: &Path, writes: bool) -> Result<Options, DiskError> {
    let home = context.workspace.state_dir().join("codex-worker");
    agent::prepare_home(&home)?;
    let driver = Driver { backend: Backend::Codex, command: None };
    Ok(Options {
        program: context.program(&driver),
        settings: AgentSettings { driver, ..AgentSettings::default() },
        isolation: Some(Isolation { home, writes }),
        scripted_model: context.scripted_model.clone(),
        dir: root.to_owned(),
        ..Options::default()
    })
}

/// The canonical root, the guard for its calls, and for a job that writes, the lock on its worktree.
async fn admit(
    job: &JobContext,
    phase: &PhaseContext,
    arguments: &Arguments,
) -> Result<(PathBuf, Guard, Option<File>), String> {
    let (context, worker, project) =
        (&job.context, &phase.instance.workflow.tool_settings.worker, phase.workspace.project());
    let root = project.join(arguments.root.clone().unwrap_or_default());
    let root = root
        .canonicalize()
        .ok()
        .filter(|root| root.is_dir())
        .ok_or_else(|| format!("{} is not a directory", root.display()))?;
    let allowed = match &worker.roots {
        Some(roots) => roots.iter().map(|dir| locate_in_checkout(&phase.workspace, dir)).collect(),
        None => vec![project.to_owned()],
    };
    let allowed = Vec::from_iter(allowed.iter().filter_map(|dir| dir.canonicalize().ok()));
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    misplaced(&root, &allowed, home.as_deref()).map_or(Ok(()), Err)?;
    if arguments.prompt.trim().is_empty() {
        return Err("the prompt is empty".to_owned());
    } else if arguments.sandbox == Access::ReadOnly {
        return Ok((root, context.guard(&phase.workspace), None));
    } else if !worker.write {
        return Err("the worker may only read: the workflow has not set `codex_worker.write`".to_owned());
    } else if !phase.instance.writes() {
        return Err("the worker may only read: this phase has `writes = false`".to_owned());
    }
    let advice = "make one: git worktree add --detach DIR";
    let tree = Workspace::discover(&root).await.ok().filter(|tree| tree.root() == root && tree.is_linked());
    let tree = tree.ok_or_else(|| format!("the root is not the top of a linked worktree; {advice}"))?;
    let name = format!("worker.{:.16}", Digest::of(root.as_os_str().as_encoded_bytes()));
    let lock =
        workspace::try_lock_file(&context.workspace.lock_file(&name)).map_err(|error| error.to_string())?;
    let lock = lock.ok_or("another job is writing in that worktree")?;
    if tree.current_branch().await.is_some() {
        return Err(format!("the worktree is on a branch; {advice}"));
    }
    match tree.uncommitted().await.map_err(|error| error.to_string())?.as_slice() {
        [] => Ok((root, context.guard(&tree.in_project(phase.workspace.relative_project())), Some(lock))),
        paths => Err(format!("the worktree is not clean: {}", text::some_of(paths, 10))),
    }
}

/// Says why the job has failed, if it has.
async fn follow(
    job: &JobContext,
    guard: &Guard,
    session: &mut Session,
    record: &mut Job,
    mut cut_off: Pin<&mut impl Future<Output = String>>,
) -> Result<Option<String>, HarnessError> {
    let (context, limits) = (&job.context, &job.context.workflow.limits);
    // Why it is being stopped, and when to give up on that. Codex tells what a response cost only once its commands have ended.
    let mut stopping: Option<(String, Instant)> = None;
    let clean = |text: &str, length| text::clip(&context.secrets.redact(text), length);
    let own = |call: Call| Call { subagent: Some("codex".to_owned()), ..call };
    let mut may_spend = true;
    loop {
        let next = session.next(limits.idle_timeout);
        let output = match &stopping {
            Some((_, deadline)) => {
                timeout_at(*deadline, next).await.unwrap_or(Output::Ended(TurnOutcome::Stopped))
            }
            None => tokio::select! {
                output = next => output,
                why = &mut cut_off => {
                    stopping = Some((why, Instant::now() + INTERRUPT_GRACE));
                    session.interrupt();
                    continue;
                }
            },
        };
        match output {
            Output::Tool(ToolStep::Wanted(ticket, tool_use)) => {
                let (denial, detail) =
                    (guard.denial(&tool_use.action), clean(&tool_use.detail, COMMAND_CHARACTERS));
                if matches!(tool_use.action, Action::Command(_)) && record.commands.len() < MAX_COMMANDS {
                    record.commands.push(detail.clone());
                }
                job.record(Event::Tool(ToolEvent::Started {
                    call: own(tool_use.call),
                    detail,
                    denial: denial.clone(),
                }))
                .await?;
                session.answer(ticket, denial.map_or(Answer::Allow { time_limit: None }, Answer::Deny));
            }
            Output::Tool(ToolStep::Ended(ticket, tool_use, result)) => {
                let agent::ToolResult { failed, exit_code, duration_ms, .. } = *result;
                job.record(Event::Tool(ToolEvent::Ended {
                    call: own(tool_use.call),
                    failed,
                    exit_code,
                    duration_ms,
                }))
                .await?;
                session.answer(ticket, Answer::Proceed { time_limit: None });
            }
            Output::Spent { usage, .. } => {
                record.tokens += usage.total().tokens;
                may_spend = job
                    .record(Event::Spend(SpendEvent::Spent { usage, meter: None, is_estimate: false }))
                    .await?
                    .may_spend;
            }
            Output::Checkpoint(ticket) => {
                session.answer(
                    ticket,
                    if may_spend { Answer::Proceed { time_limit: None } } else { Answer::Halt },
                );
            }
            Output::Ended(TurnOutcome::Finished { last_message, .. }) => {
                record.final_message = clean(&last_message, MAX_MESSAGE_CHARACTERS);
                return Ok(None);
            }
            Output::Ended(TurnOutcome::Stopped) => {
                return Ok(Some(stopping.map_or("the run's budget is used up".to_owned(), |(why, _)| why)));
            }
            Output::Ended(TurnOutcome::Faulted(fault)) => return Ok(Some(fault.detail)),
            _ => {}
        }
    }
}
