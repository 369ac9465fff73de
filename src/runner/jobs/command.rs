//! The commands of a workflow that are not checks: a phase's own, a worktree's `setup`, and what lists items.

use std::time::Duration;

use super::context::JobContext;
use super::results::{unless_stopped, with_log};
use super::services;
use crate::checks::{Checked, Checker, CommandCheck};
use crate::engine::{AttemptEvent, CommandEvent, Event, NodeId, PhaseEvent, Run};
use crate::environment::{PhaseContext, Setup};
use crate::error::HarnessError;
use crate::facts::Tree;
use crate::process::Launch;
use crate::runner::context::RunContext;
use crate::system::Doing;
use crate::workflow::{self, List, Work};
use crate::{confine, patch, text};

const SETUP_LIMIT: Duration = Duration::from_secs(1800);
const LISTING_LIMIT: Duration = Duration::from_secs(600);

pub async fn run(job: JobContext, phase: PhaseContext) -> Result<Option<Event>, HarnessError> {
    let (context, definition) = (&job.context, phase.definition());
    let Work::Command(command) = &definition.work else {
        unreachable!("the engine asks for the commands of command phases")
    };
    // Without a limit of its own, the run's is the one that ends it.
    let timeout = definition.timeout.unwrap_or(context.workflow.limits.timeout * 2);
    let mut checker = context.checker(&phase);
    // To hand the work to the outside is what such a command is for.
    checker.confinement.take_if(|_| definition.publish);
    let file = (!definition.outputs.is_empty())
        .then(tempfile::NamedTempFile::new)
        .transpose()
        .doing("create a temporary file")?;
    checker
        .variables
        .extend(file.iter().map(|it| ("AUTOPILOT_OUTPUTS".to_owned(), it.path().display().to_string())));
    if !definition.publish && unless_stopped(services::start(&job, &phase).await)?.is_none() {
        return Ok(None);
    }
    job.memory.borrow_mut().forget();
    job.record(Event::Command(CommandEvent::Started)).await?;
    let ended = checker
        .command(&CommandCheck::plain("command", command, timeout))
        .await
        .doing("run the phase's command")
        .map_err(HarnessError::from);
    let Some(checked) = unless_stopped(ended)? else { return Ok(None) };
    job.warn_of_refused(&checked.refused).await?;
    context.look_for_secrets_in(&phase.workspace).await?;
    let mut result = with_log(context, checked)?;
    if let Some(file) = file.filter(|_| result.passed) {
        match text::read(file.path())
            .map_err(|error| error.to_string())
            .and_then(|it| definition.outputs.read(&it))
        {
            Ok(outputs) => {
                job.record(Event::Attempt(AttemptEvent::OutputsGiven { outputs })).await.map(|_| ())?
            }
            Err(why) => {
                result = result
                    .failing(format!("the command wrote invalid outputs to $AUTOPILOT_OUTPUTS: {why}"), &why)
            }
        }
    }
    Ok(Some(Event::Command(CommandEvent::Ended(Box::new(result)))))
}

/// Makes a worktree that holds `tree` fit to work in. None of that is work: its new files are by-products, and the
/// files of the tree that it changes are put back.
pub async fn set_up(
    context: &RunContext,
    phase: &PhaseContext,
    setup: &Setup,
    tree: &Tree,
) -> Result<Checked, HarnessError> {
    let checker = context.checker(phase);
    let elsewhere = tempfile::tempdir().doing("create a temporary directory")?;
    let command =
        if setup.is_detected { setup.kept_to_its_worktree(elsewhere.path()) } else { setup.command.clone() };
    let check = CommandCheck::plain("setup", &command, SETUP_LIMIT);
    let mut checked = checker.command(&check).await.doing("run `setup`")?;
    checked.result.command = Some(checker.with_values(&setup.command));
    if setup.is_detected && !checked.result.passed {
        checked.result.summary +=
            &format!("; `{}` was chosen by the project's files, since no `setup` is given", setup.command);
    }
    let (after, _) = phase.workspace.snapshot_after_checks(tree, false, |_| false).await?;
    phase.workspace.overwrite(&after, tree).await?;
    Ok(checked)
}

pub fn list(
    job: JobContext,
    run: &Run,
    node: NodeId,
    phase: PhaseContext,
) -> impl Future<Output = Result<Option<Event>, HarnessError>> + use<> {
    let (known, tree, judge) =
        (run.known_items(node), run.tree_of(run.worktree_owner(node)).clone(), run.list_judge(node));
    async move {
        let Some(found) = unless_stopped(find(&job.context, &phase, known, &tree).await)? else {
            return Ok(None);
        };
        let items = found.and_then(workflow::items).and_then(|items| judge(&items).map_or(Ok(items), Err));
        if items.as_ref().is_ok_and(Vec::is_empty) {
            job.record(Event::warning("`for_each` has found no items".to_owned())).await?;
        }
        Ok(Some(match items {
            Ok(items) => Event::Phase(PhaseEvent::ItemsListed { items }),
            Err(why) => Event::step_failed("for_each", &why),
        }))
    }
}

async fn find(
    context: &RunContext,
    phase: &PhaseContext,
    known: Option<Vec<String>>,
    tree: &Tree,
) -> Result<Result<Vec<String>, String>, HarnessError> {
    match phase.definition().for_each.as_ref().map(|for_each| &for_each.list) {
        Some(List::Glob(pattern)) => {
            let files = phase.workspace.project_files(tree).await?;
            let glob = workflow::glob(&phase.render(pattern)?);
            Ok(glob.map(|glob| files.into_iter().filter(|path| glob.is_match(path)).collect()))
        }
        Some(List::Run(command)) => {
            let _beside_others = context.shared_checks.read().await;
            let lines = lines_of(context, phase, command).await;
            phase.workspace.snapshot_after_checks(tree, false, |_| false).await?;
            lines
        }
        Some(List::Given(_) | List::Output { .. }) | None => Ok(Ok(known.unwrap_or_default())),
    }
}

async fn lines_of(
    context: &RunContext,
    phase: &PhaseContext,
    command: &str,
) -> Result<Result<Vec<String>, String>, HarnessError> {
    // What it says on stderr is no item, and `head` ends a command that would print for ever.
    let (complaints, most) =
        (tempfile::NamedTempFile::new().doing("create a temporary file")?, text::MAX_FILE_BYTES + 1);
    let mut launch =
        Launch::shell(&format!("eval \"$1\" 2>\"$2\" | head -c {most}"), phase.workspace.project());
    launch.args.extend(["bash".into(), command.into(), complaints.path().into()]);
    let Checker { variables, confinement, .. } = context.checker(phase);
    let ended = context
        .spawner
        .run(&launch.set(variables).confined(confinement.clone()), LISTING_LIMIT)
        .await
        .doing("run the command that lists the items")?;
    let said = || text::tail(&context.secrets.redact(&text::read(complaints.path()).unwrap_or_default()), 3);
    Ok(match (text::read_from(ended.output.as_bytes()), ended.exit_code) {
        (Err(error), _) => Err(format!("the list can't be read: {error}")),
        (_, None) => Err(format!("timed out after {}", text::duration(LISTING_LIMIT))),
        (Ok(lines), Some(0)) => lines.lines().map(|line| patch::unquoted(line.trim())).collect(),
        (_, Some(code)) => {
            let refused = confinement.iter().flat_map(|it| it.refused_in(&said(), phase.workspace.project()));
            let why = refused.map(|path| confine::refusal_message(&path)).next().unwrap_or_else(said);
            Err(format!("exit {code}: {}", text::one_line(&why, 500)).trim_end_matches([':', ' ']).into())
        }
    })
}
