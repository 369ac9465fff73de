//! The order of phases, and the cycles that leave them without one.

use std::collections::BTreeSet;

use petgraph::Direction;
use petgraph::algo::{astar, tarjan_scc};
use petgraph::graph::{DiGraph, NodeIndex};

/// Phases by their place in the file, with an edge from each to what it needs.
pub struct Graph(DiGraph<(), ()>);

impl Graph {
    pub fn new(needs: &[Vec<usize>]) -> Self {
        let mut graph = DiGraph::new();
        let nodes: Vec<NodeIndex> = needs.iter().map(|_| graph.add_node(())).collect();
        for (phase, needed) in needs.iter().enumerate() {
            for &need in needed {
                graph.update_edge(nodes[phase], nodes[need], ());
            }
        }
        Self(graph)
    }

    /// One way round each knot, from its first phase back to that phase.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        let round = |knot: Vec<NodeIndex>| {
            let first = *knot.iter().min()?;
            let next = self.0.neighbors(first).find(|node| knot.contains(node))?;
            let (_, back) = astar(&self.0, next, |node| node == first, |_| 1, |_| 0)?;
            Some([first].into_iter().chain(back).map(NodeIndex::index).collect())
        };
        tarjan_scc(&self.0).into_iter().filter_map(round).collect()
    }

    /// Every phase that `phase` needs, directly or not.
    pub fn ancestors(&self, phase: usize) -> BTreeSet<usize> {
        let mut walk = petgraph::visit::Dfs::new(&self.0, NodeIndex::new(phase));
        std::iter::from_fn(|| walk.next(&self.0)).skip(1).map(NodeIndex::index).collect()
    }

    /// The phases outside any cycle, each after what it needs, and otherwise as they stand in the file.
    pub fn order(&self) -> Vec<usize> {
        let mut unmet: Vec<usize> =
            self.0.node_indices().map(|node| self.0.neighbors(node).count()).collect();
        let mut ready: BTreeSet<usize> = (0..unmet.len()).filter(|&phase| unmet[phase] == 0).collect();
        let mut order = Vec::new();
        while let Some(phase) = ready.pop_first() {
            order.push(phase);
            for follower in self.0.neighbors_directed(NodeIndex::new(phase), Direction::Incoming) {
                unmet[follower.index()] -= 1;
                if unmet[follower.index()] == 0 {
                    ready.insert(follower.index());
                }
            }
        }
        order
    }
}
