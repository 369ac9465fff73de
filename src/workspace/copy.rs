//! A copy of the working tree that can be thrown away.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use super::git::{self, Git};
use super::{Error, Workspace};
use crate::disk::At;
use crate::process::{Launch, Spawner};

/// The repository's own settings that say who commits, and how files are read.
const SETTINGS_KEPT: &str =
    r"^(user\.|gpg\.|commit\.gpgsign$|filter\.|core\.(autocrlf|eol|filemode|excludesfile)$)";

impl Workspace {
    /// Copies everything into the new directory `to`, ignored files too, since tests need their dependencies.
    ///
    /// The copy borrows this repository's objects, and has its branches but no remote, so nothing done there reaches back.
    pub async fn copy(&self, to: &Path) -> Result<Self, Error> {
        let clone =
            ["clone", "--quiet", "--shared", "--no-checkout", "--origin=origin", "."].map(OsString::from);
        Git::new(&self.root, Spawner::default()).run(clone.into_iter().chain([to.into()])).await?;
        let root = to.canonicalize().at("open", to)?;
        let (git, git_dir) = (Git::new(&root, Spawner::default()), root.join(".git"));
        // Git does not share the objects of a shallow repository, and would leave out those that no commit has.
        let objects = self.objects_dir();
        crate::disk::replace(
            &git_dir.join("objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
        )?;
        git.run(["remote", "remove", "origin"]).await?;
        let fetch = ["fetch", "--quiet", "--update-head-ok", "--update-shallow", "--no-recurse-submodules"]
            .map(OsString::from);
        git.run(fetch.into_iter().chain([
            self.root.clone().into(),
            "+refs/*:refs/*".into(),
            "^refs/autopilot/*".into(),
        ]))
        .await?;
        // This fails if no key matches.
        let settings = self
            .git
            .run(["config", "--local", "-z", "--get-regexp", SETTINGS_KEPT])
            .await
            .unwrap_or_default();
        for (key, value) in
            String::from_utf8_lossy(&settings).split('\0').filter_map(|entry| entry.split_once('\n'))
        {
            git.run(["config", "--", key, value]).await?;
        }

        let entries = |dir: &Path| {
            Ok::<_, Error>(fs::read_dir(dir).at("read", dir)?.flatten().map(|entry| entry.path()))
        };
        let is_needed = |path: &std::path::PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            ["index", "info", "modules"].contains(&&*name) || name.starts_with("sharedindex.")
        };
        copy_all(entries(&self.root)?.filter(|path| !path.ends_with(".git")), &root).await?;
        copy_all(entries(&self.git_dir)?.filter(is_needed), &git_dir).await?;

        let (worktrees, original) = (root.with_extension("worktrees"), self.original.clone());
        let copy = Self { worktrees, original, ..Self::at(root, git_dir.clone(), git_dir) };
        let copy = copy.in_project(self.relative_project());
        copy.unlink_records();
        Ok(copy)
    }
}

/// `cp` keeps times, modes and links, and so keeps build caches valid.
async fn copy_all(sources: impl Iterator<Item = std::path::PathBuf>, into: &Path) -> Result<(), Error> {
    let sources: Vec<OsString> = sources.map(Into::into).collect();
    for batch in sources.chunks(500) {
        let args = [OsString::from("-RPp")].into_iter().chain(batch.iter().cloned()).chain([into.into()]);
        git::succeed(&Spawner::default(), &Launch::new("cp", args, into), &[], "cp".to_owned()).await?;
    }
    Ok(())
}
