//! The way in from a terminal. It holds no rule about runs.

mod actions;
mod agents;
mod approval;
mod args;
mod ask;
mod authoring;
mod backlog;
mod clean;
mod cluster;
mod demo;
mod detach;
mod follow;
mod gate;
mod graph;
mod inspect;
mod land;
mod list;
mod logs;
mod out;
mod pool;
mod progress;
mod reports;
mod run;
mod serve;
mod sessions;
mod steer;
mod summary;
mod transfer;
mod undo;
mod verify;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::args::{Cli, Command};
use crate::disk::At;
use crate::engine::{Decision, Reason, Status};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::system::{block_on, current_dir};
use crate::workspace::Workspace;

/// Every exit code. They are part of the contract.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Precondition = 3,
    Stalled = 4,
    OverBudget = 5,
    Waiting = 6,
    Error = 7,
    Sigint = 130,
    Sigterm = 143,
}

impl From<&Report> for Exit {
    fn from(report: &Report) -> Self {
        report.reason.map_or(report.status.into(), Self::from)
    }
}

impl From<Reason> for Exit {
    fn from(reason: Reason) -> Self {
        if reason == Reason::Sigint { Self::Sigint } else { reason.status().into() }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Passed => Self::Success,
            Status::Failed => Self::Failed,
            Status::Stalled => Self::Stalled,
            Status::OverBudget => Self::OverBudget,
            Status::Waiting => Self::Waiting,
            Status::Error | Status::Running => Self::Error,
            Status::Interrupted => Self::Sigterm,
        }
    }
}

impl From<&RequestError> for Exit {
    fn from(refusal: &RequestError) -> Self {
        match refusal {
            RequestError::Usage(_) | RequestError::WrongValues(_) | RequestError::InvalidFile(_) => {
                Self::Usage
            }
            RequestError::Harness(trouble) if trouble.is_disk_full() => Self::Error,
            RequestError::Obstacles(_) | RequestError::Lock(_) | RequestError::Harness(_) => {
                Self::Precondition
            }
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub fn main() -> ExitCode {
    let Cli { command, trace, detached } =
        match args::command().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => cli,
            Err(mistake) if mistake.use_stderr() => mistake.exit(),
            Err(help) => {
                out::is_written(help.print());
                return unless_lost(ExitCode::SUCCESS, Exit::Error);
            }
        };
    let level = ["warn", "debug", "trace"][usize::from(trace.min(2))];
    let filter = std::env::var("RUST_LOG").map_or(format!("autopilot={level}"), |own| format!("warn,{own}"));
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(io::stderr);
    tracing_subscriber::registry().with(filter.parse::<Targets>().unwrap_or_default()).with(lines).init();
    let on_loss = if matches!(command, Command::Gate(_)) { Exit::Failed } else { Exit::Error };
    let outcome = block_on(async {
        match command {
            Command::Run(args) if args.detach && !detached => {
                detach::start(args.goal_file.is_some_and(|path| path.as_os_str() == "-"), args.json).await
            }
            Command::Resume(args) if args.detach && !detached => detach::start(false, args.json).await,
            Command::Backlog(args) if args.detach && !detached => detach::start_backlog().await,
            command => dispatch(command).await.map(ExitCode::from),
        }
    });
    let exit = outcome.unwrap_or_else(|refusal| {
        out::refusal(&refusal);
        if detached {
            crate::background::announce_refusal(&refusal);
        }
        Exit::from(&refusal).into()
    });
    unless_lost(exit, on_loss)
}

/// It is no success if the result has not reached stdout.
fn unless_lost(exit: ExitCode, on_loss: Exit) -> ExitCode {
    let Some(loss) = out::loss() else { return exit };
    out::error(&format!("cannot write to stdout: {loss}"));
    if exit == ExitCode::SUCCESS { on_loss.into() } else { exit }
}

async fn dispatch(command: Command) -> Result<Exit, RequestError> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Resume(args) => run::resume(args).await,
        Command::Backlog(args) => backlog::backlog(args).await,
        Command::Follow(args) => follow::follow(args).await,
        Command::Land(args) => land::land(args).await,
        Command::Ask(args) => ask::ask(args).await,
        Command::Agents(command) => agents::agents(command).await,
        Command::Pool(command) => pool::pool(command).await,
        Command::Mcp(roots) => {
            crate::mcp::serve(here().await?, roots.agent_root).await.map(|()| Exit::Success)
        }
        Command::Approve(awaited) => approval::decide(awaited, Decision::Approve).await,
        Command::Reject { awaited, note } => approval::decide(awaited, Decision::Reject { note }).await,
        Command::Demo { dir } => demo::demo(dir).await,
        Command::Status { id, json, cluster_args } => inspect::status(id, json, &cluster_args).await,
        Command::List(args) => list::list(args).await,
        Command::Logs(args) => logs::logs(args).await,
        Command::Send { id, text, cluster_args } => steer::send(id, text, &cluster_args).await,
        Command::Attach { id, phase } => steer::attach(id, phase).await,
        Command::Sessions(args) => sessions::sessions(args).await,
        Command::Serve(args) => serve::serve(args).await,
        Command::Stop { id, cluster_args } => steer::stop(id, &cluster_args).await,
        Command::Worker(args) => cluster::worker(args).await,
        Command::Label { id, labels } => steer::label(id, labels).await,
        Command::Gate(args) => Ok(gate::gate(args).await),
        Command::Verify(args) => verify::verify(args).await,
        Command::Report(args) => reports::report(args).await,
        Command::Diff(args) => reports::diff(args).await,
        Command::Graph(args) => graph::graph(args).await,
        Command::Undo(args) => undo::undo(args).await,
        Command::Clean(args) => clean::clean(args).await,
        Command::Export { id, output } => transfer::export(id, output).await,
        Command::Import { file } => transfer::import(&file).await,
        Command::Lint { workflow, roots } => authoring::lint(workflow.as_deref(), roots.into()).await,
        Command::Doctor(choice) => authoring::doctor(choice).await,
        Command::Init => authoring::init().await,
        Command::Schema { of } => Ok(authoring::schema(of)),
        Command::ScriptedModel { script, log } => demo::scripted_model(&script, log).await,
        Command::Man { dir } => {
            std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
                .at("write", &dir)?;
            Ok(Exit::Success)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "autopilot", &mut script);
            out::result(&String::from_utf8_lossy(&script));
            Ok(Exit::Success)
        }
    }
}

async fn here() -> Result<Workspace, RequestError> {
    Ok(Workspace::discover(&current_dir()?).await?)
}
