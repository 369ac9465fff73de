//! The jobs that judge a tree: an attempt's checks, with the final checks that go along, and the last look.

use std::collections::BTreeMap;

use super::context::JobContext;
use super::prompt;
use super::read_only::ReadOnlyGuard;
use super::results::{unless_stopped, with_log};
use super::sessions::Sessions;
use crate::checks::Tests;
use crate::engine::{self, Base, BaselineResult, CheckEvent, CheckPlan, CheckScope, Event, Run, RunEvent};
use crate::environment::PhaseContext;
use crate::error::HarnessError;
use crate::facts::{CheckResult, Digest, Tree};
use crate::runner::context::RunContext;
use crate::system::Doing;
use crate::verify::{self, Baseline, Comparing, Excuses, OnChange, PlannedCheck};
use crate::workflow::Instance;
use crate::{evidence, store, text};

const HIDDEN_NAMED: usize = 50;

/// The engine's plan for the checks, with the phases and the working tree that it is about.
#[derive(Clone)]
pub struct Plan {
    pub due: CheckPlan,
    pub read_only: ReadOnlyGuard,
    /// The phase whose own checks run. `None` if only final checks do.
    own: Option<PhaseContext>,
    checks: Vec<PlannedCheck>,
}

impl Plan {
    pub fn new(job: &JobContext, run: &Run) -> Result<Self, minijinja::Error> {
        let (due, read_only) = (run.check_plan(job.node), ReadOnlyGuard::of(job, run, job.node));
        // A final check that goes along runs in this tree, wherever its own phase has worked.
        let context_of = |node| {
            job.context
                .phase_context(run, node)
                .map(|phase| PhaseContext { workspace: read_only.workspace.clone(), ..phase })
        };
        let own = due.own.map(context_of).transpose()?;
        let mut checks = Vec::from_iter(own.iter().flat_map(PlannedCheck::all_of));
        for (owner, passed_on) in due.carried.iter().cloned() {
            checks.extend(PlannedCheck::carried_from(&context_of(owner)?, passed_on));
        }
        Ok(Self { due, read_only, own, checks })
    }
}

/// Judges the tree as it is. The results hold for the tree that the event names, and for no other.
pub async fn run(job: JobContext, plan: Plan) -> Result<Option<Event>, HarnessError> {
    let (context, workspace) = (&job.context, &plan.read_only.workspace);
    workspace.link_evidence(&context.parameters.run_id, &context.evidence_dir())?;
    let (before, mut was_put_back) = plan.read_only.restore_forbidden_changes(&job, None).await?;
    let (mut results, mut tree) = (Vec::new(), before.clone());
    if plan.due.scope != CheckScope::Nothing {
        let Some(judged) = unless_stopped(judge(&job, &plan, tree, true).await)? else { return Ok(None) };
        (results, tree) = judged;
    }
    // The checks have run the agent's code, which may have written to a read-only path.
    let needs_another_look = was_put_back || tree != before || plan.read_only.trees.frozen.is_some();
    if needs_another_look && results.iter().any(|result| result.output.is_some()) {
        (tree, was_put_back) = plan.read_only.restore_forbidden_changes(&job, Some(tree)).await?;
        for result in results.iter_mut().filter(|result| was_put_back && result.output.is_some()) {
            result.fail_if_passed(
                "the checks changed a read-only path, which has been put back, so their results do not count",
            );
        }
    }
    let has_final_checks = plan.own.as_ref().is_some_and(|own| own.instance.final_checks().next().is_some())
        || results.iter().any(|result| result.carried_from.is_some());
    let keep_tree = async {
        Ok::<_, HarnessError>(
            workspace.save_tree_ref(&context.parameters.run_id, &plan.due.tree_name, &tree).await?,
        )
    };
    let find_hidden = async {
        let Some(start) = plan.due.start.as_ref().filter(|_| has_final_checks) else { return Ok(false) };
        Ok(!hidden(context, start, &tree).await?.is_empty())
    };
    let save_files_and_diff = async {
        let Some((own, base)) = plan.own.as_ref().zip(plan.read_only.trees.base.as_ref()) else {
            return Ok(Default::default());
        };
        let patch = workspace.patch(base, &tree).await?;
        let diff = (!patch.is_empty()).then(|| context.store(&patch)).transpose()?;
        Ok((save_files(&job, &own.instance).await?, diff))
    };
    let ((), saw_hidden, (files, diff)) = tokio::try_join!(keep_tree, find_hidden, save_files_and_diff)?;
    let checked = engine::Checked { results, tree, is_recheck: plan.own.is_none(), files, diff, saw_hidden };
    Ok(Some(Event::Check(CheckEvent::AllEnded(Box::new(checked)))))
}

/// What the checks would say now, for the agent's `check` tool. It decides nothing.
pub async fn preview(job: JobContext, plan: Plan) -> Result<Option<Vec<CheckResult>>, HarnessError> {
    let tree = plan.read_only.workspace.snapshot().await?;
    let results = unless_stopped(judge(&job, &plan, tree, false).await)?.map(|(results, _)| results);
    // The checks at the end of the turn may pass at once, and would then know nothing of it.
    for flaky in results.iter().flatten().filter(|result| result.flaky) {
        job.record(Event::warning(flaky.cautions().swap_remove(0))).await?;
    }
    Ok(results)
}

/// In words for the agent, the `observed` checks that would fail now.
pub async fn missing_observations(
    job: &JobContext,
    phase: &PhaseContext,
    plan: &Plan,
) -> Result<Option<String>, HarnessError> {
    if phase.observed_checks().map_err(verify::Error::from)?.is_empty() {
        return Ok(None);
    }
    let tree = plan.read_only.workspace.snapshot().await?;
    let results = check_observations(job, phase, &plan.due, &tree, false).await?;
    Ok(prompt::missing_observations(&results))
}

async fn check_observations(
    job: &JobContext,
    phase: &PhaseContext,
    due: &CheckPlan,
    tree: &Tree,
    were_checks_killed: bool,
) -> Result<Vec<CheckResult>, HarnessError> {
    let (red_tests, excuses) = (&due.red_tests(), &excuses_of(due));
    let seen = verify::Observed { observations: &due.observations, were_checks_killed, red_tests, excuses };
    Ok(verify::check_observations(&job.context, phase, &seen, tree).await?)
}

fn excuses_of(due: &CheckPlan) -> Excuses {
    Excuses { explanations: due.explanations.clone(), accepted: due.accepted.clone(), accepts_all: false }
}

/// The results of the workflow's checks and of autopilot's own, and the tree that they are for.
async fn judge(
    job: &JobContext,
    plan: &Plan,
    tree: Tree,
    decides: bool,
) -> Result<(Vec<CheckResult>, Tree), HarnessError> {
    let (due, workspace) = (&plan.due, &plan.read_only.workspace);
    let observed = match plan.own.as_ref().filter(|_| due.scope == CheckScope::All) {
        Some(own) => check_observations(job, own, due, &tree, due.was_interrupted).await?,
        None => Vec::new(),
    };
    let (mut results, tree) = run_declared_checks(job, plan, &tree, decides).await?;
    results.extend(observed);
    if plan.read_only.trees.frozen.is_none() {
        let Base { head, tree: before } = &due.before_the_work;
        results.extend(
            verify::check_new_files(&job.context, workspace, head.as_ref(), before, &tree, job).await?,
        );
    }
    if let Some(conflicts) = &due.conflicts {
        let (result, untouched) =
            verify::check_conflicts(workspace, conflicts, &tree, due.accepts_untouched_conflicts).await?;
        if result.passed && !untouched.is_empty() {
            let paths = text::some_of(&untouched, 10);
            let text =
                format!("these files had merge conflicts, and only one side of each was kept: {paths}");
            job.record(Event::warning(text)).await?;
        }
        results.push(result);
    }
    Ok((results, tree))
}

async fn run_declared_checks(
    job: &JobContext,
    plan: &Plan,
    tree: &Tree,
    decides: bool,
) -> Result<(Vec<CheckResult>, Tree), HarnessError> {
    let (context, ReadOnlyGuard { workspace, trees }) = (&job.context, &plan.read_only);
    let runs_commands = plan.checks.iter().any(|planned| planned.check().as_run().is_some());
    let baselines = if runs_commands { baselines(context, &plan.due)? } else { Vec::new() };
    let (guard, is_reader) = (context.guard(workspace), trees.frozen.is_some());
    let request = verify::Request {
        checks: &plan.checks,
        workspace,
        tree,
        base: &plan.due.before_the_work.tree,
        comparing: Comparing::WithRecorded(&baselines),
        claim: None,
        excuses: excuses_of(&plan.due),
        proven_trees: &plan.due.proven_trees,
        finds_unproven_hunks: decides && plan.due.start.is_some(),
        memory: plan.due.start.is_some().then_some(&job.memory),
        is_scratch: false,
        // In a tree that may not change, a change is put back and not checked once more.
        on_change: if is_reader { OnChange::Report } else { OnChange::RunAgain },
        is_protected: &|path| trees.base.is_some() && guard.protection(path).is_some(),
        // Readers run their checks side by side, and each would find the files of the others.
        is_shared: !is_reader || plan.checks.iter().any(|planned| planned.check().is_final),
        earlier_failures: &plan.due.earlier_failures,
        denials: &plan.due.denials,
    };
    let _beside_other_readers = if is_reader { Some(context.shared_checks.read().await) } else { None };
    let verdict = verify::run_checks(context, &request, job).await?;
    // A result that rests on what no tree shows must not be taken for another's.
    let remembers = !job.memory.borrow().is_empty();
    if let Some(start) = plan.due.start.as_ref().filter(|_| remembers && runs_commands)
        && !hidden(context, start, &verdict.tree).await?.is_empty()
    {
        job.memory.borrow_mut().forget();
    }
    for caution in verdict.cautions {
        job.record(Event::warning(caution)).await?;
    }
    let mut results = Vec::new();
    for (planned, mut checked) in verdict.checks {
        // Tests that had to fail are noted, or else the cheapest way from red to green would be to delete them.
        let is_red = checked.result.passed && planned.check().as_run().is_some_and(|run| run.fails);
        if let Some(tests) = checked.tests.as_ref().filter(|_| is_red) {
            checked.result.pinned = Some(context.store_tests(tests)?);
        }
        results.push(with_log(context, checked)?);
    }
    Ok((results, verdict.tree))
}

/// Read-only paths are compared only if something that an agent left running could have changed them since the last checks.
pub async fn close_sessions(
    job: JobContext,
    sessions: Sessions,
    start: Tree,
    read_only: ReadOnlyGuard,
) -> Result<Option<Event>, HarnessError> {
    sessions.close().await;
    job.context.stop_services(None).await;
    let (tree, _) = read_only.restore_forbidden_changes(&job, None).await?;
    Ok(Some(Event::Run(RunEvent::Settled { hidden: hidden(&job.context, &start, &tree).await?, tree })))
}

/// An attempt that is stopped half way leaves no read-only path changed, and no secret in its files.
pub async fn clean_up_unchecked_attempt(
    job: JobContext,
    instance: Instance,
    read_only: ReadOnlyGuard,
) -> Result<Option<Event>, HarnessError> {
    read_only.restore_forbidden_changes(&job, None).await?;
    save_files(&job, &instance).await.map(|_| None)
}

async fn hidden(context: &RunContext, start: &Tree, tree: &Tree) -> Result<Vec<String>, HarnessError> {
    let rules = store::ignore_rules(&context.run_dir());
    let mut hidden = context.workspace.hidden(Some((&rules, start)), tree).await?;
    hidden.truncate(HIDDEN_NAMED);
    Ok(hidden)
}

fn baselines(context: &RunContext, plan: &CheckPlan) -> Result<Vec<Baseline>, HarnessError> {
    let read = |digest| {
        Ok::<Tests, HarnessError>(
            serde_json::from_slice(&context.blobs().get(digest)?)
                .doing("read the run's stored list of tests")?,
        )
    };
    let mut baselines: Vec<Baseline> = Vec::new();
    for (is_pinned, results) in [(false, &plan.baselines), (true, &plan.pinned)] {
        for (BaselineResult { command, tests, failed, .. }, tree) in results {
            let mut tests = tests.as_ref().map(read).transpose()?;
            // A pinned list may hold tests that commits from outside have since removed from the baseline.
            let present = baselines.iter().find(|it| it.command == *command).and_then(|it| it.tests.as_ref());
            if let Some((tests, present)) = tests.as_mut().zip(present) {
                let earlier = plan.earlier_baselines.iter().filter(|it| it.command == *command);
                for earlier in earlier.filter_map(|it| it.tests.as_ref()) {
                    tests.drop_removed(&read(earlier)?, present);
                }
            }
            baselines.push(Baseline {
                command: command.clone(),
                tests,
                has_failed: *failed,
                tree: tree.clone(),
                is_pinned,
            });
        }
    }
    Ok(baselines)
}

async fn save_files(job: &JobContext, instance: &Instance) -> Result<BTreeMap<String, Digest>, HarnessError> {
    let context = &job.context;
    let saved = evidence::save_files(&context.phase_dir(instance), &context.blobs(), &context.secrets)?;
    if !saved.left_out.is_empty() {
        let text = format!(
            "these files in the phase's directory are too large or too many to save, so secrets in them are \
             not redacted and they can't be restored: {}",
            text::some_of(&saved.left_out, 5)
        );
        job.record(Event::warning(text)).await?;
    }
    Ok(saved.files)
}
