//! The secrets of a run, which a later command has to know although it has another environment.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::inputs::{environment_of, replay};
use super::runs::start;
use crate::environment::{Environment, secrets_of};
use crate::error::{HarnessError, RequestError};
use crate::facts::{RunId, SessionId};
use crate::process::Spawner;
use crate::secrets::{Secret, SecretHash, Secrets};
use crate::workspace::Workspace;
use crate::{agent, disk, journal};

/// It lies in the run's directory, and is never exported.
const HASHES_FILE: &str = "secret-hashes.json";

/// Stores hashes of the secrets, for a later command that has another environment.
pub fn save_secret_hashes(environment: &Environment) -> Result<(), HarnessError> {
    let (file, known) = (
        environment.run_dir().join(HASHES_FILE),
        environment.secrets.hashes(&environment.parameters.run_id.0),
    );
    let stored = stored_hashes(&file);
    if !known.is_subset(&stored) {
        disk::replace(&file, serde_json::json!(&known | &stored).to_string())?;
    }
    Ok(())
}

/// Finds in `work` and in the run's conversations those secrets that it once had, and that are no longer where they were.
fn recall_secrets(environment: &Environment, work: &[u8]) -> Result<(), journal::Error> {
    let salt = &environment.parameters.run_id.0;
    let forgotten =
        &stored_hashes(&environment.run_dir().join(HASHES_FILE)) - &environment.secrets.hashes(salt);
    if forgotten.is_empty() {
        return Ok(());
    }
    let mut sessions = BTreeSet::<SessionId>::new();
    journal::read(&environment.run_dir(), |record| sessions.extend(record.scope.session))?;
    let conversations = sessions.iter().filter_map(|id| fs::read(agent::session_file(id)?).ok());
    for text in conversations.map(Cow::Owned).chain([Cow::Borrowed(work)]) {
        let values = forgotten.iter().filter_map(|hash| hash.find_in(&text, salt));
        environment
            .secrets
            .learn(values.map(|value| Secret { name: "an earlier secret".to_owned(), value }).collect());
    }
    Ok(())
}

fn stored_hashes(file: &Path) -> BTreeSet<SecretHash> {
    fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

/// Completes the run's secrets. It comes before anything of the run is stored or shown.
pub async fn gather_secrets(environment: &Environment, checkout: &Workspace) -> Result<(), HarnessError> {
    gather_secrets_for(environment, checkout, b"").await
}

async fn gather_secrets_for(
    environment: &Environment,
    checkout: &Workspace,
    work: &[u8],
) -> Result<(), HarnessError> {
    let settings_files = agent::settings_files(&environment.workspace.checkout_project());
    environment.find_secrets(checkout, settings_files).await?;
    Ok(recall_secrets(environment, work)?)
}

/// What must not be shown of the run, as far as its workflow and the environment tell.
pub fn secrets(checkout: &Workspace, id: &RunId) -> Result<Arc<Secrets>, RequestError> {
    Ok(secrets_of(replay(checkout, start(checkout, id)?)?.workflow()))
}

/// The same, with the secrets in files and those that the run has had before.
pub async fn all_secrets(checkout: &Workspace, id: &RunId) -> Result<Arc<Secrets>, RequestError> {
    secrets_in(checkout, id, b"").await
}

/// A diff of the run's work, as it may be shown.
pub async fn redacted_diff(checkout: &Workspace, id: &RunId, diff: &[u8]) -> Result<Vec<u8>, RequestError> {
    Ok(secrets_in(checkout, id, diff).await?.redact_bytes(diff).to_vec())
}

async fn secrets_in(checkout: &Workspace, id: &RunId, work: &[u8]) -> Result<Arc<Secrets>, RequestError> {
    let run = replay(checkout, start(checkout, id)?)?;
    let checkout = checkout.clone().in_project(&run.start().project);
    let environment = environment_of(&run, checkout.clone(), Spawner::default());
    gather_secrets_for(&environment, &checkout, work).await?;
    Ok(environment.secrets)
}
