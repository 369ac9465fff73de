//! Runs git, the same way wherever autopilot itself was started from.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::Error;
use crate::process::{self, Answer, Launch, Spawner};
use crate::text;

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Set by git for its hooks, and wrong for us.
const INHERITED: &[&str] = &[
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_INDEX_FILE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

const NO_HOOKS: &str = "core.hooksPath=/dev/null";

/// The user's hooks are not for autopilot's own commands, and a tree must come from the files, not from a cache of them.
const SETTINGS: &[&str] = &[
    NO_HOOKS,
    // Newer versions of git also take hooks from their configuration. These are the events that autopilot's commands have.
    "hook.reference-transaction.enabled=false",
    "hook.post-index-change.enabled=false",
    "hook.post-checkout.enabled=false",
    "hook.post-merge.enabled=false",
    "hook.pre-push.enabled=false",
    "hook.pre-auto-gc.enabled=false",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.checkStat=default",
    "core.trustctime=true",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "maintenance.auto=false",
];

/// These start no other program and end in a moment, so they need no guardian.
const HARMLESS: &[&str] =
    &["config", "diff-tree", "for-each-ref", "ls-files", "ls-tree", "rev-parse", "version"];

#[derive(Clone)]
pub struct Git {
    launch: Launch,
    spawner: Spawner,
    also_harmless: &'static [&'static str],
    has_filters: Arc<OnceCell<bool>>,
}

impl Git {
    pub fn new(dir: &Path, spawner: Spawner) -> Self {
        let settings = SETTINGS.iter().flat_map(|setting| ["-c", setting]);
        let fixed =
            [("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("GIT_LITERAL_PATHSPECS", "1")];
        Self {
            launch: Launch::new("git", settings, dir).unset(INHERITED).set(fixed),
            spawner,
            also_harmless: &[],
            has_filters: Arc::default(),
        }
    }

    fn with<V: Into<OsString>>(&self, variables: impl IntoIterator<Item = (&'static str, V)>) -> Self {
        Self { launch: self.launch.clone().set(variables), ..self.clone() }
    }

    pub fn with_index(&self, index: &Path) -> Self {
        // Nobody else reads it, so its checksum would only cost time.
        self.with([("GIT_INDEX_FILE", index)]).with_setting("index.skipHash=true")
    }

    /// `setting` is `key=value`.
    pub fn with_setting(&self, setting: &str) -> Self {
        let mut git = self.clone();
        git.launch.args.extend(["-c", setting].map(OsString::from));
        git
    }

    pub fn with_objects_in(&self, dir: &Path) -> Self {
        self.with([("GIT_OBJECT_DIRECTORY", dir)])
    }

    /// For asking where the user's hooks are.
    pub fn with_hooks(&self) -> Self {
        let mut git = self.clone();
        if let Some(place) = git.launch.args.iter().position(|word| word == NO_HOOKS) {
            git.launch.args.drain(place - 1..=place);
        }
        git
    }

    /// For a caller who knows that `commands` need no guardian either, and that a kill of them does no harm.
    pub fn unguarded(&self, commands: &'static [&'static str]) -> Self {
        Self { also_harmless: commands, ..self.clone() }
    }

    /// Whether reading a file could start a program, such as Git LFS. It is asked only once.
    pub async fn has_filters(&self) -> Result<bool, Error> {
        let ask = async || Ok(self.yes_or_no(["config", "--get-regexp", r"^filter\."]).await?.1);
        self.has_filters.get_or_try_init(ask).await.copied()
    }

    /// The same repository, with its files in `dir`.
    pub fn with_work_tree(&self, dir: &Path, git_dir: &Path) -> Self {
        self.with([("GIT_WORK_TREE", dir), ("GIT_DIR", git_dir)]).within(dir)
    }

    pub fn within(&self, dir: &Path) -> Self {
        Self { launch: Launch { dir: dir.to_owned(), ..self.launch.clone() }, ..self.clone() }
    }

    /// `check-ignore` refuses the setting, and takes paths literally anyway.
    pub fn without_literal_paths(&self) -> Self {
        self.with([("GIT_LITERAL_PATHSPECS", "0")])
    }

    /// For a worktree of ours. Should its `.git` be lost, git must not go on to a repository above it.
    pub fn confined_to(&self, root: &Path) -> Self {
        self.with([("GIT_CEILING_DIRECTORIES", root.parent().unwrap_or(root))]).within(root)
    }

    pub fn using(&self, spawner: Spawner) -> Self {
        Self { spawner, ..self.clone() }
    }

    /// Says that `job` takes a newer git, if it does.
    pub async fn is_too_old(&self, job: &str, oldest: (u32, u32)) -> Option<String> {
        let said = self.line(["version"]).await.ok()?;
        let (_, [major, minor]) = pattern!(r"([0-9]+)\.([0-9]+)").captures(&said)?.extract();
        ((major.parse().ok()?, minor.parse().ok()?) < oldest)
            .then(|| format!("{job} needs git {}.{} or later, and this is {said}", oldest.0, oldest.1))
    }

    pub fn as_autopilot(&self) -> Self {
        self.with([
            ("GIT_AUTHOR_NAME", "autopilot"),
            ("GIT_COMMITTER_NAME", "autopilot"),
            ("GIT_AUTHOR_EMAIL", "autopilot@localhost"),
            ("GIT_COMMITTER_EMAIL", "autopilot@localhost"),
        ])
    }

    /// Commits as the user or, where git knows of none, as autopilot.
    pub async fn with_identity(&self) -> Self {
        if self.run(["var", "GIT_COMMITTER_IDENT"]).await.is_ok() {
            self.clone()
        } else {
            self.as_autopilot()
        }
    }

    pub async fn run<A: Into<OsString>>(&self, args: impl IntoIterator<Item = A>) -> Result<Vec<u8>, Error> {
        self.feed(args, &[]).await
    }

    /// The one line that a command prints.
    pub async fn line<A: Into<OsString>>(&self, args: impl IntoIterator<Item = A>) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.run(args).await?).trim().to_owned())
    }

    /// Runs a command that takes `paths` on stdin, if there are any.
    pub async fn on_paths(&self, args: &[&str], paths: &[impl AsRef<Path>]) -> Result<Vec<u8>, Error> {
        let input: Vec<u8> =
            paths.iter().flat_map(|path| [path.as_ref().as_os_str().as_bytes(), b"\0"].concat()).collect();
        if paths.is_empty() {
            Ok(Vec::new())
        } else {
            self.feed(args.iter().chain(&["-z", "--stdin"]), &input).await
        }
    }

    pub async fn feed<A: Into<OsString>>(
        &self,
        args: impl IntoIterator<Item = A>,
        input: &[u8],
    ) -> Result<Vec<u8>, Error> {
        Ok(self.ask(args, input, 0).await?.stdout)
    }

    /// For a command whose exit code 1 is an answer. Gives its output, and whether it exited 0.
    pub async fn yes_or_no<A: Into<OsString>>(
        &self,
        args: impl IntoIterator<Item = A>,
    ) -> Result<(Vec<u8>, bool), Error> {
        self.feed_for_yes_or_no(args, &[]).await
    }

    pub async fn feed_for_yes_or_no<A: Into<OsString>>(
        &self,
        args: impl IntoIterator<Item = A>,
        input: &[u8],
    ) -> Result<(Vec<u8>, bool), Error> {
        let answer = self.ask(args, input, 1).await?;
        Ok((answer.stdout, answer.exit_code == 0))
    }

    async fn ask<A: Into<OsString>>(
        &self,
        args: impl IntoIterator<Item = A>,
        input: &[u8],
        highest: i32,
    ) -> Result<Answer, Error> {
        let mut launch = self.launch.clone();
        launch.args.extend(args.into_iter().map(Into::into));
        let name = launch.args[self.launch.args.len()].to_string_lossy();
        let is_harmless = HARMLESS.iter().chain(self.also_harmless).any(|it| *it == name);
        answer((!is_harmless).then_some(&self.spawner), &launch, input, format!("git {name}"), highest).await
    }
}

/// The stdout of a program that has to succeed.
pub async fn succeed(
    spawner: &Spawner,
    launch: &Launch,
    input: &[u8],
    command: String,
) -> Result<Vec<u8>, Error> {
    Ok(answer(Some(spawner), launch, input, command, 0).await?.stdout)
}

/// An exit code above `highest` is a failure.
async fn answer(
    guard: Option<&Spawner>,
    launch: &Launch,
    input: &[u8],
    command: String,
    highest: i32,
) -> Result<Answer, Error> {
    let started = Instant::now();
    let answer = match guard {
        Some(spawner) => spawner.ask(launch, input, TIME_LIMIT).await,
        None => process::ask_unguarded(launch, input, TIME_LIMIT).await,
    };
    tracing::debug!(exit_code = answer.as_ref().ok().map(|it| it.exit_code), took = ?started.elapsed(), "{command}");
    match answer {
        Ok(answer) if answer.exit_code <= highest => Ok(answer),
        Ok(answer) => Err(Error::Command { command, said: text::one_line(&answer.stderr, 600) }),
        Err(error) => Err(Error::Command { command, said: error.to_string() }),
    }
}

/// The fields of `-z` output.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
