//! Compiles the phases, and the edges between them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use toml::Spanned;

use super::check::set;
use super::{Compiler, agent};
use crate::facts::{NAME_RULE, is_name};
use crate::text;
use crate::workflow::graph::Graph;
use crate::workflow::{AgentSettings, Phase, Prompt, SessionChoice, Template, Work, syntax};

const MAX_PHASES: usize = 1000;

type Written = Spanned<syntax::Phase>;

impl Compiler {
    pub(super) fn phases(&mut self, file: &syntax::File) -> Vec<Phase> {
        let written = &file.phase;
        if written.is_empty() {
            self.missing(
                0..0,
                "this workflow has no phases",
                "add a `[[phase]]` with a `name` and a `prompt`",
            );
        } else if let Some(extra) = written.get(MAX_PHASES) {
            self.fault(
                extra.span(),
                "this workflow has too many phases",
                format!("the limit is {MAX_PHASES}"),
            );
            return Vec::new();
        }
        let names = self.names(written);
        let needs: Vec<Vec<usize>> =
            (0..written.len()).map(|index| self.needs(written, index, &names)).collect();
        let graph = Graph::new(&needs);
        for cycle in graph.cycles() {
            self.cycle(written, &names, &cycle);
        }
        let agent = self.agent(&file.agent, agent::defaults());
        let mut phases = BTreeMap::new();
        for (index, needs) in needs.into_iter().enumerate() {
            let (phase, name) = (written[index].get_ref(), &names[index]);
            let ancestors = graph.ancestors(index);
            let compiled = Phase {
                name: name.clone(),
                needs,
                on_fail: phase
                    .on_fail
                    .as_ref()
                    .and_then(|target| self.on_fail(name, target, &names, &ancestors)),
                ancestors,
                approval: phase.approval,
                publish: set(phase.publish.as_ref()).is_some(),
                work: self.work(&written[index], name, &agent),
                checks: self.checks(&phase.check, phase.prompt.is_some() || phase.prompt_file.is_some()),
                attempts: phase.attempts.or(file.limits.attempts).map_or(3, NonZeroU32::get),
                timeout: phase.timeout.map(|period| period.0),
                budget: phase.budget_usd.map(|budget| budget.0),
            };
            phases.insert(index, compiled);
        }
        for (&index, phase) in &phases {
            self.publishing(written[index].get_ref(), phase, &phases);
        }
        in_order(phases, &graph.order())
    }

    /// A `publish` phase acts on the outside world: it needs proof first, and nothing may make it run twice.
    fn publishing(&mut self, written: &syntax::Phase, phase: &Phase, phases: &BTreeMap<usize, Phase>) {
        let is_after_publishing =
            |phase: &Phase| phase.publish || phase.ancestors.iter().any(|earlier| phases[earlier].publish);
        let span = |key: &Option<Spanned<String>>| key.as_ref().map(Spanned::span);
        if let Some(flag) = set(written.publish.as_ref()) {
            let prompt = span(&written.prompt).or(span(&written.prompt_file));
            self.refuse_keys(
                "a `publish` phase",
                [("prompt", prompt), ("attempts", written.attempts.map(|_| flag.clone()))],
            );
            if !phases.values().any(|other| other.can_verify() && !is_after_publishing(other)) {
                self.missing(
                    flag,
                    "nothing verifies the tree before it is published",
                    "give an earlier phase a `run` check with `final = true`",
                );
            }
        }
        if is_after_publishing(phase) {
            // A rejection comes before anything is published, so that alone may go back.
            let follows = phase.ancestors.iter().any(|earlier| phases[earlier].publish);
            let on_fail = span(&written.on_fail).filter(|_| follows || !phase.approval);
            let is_final = written.check.iter().find_map(|check| set(check.get_ref().is_final.as_ref()));
            self.refuse_keys(
                "a phase that publishes, or follows one",
                [("on_fail", on_fail), ("final", is_final)],
            );
        }
    }

    fn names(&mut self, written: &[Written]) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let mut names = Vec::new();
        for phase in written {
            let Some(name) = &phase.get_ref().name else {
                self.missing(phase.span(), "this phase has no name", "add `name = \"…\"`");
                names.push(String::new());
                continue;
            };
            // Each phase gets a directory, and some file systems don't tell `QA` from `qa`.
            if !is_name(name.get_ref()) {
                self.fault(name.span(), format!("`{name}` can't name a phase"), NAME_RULE);
            } else if !seen.insert(name.get_ref().to_lowercase()) {
                self.fault(name.span(), format!("there are two phases named `{name}`"), "rename one");
            }
            names.push(name.get_ref().clone());
        }
        names
    }

    fn needs(&mut self, written: &[Written], index: usize, names: &[String]) -> Vec<usize> {
        let Some(needs) = &written[index].get_ref().needs else {
            return index.checked_sub(1).into_iter().collect();
        };
        let relation = format!("phase `{}` needs", names[index]);
        needs.iter().filter_map(|need| self.resolve(&relation, need, names)).collect()
    }

    fn resolve(&mut self, relation: &str, name: &Spanned<String>, names: &[String]) -> Option<usize> {
        let found = names.iter().position(|known| known == name.get_ref());
        if found.is_none() {
            let hint = text::suggest(name.get_ref(), names.iter().map(String::as_str));
            self.fault(name.span(), format!("{relation} unknown phase `{name}`"), hint);
        }
        found
    }

    fn cycle(&mut self, written: &[Written], names: &[String], cycle: &[usize]) {
        let path: Vec<String> = cycle.iter().map(|&index| format!("`{}`", names[index])).collect();
        // The first phase of a cycle needs a later one, which it can only do in so many words.
        let first = &written[cycle[0]];
        let need = first.get_ref().needs.iter().flatten().find(|need| *need.get_ref() == names[cycle[1]]);
        self.fault(
            need.map_or(first.span(), Spanned::span),
            format!("phases form a cycle: {}", path.join(" needs ")),
            "remove this; to go back after a failure, use `on_fail`",
        );
    }

    fn on_fail(
        &mut self,
        name: &str,
        target: &Spanned<String>,
        names: &[String],
        ancestors: &BTreeSet<usize>,
    ) -> Option<usize> {
        let index = self.resolve(&format!("phase `{name}` goes back to"), target, names)?;
        if !ancestors.contains(&index) && target.get_ref() != name {
            let hint = "`on_fail` must name a phase that this one needs, directly or not";
            self.fault(target.span(), format!("phase `{name}` does not come after `{target}`"), hint);
        }
        ancestors.contains(&index).then_some(index)
    }

    fn work(&mut self, written: &Written, name: &str, agent: &AgentSettings) -> Work {
        let phase = written.get_ref();
        let mut kinds = [&phase.prompt, &phase.prompt_file, &phase.run].into_iter().flatten();
        if let Some(second) = kinds.nth(1) {
            let message = format!("phase `{name}` has more than one of `prompt`, `prompt_file` and `run`");
            self.fault(second.span(), message, "keep one, or make two phases");
        }
        if phase.prompt.is_some() || phase.prompt_file.is_some() {
            return self
                .prompt(phase, agent)
                .map_or(Work::OnlyChecks, |prompt| Work::Prompt(Box::new(prompt)));
        }
        if self.whole {
            let keys = [
                ("verdict", set(phase.verdict.as_ref())),
                ("session", phase.session.as_ref().map(Spanned::span)),
                ("escalate", phase.escalate.as_ref().map(Spanned::span)),
                ("agent", phase.agent.as_ref().map(Spanned::span)),
            ];
            self.refuse_keys("a phase without a prompt", keys);
        }
        if phase.run.is_none()
            && phase.check.is_empty()
            && set(phase.publish.as_ref()).is_none()
            && !phase.approval
        {
            let hint = "give it a `prompt`, a `run` or a `check`";
            self.missing(written.span(), format!("phase `{name}` has nothing to do"), hint);
        }
        phase.run.as_ref().map_or(Work::OnlyChecks, |command| Work::Command(self.command(command)))
    }

    fn prompt(&mut self, phase: &syntax::Phase, agent: &AgentSettings) -> Option<Prompt> {
        let agent = match &phase.agent {
            Some(overrides) => self.agent(overrides.get_ref(), agent.clone()),
            None => agent.clone(),
        };
        let written = phase.prompt.as_ref().or(phase.prompt_file.as_ref())?;
        let template = if phase.prompt.is_some() {
            self.template(written)
        } else {
            let file = self.file(written)?;
            Template::compile(&file.text, (&file, 0..file.text.len()), &self.sample_inputs, &mut self.faults)
        };
        if template.as_written().is_empty() {
            self.fault(written.span(), "this prompt is empty", "say what the agent should do");
        }
        if let Some(name) = phase.session.as_ref().filter(|name| !is_name(name.get_ref())) {
            self.fault(name.span(), format!("`{name}` can't name a session"), NAME_RULE);
        }
        let session = match phase.session.as_ref().map_or("shared", |name| name.get_ref()).to_lowercase() {
            name if name == "fresh" => SessionChoice::Fresh,
            name => SessionChoice::Named(name),
        };
        let escalate = phase.escalate.clone().map(Spanned::into_inner);
        Some(Prompt { template, agent, session, verdict: set(phase.verdict.as_ref()).is_some(), escalate })
    }
}

/// Sorts phases that are keyed by their place in the file, and renumbers their edges to match.
fn in_order(mut phases: BTreeMap<usize, Phase>, order: &[usize]) -> Vec<Phase> {
    let place: BTreeMap<usize, usize> =
        order.iter().enumerate().map(|(place, &index)| (index, place)).collect();
    let renumber = |mut phase: Phase| {
        phase.needs = phase.needs.iter().map(|need| place[need]).collect();
        phase.ancestors = phase.ancestors.iter().map(|ancestor| place[ancestor]).collect();
        phase.on_fail = phase.on_fail.map(|target| place[&target]);
        phase
    };
    order.iter().filter_map(|index| phases.remove(index)).map(renumber).collect()
}
