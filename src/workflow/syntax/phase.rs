//! A `[[phase]]` as it is written, with its checks.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::{Agent, Budget, Scalar, Text};
use crate::document::Period;

/// A step of the workflow: a prompt, a command, another workflow, or only checks.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name"]))]
pub struct Phase {
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// Phases that must pass first. Default: the one above.
    #[schemars(with = "Option<Vec<String>>")]
    pub needs: Option<Vec<Text>>,
    /// What to ask of the agent. A template.
    #[schemars(with = "Option<String>")]
    pub prompt: Option<Text>,
    /// The same from a file, relative to the workflow.
    #[schemars(with = "Option<String>")]
    pub prompt_file: Option<Text>,
    /// A bash command in place of a prompt. Never a template.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// Another workflow in place of a prompt: a built-in one, or a file relative to this one.
    #[schemars(with = "Option<String>")]
    pub workflow: Option<Text>,
    /// That workflow's inputs. Each is a template.
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub inputs: BTreeMap<Text, Spanned<Scalar>>,
    /// That workflow's goal. A template. Default: the run's.
    #[schemars(with = "Option<String>")]
    pub goal: Option<Text>,
    /// An expression. Where it is false, the phase is skipped.
    #[schemars(with = "Option<String>")]
    pub when: Option<Text>,
    /// Run even after another phase has failed.
    #[schemars(with = "Option<bool>")]
    pub always: Option<Spanned<bool>>,
    /// On a resume, run it and all that follow it again if the tree is not the one that it passed on.
    pub rerun_on_change: bool,
    /// Do the phase once for each item: a list, `{ glob = "…" }`, `{ output = "phase.name" }` or `{ run = "…" }`.
    #[schemars(with = "Option<Value>")]
    pub for_each: Option<Spanned<Value>>,
    /// How many items may fail without failing the phase: a number, or a share such as "10%". Default: 0.
    #[schemars(with = "Option<Value>")]
    pub max_failures: Option<Spanned<Value>>,
    /// Values for later phases, each with its JSON Schema or just its type.
    #[schemars(with = "BTreeMap<String, Value>")]
    pub outputs: BTreeMap<Text, Value>,
    /// A few words for how the run came out, if this phase passes.
    pub conclusion: Option<String>,
    /// With `false` the phase may not change the tree, and so can share it with others. Default: true.
    pub writes: Option<bool>,
    /// Work in a worktree, which is merged back once the phase or the item has passed.
    #[schemars(with = "Option<bool>")]
    pub worktree: Option<Spanned<bool>>,
    /// A command that makes a new worktree fit to work in. Default: the workflow's.
    #[schemars(with = "Option<String>")]
    pub setup: Option<Text>,
    /// Start the conversation as a copy of how this earlier phase left its own.
    #[schemars(with = "Option<String>")]
    pub fork: Option<Text>,
    /// Wait for a person to approve the tree before the phase starts.
    pub approval: bool,
    /// First commit the verified work and its evidence to the branch `autopilot/<run-id>`. Never repeated unasked.
    #[schemars(with = "Option<bool>")]
    pub publish: Option<Spanned<bool>>,
    /// What must hold for the phase to pass.
    #[schemars(with = "Vec<Check>")]
    pub check: Vec<Spanned<Check>>,
    /// The agent must also say PASS.
    #[schemars(with = "Option<bool>")]
    pub verdict: Option<Spanned<bool>>,
    /// Failed attempts that this phase may have. Default: `limits.attempts`.
    pub attempts: Option<NonZeroU32>,
    /// After a failure, go back to this earlier phase with the findings.
    #[schemars(with = "Option<String>")]
    pub on_fail: Option<Text>,
    /// "shared" (the default), "fresh", or any other name, shared by the phases that use it.
    #[schemars(with = "Option<String>")]
    pub session: Option<Text>,
    /// The longest that one attempt's turn or command may take.
    pub timeout: Option<Period>,
    /// The most that this phase, or each of its items, may spend.
    pub budget_usd: Option<Budget>,
    #[schemars(with = "Option<Escalate>")]
    pub escalate: Option<Spanned<Escalate>>,
    /// Overrides of `[agent]` for this phase.
    #[schemars(with = "Option<Agent>")]
    pub agent: Option<Spanned<Agent>>,
}

/// Move the phase to a stronger model.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Escalate {
    /// The first attempt that uses it.
    pub attempt: NonZeroU32,
    pub model: String,
}

/// A test of the work: one of `run`, `file` and `observed`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as `{ run = \"cargo test\" }`")]
pub struct Check {
    /// Shown in reports. Default: made from what it checks.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// A bash command that must exit 0. Never a template.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// A file that must be there and not be empty. A template.
    #[schemars(with = "Option<String>")]
    pub file: Option<Text>,
    /// A command that the agent must have run with success on the tree as it is. A template; `*` is any text.
    #[schemars(with = "Option<String>")]
    pub observed: Option<Text>,
    /// A regular expression that the output or the file must match.
    #[schemars(with = "Option<String>")]
    pub expect: Option<Text>,
    /// A JUnit XML file that the command must write, with at least one test run and none failed.
    #[schemars(with = "Option<String>")]
    pub junit: Option<Text>,
    /// The command must fail instead.
    #[schemars(with = "Option<bool>")]
    pub fails: Option<Spanned<bool>>,
    /// How often to run the command again after a failure. A pass that needed it is reported as flaky.
    #[schemars(with = "Option<u8>")]
    pub retries: Option<Spanned<u8>>,
    /// Read test results from the output, and hold them to the baseline. Default: true.
    #[schemars(with = "Option<bool>")]
    pub read_tests: Option<Spanned<bool>>,
    /// Tests of the baseline that may go or be skipped. Each is a template; `*` is any text.
    #[schemars(with = "Vec<String>")]
    pub allow_lost: Vec<Text>,
    /// The same for old tests that may be changed in what they check.
    #[schemars(with = "Vec<String>")]
    pub allow_changed: Vec<Text>,
    /// The same for tests that failed before the work, and may go on failing.
    #[schemars(with = "Vec<String>")]
    pub allow_failing: Vec<Text>,
    /// What the work must show. With "change", some test must fail without it. Default: "none". A template.
    #[schemars(with = "Option<String>")]
    pub claim: Option<Text>,
    /// Patterns of test files that convention would take for source, relative to the project.
    #[schemars(with = "Vec<String>")]
    pub tests: Vec<Text>,
    /// Default: "30m".
    pub timeout: Option<Period>,
    /// It must also pass on the tree that the run hands over.
    #[serde(rename = "final")]
    #[schemars(with = "Option<bool>")]
    pub is_final: Option<Spanned<bool>>,
}
