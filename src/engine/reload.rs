//! Going on with an edited workflow. A phase keeps its result only if nothing that it rests on has changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Outline, Reload, Run};
use crate::facts::Digest;
use crate::workflow::{self, Condition, Inputs, Phase, Workflow};

impl Run {
    /// Makes a workflow known that a `run.reload` event may name.
    pub fn register_workflow(&mut self, digest: Digest, workflow: Arc<Workflow>) {
        self.editions.insert(digest, workflow);
    }

    /// How often the workflow has been reloaded.
    pub fn reloads(&self) -> u32 {
        self.reloads
    }

    /// The inputs that were given, as far as that can be told from the defaults.
    pub fn given_inputs(&self) -> Inputs {
        let default = |name: &str| self.workflow.inputs.get(name)?.default_text();
        self.inputs
            .clone()
            .into_iter()
            .filter(|(name, value)| default(name).as_ref() != Some(value))
            .collect()
    }

    /// What it would mean to go on with `edited`, which has these `inputs`.
    pub fn reload(&self, edited: &Arc<Workflow>, inputs: Inputs) -> Reload {
        let changed_inputs = self.inputs_that_differ(&inputs);
        let is_same_workflow = edited.source.digest() == self.workflow_digest;
        let has_changed = |phase: &Phase| {
            let (definition, before) = (phase.definition(edited), &self.workflow);
            let uses = |name: &&String| {
                phase.uses(&format!("inputs.{name}")) || definition.contains(&workflow::input_variable(name))
            };
            // What an agent has done stands with a new input, unless that decides whether it is done, or on which items.
            if is_same_workflow && phase.has_agent() && phase.for_each.is_none() {
                let condition = phase.when.as_ref().map(Condition::template);
                return changed_inputs
                    .iter()
                    .any(|name| condition.is_some_and(|it| it.uses(&format!("inputs.{name}"))));
            }
            let old = before.phases.iter().find(|old| old.name == phase.name);
            old.is_none_or(|old| old.definition(before) != definition) || changed_inputs.iter().any(uses)
        };
        let changed =
            BTreeSet::from_iter((0..edited.phases.len()).filter(|&id| has_changed(&edited.phases[id])));
        let instances = edited.instances();
        let invalid = instances
            .iter()
            .filter(|it| changed.contains(&it.id) || !it.phase().ancestors.is_disjoint(&changed));
        let begun = invalid
            .map(|it| it.path.clone())
            .filter(|path| self.node(path).is_some_and(|it| self.is_touched(it)));
        let removed = self.top.members.iter().map(|&node| self.path(node));
        Reload {
            number: self.reloads + 1,
            workflow_digest: edited.source.digest(),
            phases: Outline::of(edited),
            invalidated: begun.collect(),
            removed: removed.filter(|&path| !instances.iter().any(|it| it.path == *path)).cloned().collect(),
            budget_usd: edited.limits.budget.filter(|_| edited.limits.budget != self.workflow.limits.budget),
            inputs,
        }
    }

    fn inputs_that_differ<'a>(&self, inputs: &'a Inputs) -> Vec<&'a String> {
        inputs.keys().filter(|&name| self.inputs.get(name) != inputs.get(name)).collect()
    }

    /// The checks may be other ones now, and a phase that has not passed may be asking for something else.
    fn forget_results_of_old_inputs(&mut self) {
        self.outdate_baseline();
        self.forget_proofs();
        for node in self.all() {
            self.nodes[node].finals_passed_on = None;
            let key = self.session_key(node).filter(|_| !self.is_done(node));
            if let Some(conversation) = key.and_then(|key| self.sessions.get_mut(&key)) {
                conversation.seen.retain(|&seen| seen != node);
            }
        }
    }

    pub(super) fn reloaded(&mut self, reload: &Reload) {
        let Some(edited) = self.editions.get(&reload.workflow_digest).cloned() else { return };
        if !self.inputs_that_differ(&reload.inputs).is_empty() {
            self.forget_results_of_old_inputs();
        }
        let gone = reload.invalidated.iter().chain(&reload.removed).filter_map(|path| self.node(path));
        for node in Vec::from_iter(gone.flat_map(|node| self.below(Some(node)).into_iter().chain([node]))) {
            self.rewind(node);
            self.reset(node, true);
            // Its failures were those of another task.
            (self.nodes[node].failures, self.nodes[node].feedback) = (Vec::new(), Vec::new());
        }
        self.add_children(None, edited.instances());
        for node in self.top.members.clone() {
            if self.nodes[node].go_back_to.is_some_and(|target| target != node) {
                self.nodes[node].go_back_to = self.phase(node).on_fail.map(|phase| self.peer(node, phase));
            }
        }
        (self.workflow, self.inputs, self.reloads) = (edited, reload.inputs.clone(), reload.number);
        (self.budget, self.workflow_digest) =
            (reload.budget_usd.or(self.budget), reload.workflow_digest.clone());
    }
}
