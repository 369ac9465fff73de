//! Commits the work to the run's branch as its user would: through the repository's hooks, and signed if they sign.

use std::fs;
use std::path::Path;

use super::context::JobContext;
use super::read_only::ReadOnlyGuard;
use super::results::{unless_stopped, with_log};
use super::{handover, pull_request};
use crate::checks::{Checked, CommandCheck};
use crate::disk::{self, At};
use crate::engine::{Base, CheckEvent, CommitEvent, Event, GIT_HOOKS, NextCommit};
use crate::error::HarnessError;
use crate::evidence::{self, Description, Evidence, Report};
use crate::facts::{ReadOnlyTrees, Tree};
use crate::runner::context::RunContext;
use crate::system::Doing;
use crate::workflow::Check;
use crate::workspace::{AFTER_COMMIT, BEFORE_COMMIT, HookRepository, Parents};
use crate::{journal, text};

/// Commits `tree` with its evidence as it stands, unless a hook refuses that.
pub async fn publish(
    job: JobContext,
    (base, next_commit): (Base, Option<NextCommit>),
    tree: Tree,
    verified: bool,
) -> Result<Option<Event>, HarnessError> {
    let (context, workspace) = (&job.context, &job.context.workspace);
    let id = &context.parameters.run_id;
    let start = match &base.head {
        Some(head) => workspace.commit_named(&head.0).await,
        None => None,
    };
    if let Some(head) = base.head.as_ref().filter(|_| start.is_none()) {
        let text = format!(
            "the run started on commit {head:.10}, which is not in this repository, so the run's branch has \
             no history; to apply the work: autopilot diff {id} | git apply"
        );
        job.record(Event::warning(text)).await?;
    }
    let users_tips = job.user_work.lock().await.users_other_tips();
    let (branch, merged_tip) = (&context.branch, next_commit.as_ref().and_then(|next| next.tip.as_ref()));
    let tip = workspace.tip_to_build_on(branch, merged_tip).await?;
    let parents = match next_commit.filter(|next| next.tip == tip || tip.is_none()) {
        Some(next) => Parents { tip, all: next.parents, newer_base: None },
        None => workspace.parents(tip, start.as_ref(), &users_tips).await?,
    };
    let staged = workspace.with_evidence_of(&tree, &parents).await?;
    // What came with a newer base is not the run's change.
    let before = match &parents.newer_base {
        Some(commit) => workspace.tree_of(commit).await?,
        None => base.tree,
    };
    let handover = handover::describe(context, &before, &tree).await?;

    let mut report = report_without_secrets(context)?;
    report.hand_over(&handover);
    let description = Description::of_next_commit(&report).in_form_of(&context.workflow.delivery, &report)?;
    let mut message = description.commit_message(&report, verified);
    let mut hooks = None;
    if workspace.has_commit_hooks().await? {
        let repository = workspace.hook_repository(branch, &parents, &staged, &message).await?;
        let Some(answer) = unless_stopped(ask_hooks(&job, &repository, &tree, &staged).await)? else {
            return Ok(None);
        };
        match answer {
            HooksAnswer::Accepted => message = with_trailers_of(&message, repository.message().await?, &tree),
            HooksAnswer::Refused(event) => return Ok(Some(event)),
        }
        hooks = Some(repository);
    }

    job.record(Event::Commit(CommitEvent::Sealed { handover: Box::new(handover), verified })).await?;
    let evidence = write_sealed_evidence(context, verified)?;
    let commit = workspace.publish((id, branch), &parents, &staged, evidence.path(), &message).await?;
    if let Some(repository) = hooks {
        repository.move_to(&commit).await?;
        // As for git itself, what this hook says makes no difference.
        unless_stopped(run_hooks(context, &repository, AFTER_COMMIT).await)?;
    }
    Ok(Some(Event::Commit(CommitEvent::Published { branch: branch.clone(), commit })))
}

pub(super) fn report_without_secrets(context: &RunContext) -> Result<Report, HarnessError> {
    let mut report = None;
    journal::read_without(&context.secrets, &context.run_dir(), |record| Report::fold(&mut report, &record))?;
    report.ok_or(HarnessError::Unrecorded)
}

enum HooksAnswer {
    Accepted,
    /// They have failed, or changed what is to be committed. The event sends the work back.
    Refused(Event),
}

async fn ask_hooks(
    job: &JobContext,
    repository: &HookRepository,
    tree: &Tree,
    staged: &Tree,
) -> Result<HooksAnswer, HarnessError> {
    let (context, workspace) = (&job.context, &job.context.workspace);
    job.record(Event::Check(CheckEvent::Started { name: GIT_HOOKS.to_owned() })).await?;
    let checked = run_hooks(context, repository, BEFORE_COMMIT).await;
    job.restore_user_work().await?;
    let (after, changes) = workspace.snapshot_after_checks(tree, false, |_| false).await?;
    let mut checked = checked?;
    job.warn_of_refused(&checked.refused).await?;
    if !checked.result.passed {
        explain_failure(&mut checked, context, &repository.message().await?);
    }

    let mut changed = workspace.without_evidence(repository.restaged_paths(staged).await?);
    changed.extend(changes.into_iter().map(|change| change.path));
    changed.sort();
    changed.dedup();
    if !changed.is_empty() {
        let paths = text::some_paths(&changed, 10);
        let summary = if checked.result.passed {
            format!("the hooks changed {paths}")
        } else {
            format!("{}; the hooks changed {paths}", checked.result.summary)
        };
        checked.result = checked.result.failing(summary, &format!("{paths} {after}"));
    } else if checked.result.passed {
        return Ok(HooksAnswer::Accepted);
    }
    // The agent can't run them in just this way.
    checked.result.command = None;
    let read_only = ReadOnlyGuard {
        workspace: workspace.clone(),
        trees: ReadOnlyTrees { base: Some(tree.clone()), frozen: None },
    };
    let (tree, _) = read_only.restore_forbidden_changes(job, Some(after)).await?;
    Ok(HooksAnswer::Refused(Event::Commit(CommitEvent::RefusedByHooks {
        result: Box::new(with_log(context, checked)?),
        tree,
    })))
}

fn explain_failure(Checked { result, output, .. }: &mut Checked, context: &RunContext, message: &str) {
    // The `pre-commit` program prints a line for each hook, and the last line may be of one that passed.
    let failed = pattern!(r"(?m)^(.*?)\.{3,}Failed$").captures_iter(output.as_deref().unwrap_or_default());
    let names = Vec::from_iter(failed.map(|found| format!("`{}`", &found[1])));
    if !names.is_empty() {
        result.summary = format!("{} failed", text::some_of(&names, 3));
    }
    if result.exit_code == Some(127) && context.workspace.root() != context.workspace.checkout() {
        result.summary += "; the run's worktree may lack the project's dependencies, which the workflow's `setup` can install";
    }
    result.tail += &format!("\n\nThe commit's message was:\n\n{}", text::clip(message, 2000));
}

async fn run_hooks(
    context: &RunContext,
    repository: &HookRepository,
    line: &str,
) -> Result<Checked, HarnessError> {
    run_hook_command(context, repository.variables(), line).await
}

/// Hooks are confined as checks are, since the agent may have edited them.
pub(super) async fn run_hook_command(
    context: &RunContext,
    variables: impl IntoIterator<Item = (String, String)>,
    line: &str,
) -> Result<Checked, HarnessError> {
    let mut checker = context.checker(&context.phase_contexts(None)?[0]);
    checker.project = context.workspace.root().to_owned();
    checker.variables.extend(variables);
    // Hooks that npm has installed in the checkout need its programs, which a new worktree does not have.
    let programs = context.workspace.checkout_project().join("node_modules/.bin");
    let path = format!("{}:{}", std::env::var("PATH").unwrap_or_default(), programs.display());
    checker.variables.push(("PATH".to_owned(), path));
    Ok(checker
        .command(&CommandCheck::plain(GIT_HOOKS, line, Check::USUAL_TIMEOUT))
        .await
        .doing("run the git hooks")?)
}

/// The `edited` message, which must still name the tree.
fn with_trailers_of(original: &str, edited: String, tree: &Tree) -> String {
    let trailers = original.rsplit("\n\n").next().filter(|_| !edited.contains(&tree.0));
    trailers.map_or(edited.clone(), |trailers| format!("{}\n\n{trailers}", edited.trim_end()))
}

/// Writes the record as it is at the seal, and the pull request's body. Gives a directory of what is to be committed.
fn write_sealed_evidence(context: &RunContext, verified: bool) -> Result<tempfile::TempDir, HarnessError> {
    let (run_dir, sealed) = (context.run_dir(), context.sealed_dir());
    let mut report = report_without_secrets(context)?;
    report.seal(verified);
    let _ = fs::remove_dir_all(&sealed);
    Evidence::write(&sealed, &run_dir)?.finish_for_publishing(&report)?;
    evidence::redact_files(&sealed, &context.secrets)?;
    let [_, body] = pull_request::title_and_body(context, &report)?;
    disk::replace(&context.pull_request_file(), body)?;

    let (for_commit, project): (_, &Path) =
        (tempfile::tempdir_in(&run_dir).at("write", &run_dir)?, context.workspace.project());
    evidence::write_for_commit(&sealed, for_commit.path(), project, report.evidence_commit)?;
    Ok(for_commit)
}
