//! Compiles a phase that runs another workflow, and that workflow with it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use super::{Compiler, Nesting};
use crate::document::Document;
use crate::text;
use crate::workflow::{self, AgentSettings, Call, Template, Workflow, syntax};

/// Workflows within workflows, the outermost included.
const MAX_DEPTH: usize = 5;

impl Compiler<'_> {
    pub(super) fn call(
        &mut self,
        named: &Spanned<String>,
        phase: &syntax::Phase,
        agent: AgentSettings,
    ) -> Option<Call> {
        let workflow = self.nested(named, agent)?;
        let has_static_finals =
            phase.for_each.is_none() && workflow.phases.iter().any(workflow::Phase::has_static_finals);
        let mut inputs = BTreeMap::new();
        for (name, value) in &phase.inputs {
            let template = self.template(&Spanned::new(value.span(), value.get_ref().text()));
            if !workflow.inputs.contains_key(name.get_ref()) {
                let hint = text::suggest(name.get_ref(), workflow.inputs.keys().map(String::as_str));
                self.fault(name.span(), format!("workflow `{}` has no input `{name}`", workflow.name), hint);
            } else if has_static_finals && template.uses_results() {
                let message = "a workflow with final checks can't take an input from an earlier phase";
                self.fault(
                    value.span(),
                    message,
                    "final checks must be known when the run starts; pass the value in `goal` instead",
                );
            }
            inputs.insert(name.get_ref().clone(), template);
        }
        for (name, input) in &workflow.inputs {
            if inputs.contains_key(name) {
                continue;
            }
            // What has to be looked for in the project is looked for once, as an input of the whole run.
            if input.detect.is_some() {
                self.inputs.entry(name.clone()).or_insert_with(|| input.clone());
                inputs.insert(name.clone(), Template::of_input(name));
            } else if input.default.is_none() {
                let message = format!("workflow `{}` needs the input `{name}`", workflow.name);
                self.missing(named.span(), message, format!("give it: inputs = {{ {name} = \"…\" }}"));
            }
        }
        let goal = phase.goal.as_ref().map(|goal| self.template(goal));
        Some(Call { workflow: Arc::new(workflow), inputs, goal })
    }

    fn nested(&mut self, named: &Spanned<String>, agent: AgentSettings) -> Option<Workflow> {
        // That has been reported, and each further workflow would only take time.
        if self.shared.phases > super::phase::MAX_PHASES {
            return None;
        }
        let (key, document) = match workflow::built_in(named.get_ref()) {
            Some(text) => (PathBuf::from(named.get_ref()), Document::new(named.get_ref(), text)),
            None if Path::new(named.get_ref()).extension().is_none() && !self.has_file(named.get_ref()) => {
                let hint = text::suggest(named.get_ref(), workflow::built_in_names());
                self.fault(
                    named.span(),
                    format!("`{named}` is neither a file nor a built-in workflow"),
                    hint,
                );
                return None;
            }
            None => (tidy(&self.nesting.dir().join(named.get_ref())), self.file(named)?),
        };
        let stack = &self.nesting.stack;
        if stack.contains(&key) {
            self.fault(named.span(), format!("workflow `{named}` runs itself"), "to go back, use `on_fail`");
            return None;
        } else if stack.len() >= MAX_DEPTH {
            self.fault(named.span(), "workflows are nested too deeply", format!("the limit is {MAX_DEPTH}"));
            return None;
        }
        let stack = stack.iter().cloned().chain([key]).collect();
        let nesting = Nesting {
            stack,
            agent,
            tool_settings: self.nesting.tool_settings.clone(),
            has_item: self.sample.item.is_some(),
            is_built_in: workflow::built_in(named.get_ref()).is_some(),
        };
        let workflow = super::compile(document, nesting, self.shared)?;
        let unfit = [
            (
                workflow.phases.iter().any(|phase| phase.publish) || workflow.delivery.pull_request.is_some(),
                "publishes",
            ),
            (workflow.host != workflow::Host::default(), "has `[host]` settings"),
            (workflow.notify != workflow::Notify::default(), "has `[notify]` settings"),
        ];
        for (_, what) in unfit.iter().filter(|(is_so, _)| *is_so) {
            self.fault(
                named.span(),
                format!("workflow `{named}` {what}"),
                "only the top-level workflow may have those",
            );
        }
        Some(workflow)
    }
}

/// So that one file has one name, whichever workflow names it.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            _ => tidy.push(part),
        }
    }
    tidy
}
