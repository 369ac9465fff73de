//! What CI says of a commit: its check runs, and the statuses that other services report.

use serde::Deserialize;
use serde_json::Value;

use super::{Error, Forge};
use crate::facts::Commit;
use crate::text;

const LINES_OF_A_LOG: usize = 80;

#[derive(Clone, Debug)]
pub struct FailedCheck {
    /// Such as `check-17`. A check that is run again gets a new one.
    pub id: String,
    pub name: String,
    summary: String,
    /// The job of GitHub Actions that it is.
    job: Option<u64>,
}

#[derive(Deserialize)]
struct CheckRun {
    id: u64,
    name: String,
    conclusion: Option<String>,
    #[serde(default)]
    output: Value,
    #[serde(default)]
    app: Value,
}

#[derive(Deserialize)]
struct CommitStatus {
    id: u64,
    context: String,
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

impl Forge {
    pub async fn failed_checks(&self, commit: &Commit) -> Result<Vec<FailedCheck>, Error> {
        let mut failed = Vec::new();
        let runs = self.path(&format!("/commits/{commit}/check-runs"));
        for CheckRun { id, name, conclusion, output, app } in self.api.list(&runs, Some("check_runs")).await?
        {
            if matches!(conclusion.as_deref(), Some("failure" | "timed_out")) {
                let parts = ["title", "summary", "text"].into_iter().filter_map(|key| output[key].as_str());
                let (summary, job) =
                    (Vec::from_iter(parts).join("\n"), (app["slug"] == "github-actions").then_some(id));
                failed.push(FailedCheck { id: format!("check-{id}"), name, summary, job });
            }
        }
        let statuses = self.path(&format!("/commits/{commit}/status"));
        for status in self.api.list::<CommitStatus>(&statuses, Some("statuses")).await? {
            if ["failure", "error"].contains(&status.state.as_str()) {
                let summary =
                    Vec::from_iter(status.description.into_iter().chain(status.target_url)).join("\n");
                failed.push(FailedCheck {
                    id: format!("status-{}", status.id),
                    name: status.context,
                    summary,
                    job: None,
                });
            }
        }
        Ok(failed)
    }

    /// The part of its log that shows why it failed or, without a log, what it says of itself.
    pub async fn failure_of(&self, check: &FailedCheck) -> Result<String, Error> {
        let log = match check.job {
            Some(job) => match self.api.text(&self.path(&format!("/actions/jobs/{job}/logs"))).await {
                // Logs expire, and a token may not be allowed to read them.
                Err(Error::Refused { status: 403 | 404 | 410, .. }) => String::new(),
                log => failing_part(&log?),
            },
            None => String::new(),
        };
        Ok(if log.is_empty() { text::clip(&text::printable(&check.summary), 6000) } else { log })
    }
}

/// The step that has the first error: its first line, which names its command, and its end.
fn failing_part(log: &str) -> String {
    let log = text::printable(log);
    let without_time = |line| pattern!(r"^\u{feff}?\d{4}-\d\d-\d\dT[\d:.]+Z ?").replace(line, "");
    let lines = Vec::from_iter(log.lines().map(without_time).map(|line| text::clip(&line, 400)));
    let is_error = |line: &String| line.starts_with("##[error]");
    let begins_step = |line: &String| line.starts_with("##[group]Run ") || line == "Post job cleanup.";
    let first_error = lines.iter().position(is_error).unwrap_or(lines.len());
    let start =
        lines[..first_error].iter().rposition(begins_step).filter(|_| first_error < lines.len()).unwrap_or(0);
    let end =
        lines[first_error..].iter().position(begins_step).map_or(lines.len(), |length| first_error + length);
    let mut step = lines[start..end].to_vec();
    if step.len() > LINES_OF_A_LOG {
        step.splice(1..step.len() - LINES_OF_A_LOG, ["…".to_owned()]);
    }
    step.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_step_that_failed_is_kept_of_a_log() {
        let lines = [
            "##[group]Run npm ci",
            "added 12 packages",
            "##[group]Run npm test",
            "\u{1b}[31mFAIL\u{1b}[0m leap",
            "##[error]Process completed with exit code 1.",
            "Post job cleanup.",
        ];
        let log = String::from_iter(lines.map(|line| format!("2026-05-01T10:00:00.1234567Z {line}\r\n")));
        let expected = "##[group]Run npm test\nFAIL leap\n##[error]Process completed with exit code 1.";
        assert_eq!(failing_part(&format!("\u{feff}{log}")), expected);
        let long = log.replace("leap", &"\nmore".repeat(500));
        assert_eq!(failing_part(&long).lines().count(), LINES_OF_A_LOG + 2);
    }
}
