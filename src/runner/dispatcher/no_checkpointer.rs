//! Without the `temporal` feature no run is on a cluster, so there can be no checkpointer.

use std::collections::BTreeSet;

use super::recorder::Recorder;
use crate::engine::{Job, Record, Run};
use crate::error::HarnessError;
use crate::runner::context::RunContext;

pub enum Checkpointer {}

impl Checkpointer {
    pub(super) fn note(&mut self, _: &Record, _: &Run) {}

    pub(super) fn should_leave(&self, _: &Run, _: &BTreeSet<Job>) -> bool {
        match *self {}
    }

    pub(super) async fn checkpoint_if_due(
        &mut self,
        _: &RunContext,
        _: &Recorder,
    ) -> Result<bool, HarnessError> {
        match *self {}
    }
}
