//! Caps on spend: the run's, and those of a node and of all that it lies in.

use super::{Ending, NodeId, Reason, Run};
use crate::facts::{Spend, Usd};

pub struct OverBudget {
    pub(super) ending: Ending,
    /// The cap is an item's, or lies in one. The item fails, and the others go on.
    pub(super) is_the_items: bool,
}

impl Run {
    /// Why the node may not spend any more, if it may not.
    pub fn over_budget(&self, node: NodeId) -> Option<OverBudget> {
        let over = |detail, is_the_items| OverBudget {
            ending: self.ending(node, Reason::CostLimit, detail),
            is_the_items,
        };
        if let Some(cap) = self.budget.filter(|&cap| self.spent >= cap) {
            return Some(over(format!("the run has spent {} of its {cap}", self.spent), false));
        }
        if let Some(cap) = self.workflow.limits.budget_tokens.filter(|&cap| self.tokens.total() >= cap) {
            let detail = format!("the run has used {} of its {cap} tokens", self.tokens.total());
            return Some(OverBudget {
                ending: self.ending(node, Reason::TokenLimit, detail),
                is_the_items: false,
            });
        }
        let (owner, cap) =
            self.upwards(node).filter_map(|owner| Some((owner, self.used_up(owner)?))).last()?;
        let detail =
            format!("phase `{}` has spent {} of its {cap}", self.path(owner), self.nodes[owner].spent);
        Some(over(detail, self.instance(owner).is_in_item()))
    }

    /// The node's own cap, if it has reached it.
    pub(super) fn used_up(&self, node: NodeId) -> Option<Usd> {
        let declared = self.phase(node).budget.filter(|_| !self.instance(node).fans_out())?;
        Some(declared.max(self.nodes[node].raised.unwrap_or_default()))
            .filter(|&cap| self.nodes[node].spent >= cap)
    }

    pub(super) fn spend(&mut self, node: Option<NodeId>, Spend { counted_usd: amount, tokens, .. }: Spend) {
        self.spent += amount;
        self.tokens += tokens;
        for owner in Vec::from_iter(node.into_iter().flat_map(|node| self.upwards(node))) {
            self.nodes[owner].spent += amount;
        }
    }
}
