//! Follows the agent's runs of the commands that the phase's `observed` checks ask for.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use crate::agent::{ToolResult, ToolUse};
use crate::checks::Sighting;
use crate::checks::runners::Project;
use crate::environment::{ObservedCheck, PhaseContext};
use crate::error::HarnessError;
use crate::facts::{Action, ObservedOutcome, Tree};
use crate::shell::ExitCodes;
use crate::system::Doing;
use crate::workspace::Workspace;

pub struct Observing {
    checks: Vec<ObservedCheck>,
    workspace: Workspace,
    exit_codes: Option<PathBuf>,
    calls: RefCell<Calls>,
}

/// The calls that are under way, by their ids.
#[derive(Default)]
struct Calls {
    /// Those that may change files.
    writing: BTreeSet<String>,
    /// Those of them that another one has run beside.
    overlapped: BTreeSet<String>,
    followed: BTreeMap<String, Vec<Followed>>,
}

struct Followed {
    check: String,
    run: Result<FollowedRun, String>,
}

struct FollowedRun {
    sighting: Sighting,
    codes: Vec<ExitCodes>,
    tree_before: Tree,
}

impl Observing {
    pub fn new(phase: &PhaseContext, exit_codes: Option<PathBuf>) -> Result<Self, minijinja::Error> {
        let (checks, workspace) = (phase.observed_checks()?, phase.workspace.clone());
        Ok(Self { checks, workspace, exit_codes, calls: RefCell::default() })
    }

    /// For a call that is about to run. Gives the time that it must be allowed, if a check asks for its command.
    pub async fn begin(&self, tool_use: &ToolUse) -> Result<Option<Duration>, HarnessError> {
        let id = &tool_use.call.tool_use_id;
        if matches!(tool_use.action, Action::Command(_) | Action::Write(_)) {
            let Calls { writing, overlapped, .. } = &mut *self.calls.borrow_mut();
            writing.insert(id.clone());
            if writing.len() > 1 {
                overlapped.extend(writing.iter().cloned());
            }
        }
        let Action::Command(line) = &tool_use.action else { return Ok(None) };
        let (project, mut time_limit) = (Project::new(self.workspace.project()), None);
        for ObservedCheck { check, pattern, timeout } in &self.checks {
            let run = match Sighting::of(line, pattern, &project) {
                None => continue,
                Some(Err(why)) => Err(why),
                Some(Ok(sighting)) => Ok(self.follow(sighting).await?),
            };
            self.calls
                .borrow_mut()
                .followed
                .entry(id.clone())
                .or_default()
                .push(Followed { check: check.clone(), run });
            time_limit = time_limit.max(Some(*timeout));
        }
        Ok(time_limit)
    }

    async fn follow(&self, sighting: Sighting) -> Result<FollowedRun, HarnessError> {
        let asked = self
            .exit_codes
            .iter()
            .flat_map(|dir| sighting.commands.iter().map(|(words, _)| ExitCodes::ask_for(words, dir)));
        let codes = asked.collect::<Result<_, _>>().doing("ask for a command's exit code")?;
        Ok(FollowedRun { sighting, codes, tree_before: self.workspace.snapshot().await? })
    }

    /// For a call that will not run after all.
    pub fn forget(&self, tool_use: &ToolUse) {
        let mut calls = self.calls.borrow_mut();
        calls.writing.remove(&tool_use.call.tool_use_id);
        calls.followed.remove(&tool_use.call.tool_use_id);
    }

    /// What a call that has ended shows, for each check by its name.
    pub async fn end(
        &self,
        tool_use: &ToolUse,
        result: &ToolResult,
    ) -> Result<Vec<(String, ObservedOutcome)>, HarnessError> {
        let id = &tool_use.call.tool_use_id;
        let (followed, is_overlapped) = {
            let mut calls = self.calls.borrow_mut();
            calls.writing.remove(id);
            (calls.followed.remove(id).unwrap_or_default(), calls.overlapped.remove(id))
        };
        let Action::Command(line) = &tool_use.action else { return Ok(Vec::new()) };
        let printed = result.output.as_deref().or(result.errors.as_deref()).unwrap_or_default();
        let last_line = printed.trim_end().lines().next_back().unwrap_or_default().to_owned();
        let mut outcomes = Vec::new();
        for Followed { check, run } in followed {
            let judged = run.and_then(|run| {
                let noted = Vec::from_iter(run.codes.iter().map(ExitCodes::read));
                run.sighting.outcome(line, result.exit_code, &noted).map(|code| (run, code))
            });
            let outcome = match judged {
                Err(why) => ObservedOutcome::NoProof { why },
                Ok((run, exit_code)) => {
                    // The agent waits for our answer, so the present tree is the one that the command has left.
                    let is_as_left = run.sighting.tests_last && !is_overlapped;
                    let tree = if is_as_left { self.workspace.snapshot().await? } else { run.tree_before };
                    match exit_code {
                        0 => ObservedOutcome::Succeeded { tree, last_line: last_line.clone() },
                        _ => ObservedOutcome::Failed { tree, exit_code },
                    }
                }
            };
            outcomes.push((check, outcome));
        }
        Ok(outcomes)
    }
}
