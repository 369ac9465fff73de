//! Describes the tree that a run leaves.

use crate::engine::Handover;
use crate::error::HarnessError;
use crate::facts::Tree;
use crate::runner::context::{RunContext, host};
use crate::verify;

const BY_PRODUCTS_NAMED: usize = 50;

/// What a reader needs to know of `tree`, and can't work out without the repository.
pub async fn describe(context: &RunContext, start: &Tree, tree: &Tree) -> Result<Handover, HarnessError> {
    let workspace = &context.workspace;
    workspace.save_tree_ref(&context.parameters.run_id, "_end", tree).await?;
    let (listings, patch) = tokio::try_join!(workspace.listings(tree), workspace.patch(start, tree))?;
    let by_products = workspace
        .by_products(tree)
        .await?
        .into_iter()
        .filter(|path| !host::is_session_file(context, path.as_ref()))
        .take(BY_PRODUCTS_NAMED)
        .collect();
    Ok(Handover {
        tree: tree.clone(),
        changes: verify::describe_changes(context, start, tree).await?,
        by_products,
        listing: Some(context.store(listings.full.as_bytes())?),
        short_listing: listings.short,
        diff: (!patch.is_empty()).then(|| context.store(&patch)).transpose()?,
    })
}
