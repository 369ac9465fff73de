//! A program that runs beside the agent and the checks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The keys are those of `[[service]]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// As `humantime` writes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) timeout: Option<String>,
}

impl Service {
    /// How long it may take to get ready.
    pub fn timeout(&self) -> Duration {
        let written = self.timeout.as_deref().and_then(|text| humantime::parse_duration(text).ok());
        written.unwrap_or(Duration::from_secs(120))
    }

    pub fn port_variable(&self) -> String {
        format!("AUTOPILOT_PORT_{}", self.name.to_uppercase().replace('-', "_"))
    }

    pub fn in_words(&self) -> String {
        let ready = self.ready.as_ref().map(|ready| format!(", ready `{ready}`")).unwrap_or_default();
        format!("`{}`{ready}", self.run)
    }
}
