//! Has Python import from a worktree or a copy, and not from the user's own directory.
//!
//! An editable install (`pip install -e`) makes Python import from that directory wherever it runs. Left so, the checks
//! would judge the user's files in place of the work.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::Environment;
use super::phase::PhaseContext;
use crate::disk::{self, At, DiskError};
use crate::process::Launch;
use crate::workspace::Workspace;

pub const PYTHONPATH: &str = "PYTHONPATH";
const SITECUSTOMIZE: &str = include_str!("sitecustomize.py");
const PYTHON_LIMIT: Duration = Duration::from_secs(30);

/// What tells the script where to import from in place of where.
fn places(originals: &[&Path], tree: &Path) -> BTreeMap<String, String> {
    let originals = Vec::from_iter(originals.iter().map(|dir| dir.display().to_string())).join("\n");
    [
        ("_AUTOPILOT_ORIGINAL".to_owned(), originals),
        ("_AUTOPILOT_TREE".to_owned(), tree.display().to_string()),
    ]
    .into()
}

impl Environment {
    /// For a copy of the working tree `from`, whose tests need the packages that were installed for that.
    pub async fn borrow_python_packages(&mut self, from: &Workspace) -> Result<(), DiskError> {
        self.copied_from.push(from.root().to_owned());
        let [old, new] = [from, &self.workspace].map(|workspace| workspace.project().join(".venv"));
        // Each script of a virtual environment names its Python by its full path.
        let scripts =
            new.join("bin").read_dir().into_iter().flatten().flatten().filter(|_| !new.is_symlink());
        for script in
            scripts.filter(|it| it.metadata().is_ok_and(|found| found.is_file() && found.len() < 8192))
        {
            if let Ok(text) = std::fs::read_to_string(script.path()) {
                let moved = text.replace(&*old.to_string_lossy(), &new.to_string_lossy());
                std::fs::write(script.path(), moved).at("write", &script.path())?;
            }
        }
        // Poetry keeps its environments elsewhere, by the project's path.
        if !new.exists()
            && from.project().join("poetry.lock").exists()
            && std::env::var_os("VIRTUAL_ENV").is_none()
        {
            let launch = Launch::new("poetry", ["env", "info", "--path"], from.project());
            let answer = self
                .spawner
                .ask(&launch, &[], PYTHON_LIMIT)
                .await
                .ok()
                .filter(|answer| answer.exit_code == 0);
            self.overrides.extend(
                answer.map(|it| {
                    ("VIRTUAL_ENV".to_owned(), String::from_utf8_lossy(&it.stdout).trim().to_owned())
                }),
            );
        }
        self.redirect_imports().await
    }

    /// Asks Python whether it imports from the user's directory, and if so lays out the script that redirects it.
    pub async fn redirect_imports(&mut self) -> Result<(), DiskError> {
        let dir = self.workspace.writable_state_dir().join("python");
        let roots =
            [self.workspace.original()].into_iter().chain(self.copied_from.iter().map(|dir| dir.as_path()));
        let originals = Vec::from_iter(roots);
        let own = originals
            .iter()
            .map(|root| root.join(self.workspace.relative_project()).join(".venv/bin/python"));
        let active = self
            .overrides
            .iter()
            .filter(|(name, _)| name == "VIRTUAL_ENV")
            .map(|(_, dir)| Path::new(dir).join("bin/python"));
        let pythons = Vec::from_iter(
            which::which("python3").into_iter().chain(own.chain(active).filter(|it| it.exists())),
        );
        for python in pythons {
            let launch = Launch::new(python, ["-B", "-c", SITECUSTOMIZE], Path::new("/"));
            // A Python that does not run imports nothing.
            let answer = self.spawner.ask(&launch.set(places(&originals, &dir)), &[], PYTHON_LIMIT).await;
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
        let originals =
            Vec::from_iter([original].into_iter().chain(self.copied_from.iter().map(|dir| dir.as_path())));
        places(&originals, tree).into_iter().chain([(PYTHONPATH.to_owned(), dirs.join(":"))]).collect()
    }
}
