//! Has Python import from a worktree or a copy, and not from the user's own directory.
//!
//! An editable install (`pip install -e`) makes Python import from that directory wherever it runs. Left so, the checks
//! would judge the user's files in place of the work.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::Environment;
use super::phase::PhaseContext;
use crate::disk::{self, DiskError};
use crate::process::Launch;

pub const PYTHONPATH: &str = "PYTHONPATH";
const SITECUSTOMIZE: &str = include_str!("sitecustomize.py");
const PYTHON_LIMIT: Duration = Duration::from_secs(30);

/// What tells the script where to import from in place of where.
fn places(original: &Path, tree: &Path) -> BTreeMap<String, String> {
    let places = [("_AUTOPILOT_ORIGINAL", original), ("_AUTOPILOT_TREE", tree)];
    places.map(|(name, dir)| (name.to_owned(), dir.display().to_string())).into()
}

impl Environment {
    /// Asks Python whether it imports from the user's directory, and if so lays out the script that redirects it.
    pub async fn redirect_imports(&mut self) -> Result<(), DiskError> {
        let (original, dir) = (self.workspace.original(), self.workspace.writable_state_dir().join("python"));
        let own = original.join(self.workspace.relative_project()).join(".venv/bin/python");
        for python in [which::which("python3").ok(), own.exists().then_some(own)].into_iter().flatten() {
            let launch = Launch::new(python, ["-B", "-c", SITECUSTOMIZE], Path::new("/"));
            // A Python that does not run imports nothing.
            let answer = self.spawner.ask(&launch.set(places(original, &dir)), &[], PYTHON_LIMIT).await;
            if answer.is_ok_and(|answer| answer.stdout.ends_with(b"moved\n")) {
                disk::replace(&dir.join("sitecustomize.py"), SITECUSTOMIZE)?;
                self.redirection = Some(dir);
                break;
            }
        }
        Ok(())
    }

    /// The variables that have Python import from the phase's own tree. `given` takes the place of an inherited path.
    pub fn python_variables(&self, phase: &PhaseContext, given: Option<&String>) -> BTreeMap<String, String> {
        let (original, tree) = (phase.workspace.original(), phase.workspace.root());
        let Some(dir) = self.redirection.as_ref().filter(|_| tree != original) else {
            return BTreeMap::new();
        };
        let rest = given.cloned().or_else(|| std::env::var(PYTHONPATH).ok()).filter(|it| !it.is_empty());
        let dirs = Vec::from_iter([dir.display().to_string()].into_iter().chain(rest));
        places(original, tree).into_iter().chain([(PYTHONPATH.to_owned(), dirs.join(":"))]).collect()
    }
}
