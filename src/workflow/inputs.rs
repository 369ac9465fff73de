//! Gives each input its value: from `--set`, else from the project, else its default.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::syntax::{Detect, Scalar};
use super::{Input, Workflow, test_command};
use crate::facts::Obstacle;
use crate::text;

pub type Inputs = BTreeMap<String, String>;

/// The variable through which commands get an input.
pub fn input_variable(name: &str) -> String {
    format!("AUTOPILOT_INPUT_{}", name.to_uppercase())
}

impl Input {
    pub fn default_text(&self) -> Option<String> {
        self.default.as_ref().map(Scalar::text)
    }

    /// The value that is found in the project, else the default.
    pub fn unless_given(&self, project: &Path) -> Option<String> {
        self.detect.and_then(|Detect::TestCommand| test_command(project)).or_else(|| self.default_text())
    }

    /// `value` as a boolean or a number, if the default is one and the value reads as one.
    pub(super) fn typed(&self, value: &str) -> Option<Value> {
        let (default, read) = (&self.default.as_ref()?.0, serde_json::from_str(&value.to_lowercase()).ok()?);
        match read {
            Value::Bool(_) if default.is_bool() => Some(read),
            Value::Number(_) if default.is_integer() || default.is_float() => Some(read),
            _ => None,
        }
    }
}

impl Workflow {
    /// Fails with each input that is unknown, missing or wrong.
    pub fn resolve_inputs(&self, given: &Inputs, project: &Path) -> Result<Inputs, Vec<Obstacle>> {
        let mut faults = Vec::new();
        let mut fault =
            |name: &str, message: String| faults.push(Obstacle::from_message(&message).about_input(name));
        for name in given.keys().filter(|name| !self.inputs.contains_key(*name)) {
            let hint = text::suggest(name, self.inputs.keys().map(String::as_str));
            fault(name, format!("workflow `{}` has no input `{name}`: {hint}", self.name));
        }
        let mut values = Inputs::new();
        for (name, input) in &self.inputs {
            let value = given.get(name).cloned().or_else(|| input.unless_given(project));
            let is_flag = input.default.as_ref().is_some_and(|default| default.0.is_bool());
            if let Some(value) = value.as_ref().filter(|value| is_flag && input.typed(value).is_none()) {
                fault(name, format!("input `{name}` must be `true` or `false`, not `{value}`"));
            }
            // An empty test command would pass whatever the code does.
            // But with an empty default, the workflow lets the work bring the command along.
            let may_be_blank =
                input.detect.is_none() || (input.default.is_some() && !given.contains_key(name));
            match (value.filter(|value| may_be_blank || !value.trim().is_empty()), input.detect) {
                (Some(value), _) => drop(values.insert(name.clone(), value)),
                (None, Some(Detect::TestCommand)) => fault(
                    name,
                    format!(
                        "found no test command in this project, and a run without one proves nothing\n  give one: --set {name}='./run-tests.sh'"
                    ),
                ),
                (None, None) => {
                    let about =
                        input.description.as_ref().map(|about| format!(" ({about})")).unwrap_or_default();
                    fault(
                        name,
                        format!("input `{name}`{about} has no value\n  give one: --set {name}=VALUE"),
                    );
                }
            }
        }
        if faults.is_empty() { Ok(values) } else { Err(faults) }
    }
}
