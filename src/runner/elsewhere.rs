//! What it takes to work elsewhere than in the user's own directory: in a worktree, or in a copy.
//!
//! An editable install (`pip install -e`) makes Python import from that directory wherever it runs. Left so, the checks
//! would judge the user's files in place of the work.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::seat::Seat;
use super::setting::Setting;
use crate::disk::{self, DiskError};
use crate::process::Launch;

pub const PYTHONPATH: &str = "PYTHONPATH";
/// Where projects keep what they have installed, which git ignores.
const DEPENDENCIES: [&str; 2] = ["node_modules", ".venv"];
const SITECUSTOMIZE: &str = include_str!("sitecustomize.py");
const PYTHON_LIMIT: Duration = Duration::from_secs(30);

/// What tells the script where to import from in place of where.
fn places(original: &Path, tree: &Path) -> BTreeMap<String, String> {
    let places = [("_AUTOPILOT_ORIGINAL", original), ("_AUTOPILOT_TREE", tree)];
    places.map(|(name, dir)| (name.to_owned(), dir.display().to_string())).into()
}

impl Setting {
    /// Asks Python whether it imports from the user's directory, and if so lays out the script that redirects it.
    pub async fn redirect_imports(&mut self) -> Result<(), DiskError> {
        let (original, dir) = (self.workspace.original(), self.workspace.state_dir().join("python"));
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

    /// The variables that have Python import from the seat's own tree. `given` takes the place of an inherited path.
    pub fn python_variables(&self, seat: &Seat, given: Option<&String>) -> BTreeMap<String, String> {
        let (original, tree) = (seat.workspace.original(), seat.workspace.root());
        let Some(dir) = self.redirection.as_ref().filter(|_| tree != original) else {
            return BTreeMap::new();
        };
        let rest = given.cloned().or_else(|| std::env::var(PYTHONPATH).ok()).filter(|it| !it.is_empty());
        let dirs = Vec::from_iter([dir.display().to_string()].into_iter().chain(rest));
        places(original, tree).into_iter().chain([(PYTHONPATH.to_owned(), dirs.join(":"))]).collect()
    }

    /// `command`, unless it is an input that was left empty.
    pub fn setup<'a>(&self, seat: &Seat, command: &'a Option<String>) -> Option<&'a str> {
        command.as_deref().filter(|command| !self.checker(seat).as_typed(command).trim().is_empty())
    }

    /// A warning, if there will be a worktree that lacks the project's dependencies.
    pub async fn missing_setup(&self, seats: &[Seat]) -> Option<String> {
        let has_own = self.workspace.root() != self.workspace.checkout();
        let own = seats.first().filter(|_| has_own).map(|seat| (seat, &self.workflow.setup));
        let writers = seats.iter().filter(|seat| seat.instance.has_worktree() && seat.instance.writes());
        let mut all = own.into_iter().chain(writers.map(|seat| (seat, &seat.phase().setup)));
        let (_, written) = all.find(|(seat, command)| self.setup(seat, command).is_none())?;
        let cure = match written.is_some() && self.order.inputs.contains_key("setup") {
            true => "--set setup='…'",
            false => "the workflow's `setup`",
        };
        for name in DEPENDENCIES.into_iter().filter(|it| self.workspace.checkout_project().join(it).exists())
        {
            if !self.workspace.is_tracked(&self.workspace.project().join(name)).await.ok()? {
                return Some(format!(
                    "a worktree starts without `{name}`; if the checks or your git hooks need it, have it installed by {cure}"
                ));
            }
        }
        None
    }
}
