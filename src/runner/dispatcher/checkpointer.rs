//! Checkpoints of a run that has to survive its machine.
//!
//! The loop stands still while one is taken, so it shows a state that a crash could have left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::recorder::{Recorder, now};
use crate::engine::{Job, NodeId, Record, Run};
use crate::error::HarnessError;
use crate::facts::{Commit, SessionId, Tree};
use crate::runner::context::RunContext;
use crate::secrets::Secrets;
use crate::store::portable_files;
use crate::workspace::Workspace;

/// The run's directory is ready to be copied, and stays so until `taken` is answered.
pub struct Checkpoint {
    pub trees: BTreeMap<String, Tree>,
    pub published: Option<Commit>,
    pub secrets: Arc<Secrets>,
    /// `taken` is not to be answered before the copy is safe.
    pub is_urgent: bool,
    /// To drop it is to tell the run to leave.
    pub taken: oneshot::Sender<()>,
}

pub struct Checkpointer {
    checkpoints: mpsc::Sender<Checkpoint>,
    /// Between those that are not urgent.
    interval: Duration,
    /// Once this fires, the run leaves as soon as no `publish` command would be cut off.
    drain: CancellationToken,
    next: Instant,
    is_urgent: bool,
    /// The owners of the worktrees that the records since the last checkpoint were about.
    nodes: BTreeSet<Option<NodeId>>,
    /// With whether the last checkpoint has them. An agent writes its file a little after it has told of a step.
    sessions: BTreeMap<SessionId, bool>,
    /// Worktrees as they were last seen, by the names that they are saved as.
    worktrees: BTreeMap<String, (Workspace, Tree)>,
}

impl Checkpointer {
    pub fn new(interval: Duration, drain: CancellationToken) -> (Self, mpsc::Receiver<Checkpoint>) {
        let (checkpoints, received) = mpsc::channel(1);
        let (nodes, sessions, worktrees) = Default::default();
        let next = Instant::now() + interval;
        (Self { checkpoints, interval, drain, next, is_urgent: false, nodes, sessions, worktrees }, received)
    }

    pub(super) fn note(&mut self, Record { scope, event, .. }: &Record, run: &Run) {
        let node = scope.node.as_ref().and_then(|path| run.node(path));
        self.nodes.extend([
            None,
            node.and_then(|node| run.worktree_owner(node)),
            node.and_then(|node| run.outer_worktree_owner(node)),
        ]);
        self.sessions.extend(scope.session.clone().map(|session| (session, false)));
        self.is_urgent |= run.needs_checkpoint_after(event, node);
    }

    pub(super) fn should_leave(&self, run: &Run, going: &BTreeSet<Job>) -> bool {
        run.should_leave_worker(going, now(), self.drain.is_cancelled())
    }

    /// Takes a checkpoint if one is due, and says whether the run may go on here.
    pub(super) async fn checkpoint_if_due(
        &mut self,
        context: &RunContext,
        recorder: &Recorder,
    ) -> Result<bool, HarnessError> {
        let began = Instant::now();
        if !self.is_urgent && (self.nodes.is_empty() || began < self.next) {
            return Ok(true);
        }
        let (own, report) = (&context.workspace, &recorder.report);
        let touched = self.nodes.iter().map(|&node| context.workspace_of(&recorder.run, node));
        let touched = BTreeMap::from_iter(touched.filter(Workspace::is_made).map(|it| (it.saved_as(), it)));
        portable_files::pack(own, report, self.sessions.keys(), &context.secrets)?;
        for (name, worktree) in touched {
            // Git fails on a file that goes while it is being read, as one of a running command's may.
            match worktree.snapshot().await {
                Ok(tree) => drop(self.worktrees.insert(name, (worktree, tree))),
                Err(_) if !self.is_urgent => return Ok(true),
                Err(_) => drop(self.worktrees.insert(name, (worktree.clone(), worktree.snapshot().await?))),
            }
        }
        self.worktrees.retain(|_, (worktree, _)| worktree.is_made());
        let mut trees = own.trees_of(&report.run_id).await?;
        trees.extend(self.worktrees.iter().map(|(name, (_, tree))| (name.clone(), tree.clone())));
        // However large the run, it spends most of its time on its work.
        self.next = Instant::now() + self.interval.max(began.elapsed() * 10);

        let ((taken, answer), secrets) = (oneshot::channel(), Arc::clone(&context.secrets));
        let (published, is_urgent) = (report.commit.clone(), self.is_urgent);
        let _ = self.checkpoints.send(Checkpoint { trees, published, secrets, is_urgent, taken }).await;
        let is_taken = answer.await.is_ok();
        (self.is_urgent, self.nodes) = Default::default();
        self.sessions.retain(|_, is_kept| !std::mem::replace(is_kept, true));
        Ok(is_taken)
    }
}
