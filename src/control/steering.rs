//! `stop`, `send` and `label`: each leaves a request in the run's inbox.

use std::collections::BTreeMap;
use std::fs;

use tokio::time::{sleep, timeout};

use crate::engine::Status;
use crate::error::RequestError;
use crate::facts::RunId;
use crate::store::inbox::{POLL, Request, STOP_LIMIT, ask_to_stop, check_labels, leave};
use crate::workspace::Workspace;
use crate::{store, text};

pub(super) const MAX_MESSAGE_BYTES: usize = 100_000;

/// Returns once the run has ended, and says whether it was going.
pub async fn stop(checkout: &Workspace, id: &RunId) -> Result<bool, RequestError> {
    if !checkout.is_live(id) {
        return Ok(false);
    } else if store::is_attached(checkout, id) {
        return Err(RequestError::obstacle(
            format!("a person is attached to run `{id}`"),
            "exit the agent's CLI in that terminal first",
        ));
    }
    let path = ask_to_stop(&checkout.run_dir(id))?;
    let ended = timeout(STOP_LIMIT, async {
        while checkout.is_live(id) {
            sleep(POLL).await;
        }
    });
    let ended = ended.await;
    let _ = fs::remove_file(path);
    ended.map(|()| true).map_err(|_| {
        let cause = format!("run `{id}` has not stopped within {}", text::duration(STOP_LIMIT));
        RequestError::obstacle(cause, "its process may be suspended; it is safe to kill")
    })
}

pub fn send(checkout: &Workspace, id: &RunId, text: &str) -> Result<(), RequestError> {
    if text.trim().is_empty() || text.len() > MAX_MESSAGE_BYTES {
        return Err(RequestError::Usage(format!("a message must have from 1 to {MAX_MESSAGE_BYTES} bytes")));
    } else if store::report(checkout, id)?.status == Status::Passed {
        let advice = format!("to go on with its conversation: autopilot ask --session {id} \"…\"");
        return Err(RequestError::obstacle(
            format!("run `{id}` has passed, so no agent would read the message"),
            advice,
        ));
    }
    let text = store::secrets(checkout, id)?.redact(text.trim()).into_owned();
    leave(&checkout.run_dir(id), &Request::Send { id: uuid::Uuid::new_v4().to_string(), text })?;
    Ok(())
}

pub fn label(checkout: &Workspace, id: &RunId, labels: BTreeMap<String, String>) -> Result<(), RequestError> {
    check_labels(&labels)?;
    let secrets = store::secrets(checkout, id)?;
    for (key, value) in labels {
        leave(&checkout.run_dir(id), &Request::Label { key, value: secrets.redact(&value).into_owned() })?;
    }
    Ok(())
}
