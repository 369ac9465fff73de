//! `[host]`: the files by which other tools on this machine know of a run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::setting::Setting;
use super::{Refusal, Trouble};
use crate::disk::{self, At, DiskError};
use crate::facts::{Obstacle, SessionId};
use crate::process::{Child, Launch, Pipes};
use crate::workspace::{self, Workspace};
use crate::{agent, text};

/// How a lock file of ours begins.
const OURS: &str = "autopilot run ";

/// Waits for its stdin to close, which it does however the run's process ends.
const REMOVER: &str = r#"trap '' INT TERM; read -r _; [ "$(cat "$1")" = "$2" ] && rm -f "$1""#;

/// Relative paths are in the user's checkout, even for a run that has a worktree.
pub(super) fn locate(workspace: &Workspace, written: &str) -> PathBuf {
    match written.strip_prefix("~/").or((written == "~").then_some("")).zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => workspace.checkout_project().join(written),
    }
}

/// A lock that others go by the mere existence of.
pub struct LockFile {
    path: PathBuf,
    text: String,
    /// Locked, so that a file of ours that a power cut has left can be told from one that is in use.
    _file: File,
    _remover: (Child, Pipes),
}

/// Says who has the lock file, if anyone has.
pub fn lock_obstacle(setting: &Setting) -> Option<Obstacle> {
    let path = locate(&setting.workspace, setting.workflow.host.lock_file.as_ref()?);
    path.symlink_metadata().ok()?;
    let said = text::one_line(&text::read(&path).unwrap_or_default(), 100);
    let (holder, cure) = match said.starts_with(OURS) {
        true if !workspace::is_locked(&path) => return None,
        true => (said.split(" #").next().unwrap_or_default().to_owned(), "wait for it, or stop it"),
        false => ("another program".to_owned(), "wait for it or, if it is gone, remove the file"),
    };
    Some(Obstacle::new(format!("{holder} holds {}", path.display()), cure))
}

impl LockFile {
    pub fn take(setting: &Setting) -> Result<Option<Self>, Refusal> {
        let Some(written) = &setting.workflow.host.lock_file else { return Ok(None) };
        let path = locate(&setting.workspace, written);
        let dir = path.with_file_name("");
        let text =
            format!("{OURS}{} (pid {}) #{}", setting.order.run_id, std::process::id(), uuid::Uuid::new_v4());
        let mut draft = fs::create_dir_all(&dir)
            .and_then(|()| tempfile::NamedTempFile::new_in(&dir))
            .at("write", &path)?;
        writeln!(draft, "{text}").and_then(|()| workspace::hold(draft.as_file())).at("write", &path)?;
        let launch = Launch::new(
            "sh",
            ["-c".as_ref(), REMOVER.as_ref(), "sh".as_ref(), path.as_os_str(), text.as_ref()],
            &dir,
        );
        let remover = setting.spawner.converse(&launch)?;

        // Two runs that find the same stale file must not both replace it.
        let turn = File::open(&dir).and_then(|dir| workspace::hold(&dir).map(|()| dir)).at("lock", &dir)?;
        let held = || lock_obstacle(setting).map(|obstacle| Refusal::Obstacles(vec![obstacle]));
        held().map_or(Ok(()), Err)?;
        if text::read(&path).is_ok_and(|said| said.starts_with(OURS)) {
            fs::remove_file(&path).at("remove", &path)?;
        }
        let file = match draft.persist_noclobber(&path).map_err(io::Error::from).at("write", &path) {
            Ok(file) => file,
            Err(error) => return Err(held().unwrap_or_else(|| error.into())),
        };
        drop(turn);
        Ok(Some(Self { path, text, _file: file, _remover: remover }))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if fs::read_to_string(&self.path).is_ok_and(|said| said.trim_end() == self.text) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn session_file(setting: &Setting) -> Option<PathBuf> {
    Some(locate(&setting.workspace, setting.workflow.host.session_file.as_ref()?))
}

/// The session file is no part of the work, whoever wrote it.
pub fn keep_out_of_the_tree(setting: &Setting) -> Result<(), Trouble> {
    Ok(session_file(setting).map_or(Ok(()), |file| setting.workspace.declare_by_product(&file))?)
}

pub fn is_session_file(setting: &Setting, path: &Path) -> bool {
    session_file(setting).is_some_and(|file| file == setting.workspace.root().join(path))
}

pub fn note_session(setting: &Setting, id: &SessionId) -> Result<(), Trouble> {
    session_file(setting).map_or(Ok(()), |file| disk::replace(&file, format!("{id}\n")))?;
    keep_out_of_the_tree(setting)
}

/// The session that the file names, for a run to go on with.
pub fn named_session(setting: &Setting) -> Result<SessionId, Refusal> {
    let file = session_file(setting).ok_or_else(|| {
        Refusal::Usage(format!(
            "--continue needs `host.session_file`, and workflow `{}` has none",
            setting.workflow.name
        ))
    })?;
    let refuse =
        |why: String| Refusal::obstacle(format!("{}: {why}", file.display()), "leave out --continue");
    let said = text::read(&file).map_err(|error| refuse(error.to_string()))?;
    let id = uuid::Uuid::parse_str(said.trim()).map_err(|_| refuse("it holds no session id".to_owned()))?;
    let id = SessionId(id.to_string());
    if agent::has_session(setting.workflow.main_driver().backend, &id) {
        Ok(id)
    } else {
        Err(refuse(format!("session {id} is not on this machine")))
    }
}

/// A log that other programs add to as well.
pub struct HookLog {
    path: PathBuf,
}

impl HookLog {
    pub fn open(setting: &Setting) -> Result<Option<Self>, DiskError> {
        let log =
            setting.workflow.host.hook_log.as_ref().map(|it| Self { path: locate(&setting.workspace, it) });
        log.iter().try_for_each(|log| log.append(""))?;
        Ok(log)
    }

    /// Opened for each line, so that it may be rotated. One write keeps the line whole.
    pub fn append(&self, line: &str) -> Result<(), DiskError> {
        let open = |()| File::options().create(true).append(true).open(&self.path);
        let file = fs::create_dir_all(self.path.with_file_name("")).and_then(open);
        file.and_then(|mut file| file.write_all(line.as_bytes())).at("write", &self.path)
    }
}
