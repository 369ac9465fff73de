//! A copy of a tree in a temporary directory, which is removed when the copy is dropped.

use tempfile::TempDir;

use super::{Error, SystemError};
use crate::environment::{Environment, Services};
use crate::facts::Tree;
use crate::system::Doing;
use crate::workspace::Workspace;

pub struct ScratchCopy {
    workspace: Workspace,
    _dir: TempDir,
}

impl ScratchCopy {
    /// Copies ignored files too, since tests need their dependencies. Nothing that is done there reaches the original.
    pub async fn of_working_tree(original: &Workspace) -> Result<Self, Error> {
        let dir = temporary_dir()?;
        Ok(Self { workspace: original.copy(&dir.path().join("copy")).await?, _dir: dir })
    }

    /// Holds only the files of `tree`, and is no repository. That is enough to read a workflow from.
    pub async fn of_files(original: &Workspace, tree: &Tree) -> Result<Self, Error> {
        let dir = temporary_dir()?;
        original.write_out(tree, dir.path()).await?;
        let workspace = Workspace::without_repository(dir.path()).in_project(original.relative_project());
        Ok(Self { workspace, _dir: dir })
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// `original`, changed so that its commands run in this copy.
    pub(super) async fn environment(&self, original: &Environment) -> Result<Environment, Error> {
        let mut environment = original.clone();
        environment.workspace = self.workspace.clone();
        environment.services = Services::default();
        environment.redirect_imports().await?;
        // The copy's build must not be left where the user's next one would find it.
        let target = self.workspace.project().join("target").display().to_string();
        environment.overrides = ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"]
            .map(|name| (name.to_owned(), target.clone()))
            .into();
        Ok(environment)
    }
}

fn temporary_dir() -> Result<TempDir, SystemError> {
    tempfile::Builder::new().prefix("autopilot-copy-").tempdir().doing("create a temporary directory")
}
