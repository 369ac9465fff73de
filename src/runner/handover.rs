//! The start and the end of the work: the baseline before it, and after it the hand-over and the published branch.

use super::checking::{self, unless_stopped};
use super::job::Desk;
use super::setting::Setting;
use super::{Trouble, store};
use crate::engine::{BaselineResult, Event, Handover, Start};
use crate::evidence::{Evidence, Report};
use crate::facts::Tree;
use crate::journal::Blobs;
use crate::{text, workspace};

const BY_PRODUCTS_NAMED: usize = 50;

/// Runs the final checks once before any agent has, only to learn which tests there are.
pub async fn baseline(desk: Desk) -> Result<Option<Event>, Trouble> {
    let setting = &desk.setting;
    let before = setting.workspace.snapshot().await?;
    let run_all = async {
        let mut results: Vec<BaselineResult> = Vec::new();
        for (phase, check, run) in setting.workflow.baseline_checks() {
            desk.record(Event::CheckStarted { name: check.name.clone() }).await?;
            let Some(checked) = setting.check(phase, check, &before, &[], &[]).await? else { continue };
            checking::refuse_if_full(setting, &checked.result)?;
            let store = |tests| {
                Blobs::new(&setting.run_dir())
                    .put_durably(serde_json::json!(tests).to_string().as_bytes(), &setting.secrets)
            };
            results.push(BaselineResult {
                check: check.name.clone(),
                command: run.command.clone(),
                summary: checked
                    .tests
                    .as_ref()
                    .map_or_else(|| "its output names no tests".to_owned(), |tests| tests.summary()),
                gap: checked.gap_as_baseline(),
                tests: checked.tests.as_ref().map(store).transpose()?,
            });
        }
        Ok(results)
    };
    let results = unless_stopped(run_all.await);
    let (tree, _) = setting.workspace.snapshot_after_checks(&before, true, |_| false).await?;
    setting.workspace.keep(&setting.order.run_id, "_baseline", &tree).await?;
    Ok(results?.map(|results| Event::BaselineEnded { results, tree }))
}

/// What a reader needs to know of `tree`, and can't work out without the repository.
pub async fn describe(setting: &Setting, start: &Tree, tree: &Tree) -> Result<Handover, Trouble> {
    let workspace = &setting.workspace;
    workspace.keep(&setting.order.run_id, "_end", tree).await?;
    let listing =
        Blobs::new(&setting.run_dir()).put(workspace.listing(tree).await?.as_bytes(), &setting.secrets)?;
    let by_products = workspace.by_products().into_iter().take(BY_PRODUCTS_NAMED).collect();
    Ok(Handover {
        tree: tree.clone(),
        changes: setting.changes(start, tree).await?,
        by_products,
        listing: Some(listing),
    })
}

/// Commits `tree`, which the engine has found verified, with its evidence as it stands.
pub async fn publish(desk: Desk, start: Start, tree: Tree) -> Result<Option<Event>, Trouble> {
    let setting = &desk.setting;
    desk.record(Event::Sealed(describe(setting, &start.tree, &tree).await?)).await?;
    let (run_dir, sealed) = (setting.run_dir(), store::sealed_dir(&setting.run_dir()));
    let mut report = Report::read(&run_dir)?.ok_or(Trouble::Unrecorded)?;
    report.seal();
    let _ = std::fs::remove_dir_all(&sealed);
    Evidence::write(&sealed, &run_dir)?.finish_for_publishing(&report)?;

    let about = start.goal.lines().next().unwrap_or(&start.workflow);
    let message = format!(
        "{}\n\nVerified by autopilot run {}, on tree {tree}.\n",
        text::one_line(about, 72),
        start.run_id
    );
    let commit =
        setting.workspace.publish(&start.run_id, start.head.as_ref(), &tree, &sealed, &message).await?;
    Ok(Some(Event::Published { branch: workspace::branch_of(&start.run_id), commit }))
}
