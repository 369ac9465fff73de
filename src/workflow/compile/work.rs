//! Compiles what a phase does: its prompt, its command or its workflow.

use toml::Spanned;

use super::Compiler;
use super::check::set;
use super::phase::Written;
use crate::facts::{NAME_RULE, is_name};
use crate::workflow::template::Location;
use crate::workflow::{AgentSettings, Prompt, SHARED, SessionChoice, Template, Work, syntax};

impl Compiler<'_> {
    pub(super) fn work(&mut self, written: &Written, name: &str, agent: &AgentSettings) -> Work {
        let phase = written.get_ref();
        let span = |key: &Option<Spanned<String>>| key.as_ref().map(Spanned::span);
        let mut kinds =
            [&phase.prompt, &phase.prompt_file, &phase.run, &phase.workflow].into_iter().flatten();
        if let Some(second) = kinds.nth(1) {
            let message =
                format!("phase `{name}` has more than one of `prompt`, `prompt_file`, `run` and `workflow`");
            self.fault(second.span(), message, "keep one, or make two phases");
        }
        if phase.workflow.is_none() && self.whole {
            let keys =
                [("inputs", phase.inputs.keys().next().map(Spanned::span)), ("goal", span(&phase.goal))];
            self.refuse_keys("a phase without a workflow", keys);
        }
        let agent = match &phase.agent {
            Some(overrides) => self.agent(overrides.get_ref(), agent.clone()),
            None => agent.clone(),
        };
        if phase.prompt.is_some() || phase.prompt_file.is_some() {
            return self
                .prompt(phase, agent)
                .map_or(Work::OnlyChecks, |prompt| Work::Prompt(Box::new(prompt)));
        }
        if self.whole {
            let is_alone = phase.workflow.is_none();
            let keys = [
                ("verdict", set(phase.verdict.as_ref())),
                ("session", span(&phase.session)),
                ("escalate", phase.escalate.as_ref().map(Spanned::span)),
                ("agent", phase.agent.as_ref().map(Spanned::span).filter(|_| is_alone)),
                ("fork", span(&phase.fork).filter(|_| is_alone)),
            ];
            self.refuse_keys("a phase without a prompt", keys);
        }
        if let Some(named) = &phase.workflow {
            self.refuse_keys(
                "a phase that runs a workflow",
                [("timeout", phase.timeout.map(|_| named.span()))],
            );
            return self
                .call(named, phase, agent)
                .map_or(Work::OnlyChecks, |call| Work::Workflow(Box::new(call)));
        }
        let has_a_use = phase.approval || phase.conclusion.is_some() || set(phase.publish.as_ref()).is_some();
        if phase.run.is_none() && phase.check.is_empty() && !has_a_use {
            let hint = "give it a `prompt`, a `run` or a `check`";
            self.missing(written.span(), format!("phase `{name}` has nothing to do"), hint);
        }
        phase.run.as_ref().map_or(Work::OnlyChecks, |command| Work::Command(self.command(command)))
    }

    fn prompt(&mut self, phase: &syntax::Phase, agent: AgentSettings) -> Option<Prompt> {
        let written = phase.prompt.as_ref().or(phase.prompt_file.as_ref())?;
        let template = if phase.prompt.is_some() {
            self.template(written)
        } else {
            let file = self.file(written)?;
            Template::compile(&file.text, Location { document: &file, ..self.location(0..file.text.len()) })
        };
        if template.as_written().is_empty() {
            self.fault(written.span(), "this prompt is empty", "say what the agent should do");
        }
        if let Some(name) = phase.session.as_ref().filter(|name| !is_name(name.get_ref())) {
            self.fault(name.span(), format!("`{name}` is not a valid name for a session"), NAME_RULE);
        }
        let usual = if phase.for_each.is_some() || phase.fork.is_some() { "fresh" } else { SHARED };
        let session = match phase.session.as_ref().map_or(usual, |name| name.get_ref()).to_lowercase() {
            name if name == "fresh" => SessionChoice::Fresh,
            name => SessionChoice::Named(name),
        };
        if matches!(&session, SessionChoice::Named(name) if name == SHARED) {
            self.refuse_keys("the shared session", [("fork", phase.fork.as_ref().map(Spanned::span))]);
        }
        let escalate = phase.escalate.clone().map(Spanned::into_inner);
        Some(Prompt {
            template,
            agent,
            session,
            verdict: set(phase.verdict.as_ref()).is_some(),
            escalate,
            has_dropped_observed: false,
        })
    }
}
