//! The start and the end of the work: the baseline before it, and after it the description of what is handed over.

use super::checking::{self, unless_stopped};
use super::job::Desk;
use super::setting::Setting;
use super::{Trouble, host};
use crate::engine::{BaselineResult, Event, Handover};
use crate::facts::Tree;

const BY_PRODUCTS_NAMED: usize = 50;

/// Runs the final checks only to learn which tests there are: once before any agent has run, and again on the new
/// base whenever that has `moved`.
pub async fn baseline(desk: Desk, moved: Option<Tree>) -> Result<Option<Event>, Trouble> {
    let setting = &desk.setting;
    let before = setting.workspace.snapshot().await?;
    if let Some(base) = moved.filter(|base| *base != before) {
        let (_scratch, copy) = setting.scratch_copy(&before, &base).await?;
        let results = unless_stopped(list_tests(&desk, &copy, &base).await)?;
        return Ok(results.map(|results| Event::BaselineEnded { results, tree: base }));
    }
    let results = unless_stopped(list_tests(&desk, setting, &before).await);
    desk.restore_user_work().await?;
    let (tree, _) = setting.workspace.snapshot_after_checks(&before, true, |_| false).await?;
    setting.workspace.keep(&setting.order.run_id, "_baseline", &tree).await?;
    Ok(results?.map(|results| Event::BaselineEnded { results, tree }))
}

/// `place` is where the checks run, and `tree` is what it holds.
async fn list_tests(desk: &Desk, place: &Setting, tree: &Tree) -> Result<Vec<BaselineResult>, Trouble> {
    let mut results = Vec::new();
    for it in place.baseline_checks()? {
        desk.record(Event::CheckStarted { name: it.check().name.clone() }).await?;
        let Some(checked) = place.check(&it.seat, it.check(), tree, &[], &[]).await? else { continue };
        desk.warn_of_refused(&checked.refused).await?;
        checking::refuse_if_full(place, &checked.result)?;
        results.push(BaselineResult {
            check: checked.result.name.clone(),
            command: checked.result.command.clone().unwrap_or_default(),
            summary: checked
                .tests
                .as_ref()
                .map_or_else(|| "its output names no tests".to_owned(), |tests| tests.summary()),
            gap: checked.gap_as_baseline(),
            tests: checked.tests.as_ref().map(|tests| desk.setting.store_tests(tests)).transpose()?,
        });
    }
    Ok(results)
}

/// What a reader needs to know of `tree`, and can't work out without the repository.
pub async fn describe(setting: &Setting, start: &Tree, tree: &Tree) -> Result<Handover, Trouble> {
    let workspace = &setting.workspace;
    workspace.keep(&setting.order.run_id, "_end", tree).await?;
    let listings = workspace.listings(tree).await?;
    let by_products = workspace
        .by_products(tree)
        .await?
        .into_iter()
        .filter(|path| !host::is_session_file(setting, path.as_ref()))
        .take(BY_PRODUCTS_NAMED)
        .collect();
    Ok(Handover {
        tree: tree.clone(),
        changes: setting.changes(start, tree).await?,
        by_products,
        listing: Some(setting.store(listings.full.as_bytes())?),
        short_listing: listings.short,
    })
}
