//! `[host]`: the files by which other tools on this machine know of a run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::disk::{self, At, DiskError};
use crate::environment::{Environment, locate_in_checkout};
use crate::error::{HarnessError, RequestError};
use crate::facts::{Obstacle, SessionId};
use crate::process::{Child, Launch, Pipes};
use crate::system::Doing;
use crate::{agent, text, workspace};

/// How a lock file of ours begins.
const OURS: &str = "autopilot run ";

/// Waits for its stdin to close, which it does however the run's process ends.
const REMOVER: &str = r#"trap '' INT TERM; read -r _; [ "$(cat "$1")" = "$2" ] && rm -f "$1""#;

/// A lock that others go by the mere existence of.
pub struct LockFile {
    path: PathBuf,
    text: String,
    /// Locked, so that a file of ours that a power cut has left can be told from one that is in use.
    _file: File,
    _remover: (Child, Pipes),
}

/// Says who has the lock file, if anyone has.
pub fn lock_obstacle(environment: &Environment) -> Option<Obstacle> {
    let path = locate_in_checkout(&environment.workspace, environment.workflow.host.lock_file.as_ref()?);
    path.symlink_metadata().ok()?;
    let said = text::one_line(&text::read(&path).unwrap_or_default(), 100);
    let (holder, advice) = match said.starts_with(OURS) {
        true if !workspace::is_locked(&path) => return None,
        true => {
            (said.split(" #").next().unwrap_or_default().to_owned(), "wait for that run to end, or stop it")
        }
        false => (
            "another program".to_owned(),
            "wait for that program to end; if it has ended already, remove the file",
        ),
    };
    Some(Obstacle::new(format!("{holder} holds {}", path.display()), advice))
}

impl LockFile {
    pub fn take(environment: &Environment) -> Result<Option<Self>, RequestError> {
        let Some(written) = &environment.workflow.host.lock_file else { return Ok(None) };
        let path = locate_in_checkout(&environment.workspace, written);
        let dir = path.with_file_name("");
        let text = format!(
            "{OURS}{} (pid {}) #{}",
            environment.parameters.run_id,
            std::process::id(),
            uuid::Uuid::new_v4()
        );
        let mut draft = fs::create_dir_all(&dir)
            .and_then(|()| tempfile::NamedTempFile::new_in(&dir))
            .at("write", &path)?;
        writeln!(draft, "{text}")
            .and_then(|()| workspace::lock_exclusively(draft.as_file()))
            .at("write", &path)?;
        let launch = Launch::new(
            "sh",
            ["-c".as_ref(), REMOVER.as_ref(), "sh".as_ref(), path.as_os_str(), text.as_ref()],
            &dir,
        );
        let remover =
            environment.spawner.converse(&launch).doing("start the process that removes the lock file")?;

        // Two runs that find the same stale file must not both replace it.
        let turn = File::open(&dir)
            .and_then(|dir| workspace::lock_exclusively(&dir).map(|()| dir))
            .at("lock", &dir)?;
        let held = || lock_obstacle(environment).map(|obstacle| RequestError::Obstacles(vec![obstacle]));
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

fn session_file(environment: &Environment) -> Option<PathBuf> {
    Some(locate_in_checkout(&environment.workspace, environment.workflow.host.session_file.as_ref()?))
}

/// The session file is no part of the work, whoever wrote it.
pub fn exclude_session_file(environment: &Environment) -> Result<(), HarnessError> {
    Ok(session_file(environment).map_or(Ok(()), |file| environment.workspace.declare_by_product(&file))?)
}

pub fn is_session_file(environment: &Environment, path: &Path) -> bool {
    session_file(environment).is_some_and(|file| file == environment.workspace.root().join(path))
}

pub fn note_session(environment: &Environment, id: &SessionId) -> Result<(), HarnessError> {
    session_file(environment).map_or(Ok(()), |file| disk::replace(&file, format!("{id}\n")))?;
    exclude_session_file(environment)
}

/// The session that the file names, for a run to go on with.
pub fn named_session(environment: &Environment) -> Result<SessionId, RequestError> {
    let file = session_file(environment).ok_or_else(|| {
        RequestError::Usage(format!(
            "--continue needs `host.session_file`, and workflow `{}` has none",
            environment.workflow.name
        ))
    })?;
    let refuse =
        |why: String| RequestError::obstacle(format!("{}: {why}", file.display()), "leave out --continue");
    let said = text::read(&file).map_err(|error| refuse(error.to_string()))?;
    let id = uuid::Uuid::parse_str(said.trim()).map_err(|_| refuse("it holds no session id".to_owned()))?;
    let id = SessionId(id.to_string());
    if agent::has_session(environment.workflow.main_driver().backend, &id) {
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
    pub fn open(environment: &Environment) -> Result<Option<Self>, DiskError> {
        let log = environment
            .workflow
            .host
            .hook_log
            .as_ref()
            .map(|it| Self { path: locate_in_checkout(&environment.workspace, it) });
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
