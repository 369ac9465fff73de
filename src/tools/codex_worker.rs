//! `codex_run`: what a job for the Codex worker is, and where one may be done.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::Effort;
use crate::facts::SessionId;
use crate::workflow::Worker;

pub const DESCRIPTION: &str = "Hand a bounded job to Codex, another coding agent, and get its final message. It knows nothing \
    of this conversation, and has no network. To write, it needs a clean, detached, linked worktree: \
    `git worktree add --detach DIR`.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    pub prompt: String,
    /// The directory that it works in. Default: the project.
    pub root: Option<PathBuf>,
    #[serde(default)]
    pub sandbox: Access,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub timeout_seconds: Option<u64>,
    /// An earlier job's, to go on with. Give the same model again.
    pub thread_id: Option<SessionId>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    #[default]
    ReadOnly,
    WorkspaceWrite,
}

impl Arguments {
    /// The workflow's limit can only be lowered.
    pub fn limit(&self, worker: &Worker) -> Duration {
        let asked = self.timeout_seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs);
        asked.unwrap_or(Duration::MAX).min(worker.longest())
    }
}

/// Why no job may be done in `root`, if none may. All paths are canonical.
pub fn misplaced(root: &Path, allowed: &[PathBuf], home: Option<&Path>) -> Option<String> {
    let is_too_wide = |dir: &Path| dir.parent().is_none() || home.is_some_and(|home| home.starts_with(dir));
    if is_too_wide(root) {
        return Some("the root may not be `/`, or contain the home directory".to_owned());
    }
    let allowed = Vec::from_iter(allowed.iter().filter(|dir| !is_too_wide(dir)));
    let names = Vec::from_iter(allowed.iter().map(|dir| dir.display().to_string())).join(", ");
    (!allowed.iter().any(|dir| root.starts_with(dir)))
        .then(|| format!("{} lies under none of the allowed roots: {names}", root.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_allowlist_opens_the_filesystem_or_the_home_directory() {
        let allowed = ["/", "/home", "/home/u", "/home/u/p"].map(PathBuf::from);
        let fits = |root: &str| misplaced(Path::new(root), &allowed, Some(Path::new("/home/u"))).is_none();
        assert_eq!(["/home/u/p", "/home/u/p/x"].map(fits), [true; 2]);
        assert_eq!(["/", "/home", "/home/u", "/home/u/.ssh", "/home/u/p2", "/etc"].map(fits), [false; 6]);
    }
}
