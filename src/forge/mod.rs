//! The only place that calls `gh`: GitHub's issues, pull requests, reviews and CI results. It knows nothing of runs.
//!
//! All of that goes through `gh api`, which brings the user's login and hosts.

mod api;
mod ci;
mod comments;
mod issues;
mod pulls;
mod repository;

use std::ffi::OsString;
use std::path::Path;

use serde::Deserialize;

use self::api::Api;
pub use self::ci::FailedCheck;
pub use self::comments::{Comment, Reply};
pub use self::issues::Issue;
pub use self::pulls::Pull;
use self::repository::Repository;
use crate::process::{Launch, Spawner};
use crate::workspace::{self, Workspace};

const PROGRAM: &str = "gh";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`gh` is not on PATH\n  install GitHub's CLI, and log in with `gh auth login`")]
    NotInstalled,
    #[error(
        "this repository has no remote `{0}`\n  add it with `git remote add`, or go without a pull request: --set remote="
    )]
    NoRemote(String),
    #[error(
        "the remote `{0}` is not a repository on GitHub\n  name the repository in GH_REPO, or go without a pull request: --set remote="
    )]
    NotOnGithub(String),
    #[error("`gh` is not logged in to {host}: {said}\n  log in with `gh auth login`, or set GH_TOKEN")]
    NotLoggedIn { host: String, said: String },
    #[error("GitHub's rate limit is used up, for another {0}\n  try again then")]
    RateLimited(String),
    #[error("GitHub can't be reached: {0}")]
    Unreachable(String),
    #[error("GitHub answered {request} with {status}: {message}")]
    Refused { request: String, status: u16, message: String },
    #[error("GitHub's answer to {request} can't be read: {why}")]
    Unreadable { request: String, why: String },
    #[error(transparent)]
    Git(#[from] workspace::Error),
}

pub fn is_installed() -> bool {
    which::which(PROGRAM).is_ok()
}

/// `gh` with `arguments`, such that it asks no question and prints no colours.
pub fn command(arguments: impl IntoIterator<Item = impl Into<OsString>>, dir: &Path) -> Launch {
    Launch::new(PROGRAM, arguments, dir)
        .set([("GH_PROMPT_DISABLED", "1"), ("NO_COLOR", "1"), ("GH_NO_UPDATE_NOTIFIER", "1")])
        .unset(&["GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG"])
}

/// One repository on GitHub.
pub struct Forge {
    api: Api,
    repository: Repository,
    /// The owner of the repository that branches are pushed to, which is another one for a fork.
    head_owner: String,
    /// The git remote that has the branches which pull requests merge into.
    pub base_remote: String,
}

#[derive(Clone, Deserialize)]
struct User {
    login: String,
}

impl Forge {
    /// The repository that takes the pull requests for branches that are pushed to `remote`.
    pub async fn of(workspace: &Workspace, remote: &str, spawner: Spawner) -> Result<Self, Error> {
        let named = std::env::var("GH_REPO").ok();
        let repository::Choice { repository, head_owner, base_remote } =
            repository::choose(&workspace.remotes().await?, remote, named.as_deref())?;
        let api = Api::new(&repository.host, workspace.checkout(), spawner);
        if !repository.is_surely_github() && !api.has_login().await {
            return Err(Error::NotOnGithub(remote.to_owned()));
        } else if !is_installed() {
            return Err(Error::NotInstalled);
        }
        Ok(Self { api, repository, head_owner, base_remote })
    }

    /// `owner/name`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.repository.owner, self.repository.name)
    }

    fn path(&self, rest: &str) -> String {
        format!("repos/{}{rest}", self.name())
    }

    /// `chosen`, or else the repository's default branch. It also shows that the user's login works.
    pub async fn base_branch(&self, chosen: Option<&str>) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct About {
            default_branch: String,
        }
        let about: About = self.api.get(&self.path("")).await?;
        Ok(chosen.map_or(about.default_branch, str::to_owned))
    }

    /// An author's association says too little, since a member of the organisation may be able only to read.
    async fn has_write_access(&self, login: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Access {
            permission: String,
        }
        match self
            .api
            .get::<Access>(&self.path(&format!("/collaborators/{}/permission", api::encoded(login))))
            .await
        {
            Ok(access) => Ok(["admin", "maintain", "write"].contains(&access.permission.as_str())),
            // A bot, or an account that is gone.
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            Err(other) => Err(other),
        }
    }
}
