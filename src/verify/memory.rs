//! What is known of the last tree that was judged, so that no suite is run on it twice.

use std::collections::BTreeMap;

use crate::checks::Checked;
use crate::facts::{Proof, Tree};

#[derive(Default)]
pub struct Memory {
    tree: Option<Tree>,
    passes: BTreeMap<String, Checked>,
    /// Each before any reason was applied to it, and with the tests that were renamed.
    proofs: BTreeMap<String, (Proof, Vec<String>)>,
}

impl Memory {
    pub fn is_empty(&self) -> bool {
        self.tree.is_none()
    }

    /// For when something that no tree shows may have changed.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    fn turn_to(&mut self, tree: &Tree) {
        if self.tree.as_ref() != Some(tree) {
            *self = Self { tree: Some(tree.clone()), ..Self::default() };
        }
    }

    pub(super) fn pass(&self, tree: &Tree, check: &str) -> Option<Checked> {
        self.passes.get(check).filter(|_| self.tree.as_ref() == Some(tree)).cloned()
    }

    pub(super) fn keep_pass(&mut self, tree: &Tree, check: String, checked: Checked) {
        self.turn_to(tree);
        self.passes.insert(check, checked);
    }

    pub(super) fn proof(&self, tree: &Tree, key: &str) -> Option<(Proof, Vec<String>)> {
        self.proofs.get(key).filter(|_| self.tree.as_ref() == Some(tree)).cloned()
    }

    pub(super) fn keep_proof(&mut self, tree: &Tree, key: String, proof: (Proof, Vec<String>)) {
        self.turn_to(tree);
        self.proofs.insert(key, proof);
    }
}
