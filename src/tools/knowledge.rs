//! `knowledge_search`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Reply;
use crate::database::Knowledge;
use crate::secrets::Secrets;
use crate::text;
use crate::workflow::EVIDENCE_DIR;

const USUAL_RESULTS: u32 = 5;
const MAX_RESULTS: u32 = 20;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Words that the passage would hold.
    query: String,
    /// Default 5, at most 20.
    limit: Option<u32>,
}

pub fn description(folders: &[String]) -> String {
    format!(
        "Search the project's documentation and knowledge base ({}) for passages, the best first.",
        folders.join(", ")
    )
}

/// `is_stale` if the files may have changed since the index was last brought up to date.
pub fn call(
    index: &Knowledge,
    is_stale: bool,
    secrets: &Secrets,
    Arguments { query, limit }: Arguments,
) -> Reply {
    if is_stale {
        index.refresh(EVIDENCE_DIR, secrets)?;
    }
    let found = index.search(&query, limit.unwrap_or(USUAL_RESULTS).clamp(1, MAX_RESULTS));
    let passages = Vec::from_iter(found.map_err(|error| error.to_string())?.into_iter().map(|passage| {
        format!("{}:{}\n{}", passage.path, passage.line, text::clip(&secrets.redact(&passage.text), 2400))
    }));
    Ok(if passages.is_empty() {
        "No passage has any of these words.".to_owned()
    } else {
        passages.join("\n\n---\n")
    })
}
