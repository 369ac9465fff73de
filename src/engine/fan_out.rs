//! The items of a phase: which are done at all, which go next, and whether too many have failed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::decide::{DueEvent, NOTHING_DUE, Survey};
use super::{Event, Failure, NodeId, NodeState, PhaseEvent, Reason, Run};
use crate::facts::NodePath;
use crate::text;
use crate::workflow::{self, ForEach};

/// Items that have passed keep their worktrees until it is their turn to merge, so one slow item must not let all others by.
const MAX_OPEN_ITEMS: usize = 64;
/// Phases and items together, over all of a run's fan-outs.
const MAX_NODES: usize = 50_000;

/// The few items to try a fan-out on. It applies to each fan-out that does not lie in an item itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pilot {
    /// Items, or globs of them. A list of which none matches is left whole.
    pub only: Vec<String>,
    pub limit: Option<usize>,
}

impl Pilot {
    /// A pattern is a glob only if it is none of `items` itself, as `[id].js` may be.
    fn matcher<'a>(pattern: &'a str, items: &[&str]) -> impl Fn(&str) -> bool + use<'a> {
        let glob = workflow::glob(pattern).ok().filter(|_| !items.contains(&pattern));
        move |item| item == pattern || glob.as_ref().is_some_and(|glob| glob.is_match(item))
    }

    fn left_out<'a>(&self, items: &[&'a str]) -> BTreeSet<&'a str> {
        let matchers = Vec::from_iter(self.only.iter().map(|pattern| Self::matcher(pattern, items)));
        let is_named = |item: &str| matchers.iter().any(|matches| matches(item));
        let names_any = items.iter().any(|item| is_named(item));
        let named = items.iter().copied().filter(|item| !names_any || is_named(item));
        &BTreeSet::from_iter(items.iter().copied()) - &named.take(self.limit.unwrap_or(usize::MAX)).collect()
    }

    /// Says which of `only` names none of the items, if one does not.
    pub fn mismatch(&self, items: &[impl AsRef<str>]) -> Option<String> {
        Self::stray("--only", &self.only, &Vec::from_iter(items.iter().map(AsRef::as_ref)))
    }

    fn stray(flag: &str, patterns: &[String], items: &[&str]) -> Option<String> {
        let stray = patterns.iter().find(|it| !items.iter().copied().any(Self::matcher(it, items)))?;
        // Output shows an item by its path, so that is what people paste.
        let of_path = items.iter().find(|item| stray.ends_with(&format!("[{item}]")));
        let hint = text::suggest(of_path.unwrap_or(&stray.as_str()), items.iter().copied());
        Some(format!("`{flag} {stray}` names no item: {hint}"))
    }
}

impl Run {
    pub(super) fn survey_items(&self, node: NodeId, survey: &mut Survey<'_>) -> DueEvent {
        let children = &self.nodes[node].children;
        if !self.nodes[node].is_selected {
            let left_out = self.left_out(node, &self.pilot).into_iter().map(str::to_owned).collect();
            return self.found(node, Event::Phase(PhaseEvent::ItemsSelected { left_out }));
        }
        for item in children.running() {
            self.advance(item, survey)?;
        }
        // All items need the same, so if the first can't start, none can.
        let Some(item) = children.waiting().next() else { return NOTHING_DUE };
        self.give_up(item)?;
        if let Some(target) = self.nodes[item].go_back_to {
            return self
                .found(target, Event::Phase(PhaseEvent::Reopened(self.reopening(target, Some(item)))));
        }
        let is_overdue = children
            .running()
            .next_back()
            .is_some_and(|last| self.nodes[item].place < self.nodes[last].place);
        let has_room = children.running().len() < MAX_OPEN_ITEMS.max(self.workflow.limits.concurrency);
        if has_room || is_overdue { self.consider(item, survey) } else { NOTHING_DUE }
    }

    pub(super) fn failure_of_items(&self, node: NodeId, for_each: &ForEach) -> Option<Failure> {
        let children = &self.nodes[node].children;
        let tried = children
            .members
            .iter()
            .filter(|&&item| !matches!(self.nodes[item].state, NodeState::Skipped))
            .count();
        let failed = children.failed().filter(|&item| !self.nodes[item].is_given_up);
        let (failed, names): (Vec<_>, Vec<_>) =
            failed.filter_map(|item| Some((item, self.instance(item).item.as_deref()?))).unzip();
        if failed.len() <= for_each.tolerance.of(tried) {
            return None;
        }
        let NodeState::Failed(first) = &self.nodes[failed[0]].state else { return None };
        let detail = format!(
            "{} of {} failed ({}); {}",
            names.len(),
            text::count(tried, "item"),
            text::some_of(&names, 5),
            first.detail
        );
        let last = failed.iter().filter_map(|&item| self.nodes[item].failures.last());
        Some(Failure::of_children(self.ending(node, Reason::ItemsFailed, detail), last))
    }

    fn items(&self, node: NodeId) -> impl Iterator<Item = (NodeId, &str)> {
        self.nodes[node]
            .children
            .members
            .iter()
            .filter_map(|&item| Some((item, self.instance(item).item.as_deref()?)))
    }

    fn left_out(&self, node: NodeId, pilot: &Pilot) -> BTreeSet<&str> {
        let mut left_out = pilot.left_out(&Vec::from_iter(self.items(node).map(|(_, item)| item)));
        for (_, item) in
            self.items(node).filter(|&(item, _)| self.has_passed(item) || self.attempt(item).is_some())
        {
            left_out.remove(item);
        }
        left_out
    }

    /// The fan-outs that a pilot applies to, in the workflow's order.
    pub(super) fn outermost_fan_outs(&self) -> Vec<NodeId> {
        let all = self.workflow.all_instances(None);
        all.iter()
            .filter(|instance| instance.fans_out())
            .filter_map(|instance| self.node(&instance.path))
            .collect()
    }

    /// Whether a pilot has left part of the work undone.
    pub(super) fn is_partial(&self) -> bool {
        let is_left_out = |(item, _): (NodeId, &str)| matches!(self.nodes[item].state, NodeState::Skipped);
        self.outermost_fan_outs()
            .into_iter()
            .any(|node| self.has_passed(node) && self.items(node).any(is_left_out))
    }

    /// Whether the fan-out has passed without an item that `pilot` asks for.
    pub(super) fn lacks_items(&self, node: NodeId, pilot: &Pilot) -> bool {
        let left_out = self.left_out(node, pilot);
        let is_due = |item| !self.has_passed(item) && !self.nodes[item].is_given_up;
        self.has_passed(node) && self.items(node).any(|(item, name)| is_due(item) && !left_out.contains(name))
    }

    /// The items that have failed among those that `patterns` name. Each pattern must name one.
    pub fn failed_items(&self, patterns: &[String]) -> Result<Vec<NodePath>, String> {
        let items = Vec::from_iter(self.outermost_fan_outs().into_iter().flat_map(|node| self.items(node)));
        let names = Vec::from_iter(items.iter().map(|&(_, name)| name));
        Pilot::stray("--give-up", patterns, &names).map_or(Ok(()), Err)?;
        let has_failed = |item: NodeId| match self.nodes[item].state {
            NodeState::Failed(_) => true,
            NodeState::Waiting => self.nodes[item].visiting,
            NodeState::Running(_) | NodeState::Passed | NodeState::Skipped => false,
        };
        let mut failed = BTreeSet::new();
        for pattern in patterns {
            let matches = Pilot::matcher(pattern, &names);
            let mut named =
                items.iter().filter(|&&(item, name)| matches(name) && has_failed(item)).peekable();
            named.peek().ok_or_else(|| format!("`--give-up {pattern}` names no item that has failed"))?;
            failed.extend(named.map(|&(item, _)| self.path(item).clone()));
        }
        Ok(Vec::from_iter(failed))
    }

    /// Leaves an item that has failed so, until it is started afresh.
    pub(super) fn leave_failed(&mut self, item: NodeId) {
        let detail = format!("phase `{}` has failed before, and was not tried again", self.path(item));
        self.set_state(item, NodeState::Failed(self.ending(item, Reason::AttemptsExhausted, detail)));
    }

    /// What is wrong with `pilot` for the first fan-out, if its items are known.
    pub fn mismatch(&self, pilot: &Pilot) -> Option<String> {
        let first = *self.outermost_fan_outs().first().filter(|&&node| self.nodes[node].is_listed)?;
        let given_up = self
            .items(first)
            .find(|&(item, name)| self.nodes[item].is_given_up && pilot.only.iter().any(|it| it == name));
        let refusal = given_up.map(|(item, name)| {
            let path = shlex::try_quote(&self.path(item).0).unwrap_or_default();
            format!("item `{name}` was given up; to start it afresh: --from {path}")
        });
        refusal.or_else(|| pilot.mismatch(&Vec::from_iter(self.items(first).map(|(_, item)| item))))
    }

    /// Says why the node can't have these items, if it can't.
    pub fn list_judge(&self, node: NodeId) -> impl Fn(&[String]) -> Option<String> + use<> {
        let is_first = !self.pilot.only.is_empty() && self.outermost_fan_outs().first() == Some(&node);
        let pilot = if is_first { self.pilot.clone() } else { Pilot::default() };
        let each = 1 + self.phase(node).call().map_or(0, |call| call.workflow.all_instances(None).len());
        let room =
            MAX_NODES.saturating_sub(self.nodes.len()) / each + self.nodes[node].children.members.len();
        move |items| {
            let crowded = || format!("the run would have more than {MAX_NODES} phases and items");
            (items.len() > room).then(crowded).or_else(|| pilot.mismatch(items))
        }
    }

    pub(super) fn listed(&mut self, node: NodeId, items: &[String]) {
        // Two items may have become one when a secret was taken out of them.
        let mut seen = BTreeSet::new();
        let instance = self.instance(node);
        let items =
            items.iter().filter(|&item| seen.insert(item)).map(|item| instance.for_item(item)).collect();
        let is_selected = self.pilot == Pilot::default() || instance.is_in_item();
        self.add_children(Some(node), items);
        (self.nodes[node].is_listed, self.nodes[node].is_selected) = (true, is_selected);
    }

    pub(super) fn selected(&mut self, node: NodeId, left_out: &[String]) {
        let left_out = BTreeSet::from_iter(left_out.iter().map(String::as_str));
        for (item, is_left_out) in
            Vec::from_iter(self.items(node).map(|(item, name)| (item, left_out.contains(name))))
        {
            match self.nodes[item].state {
                _ if self.nodes[item].is_given_up => {}
                // To leave it out does not undo that it has failed.
                _ if is_left_out && self.nodes[item].visiting => self.leave_failed(item),
                _ if is_left_out => self.set_state(item, NodeState::Skipped),
                NodeState::Skipped => self.set_state(item, NodeState::Waiting),
                NodeState::Waiting | NodeState::Running(_) | NodeState::Passed | NodeState::Failed(_) => {}
            }
        }
        self.nodes[node].is_selected = true;
    }
}
