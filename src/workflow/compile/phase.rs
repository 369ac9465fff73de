//! Compiles the phases, and the edges between them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use toml::Spanned;

use super::check::set;
use super::{Compiler, flow};
use crate::backend::Capability;
use crate::facts::{NAME_RULE, is_name};
use crate::text;
use crate::workflow::graph::Graph;
use crate::workflow::{AgentSettings, CheckKind, Condition, Phase, PhaseId, Work, syntax};

/// Those of the workflows that it runs count too, each time that one is named.
pub(super) const MAX_PHASES: usize = 1000;

pub(super) type Written = Spanned<syntax::Phase>;

/// What a phase takes from its workflow, unless it has its own.
struct Defaults<'a> {
    agent: AgentSettings,
    attempts: Option<NonZeroU32>,
    setup: Option<&'a str>,
}

struct Edges<'a> {
    /// Of all phases, by id.
    names: &'a [String],
    needs: Vec<PhaseId>,
    ancestors: BTreeSet<PhaseId>,
}

impl Compiler<'_> {
    pub(super) fn phases(&mut self, file: &syntax::File, setup: Option<&str>) -> Vec<Phase> {
        let written = &file.phase;
        let room = MAX_PHASES.saturating_sub(self.shared.phases);
        self.shared.phases += written.len();
        if written.is_empty() {
            self.missing(
                0..0,
                "this workflow has no phases",
                "add a `[[phase]]` with a `name` and a `prompt`",
            );
        } else if let Some(extra) = written.get(room) {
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
        // Phases in a cycle have no order. They come last, since they may have other faults too.
        let mut order = graph.order();
        order.extend(&BTreeSet::from_iter(0..written.len()) - &BTreeSet::from_iter(order.clone()));
        let place: BTreeMap<usize, PhaseId> =
            order.iter().enumerate().map(|(id, &index)| (index, id)).collect();
        let names: Vec<String> = order.iter().map(|&index| names[index].clone()).collect();

        let defaults = Defaults { agent: self.nesting.agent.clone(), attempts: file.limits.attempts, setup };
        let mut phases: Vec<Phase> = Vec::new();
        for (&index, name) in order.iter().zip(&names) {
            let edges = Edges {
                names: &names,
                needs: needs[index].iter().map(|need| place[need]).collect(),
                ancestors: graph.ancestors(index).iter().map(|ancestor| place[ancestor]).collect(),
            };
            phases.push(self.phase(&written[index], name, edges, &phases, &defaults));
        }
        for (&index, phase) in order.iter().zip(&phases) {
            self.publishing(written[index].get_ref(), phase, &phases);
        }
        phases
    }

    /// `before` are the phases that have been compiled, which are all that this one can come after.
    fn phase(
        &mut self,
        written: &Written,
        name: &str,
        edges: Edges<'_>,
        before: &[Phase],
        defaults: &Defaults<'_>,
    ) -> Phase {
        let phase = written.get_ref();
        let earlier: Vec<(PhaseId, &Phase)> =
            edges.ancestors.iter().filter_map(|&id| Some((id, before.get(id)?))).collect();
        self.sample.outputs =
            earlier.iter().map(|(_, it)| (it.name.clone(), flow::sample_outputs(it))).collect();
        self.sample.status = earlier.iter().map(|(_, it)| (it.name.clone(), "passed")).collect();
        // The condition and the list are for the phase as a whole, so its own item is not known to them.
        self.sample.item = self.nesting.has_item.then(|| "item".to_owned());
        let inputs = self.inputs.clone();
        let when = phase
            .when
            .as_ref()
            .map(|text| Condition::compile(text.get_ref(), &inputs, self.location(text.span())));
        let for_each = self.for_each(phase, &earlier);
        self.sample.item = (self.nesting.has_item || for_each.is_some()).then(|| "item".to_owned());

        let mut work = self.work(written, name, &defaults.agent);
        let mut checks = self.checks(&phase.check, phase.prompt.is_some() || phase.prompt_file.is_some());
        if let Work::Prompt(prompt) = &mut work
            && self.nesting.is_built_in
            && !prompt.agent.driver.has(Capability::ExitCodes)
        {
            prompt.has_dropped_observed =
                checks.extract_if(.., |it| matches!(it.kind, CheckKind::Observed { .. })).count() > 0;
        }
        let forked = phase
            .fork
            .as_ref()
            .and_then(|name| Some((name, before.iter().find(|it| it.name == *name.get_ref())?.prompt()?)));
        let own = if let Work::Prompt(prompt) = &work { Some(&**prompt) } else { None };
        let own =
            own.or(if let Work::Workflow(call) = &work { call.workflow.prompts().next() } else { None });
        if let Some((name, _)) =
            forked.filter(|(_, theirs)| own.is_some_and(|own| own.agent.driver != theirs.agent.driver))
        {
            self.fault(
                name.span(),
                format!("phase `{name}` has another back end"),
                "a conversation can't be forked from one back end to another",
            );
        }
        let called = if let Work::Workflow(call) = &work { Some(&call.workflow) } else { None };
        let worktree =
            phase.worktree.as_ref().map_or(called.is_some_and(|it| it.worktree), |flag| *flag.get_ref());
        if !worktree {
            self.refuse_keys(
                "a phase without `worktree`",
                [("setup", phase.setup.as_ref().map(Spanned::span))],
            );
        }
        let setup = phase.setup.as_ref().map(|command| self.command(command));
        let publish = set(phase.publish.as_ref()).is_some();
        Phase {
            name: name.to_owned(),
            on_fail: phase.on_fail.as_ref().and_then(|target| self.on_fail(name, target, &edges)),
            fork: phase.fork.as_ref().and_then(|source| self.fork(name, source, &edges, before)),
            needs: edges.needs,
            ancestors: edges.ancestors,
            when,
            always: set(phase.always.as_ref()).is_some(),
            rerun_on_change: phase.rerun_on_change,
            for_each,
            outputs: self.outputs(phase),
            conclusion: phase.conclusion.as_deref().map(|words| text::one_line(words, 80)),
            writes: phase.writes.unwrap_or(true),
            worktree,
            setup: setup.or(defaults.setup.map(str::to_owned)).or_else(|| called?.setup.clone()),
            approval: phase.approval,
            publish,
            is_late: publish || earlier.iter().any(|(_, it)| it.publish),
            checks,
            attempts: phase.attempts.or(defaults.attempts).map_or(3, NonZeroU32::get),
            timeout: phase.timeout.map(|period| period.0),
            budget: phase.budget_usd.map(|budget| budget.0).or_else(|| called?.limits.budget),
            work,
        }
    }

    /// A `publish` phase acts on the outside world: it needs proof first, and nothing may make it run twice.
    fn publishing(&mut self, written: &syntax::Phase, phase: &Phase, phases: &[Phase]) {
        let span = |key: &Option<Spanned<String>>| key.as_ref().map(Spanned::span);
        if let Some(flag) = set(written.publish.as_ref()) {
            let prompt = span(&written.prompt).or(span(&written.prompt_file));
            self.refuse_keys(
                "a `publish` phase",
                [
                    ("prompt", prompt),
                    ("attempts", written.attempts.map(|_| flag.clone())),
                    ("workflow", span(&written.workflow)),
                    ("for_each", written.for_each.as_ref().map(Spanned::span)),
                    ("worktree", set(written.worktree.as_ref())),
                    ("always", set(written.always.as_ref())),
                ],
            );
            if !phases.iter().any(|other| other.can_verify() && !other.is_late) {
                self.missing(
                    flag,
                    "nothing verifies the tree before it is published",
                    "give an earlier phase a `run` check with `final = true`",
                );
            }
        }
        if phase.is_late {
            // A rejection comes before anything is published, so that alone may go back.
            let follows = phase.ancestors.iter().any(|&earlier| phases[earlier].publish);
            let on_fail = span(&written.on_fail).filter(|_| follows || !phase.approval);
            let is_final = written.check.iter().find_map(|check| set(check.get_ref().is_final.as_ref()));
            let is_final = is_final.or(span(&written.workflow).filter(|_| phase.has_final_checks()));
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
                self.fault(name.span(), format!("`{name}` is not a valid name for a phase"), NAME_RULE);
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

    fn on_fail(&mut self, name: &str, target: &Spanned<String>, edges: &Edges<'_>) -> Option<PhaseId> {
        let id = self.resolve(&format!("phase `{name}` goes back to"), target, edges.names)?;
        if !edges.ancestors.contains(&id) && target.get_ref() != name {
            let hint = "`on_fail` must name a phase that this one needs, directly or not";
            self.fault(target.span(), format!("phase `{target}` does not run before phase `{name}`"), hint);
        }
        edges.ancestors.contains(&id).then_some(id)
    }

    fn fork(
        &mut self,
        name: &str,
        source: &Spanned<String>,
        edges: &Edges<'_>,
        before: &[Phase],
    ) -> Option<PhaseId> {
        let id = self.resolve(&format!("phase `{name}` forks"), source, edges.names)?;
        if !edges.ancestors.contains(&id) {
            let hint = "`fork` must name a phase that this one needs, directly or not";
            self.fault(source.span(), format!("phase `{source}` does not run before phase `{name}`"), hint);
        } else if before.get(id).is_some_and(|phase| phase.prompt().is_none() || phase.for_each.is_some()) {
            let hint = "name a phase that has a prompt and no `for_each`";
            self.missing(
                source.span(),
                format!("phase `{source}` does not have exactly one conversation, so it can't be forked"),
                hint,
            );
        }
        Some(id)
    }
}
