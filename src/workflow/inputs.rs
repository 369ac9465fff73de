//! Gives each input its value: from `--set`, else from the project, else its default.

use std::collections::BTreeMap;
use std::path::Path;

use super::syntax::Detect;
use super::{Workflow, test_command};
use crate::text;

pub type Inputs = BTreeMap<String, String>;

/// The variable through which commands get an input.
pub fn input_variable(name: &str) -> String {
    format!("AUTOPILOT_INPUT_{}", name.to_uppercase())
}

impl Workflow {
    /// The error has a line for each input that is unknown or missing.
    pub fn resolve_inputs(&self, given: &Inputs, project: &Path) -> Result<Inputs, String> {
        let mut faults = Vec::new();
        for name in given.keys().filter(|name| !self.inputs.contains_key(*name)) {
            let hint = text::suggest(name, self.inputs.keys().map(String::as_str));
            faults.push(format!("workflow `{}` has no input `{name}`: {hint}", self.name));
        }
        let mut values = Inputs::new();
        for (name, input) in &self.inputs {
            let detected = || input.detect.and_then(|Detect::TestCommand| test_command(project));
            let value = given.get(name).cloned().or_else(detected).or_else(|| input.default.clone());
            // An empty test command would pass whatever the code does.
            match (value.filter(|value| input.detect.is_none() || !value.trim().is_empty()), input.detect) {
                (Some(value), _) => drop(values.insert(name.clone(), value)),
                (None, Some(Detect::TestCommand)) => faults.push(format!(
                    "found no test command (looked for Cargo, npm, pytest, Go and Make), and a run without one \
                     proves nothing\n  give one: --set {name}='./run-tests.sh'"
                )),
                (None, None) => {
                    let about = input.description.as_ref().map(|about| format!(" ({about})")).unwrap_or_default();
                    faults.push(format!("input `{name}`{about} has no value\n  give one: --set {name}=VALUE"));
                }
            }
        }
        if faults.is_empty() { Ok(values) } else { Err(faults.join("\n")) }
    }
}
