//! What a node's templates, condition and commands get to know of the phases before it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{NodeId, NodeState, Run};
use crate::workflow::{self, Instance, List, Role, Values};

impl Run {
    /// The goal is given, since the journal's has had its secrets taken out.
    pub fn values(&self, node: NodeId, goal: &str) -> Result<Values, minijinja::Error> {
        let (run_id, inputs) = (self.start.run_id.to_string(), self.inputs.clone());
        let own = Values { goal: goal.to_owned(), run_id, inputs, ..Values::default() };
        self.instance(node).values(&own, &|instance: &Instance, values: &mut Values| {
            // A fan-out's outputs are as many as its items, so they are gathered only for who asks.
            let wants_outputs = instance.phase().uses("outputs");
            for earlier in self.node(&instance.path).into_iter().flat_map(|node| self.earlier(node)) {
                let name = &self.phase(earlier).name;
                values.status.insert(name.clone(), self.status(earlier));
                if wants_outputs && instance.phase().uses(&format!("outputs.{name}")) {
                    values.outputs.insert(name.clone(), self.outputs(earlier));
                }
            }
        })
    }

    fn status(&self, node: NodeId) -> &'static str {
        match self.nodes[node].state {
            NodeState::Passed => "passed",
            NodeState::Skipped => "skipped",
            NodeState::Failed(_) => "failed",
            NodeState::Waiting | NodeState::Running(_) => "pending",
        }
    }

    /// Those of a phase that has not passed are null.
    fn outputs(&self, node: NodeId) -> Value {
        let members = self.nodes[node].children.members.iter().copied();
        match self.instance(node).role() {
            Role::Step => {
                let given =
                    |name| self.nodes[node].outputs.get(name).filter(|_| self.has_passed(node)).cloned();
                self.phase(node).outputs.0.keys().map(|name| (name, given(name))).collect()
            }
            Role::Call(_) => members.map(|child| (&self.phase(child).name, self.outputs(child))).collect(),
            Role::FanOut(_) => {
                let with_name = |item| {
                    let mut outputs = self.outputs(item);
                    outputs["item"] = json!(self.instance(item).item);
                    outputs
                };
                members.filter(|&item| self.has_passed(item)).map(with_name).collect()
            }
        }
    }

    /// The outputs of earlier phases with a prompt or a command, as variables.
    pub fn output_variables(&self, node: NodeId) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for earlier in self.earlier(node).filter(|&earlier| self.has_passed(earlier)) {
            for (name, value) in &self.nodes[earlier].outputs {
                variables.insert(
                    workflow::output_variable(&self.phase(earlier).name, name),
                    workflow::as_text(value),
                );
            }
        }
        variables
    }

    /// The node's items, if it takes no look at the world to know them.
    pub fn known_items(&self, node: NodeId) -> Option<Vec<String>> {
        match &self.phase(node).for_each.as_ref()?.list {
            List::Given(items) => Some(items.clone()),
            List::Output { phase, name } => {
                let outputs = self.outputs(self.peer(node, *phase));
                Some(outputs[name].as_array().into_iter().flatten().map(workflow::as_text).collect())
            }
            List::Glob(_) | List::Run(_) => None,
        }
    }
}
