//! The shape of a workflow as the journal keeps it, so that a report needs no workflow to be made.

use serde::{Deserialize, Serialize};

use crate::facts::NodePath;
use crate::workflow::{Phase, Workflow};

/// A phase's place in the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub name: NodePath,
    pub needs: Vec<NodePath>,
    pub on_fail: Option<NodePath>,
    /// What sets it apart, in a word or two each: `for_each`, `worktree` and the like.
    pub traits: Vec<String>,
    pub conclusion: Option<String>,
    /// Whether it or its workflow has a final check, those of items aside.
    pub is_final: bool,
    /// The phases of its workflow, by their own names.
    pub phases: Vec<Outline>,
}

impl Outline {
    pub const FOR_EACH: &str = "for_each";
    pub const READ_ONLY: &str = "read-only";

    pub fn of(workflow: &Workflow) -> Vec<Self> {
        let name = |phase: &usize| NodePath(workflow.phases[*phase].name.clone());
        let outline = |(id, phase): (usize, &Phase)| {
            let traits = [
                (phase.when.is_some(), "when"),
                (phase.always, "always"),
                (phase.approval, "approval"),
                (phase.for_each.is_some(), Self::FOR_EACH),
                (phase.call().is_some(), "workflow"),
                (phase.worktree, "worktree"),
                (!phase.writes, Self::READ_ONLY),
                (phase.publish, "publish"),
            ];
            Self {
                name: name(&id),
                needs: phase.needs.iter().map(name).collect(),
                on_fail: phase.on_fail.as_ref().map(name),
                traits: traits
                    .into_iter()
                    .filter(|(holds, _)| *holds)
                    .map(|(_, word)| word.to_owned())
                    .collect(),
                conclusion: phase.conclusion.clone(),
                is_final: phase.has_static_finals(),
                phases: phase.call().map(|call| Self::of(&call.workflow)).unwrap_or_default(),
            }
        };
        workflow.phases.iter().enumerate().map(outline).collect()
    }
}
