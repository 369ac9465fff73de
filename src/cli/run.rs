//! `run` and `resume`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::out::{self, BOLD, DIM, PLAIN, styled};
use super::progress::Progress;
use super::summary::{self, Place};
use super::{Exit, actions, args, cluster, here};
use crate::cluster::Mirror;
use crate::document::Document;
use crate::engine::{Pilot, Reason, Status};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::process::Launch;
use crate::runner::{self, NewRun, Plan, RehearsalCopy, ResumeRequest, Runner, Update};
use crate::system::Doing;
use crate::workflow::Source;
use crate::workspace::Workspace;
use crate::{background, store, text};

pub async fn run(args: args::Run) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let request = NewRun {
        id: args.run_id,
        goal: goal(args.goal, args.goal_file.as_deref())?,
        inputs: args.choice.set.into_iter().collect(),
        labels: args.label.into_iter().collect(),
        model: args.model,
        budget: args.budget_usd,
        allow_dirty: args.allow_dirty,
        worktree: args.worktree,
        pilot: args.items.into(),
        continues: args.continues,
        script: args.rehearse.as_deref().map(document).transpose()?,
        agents: args.choice.roots.into(),
        ..NewRun::of(runner::load_changed(
            args.choice.workflow.as_deref(),
            checkout.project(),
            None,
            args.choice.driving.into(),
        )?)
    };
    if args.dry_run {
        return Ok(show_plan(&runner::dry_run(checkout, &request)?, args.json));
    }
    if let Some(cluster) = args.cluster_args.cluster() {
        let mirror = Mirror::on(cluster, &checkout, &request.id.clone().unwrap_or_else(runner::sortable_id))?;
        let known = mirror.start(&NewRun { worktree: true, ..request }).await?;
        return cluster::follow(mirror, known, args.json, args.detach).await;
    }
    if request.script.is_none() || args.in_place {
        return carry_out(runner::start(checkout.clone(), request), &checkout, args.json, args.detach).await;
    }

    if args.detach {
        return Err(RequestError::Usage(
            "--detach can't be used with a rehearsal on a throw-away copy, since nobody could watch it\n  add --in-place".to_owned(),
        ));
    }
    let mut copy = None;
    let begin = async {
        let (throwaway, runner) = RehearsalCopy::start(&checkout, request).await?;
        copy = Some(throwaway);
        Ok(runner)
    };
    let Some((report, copy)) = drive(begin, Audience::Person).await?.zip(copy) else {
        return Ok(Exit::Sigint);
    };
    let kept = copy.end(&report)?;
    Ok(conclude(&report, &Place { evidence: kept, worktree: None, is_thrown_away: true }, args.json))
}

pub async fn resume(args: args::Resume) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find(args.id.or(args.run_id), &args.cluster_args).await?;
    let origin = args
        .reload
        .then(|| args.workflow.map_or_else(|| store::workflow_origin(&checkout, &id), Ok))
        .transpose()?;
    let pilot = Some(Pilot::from(args.items)).filter(|pilot| args.all_items || *pilot != Pilot::default());
    let edited = |name: &String| {
        let Source { task, driver, .. } = store::source(&checkout, &id)?;
        runner::load_changed(Some(&out::near(name.as_ref())), checkout.project(), task, driver)
    };
    let resume_request = || {
        Ok(ResumeRequest {
            budget: args.budget_usd,
            note: args.note.clone(),
            from: args.from.clone(),
            published: args.published,
            allow_dirty: args.allow_dirty,
            pilot: pilot.clone(),
            give_up: args.give_up.clone(),
            inputs: args.set.iter().cloned().collect(),
            edited: origin.as_ref().map(edited).transpose()?,
            ..ResumeRequest::default()
        })
    };
    if let Some(mirror) = Mirror::of(&checkout, &id)? {
        let known = mirror.resume(resume_request).await?;
        return cluster::follow(mirror, known, args.json, args.detach).await;
    }
    carry_out(
        runner::resume(checkout.clone(), id.clone(), resume_request()?),
        &checkout,
        args.json,
        args.detach,
    )
    .await
}

pub fn document(path: &Path) -> Result<Document, RequestError> {
    let text = text::read(path).map_err(|error| RequestError::unreadable(path.display(), &error))?;
    Ok(Document::new(&path.to_string_lossy(), &text))
}

fn goal(typed: Option<String>, file: Option<&Path>) -> Result<String, RequestError> {
    let goal = match file {
        Some(path) if path == Path::new("-") => {
            text::read_from(io::stdin()).map_err(|error| RequestError::unreadable("stdin", &error))?
        }
        Some(path) => document(path)?.text.to_string(),
        None => typed.unwrap_or_default(),
    };
    Ok(goal.trim().to_owned())
}

pub async fn carry_out(
    begin: impl Future<Output = Result<Runner, RequestError>>,
    checkout: &Workspace,
    json: bool,
    is_detached: bool,
) -> Result<Exit, RequestError> {
    let audience = if is_detached { Audience::Starter(checkout) } else { Audience::Person };
    let Some(report) = drive(begin, audience).await? else { return Ok(Exit::Sigint) };
    Ok(conclude(&report, &Place::of(checkout, &report), json))
}

pub fn conclude(report: &Report, place: &Place, json: bool) -> Exit {
    let lines = summary::closing(report, place);
    if json {
        lines.iter().for_each(out::Styled::to_stderr);
        out::json(report);
    } else {
        lines.iter().for_each(out::Styled::to_stdout);
    }
    if report.reason.is_some() {
        actions::annotate(
            "error",
            None,
            &format!("{}: {}", report.headline(), report.explanation().unwrap_or_default()),
        );
    }
    actions::summarise(&crate::evidence::markdown(report));
    report.into()
}

#[derive(Clone, Copy)]
pub enum Audience<'a> {
    Person,
    /// The same, and what the model writes goes to stdout.
    Reader,
    /// The process that has detached this one, and waits to hear that the run has begun.
    Starter(&'a Workspace),
}

/// `None` if Ctrl-C came before there was a run.
pub async fn drive(
    begin: impl Future<Output = Result<Runner, RequestError>>,
    audience: Audience<'_>,
) -> Result<Option<Report>, RequestError> {
    let mut interrupts = signal(SignalKind::interrupt()).doing("listen for signals")?;
    // Left alone, a write past `ulimit -f` would kill us, where it should end the run as a full disk does.
    let _oversize = signal(SignalKind::from_raw(nix::libc::SIGXFSZ)).doing("listen for signals")?;
    let runner = tokio::select! {
        runner = begin => runner?,
        _ = interrupts.recv() => return Ok(None),
    };
    let mut progress = Progress::begin(&runner, matches!(audience, Audience::Reader));
    let mut unannounced = if let Audience::Starter(checkout) = audience { Some(checkout) } else { None };
    let stop = stop_signal(interrupts, signal(SignalKind::terminate()).doing("listen for signals")?);
    let mut observer = |update: Update<'_>| {
        if let Update::Record(_, report) = update
            && let Some(checkout) = unannounced.take_if(|_| report.status == Status::Running)
        {
            background::announce(&background::log_file(checkout, &report.run_id), &report.run_id.0);
        }
        progress.show(update);
    };
    let report = runner.drive(&mut observer, stop).await;
    progress.end();
    Ok(Some(report))
}

/// For a command that waits between runs. It listens from now on, so that no signal is missed.
pub fn next_signal() -> Result<impl Future<Output = Reason>, RequestError> {
    let [interrupts, terminations] = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(|kind| signal(kind).doing("listen for signals"));
    Ok(stop_signal(interrupts?, terminations?))
}

async fn stop_signal(mut interrupts: Signal, mut terminations: Signal) -> Reason {
    let reason = tokio::select! {
        _ = interrupts.recv() => Reason::Sigint,
        _ = terminations.recv() => Reason::Sigterm,
    };
    // A second Ctrl-C does not wait. The guardians clean up, and the journal is as good as after any crash.
    tokio::spawn(async move {
        interrupts.recv().await;
        std::process::exit(Exit::Sigint as i32);
    });
    reason
}

fn show_plan(plan: &Plan, json: bool) -> Exit {
    let lossy = |text: &std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut launches: Vec<(Vec<&str>, &Launch)> = Vec::new();
    for (phase, launch) in plan.phases.iter().filter_map(|(phase, launch)| Some((phase, launch.as_ref()?))) {
        match launches.iter_mut().find(|(_, known)| *known == launch) {
            Some((phases, _)) => phases.push(phase),
            None => launches.push((vec![phase], launch)),
        }
    }
    let phases: Vec<&str> = plan.phases.iter().map(|(phase, _)| phase.as_str()).collect();
    if json {
        let launches = launches.iter().map(|(phases, Launch { program, args, env, dir, .. })| {
            let env: BTreeMap<_, _> = env.iter().map(|(name, value)| (name, value.as_ref().map(lossy))).collect();
            json!({ "phases": phases, "program": lossy(program), "args": Vec::from_iter(args.iter().map(lossy)), "env": env, "dir": dir.to_string_lossy() })
        });
        out::json(
            &json!({ "schema": 1, "phases": phases, "inputs": plan.inputs, "launches": Vec::from_iter(launches) }),
        );
        return Exit::Success;
    }
    styled(BOLD, "phases: ").and(PLAIN, phases.join(", ")).to_stdout();
    for (name, value) in plan.inputs.iter().filter(|(_, value)| !value.is_empty()) {
        styled(BOLD, format!("{name}: ")).and(PLAIN, value).to_stdout();
    }
    for (phases, Launch { program, args, env, dir, .. }) in launches {
        styled(BOLD, format!("\nagent for {}", phases.join(", "))).to_stdout();
        styled(DIM, "  directory\n").and(PLAIN, format!("    {}", dir.display())).to_stdout();
        styled(DIM, "  command\n").and(PLAIN, format!("    {}", lossy(program))).to_stdout();
        for argument in args {
            out::result(&format!("    {}", lossy(argument)));
        }
        styled(DIM, "  environment, in addition to the current one").to_stdout();
        for (name, value) in env {
            out::result(
                &value.as_ref().map_or_else(
                    || format!("    unset {name}"),
                    |value| format!("    {name}={}", lossy(value)),
                ),
            );
        }
    }
    Exit::Success
}
