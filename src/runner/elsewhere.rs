//! What it takes to work elsewhere than in the user's own directory: in a worktree, or in a copy.
//!
//! An editable install (`pip install -e`) makes Python import from that directory wherever it runs. Left so, the checks
//! would judge the user's files in place of the work.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::seat::Seat;
use super::setting::Setting;
use crate::process::Launch;

pub const PYTHONPATH: &str = "PYTHONPATH";
/// Where projects keep what they have installed, which git ignores.
const DEPENDENCIES: [&str; 2] = ["node_modules", ".venv"];
const PYTHON_LIMIT: Duration = Duration::from_secs(30);

impl Setting {
    /// Asks Python which of the user's directories it imports from.
    pub async fn learn_imports(&mut self) {
        let (original, mut imports) = (self.workspace.original(), Vec::new());
        let own = original.join(self.workspace.relative_project()).join(".venv/bin/python");
        for python in [which::which("python3").ok(), own.exists().then_some(own)].into_iter().flatten() {
            // Not in the project, which would put itself on the path.
            let launch = Launch::new(python, ["-B", "-c", include_str!("python_path.py")], Path::new("/"));
            // A Python that does not run imports nothing.
            let Ok(answer) = self.spawner.ask(&launch, &[], PYTHON_LIMIT).await else { continue };
            let dirs = answer.stdout.split(|&byte| byte == 0).map(|dir| Path::new(OsStr::from_bytes(dir)));
            imports.extend(dirs.filter_map(|dir| Some(dir.strip_prefix(original).ok()?.to_owned())));
        }
        self.imports = imports;
    }

    /// The variable that has Python import from the seat's own tree, ahead of `given` or of what is inherited.
    pub fn python_path(&self, seat: &Seat, given: Option<&String>) -> Option<(String, String)> {
        if self.imports.is_empty() || seat.workspace.root() == seat.workspace.original() {
            return None;
        }
        let own = self.imports.iter().map(|dir| PathBuf::from_iter(seat.workspace.root().join(dir).iter()));
        let rest = given.cloned().or_else(|| std::env::var(PYTHONPATH).ok()).filter(|it| !it.is_empty());
        let dirs = Vec::from_iter(own.map(|dir| dir.display().to_string()).chain(rest));
        Some((PYTHONPATH.to_owned(), dirs.join(":")))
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
                    "a worktree starts without `{name}`; if the checks need it, have it installed by {cure}"
                ));
            }
        }
        None
    }
}
