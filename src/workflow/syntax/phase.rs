//! A `[[phase]]` as it is written, with its checks.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::{Agent, Budget, Scalar, Text};
use crate::document::Period;

/// A phase is one step: a prompt, a command, another workflow, or only checks.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name"]))]
pub struct Phase {
    /// The name has up to 64 letters, digits, `-` and `_`.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// These phases must first pass or be skipped. Default: the phase above.
    #[schemars(with = "Option<Vec<String>>")]
    pub needs: Option<Vec<Text>>,
    /// This template is sent to the agent.
    #[schemars(with = "Option<String>")]
    pub prompt: Option<Text>,
    /// This file, relative to the workflow, holds the prompt.
    #[schemars(with = "Option<String>")]
    pub prompt_file: Option<Text>,
    /// This bash command runs in place of a prompt.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// This workflow, built in or relative to this file, runs in place of a prompt.
    #[schemars(with = "Option<String>")]
    pub workflow: Option<Text>,
    /// These templates set the inner workflow's inputs.
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub inputs: BTreeMap<Text, Spanned<Scalar>>,
    /// This template sets the inner workflow's goal. Default: the run's goal.
    #[schemars(with = "Option<String>")]
    pub goal: Option<Text>,
    /// The phase is skipped if this Jinja expression is false.
    #[schemars(with = "Option<String>")]
    pub when: Option<Text>,
    /// The phase runs even after another has failed. Default: false.
    #[schemars(with = "Option<bool>")]
    pub always: Option<Spanned<bool>>,
    /// A resume repeats this phase and those after it if the files have changed. Default: false.
    pub rerun_on_change: bool,
    /// The phase runs for each item of a list, `{ glob = "…" }`, `{ output = "phase.name" }` or `{ run = "…" }`.
    #[schemars(with = "Option<Value>")]
    pub for_each: Option<Spanned<Value>>,
    /// This many items may fail, as a number or a share such as "10%". Default: 0.
    #[schemars(with = "Option<Value>")]
    pub max_failures: Option<Spanned<Value>>,
    /// The phase must produce these values, each declared by a type or a JSON Schema.
    #[schemars(with = "BTreeMap<String, Value>")]
    pub outputs: BTreeMap<Text, Value>,
    /// If the phase passes, the report's first line gives these words as the outcome.
    pub conclusion: Option<String>,
    /// With false, the phase may not change files, and can run beside others. Default: true.
    pub writes: Option<bool>,
    /// The phase or item works in its own worktree, which is merged when it passes. Default: false.
    #[schemars(with = "Option<bool>")]
    pub worktree: Option<Spanned<bool>>,
    /// This command prepares the phase's worktree. Default: the workflow's `setup`.
    #[schemars(with = "Option<String>")]
    pub setup: Option<Text>,
    /// The conversation starts as a copy of this earlier phase's conversation.
    #[schemars(with = "Option<String>")]
    pub fork: Option<Text>,
    /// The phase waits for a person's approval before it starts. Default: false.
    pub approval: bool,
    /// The verified work is first committed to the run's branch. Default: false.
    #[schemars(with = "Option<bool>")]
    pub publish: Option<Spanned<bool>>,
    /// These checks must pass.
    #[schemars(with = "Vec<Check>")]
    pub check: Vec<Spanned<Check>>,
    /// The agent must also give the verdict PASS. Default: false.
    #[schemars(with = "Option<bool>")]
    pub verdict: Option<Spanned<bool>>,
    /// The phase gets this many attempts. Default: `limits.attempts`.
    pub attempts: Option<NonZeroU32>,
    /// After a failure, the run goes back to this earlier phase.
    #[schemars(with = "Option<String>")]
    pub on_fail: Option<Text>,
    /// Phases with the same session name share a conversation, and "fresh" starts a new one.
    /// Default: "shared", or "fresh" for items and forks.
    #[schemars(with = "Option<String>")]
    pub session: Option<Text>,
    /// An attempt fails if its turn or command takes longer. Default: no limit.
    pub timeout: Option<Period>,
    /// The phase, or each item, may spend this many dollars. Default: no cap.
    pub budget_usd: Option<Budget>,
    /// Later attempts use another model.
    #[schemars(with = "Option<Escalate>")]
    pub escalate: Option<Spanned<Escalate>>,
    /// These keys override `[agent]` for this phase.
    #[schemars(with = "Option<Agent>")]
    pub agent: Option<Spanned<Agent>>,
}

/// Escalation moves a phase to a stronger model.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Escalate {
    /// The model changes from this attempt on.
    pub attempt: NonZeroU32,
    /// This model takes over.
    pub model: String,
}

/// A check tests the work with one of `run`, `file` and `observed`. In patterns of tests, `*` matches any text.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as `{ run = \"cargo test\" }`")]
pub struct Check {
    /// Reports show this name. Default: derived from the check.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// This bash command must exit 0.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// The file that this template names must exist and not be blank.
    #[schemars(with = "Option<String>")]
    pub file: Option<Text>,
    /// The agent must have run a command that matches this template, successfully, since its last change.
    #[schemars(with = "Option<String>")]
    pub observed: Option<Text>,
    /// The output or the file must match this regular expression. `^` and `$` match at each line.
    #[schemars(with = "Option<String>")]
    pub expect: Option<Text>,
    /// The command must write this JUnit file or directory, with at least one test and no failure.
    #[schemars(with = "Option<String>")]
    pub junit: Option<Text>,
    /// The command must fail instead. Default: false.
    #[schemars(with = "Option<bool>")]
    pub fails: Option<Spanned<bool>>,
    /// A failed command is retried this often, and a later pass is reported as flaky. Default: 0.
    #[schemars(with = "Option<u8>")]
    pub retries: Option<Spanned<u8>>,
    /// With false, only the exit code counts and test results are not read. Default: true.
    #[schemars(with = "Option<bool>")]
    pub read_tests: Option<Spanned<bool>>,
    /// Tests that match these templates may be removed or skipped.
    #[schemars(with = "Vec<String>")]
    pub allow_lost: Vec<Text>,
    /// Tests that match these templates may change what they expect.
    #[schemars(with = "Vec<String>")]
    pub allow_changed: Vec<Text>,
    /// Tests that match these templates may keep failing if they failed before.
    #[schemars(with = "Vec<String>")]
    pub allow_failing: Vec<Text>,
    /// With "change", some test must fail without the work. It is a template. Default: "none".
    #[schemars(with = "Option<String>")]
    pub claim: Option<Text>,
    /// These globs mark more files as tests, relative to the project.
    #[schemars(with = "Vec<String>")]
    pub tests: Vec<Text>,
    /// The command may take this long. Default: "30m".
    pub timeout: Option<Period>,
    /// The check must also pass on the files that the run hands over. Default: false.
    #[serde(rename = "final")]
    #[schemars(with = "Option<bool>")]
    pub is_final: Option<Spanned<bool>>,
}
