//! `export` and `import`.

use std::path::{Path, PathBuf};

use super::{Exit, here, out};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::{control, store};

pub async fn export(id: Option<RunId>, output: Option<PathBuf>) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let id = store::find(&checkout, id)?;
    // Not in the working tree, where it would become part of the work.
    let output = output.unwrap_or_else(|| std::env::temp_dir().join(format!("autopilot-{id}.tar")));
    // The archive takes the path's place, which a device, a pipe or a link must keep.
    if output == Path::new("-") || output.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        let why = format!("`{}` is not a regular file; give --output the path of a file", output.display());
        return Err(RequestError::Usage(why));
    }
    for session in control::export(&checkout, &id, &output).await? {
        out::notice(format!(
            "session {session} is not on this machine, so the resumed run will start a new conversation"
        ))
        .to_stderr();
    }
    out::result(&output.display().to_string());
    Ok(Exit::Success)
}

pub async fn import(file: &Path) -> Result<Exit, RequestError> {
    let id = control::import(here().await?, file).await?;
    out::result(&format!("imported run {id}\n  next: autopilot resume {id}"));
    Ok(Exit::Success)
}
