//! One prompt, as a workflow: the settings of the project's own, with one phase in place of all of its phases.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::syntax;
use crate::backend::Driver;

/// The name of such a workflow, and of its phase.
pub const TASK: &str = "task";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Task {
    pub agent: Option<String>,
    pub toolset: Option<String>,
    pub tools: Option<Vec<String>>,
    pub skills: Option<Vec<String>>,
    /// A final check.
    pub check: Option<String>,
    pub driver: Option<Driver>,
}

/// It is written in no file, so it has no place in one.
pub(super) fn nowhere<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

impl Task {
    pub(super) fn replace_phases(&self, mut file: syntax::File) -> syntax::File {
        let Self { agent, toolset, tools, skills, check, driver } = self.clone();
        let agent = syntax::Agent {
            name: agent,
            toolset: toolset.map(nowhere),
            tools: tools.map(|names| names.into_iter().map(nowhere).collect()),
            skills,
            backend: driver.as_ref().map(|driver| nowhere(driver.backend)),
            command: driver.and_then(|driver| driver.command).map(nowhere),
            ..syntax::Agent::default()
        };
        let check = check.map(|command| syntax::Check {
            name: Some(nowhere("check".to_owned())),
            run: Some(nowhere(command)),
            is_final: Some(nowhere(true)),
            ..syntax::Check::default()
        });
        let phase = syntax::Phase {
            name: Some(nowhere(TASK.to_owned())),
            prompt: Some(nowhere("{{ goal }}".to_owned())),
            agent: Some(nowhere(agent)),
            // With no check, a failure is the agent's own answer, and asking again would only press it.
            attempts: check.is_none().then_some(NonZeroU32::MIN),
            check: check.map(nowhere).into_iter().collect(),
            ..syntax::Phase::default()
        };
        file.inputs.retain(|_, input| input.default.is_some());
        syntax::File {
            name: Some(TASK.to_owned()),
            description: None,
            worktree: false,
            preconditions: syntax::Preconditions::default(),
            host: syntax::Host::default(),
            phase: vec![nowhere(phase)],
            ..file
        }
    }
}
