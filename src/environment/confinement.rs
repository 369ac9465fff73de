//! Where the commands of a run may write, and the proof that this machine holds them to it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::phase::locate_dir;
use super::{Environment, locate_in_checkout};
use crate::confine::{self, Confinement};
use crate::facts::Obstacle;
use crate::process::{Launch, Spawner};
use crate::workspace::Workspace;
use crate::{paths, text};

const PROBE_LIMIT: Duration = Duration::from_secs(60);

impl Environment {
    /// For checks and commands in `workspace`. `None` if the run goes without confinement.
    pub fn confinement(&self, workspace: &Workspace) -> Option<Confinement> {
        let added = self.workflow.prompts().flat_map(|prompt| &prompt.agent.add_dirs);
        self.confinement_with(workspace, added.map(|dir| locate_dir(dir, workspace)))
    }

    /// The same, with just these `add_dirs`.
    pub fn confinement_with(
        &self,
        workspace: &Workspace,
        add_dirs: impl IntoIterator<Item = String>,
    ) -> Option<Confinement> {
        let own = [workspace.root().to_owned(), workspace.common_dir().to_owned(), self.evidence_dir()];
        let added = add_dirs.into_iter().map(|dir| workspace.project().join(dir));
        let is_throwaway_copy = workspace.checkout() != workspace.original();
        let confinement = Confinement::clone(self.usual_confinement.as_ref()?)
            .allow(own.into_iter().chain(added).chain(self.writable_places(workspace)))
            .protect((!is_throwaway_copy).then(|| workspace.checkout().to_owned()))
            .protect([paths::state_home()]);
        Some(confinement)
    }

    fn writable_places(&self, workspace: &Workspace) -> Vec<PathBuf> {
        self.workflow.policy.writable.iter().map(|written| locate_in_checkout(workspace, written)).collect()
    }

    /// What the user should know of the entries of `policy.writable`.
    pub fn warnings_about_writable(&self) -> Vec<String> {
        let warning = |written: &String| {
            let place = locate_in_checkout(&self.workspace, written);
            if !place.exists() {
                Some(format!(
                    "`{written}` in `policy.writable` does not exist, so commands can't write there; create it first, or \
                     end it with a slash if it is a directory"
                ))
            } else if std::env::home_dir().is_some_and(|home| home.starts_with(&place)) {
                Some(format!(
                    "`{written}` in `policy.writable` holds your home directory, so a command can create shell start-up \
                     files there, and change those that are links"
                ))
            } else {
                None
            }
        };
        self.workflow
            .policy
            .writable
            .iter()
            .filter(|_| self.usual_confinement.is_some())
            .filter_map(warning)
            .collect()
    }

    /// Creates the places that commands may write to and could not create themselves, and proves that the rules are
    /// applied. The error says why commands can't be confined here.
    pub async fn prepare_confinement(&self) -> Result<(), String> {
        let Some(confinement) = self.confinement(&self.workspace) else { return Ok(()) };
        confine::create_caches(self.workspace.project());
        for written in &self.workflow.policy.writable {
            let place = locate_in_checkout(&self.workspace, written);
            // A name with a dot may be a file's, which is for the user to create.
            if written.ends_with('/')
                || place.file_name().is_some_and(|name| !name.as_encoded_bytes().contains(&b'.'))
            {
                let _ = fs::create_dir_all(place);
            }
        }
        try_confinement(&self.spawner).await?;
        // Worktrees that are made later protect the same places, and the checkout too.
        let has_worktrees = self.workflow.all_instances(Some("item")).iter().any(|it| it.has_worktree());
        let future = has_worktrees.then(|| self.workspace.worktree(&self.parameters.run_id, None));
        let strictest = future.and_then(|worktree| self.confinement(&worktree)).unwrap_or(confinement);
        if strictest.protected_within_writable().next().is_some() {
            run_probe(&self.spawner, "true", Path::new("/"), strictest).await?;
        }
        Ok(())
    }
}

/// `why` is why commands can't be confined here.
pub fn confinement_obstacle(why: &str, is_new_run: bool) -> Obstacle {
    let then = if is_new_run { "" } else { ", and resume with --reload" };
    Obstacle::new(
        format!("commands can't be kept from writing outside the project on this machine: {why}"),
        format!(
            "to run without that protection, set `policy.confine = false` in autopilot.toml, or in your own workflow file{then}"
        ),
    )
}

/// Tries one write that the rules allow and one that they don't.
pub async fn try_confinement(spawner: &Spawner) -> Result<(), String> {
    let probe = tempfile::tempdir().map_err(|error| error.to_string())?;
    let (inside, outside) = (probe.path().join("inside"), probe.path().join("outside"));
    fs::create_dir(&inside).map_err(|error| error.to_string())?;
    let only_inside = Confinement::default().allow([inside.clone()]);
    run_probe(spawner, "echo > inside/file; echo > outside; true", probe.path(), only_inside).await?;
    let is_enforced = inside.join("file").exists() && !outside.exists();
    is_enforced
        .then_some(())
        .ok_or_else(|| "the kernel accepts the confinement rules, but does not apply them".to_owned())
}

async fn run_probe(
    spawner: &Spawner,
    line: &str,
    dir: &Path,
    confinement: Confinement,
) -> Result<(), String> {
    let launch = Launch::new("/bin/sh", ["-c", line], dir).confined(Some(confinement));
    let ended = spawner.run(&launch, PROBE_LIMIT).await.map_err(|error| error.to_string())?;
    let said = text::one_line(ended.output.trim_start_matches("cannot start `/bin/sh`: "), 400);
    if ended.exit_code == Some(0) { Ok(()) } else { Err(said) }
}
