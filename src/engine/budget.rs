//! Caps on spend: the run's, and those of a node and of all that it lies in.

use super::{Ending, NodeId, Reason, Run};
use crate::facts::{NodePath, Spend, Usd};

pub struct OverBudget {
    pub(super) ending: Ending,
    /// The cap is an item's, or lies in one. The item fails, and the others go on.
    pub(super) is_the_items: bool,
}

impl Run {
    /// Whether the node's agent may ask the model for another response.
    pub fn may_spend(&self, node: Option<NodeId>, now: crate::facts::Timestamp) -> bool {
        node.is_none_or(|node| self.over_budget(node).is_none()) && self.overage_fault(now).is_none()
    }

    pub fn knows_total_is_spent(&self) -> bool {
        self.spent_total.is_some()
    }

    /// Why the node may not spend any more, if it may not.
    pub fn over_budget(&self, node: NodeId) -> Option<OverBudget> {
        let over = |detail, is_the_items| OverBudget {
            ending: self.ending(node, Reason::CostLimit, detail),
            is_the_items,
        };
        if let Some(total) = self.spent_total {
            let detail = format!("the backlog has spent its total budget of {total}");
            return Some(OverBudget {
                ending: self.ending(node, Reason::TotalCostLimit, detail),
                is_the_items: false,
            });
        }
        if let Some(cap) = self.budget.filter(|&cap| self.spent >= cap) {
            return Some(over(format!("the run has spent {} of its budget of {cap}", self.spent), false));
        }
        if let Some(cap) = self.workflow.limits.budget_tokens.filter(|&cap| self.tokens.total() >= cap) {
            let detail = format!("the run has used {} of its budget of {cap} tokens", self.tokens.total());
            return Some(OverBudget {
                ending: self.ending(node, Reason::TokenLimit, detail),
                is_the_items: false,
            });
        }
        let (owner, cap) =
            self.upwards(node).filter_map(|owner| Some((owner, self.used_up(owner)?))).last()?;
        let detail = format!(
            "phase `{}` has spent {} of its budget of {cap}",
            self.path(owner),
            self.nodes[owner].spent
        );
        Some(over(detail, self.instance(owner).is_in_item()))
    }

    /// What is left under the tightest cap in dollars that holds the node, and whose cap that is unless it is the run's.
    pub fn dollars_left(&self, node: NodeId) -> Option<(Usd, Option<&NodePath>)> {
        let left = |cap: Usd, spent: Usd| Usd::from(f64::from(cap) - f64::from(spent));
        let of_nodes = self.upwards(node).filter_map(|owner| {
            Some((left(self.cap(owner)?, self.nodes[owner].spent), Some(self.path(owner))))
        });
        let of_run = self.budget.map(|cap| (left(cap, self.spent), None));
        of_run.into_iter().chain(of_nodes).min_by_key(|(left, _)| *left)
    }

    /// The node's own cap, if it has reached it.
    pub(super) fn used_up(&self, node: NodeId) -> Option<Usd> {
        self.cap(node).filter(|&cap| self.nodes[node].spent >= cap)
    }

    fn cap(&self, node: NodeId) -> Option<Usd> {
        let declared = self.phase(node).budget.filter(|_| !self.instance(node).fans_out())?;
        Some(declared.max(self.nodes[node].raised_budget.unwrap_or_default()))
    }

    pub(super) fn spend(&mut self, node: Option<NodeId>, Spend { counted_usd: amount, tokens, .. }: Spend) {
        self.spent += amount;
        self.tokens += tokens;
        for owner in Vec::from_iter(node.into_iter().flat_map(|node| self.upwards(node))) {
            self.nodes[owner].spent += amount;
        }
    }
}
