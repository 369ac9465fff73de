//! What makes a phase more than one step: the items that it fans out over, or the workflow that it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};

use super::{PhaseId, Template, Workflow};

pub const MAX_ITEMS: usize = 10_000;
const MAX_ITEM_BYTES: usize = 4096;
/// Of a glob, or a pattern of `[policy]`.
pub(super) const MAX_PATTERN_BYTES: usize = 4096;

#[derive(Debug)]
pub struct ForEach {
    pub list: List,
    pub tolerance: Tolerance,
}

#[derive(Debug)]
pub enum List {
    Given(Vec<String>),
    /// The files of the tree that match, relative to the project.
    Glob(Template),
    Output {
        phase: PhaseId,
        name: String,
    },
    /// A command that prints one item a line.
    Run(String),
}

/// How many items may fail without failing their phase.
#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    Items(usize),
    Percent(u8),
}

impl Tolerance {
    pub fn of(self, items: usize) -> usize {
        match self {
            Self::Items(count) => count,
            Self::Percent(percent) => items * usize::from(percent) / 100,
        }
    }
}

/// Another workflow, run as a phase.
#[derive(Debug)]
pub struct Call {
    pub workflow: Arc<Workflow>,
    /// Those that are not here have their defaults.
    pub inputs: BTreeMap<String, Template>,
    pub goal: Option<Template>,
}

/// The items in their order, each once and none blank. The error says why there can be no such list.
pub fn items<T: AsRef<str>>(found: impl IntoIterator<Item = T>) -> Result<Vec<String>, String> {
    let (mut items, mut seen) = (Vec::new(), BTreeSet::new());
    for item in found {
        let item = item.as_ref();
        if item.len() > MAX_ITEM_BYTES || item.contains('\0') {
            return Err(format!("an item must be text of at most {MAX_ITEM_BYTES} bytes"));
        }
        if !item.trim().is_empty() && seen.insert(item.to_owned()) {
            items.push(item.to_owned());
        }
        if items.len() > MAX_ITEMS {
            return Err(format!("there are more than {MAX_ITEMS} items"));
        }
    }
    Ok(items)
}

pub fn glob(pattern: &str) -> Result<GlobMatcher, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let built = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
    built.map(|glob| glob.compile_matcher()).map_err(|error| error.kind().to_string())
}
