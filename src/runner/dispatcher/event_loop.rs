//! The one loop that owns a run. Jobs run beside it and send it messages; nothing else writes to the journal.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::checkpointer::Checkpointer;
use super::halt::Halt;
use super::recorder::{Recorder, now};
use super::shared_limits::Share;
use super::update::Update;
use crate::document::Document;
use crate::engine::{Ending, Event, Handover, Job, Next, NodeId, PersonEvent, Reason, RunEvent, Scope};
use crate::error::HarnessError;
use crate::facts::{Timestamp, Tree};
use crate::runner::context::RunContext;
use crate::runner::jobs::context::{JobContext, JobResult, Message, Receipt};
use crate::runner::jobs::read_only::ReadOnlyGuard;
use crate::runner::jobs::sessions::Sessions;
use crate::runner::jobs::{self, checks, handover};
use crate::store;
use crate::store::inbox::{self, Request};
use crate::store::live_text::LiveTextWriter;
use crate::verify::Memory;
use crate::workspace::{self, Origin, UserWork};
use crate::{disk, notify};

/// The wall clock can jump, as when a laptop wakes, so a wait for it is looked at again this often.
const LONGEST_NAP: Duration = Duration::from_secs(1);

pub struct EventLoop<'a> {
    pub context: Rc<RunContext>,
    pub script: Option<&'a Document>,
    pub recorder: Recorder,
    pub observer: &'a mut dyn FnMut(Update<'_>),
    pub sessions: Sessions,
    pub jobs: FuturesUnordered<LocalBoxFuture<'static, (Job, JobResult)>>,
    pub in_flight: BTreeSet<Job>,
    pub sender: mpsc::UnboundedSender<Message>,
    pub messages: mpsc::UnboundedReceiver<Message>,
    pub stop: CancellationToken,
    pub notices: JoinSet<()>,
    pub checkpointer: Option<Checkpointer>,
    pub share: Option<Share>,
    pub live_text: LiveTextWriter,
    /// When the inbox is next looked into.
    pub next_inbox_poll: Instant,
    pub began: Instant,
    pub user_work: Arc<Mutex<UserWork>>,
    pub memory: Rc<RefCell<Memory>>,
}

impl EventLoop<'_> {
    /// It comes after the opening events, since it forgets what those have taken in.
    pub async fn save_user_work(&mut self, tree: &Tree, origin: &Origin) {
        let saved = self.user_work.lock().await.begin(tree, origin).await;
        match saved {
            Ok(notices) => {
                for text in notices {
                    self.commit(Scope::default(), Event::warning(text));
                }
            }
            Err(error) => self.recorder.stop_for(error.into()),
        }
    }

    /// `None` if the run is left to another worker.
    pub async fn run(&mut self, interruption: impl Future<Output = Halt>) -> Option<Ending> {
        let mut interruption = pin!(interruption.map(Halt::ending));
        loop {
            if self.next_inbox_poll <= Instant::now() && self.read_inbox() {
                return Some(Ending::stopped(Reason::Stopped));
            }
            self.hear_of_other_runs();
            let wake = match self.advance() {
                Ok(wake) => wake,
                Err(ending) => return Some(ending),
            };
            // No job is polled meanwhile, so nothing follows from an event before it is safe.
            let may_stay = tokio::select! {
                biased;
                ending = &mut interruption => return ending,
                is_kept = self.checkpoint_if_due() => is_kept,
            };
            if let Some(error) = &self.recorder.error {
                return Some(self.ending_for(error));
            } else if !may_stay || self.should_leave() {
                return None;
            }
            let nap = wake.map(|at| (at - now()).to_std().unwrap_or_default().min(LONGEST_NAP));
            let deadline = self.recorder.run.time_allowed(&self.in_flight).map(|time| self.began + time);
            let next_inbox_poll = self.next_inbox_poll;
            tokio::select! {
                biased;
                ending = &mut interruption => return ending,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => return Some(self.recorder.run.out_of_time()),
                () = sleep_until(next_inbox_poll) => {}
                () = self.serve() => {}
                () = sleep(nap.unwrap_or_default()), if nap.is_some() => {}
            }
        }
    }

    /// False if a checkpoint was due, and could not be kept.
    pub async fn checkpoint_if_due(&mut self) -> bool {
        let Some(checkpointer) = &mut self.checkpointer else { return true };
        checkpointer
            .checkpoint_if_due(&self.context, &self.recorder)
            .await
            .map_err(|it| self.recorder.stop_for(it))
            .unwrap_or(false)
    }

    fn should_leave(&self) -> bool {
        self.checkpointer
            .as_ref()
            .is_some_and(|checkpointer| checkpointer.should_leave(&self.recorder.run, &self.in_flight))
    }

    /// Journals what other commands have left, and says whether one has asked for a stop.
    fn read_inbox(&mut self) -> bool {
        self.next_inbox_poll = Instant::now() + inbox::POLL;
        // For a crash that takes the guardians along.
        workspace::touch(&UserWork::activity_file(&self.context.run_dir()));
        self.live_text.look_for_readers(&self.context.run_dir());
        let mut must_stop = false;
        for (path, request) in inbox::requests(&self.context.run_dir()) {
            let event = match request {
                Request::Stop { until } => {
                    must_stop |= now() < until;
                    None
                }
                Request::Send { id, text } => (!self.recorder.run.messages().has(&id))
                    .then_some(Event::Person(PersonEvent::MessageSent { id, text })),
                Request::Attach { session } => Some(Event::Person(PersonEvent::Attached { session })),
                Request::Label { key, value } => Some(Event::Person(PersonEvent::Labelled { key, value })),
            };
            if event.is_none_or(|event| self.commit(Scope::default(), event)) {
                let _ = std::fs::remove_file(path);
            }
        }
        must_stop
    }

    fn hear_of_other_runs(&mut self) {
        let news = self.share.as_ref().map(|share| share.news_for(&self.recorder.run, now()));
        for event in news.unwrap_or_default() {
            self.commit(Scope::default(), event);
        }
    }

    /// Does what the engine says until it has to wait, and says when to ask it again at the latest.
    fn advance(&mut self) -> Result<Option<Timestamp>, Ending> {
        loop {
            if let Some(error) = &self.recorder.error {
                return Err(self.ending_for(error));
            }
            match self.recorder.run.next(now(), &self.in_flight) {
                Next::Record(scope, event) => drop(self.commit(scope, event)),
                Next::End(ending) => return Err(ending),
                Next::Begin(jobs) => jobs.into_iter().for_each(|job| self.begin(job)),
                Next::Wait(wake) => {
                    self.sessions.retain(|key| self.recorder.run.needs_session(key));
                    return Ok(wake);
                }
            }
        }
    }

    fn ending_for(&self, error: &HarnessError) -> Ending {
        if matches!(error, HarnessError::Workspace(error) if error.is_interference()) {
            return Ending::new(Reason::CheckoutChanged, error.to_string().replace("\n  ", "; "));
        }
        if matches!(error, HarnessError::MissingProgram { .. }) {
            return Ending::new(Reason::MissingProgram, error.to_string());
        }
        if matches!(error, HarnessError::PullRequest(_)) {
            return Ending::new(Reason::PullRequestFailed, error.to_string());
        }
        // Git says that the disk is full only in words, and in the user's language.
        let places = [self.context.run_dir(), self.context.workspace.project().to_owned()];
        let is_full = error.is_disk_full() || places.iter().any(|place| disk::is_nearly_full(place));
        Ending::new(if is_full { Reason::Disk } else { Reason::Harness }, error.to_string())
    }

    fn begin(&mut self, job: Job) {
        tracing::debug!(?job, "beginning");
        match jobs::begin(job, self.job_context(job.node()), &self.recorder.run, &mut self.sessions) {
            Ok(work) => self.add(job, work),
            Err(error) => self.recorder.stop_for(error.into()),
        }
    }

    fn add(&mut self, job: Job, work: LocalBoxFuture<'static, JobResult>) {
        self.in_flight.insert(job);
        self.jobs.push(work.map(move |done| (job, done)).boxed_local());
    }

    /// Serves the jobs until something happens that the engine should hear of. Cancel-safe.
    async fn serve(&mut self) {
        loop {
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => {
                    if self.on_message(message) || self.recorder.error.is_some() {
                        return;
                    }
                }
                Some((job, done)) = self.jobs.next() => return self.on_done(job, done),
            }
        }
    }

    fn on_message(&mut self, message: Message) -> bool {
        match message {
            Message::Record { node, session, event, receipt } => {
                let matters = !event.is_commentary();
                let scope = self.scope(node);
                if let Some(seq) = self.journal(Scope { session: session.or(scope.session), ..scope }, event)
                {
                    self.hear_of_other_runs();
                    let may_spend = self.recorder.run.may_spend(node, now());
                    let _ = receipt.send(Receipt { may_spend, seq });
                }
                return matters;
            }
            Message::Writing { node, text, is_last } => {
                self.live_text.write(node.map(|node| self.recorder.run.path(node)), &text, is_last);
                (self.observer)(Update::Writing { text: &text, is_last });
            }
            Message::TakeMessages { node, reply } => {
                let (ids, texts) = self.recorder.run.messages().waiting();
                if !ids.is_empty()
                    && self.commit(self.scope(node), Event::Person(PersonEvent::MessagesDelivered { ids }))
                {
                    let _ = reply.send(texts);
                }
            }
            Message::Question { what, reply } => (self.observer)(Update::Question { what, reply }),
        }
        false
    }

    fn on_done(&mut self, job: Job, JobResult { outcome, session }: JobResult) {
        self.in_flight.remove(&job);
        if let Some((key, session)) =
            job.node().and_then(|node| self.recorder.run.session_key(node)).zip(session)
        {
            self.sessions.put(key, session);
        }
        if let Err(error) = store::save_secret_hashes(&self.context) {
            self.recorder.stop_for(error);
        }
        if self.recorder.repair_journal() {
            if let Err(error) = self.context.freeze(self.recorder.run.reloads(), self.script) {
                self.recorder.stop_for(error.into());
            }
            let text =
                "something removed or changed the run's journal, and autopilot has restored it".to_owned();
            self.commit(self.scope(job.node()), Event::warning(text));
        }
        match outcome {
            Ok(Some(event)) => drop(self.commit(self.scope(job.node()), event)),
            Ok(None) => {}
            Err(error) => self.recorder.stop_for(error),
        }
    }

    fn job_context(&self, node: Option<NodeId>) -> JobContext {
        let (context, user_work) = (Rc::clone(&self.context), Arc::clone(&self.user_work));
        let memory = Rc::clone(&self.memory);
        JobContext { context, node, sender: self.sender.clone(), stop: self.stop.clone(), user_work, memory }
    }

    fn scope(&self, node: Option<NodeId>) -> Scope {
        node.map(|node| self.recorder.run.scope(node)).unwrap_or_default()
    }

    /// Says whether the event is in the journal.
    pub fn commit(&mut self, scope: Scope, event: Event) -> bool {
        self.journal(scope, event).is_some()
    }

    /// The same, with its number there.
    fn journal(&mut self, scope: Scope, event: Event) -> Option<u64> {
        let record = self.recorder.commit(scope, event)?;
        if record.event.begins_a_long_wait() {
            self.notices.spawn(notify::send(&self.context, "waiting", &self.recorder.report));
        }
        if let Some(checkpointer) = &mut self.checkpointer {
            checkpointer.note(&record, &self.recorder.run);
        }
        if let Some(share) = &mut self.share {
            share.note(&record);
        }
        (self.observer)(Update::Record(&record, &self.recorder.report));
        Some(record.seq)
    }

    async fn drain(&mut self) {
        while !self.in_flight.is_empty() {
            self.serve().await;
        }
    }

    /// Stops what is still going, leaves the tree in order, and closes the journal.
    pub async fn finish(&mut self, ending: Option<Ending>) {
        self.stop.cancel();
        self.drain().await;
        if !self.recorder.run.is_settled() {
            std::mem::take(&mut self.sessions).close().await;
            self.guard_unfinished_attempts().await;
            self.begin(Job::CloseSessions);
            self.drain().await;
        }
        if self.recorder.run.is_settled()
            && let Err(error) = self.user_work.lock().await.close().await
        {
            tracing::warn!("autopilot could not close its record of your uncommitted work: {error}");
        }
        let Some(ending) = ending else {
            self.commit(Scope::default(), Event::Run(RunEvent::Assigned { worker: None }));
            return;
        };
        let (start, tree) = (&self.recorder.run.base().tree, self.recorder.run.tree());
        let bare = Handover::bare(tree.clone());
        let (ending, handover) = match handover::describe(&self.context, start, tree).await {
            Ok(handover) => (ending, handover),
            Err(error) if ending.reason.is_none() => (self.ending_for(&error), bare),
            Err(_) => (ending, bare),
        };
        let end = self.recorder.run.end(ending, handover.clone());
        self.recorder.error = None;
        let was_journaled = self.commit(Scope::default(), end.clone());
        // A pass whose evidence is missing would look like none to whatever reads it next.
        match self.recorder.error.take().filter(|_| self.recorder.report.reason.is_none()) {
            Some(error) => {
                let end = self.recorder.run.end(self.ending_for(&error), handover);
                let was_journaled = self.commit(Scope::default(), end.clone());
                self.recorder.close(end, was_journaled)
            }
            None => self.recorder.close(end, was_journaled),
        }
    }

    async fn guard_unfinished_attempts(&mut self) {
        for node in self.recorder.run.unchecked_attempts() {
            let (job_context, run) = (self.job_context(Some(node)), &self.recorder.run);
            let read_only = ReadOnlyGuard::of(&job_context, run, Some(node));
            let is_there = run.worktree_owner(node).is_none() || read_only.workspace.is_made();
            if is_there {
                self.add(
                    Job::Checks(node),
                    jobs::plain(checks::clean_up_unchecked_attempt(
                        job_context,
                        run.instance(node).clone(),
                        read_only,
                    )),
                );
                self.drain().await;
            }
        }
    }
}
