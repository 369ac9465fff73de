//! The one loop that owns a run. Jobs run beside it and send it messages; nothing else touches the ledger.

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

use super::guarding::Watch;
use super::host::LockFile;
use super::inbox::{self, Request};
use super::job::{Desk, Done, Message, Standing};
use super::keeper::Keeper;
use super::ledger::{Ledger, now};
use super::preflight::Preflight;
use super::sessions::Sessions;
use super::setting::Setting;
use super::taps::Taps;
use super::{Trouble, Update, checking, dispatch, handover, listing, notify, store};
use crate::backend::Capability;
use crate::disk;
use crate::document::Document;
use crate::engine::{Ending, Event, Handover, Job, Next, NodeId, Reason, Scope, Status, Wait};
use crate::evidence::Report;
use crate::facts::{Timestamp, Tree, Usd};
use crate::rehearsal::Model;
use crate::workspace::{self, Lock, Origin, UserWork};

/// The wall clock can jump, as when a laptop wakes, so a wait for it is looked at again this often.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// A shorter wait is not worth giving a worker's slot up for.
const SHORTEST_PARKING: Duration = Duration::from_secs(5);

/// Why a run is stopped from outside.
pub enum Halt {
    End(Reason),
    /// It does not end, and is left for another worker to go on with.
    Leave,
}

impl Halt {
    pub fn ending(self) -> Option<Ending> {
        match self {
            Self::End(reason) => Some(Ending::stopped(reason)),
            Self::Leave => None,
        }
    }
}

impl From<Reason> for Halt {
    fn from(reason: Reason) -> Self {
        Self::End(reason)
    }
}

/// A run that has passed its preflight and holds its lock.
pub struct Runner {
    setting: Setting,
    ledger: Ledger,
    preflight: Preflight,
    opening: Opening,
    held: Held,
    keeper: Option<Keeper>,
}

/// What a run or a resume begins with.
pub(super) struct Opening {
    pub events: Vec<(Scope, Event)>,
    /// The working tree as it was found.
    pub tree: Tree,
    pub user_work: UserWork,
    pub origin: Origin,
}

/// What has to outlive the loop.
pub(super) struct Held {
    pub _conversation: Option<std::fs::File>,
    pub _lock_file: Option<LockFile>,
    pub _lock: Lock,
    pub _model: Option<Model>,
    pub script: Option<Document>,
}

impl Runner {
    pub(super) fn new(
        setting: Setting,
        ledger: Ledger,
        preflight: Preflight,
        opening: Opening,
        held: Held,
    ) -> Self {
        Self { setting, ledger, preflight, opening, held, keeper: None }
    }

    pub fn kept_by(self, keeper: Keeper) -> Self {
        Self { keeper: Some(keeper), ..self }
    }

    /// The run as it stands before it goes on.
    pub fn report(&self) -> &Report {
        &self.ledger.report
    }

    /// The inputs that it goes on with.
    pub fn inputs(&self) -> &crate::workflow::Inputs {
        &self.setting.order.inputs
    }

    /// The cap on spend that it goes on with, unless the cost of none of its agents is known.
    pub fn budget(&self) -> Option<Usd> {
        let raised = self.opening.events.iter().find_map(|(_, event)| {
            if let Event::RunResumed(resume) = event { resume.budget_usd } else { None }
        });
        let mut agents = self.setting.workflow.prompts().map(|prompt| &prompt.agent);
        let is_held = agents.any(|agent| agent.driver.has(Capability::Dollars) || agent.prices.is_some());
        raised.or(self.ledger.run.budget()).filter(|_| is_held)
    }

    /// The agent and who pays for it, unless no turn is left to take.
    pub fn agent(&self) -> Option<&str> {
        self.preflight.agent.as_deref()
    }

    /// Runs to an end. When `interruption` resolves, the run stops for that reason.
    pub async fn drive(
        self,
        observer: &mut dyn FnMut(Update<'_>),
        interruption: impl Future<Output = impl Into<Halt>>,
    ) -> Report {
        let Self { mut setting, ledger, preflight, opening, held, keeper } = self;
        let stop = CancellationToken::new();
        let activity_file = UserWork::activity_file(&setting.run_dir());
        setting.spawner = setting.spawner.until(stop.clone()).noting_activity_in(activity_file);
        let (sender, messages) = mpsc::unbounded_channel();
        #[cfg(feature = "otlp")]
        let mut traces = super::telemetry::Traces::from_environment();
        #[cfg(feature = "otlp")]
        let observer = &mut |update: Update<'_>| {
            if let (Some(traces), Update::Record(record, report)) = (&mut traces, &update) {
                traces.add(record, report);
            }
            observer(update);
        };
        let mut looping = Loop {
            began: Instant::now(),
            setting: Rc::new(setting),
            script: held.script.as_ref(),
            ledger,
            observer,
            sessions: Sessions::with_unused(preflight.warm),
            jobs: FuturesUnordered::new(),
            in_flight: BTreeSet::new(),
            sender,
            messages,
            stop,
            notices: JoinSet::new(),
            keeper,
            taps: Taps::default(),
            next_look: Instant::now(),
            user_work: Arc::new(Mutex::new(opening.user_work)),
        };
        for (scope, event) in opening.events {
            looping.commit(scope, event);
        }
        looping.save_user_work(&opening.tree, &opening.origin).await;
        let ending = looping.run(interruption.map(Into::into)).await;
        looping.finish(ending).await;
        let is_kept = looping.keep_up().await;
        let Loop { setting, ledger: Ledger { report, .. }, mut notices, .. } = { looping };
        listing::keep(&setting.run_dir(), &report);
        let is_told = report.reason == Some(Reason::Approval) && !notices.is_empty();
        let has_news = is_kept && report.status != Status::Running && !is_told;
        let last = has_news.then(|| notify::send(&setting, "ended", &report));
        // Whoever is told may want to resume it at once.
        drop((setting, held));
        while notices.join_next().await.is_some() {}
        OptionFuture::from(last).await;
        #[cfg(feature = "otlp")]
        OptionFuture::from(traces.map(super::telemetry::Traces::flush)).await;
        report
    }
}

struct Loop<'a> {
    setting: Rc<Setting>,
    script: Option<&'a Document>,
    ledger: Ledger,
    observer: &'a mut dyn FnMut(Update<'_>),
    sessions: Sessions,
    jobs: FuturesUnordered<LocalBoxFuture<'static, (Job, Done)>>,
    in_flight: BTreeSet<Job>,
    sender: mpsc::UnboundedSender<Message>,
    messages: mpsc::UnboundedReceiver<Message>,
    stop: CancellationToken,
    notices: JoinSet<()>,
    keeper: Option<Keeper>,
    taps: Taps,
    /// When the inbox is next looked into.
    next_look: Instant,
    began: Instant,
    user_work: Arc<Mutex<UserWork>>,
}

impl Loop<'_> {
    /// It comes after the opening events, since it forgets what those have taken in.
    async fn save_user_work(&mut self, tree: &Tree, origin: &Origin) {
        let saved = self.user_work.lock().await.begin(tree, origin).await;
        match saved {
            Ok(notices) => {
                for text in notices {
                    self.commit(Scope::default(), Event::Warned { text });
                }
            }
            Err(error) => self.ledger.stop_for(error.into()),
        }
    }

    /// `None` if the run is left to another worker.
    async fn run(&mut self, interruption: impl Future<Output = Halt>) -> Option<Ending> {
        let mut interruption = pin!(interruption.map(Halt::ending));
        loop {
            if self.next_look <= Instant::now() && self.read_inbox() {
                return Some(Ending::stopped(Reason::Stopped));
            }
            let wake = match self.advance() {
                Ok(wake) => wake,
                Err(ending) => return Some(ending),
            };
            // No job is polled meanwhile, so nothing follows from an event before it is safe.
            let may_stay = tokio::select! {
                biased;
                ending = &mut interruption => return ending,
                is_kept = self.keep_up() => is_kept,
            };
            if let Some(trouble) = &self.ledger.trouble {
                return Some(self.ending_for(trouble));
            } else if !may_stay || self.should_leave() {
                return None;
            }
            let nap = wake.map(|at| (at - now()).to_std().unwrap_or_default().min(LONGEST_NAP));
            let deadline = self.ledger.run.time_allowed(&self.in_flight).map(|time| self.began + time);
            let next_look = self.next_look;
            tokio::select! {
                biased;
                ending = &mut interruption => return ending,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => return Some(self.ledger.run.out_of_time()),
                () = sleep_until(next_look) => {}
                () = self.serve() => {}
                () = sleep(nap.unwrap_or_default()), if nap.is_some() => {}
            }
        }
    }

    /// False if a checkpoint was due, and could not be kept.
    async fn keep_up(&mut self) -> bool {
        let Some(keeper) = &mut self.keeper else { return true };
        keeper
            .keep_up(&self.setting, &self.ledger)
            .await
            .map_err(|it| self.ledger.stop_for(it))
            .unwrap_or(false)
    }

    /// A worker's slot is not held through a usage limit, nor once the worker is draining.
    fn should_leave(&self) -> bool {
        let publishes =
            |job: &Job| matches!(job, &Job::Command(it) if self.ledger.run.instance(it).phase().publish);
        self.keeper.as_ref().is_some_and(|keeper| {
            (self.in_flight.is_empty() && self.ledger.run.usage_resets_at() > now() + SHORTEST_PARKING)
                || (keeper.drain.is_cancelled() && !self.in_flight.iter().any(publishes))
        })
    }

    /// Journals what other commands have left, and says whether one has asked for a stop.
    fn read_inbox(&mut self) -> bool {
        self.next_look = Instant::now() + inbox::POLL;
        // For a crash that takes the guardians along.
        workspace::touch(&UserWork::activity_file(&self.setting.run_dir()));
        self.taps.look_for_readers(&self.setting.run_dir());
        let mut must_stop = false;
        for (path, request) in inbox::requests(&self.setting.run_dir()) {
            let event = match request {
                Request::Stop { until } => {
                    must_stop |= now() < until;
                    None
                }
                Request::Send { id, text } => {
                    (!self.ledger.run.mail().has(&id)).then_some(Event::Sent { id, text })
                }
                Request::Attach { session } => Some(Event::Attached { session }),
                Request::Label { key, value } => Some(Event::Labelled { key, value }),
            };
            if event.is_none_or(|event| self.commit(Scope::default(), event)) {
                let _ = std::fs::remove_file(path);
            }
        }
        must_stop
    }

    /// Does what the engine says until it has to wait, and says when to ask it again at the latest.
    fn advance(&mut self) -> Result<Option<Timestamp>, Ending> {
        loop {
            if let Some(trouble) = &self.ledger.trouble {
                return Err(self.ending_for(trouble));
            }
            match self.ledger.run.next(now(), &self.in_flight) {
                Next::Record(scope, event) => drop(self.commit(scope, event)),
                Next::End(ending) => return Err(ending),
                Next::Begin(jobs) => jobs.into_iter().for_each(|job| self.begin(job)),
                Next::Wait(wake) => {
                    self.sessions.retain(|key| self.ledger.run.needs_session(key));
                    return Ok(wake);
                }
            }
        }
    }

    fn ending_for(&self, trouble: &Trouble) -> Ending {
        if matches!(trouble, Trouble::Workspace(error) if error.is_interference()) {
            return Ending::new(Reason::CheckoutChanged, trouble.to_string().replace("\n  ", "; "));
        }
        // Git says that the disk is full only in words, and in the user's language.
        let places = [self.setting.run_dir(), self.setting.workspace.project().to_owned()];
        let is_full = trouble.is_disk_full() || places.iter().any(|place| disk::is_nearly_full(place));
        Ending::new(if is_full { Reason::Disk } else { Reason::Harness }, trouble.to_string())
    }

    fn begin(&mut self, job: Job) {
        tracing::debug!(?job, "beginning");
        match dispatch::work(job, self.desk(job.node()), &self.ledger.run, &mut self.sessions) {
            Ok(work) => self.add(job, work),
            Err(error) => self.ledger.stop_for(error.into()),
        }
    }

    fn add(&mut self, job: Job, work: LocalBoxFuture<'static, Done>) {
        self.in_flight.insert(job);
        self.jobs.push(work.map(move |done| (job, done)).boxed_local());
    }

    /// Serves the jobs until something happens that the engine should hear of. Cancel-safe.
    async fn serve(&mut self) {
        loop {
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => {
                    if self.on_message(message) || self.ledger.trouble.is_some() {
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
                    let run = &self.ledger.run;
                    let may_spend = node.is_none_or(|node| run.over_budget(node).is_none())
                        && run.overage_fault(now()).is_none();
                    let _ = receipt.send(Standing { may_spend, seq });
                }
                return matters;
            }
            Message::Writing { node, text, is_last } => {
                self.taps.write(node.map(|node| self.ledger.run.path(node)), &text, is_last);
                (self.observer)(Update::Writing { text: &text, is_last });
            }
            Message::Mail { node, reply } => {
                let (ids, texts) = self.ledger.run.mail().waiting();
                if !ids.is_empty() && self.commit(self.scope(node), Event::Delivered { ids }) {
                    let _ = reply.send(texts);
                }
            }
            Message::Question { what, reply } => (self.observer)(Update::Question { what, reply }),
        }
        false
    }

    fn on_done(&mut self, job: Job, Done { outcome, session }: Done) {
        self.in_flight.remove(&job);
        if let Some((key, session)) =
            job.node().and_then(|node| self.ledger.run.session_key(node)).zip(session)
        {
            self.sessions.put(key, session);
        }
        if let Err(trouble) = self.setting.store_secret_hashes() {
            self.ledger.stop_for(trouble);
        }
        if self.ledger.mend_journal() {
            if let Err(error) = store::freeze(&self.setting, self.ledger.run.reloads(), self.script) {
                self.ledger.stop_for(error.into());
            }
            let text = "the journal had been removed or written to, and has been put back".to_owned();
            self.commit(self.scope(job.node()), Event::Warned { text });
        }
        match outcome {
            Ok(Some(event)) => drop(self.commit(self.scope(job.node()), event)),
            Ok(None) => {}
            Err(trouble) => self.ledger.stop_for(trouble),
        }
    }

    fn desk(&self, node: Option<NodeId>) -> Desk {
        let (setting, user_work) = (Rc::clone(&self.setting), Arc::clone(&self.user_work));
        Desk { setting, node, sender: self.sender.clone(), stop: self.stop.clone(), user_work }
    }

    fn scope(&self, node: Option<NodeId>) -> Scope {
        node.map(|node| self.ledger.run.scope(node)).unwrap_or_default()
    }

    /// Says whether the event is in the journal.
    fn commit(&mut self, scope: Scope, event: Event) -> bool {
        self.journal(scope, event).is_some()
    }

    /// The same, with its number there.
    fn journal(&mut self, scope: Scope, event: Event) -> Option<u64> {
        let record = self.ledger.commit(scope, event)?;
        if matches!(
            record.event,
            Event::ApprovalAsked(_)
                | Event::PermissionAsked { .. }
                | Event::Waiting { why: Wait::UsageLimit, .. }
        ) {
            self.notices.spawn(notify::send(&self.setting, "waiting", &self.ledger.report));
        }
        self.keeper.iter_mut().for_each(|keeper| keeper.note(&record, &self.ledger.run));
        (self.observer)(Update::Record(&record, &self.ledger.report));
        Some(record.seq)
    }

    async fn drain(&mut self) {
        while !self.in_flight.is_empty() {
            self.serve().await;
        }
    }

    /// Stops what is still going, leaves the tree in order, and closes the journal.
    async fn finish(&mut self, ending: Option<Ending>) {
        self.stop.cancel();
        self.drain().await;
        if !self.ledger.run.is_settled() {
            std::mem::take(&mut self.sessions).close().await;
            self.guard_unfinished_attempts().await;
            self.begin(Job::Settle);
            self.drain().await;
        }
        if self.ledger.run.is_settled()
            && let Err(error) = self.user_work.lock().await.close().await
        {
            tracing::warn!("the notes on the user's work could not be closed: {error}");
        }
        let Some(ending) = ending else {
            self.commit(Scope::default(), Event::Assigned { worker: None });
            return;
        };
        let (start, tree) = (&self.ledger.run.base().tree, self.ledger.run.tree());
        let bare = Handover::bare(tree.clone());
        let (ending, handover) = match handover::describe(&self.setting, start, tree).await {
            Ok(handover) => (ending, handover),
            Err(trouble) if ending.reason.is_none() => (self.ending_for(&trouble), bare),
            Err(_) => (ending, bare),
        };
        let end = self.ledger.run.end(ending, handover.clone());
        self.ledger.trouble = None;
        let was_journaled = self.commit(Scope::default(), end.clone());
        // A pass whose evidence is missing would look like none to whatever reads it next.
        match self.ledger.trouble.take().filter(|_| self.ledger.report.reason.is_none()) {
            Some(trouble) => {
                let end = self.ledger.run.end(self.ending_for(&trouble), handover);
                let was_journaled = self.commit(Scope::default(), end.clone());
                self.ledger.close(end, was_journaled)
            }
            None => self.ledger.close(end, was_journaled),
        }
    }

    async fn guard_unfinished_attempts(&mut self) {
        for node in self.ledger.run.running() {
            let (desk, run) = (self.desk(Some(node)), &self.ledger.run);
            let watch = Watch::of(&desk, run, Some(node));
            let is_there = run.home(node).is_none() || watch.workspace.is_made();
            if is_there && run.attempt(node).is_some_and(|attempt| attempt.is_unchecked()) {
                self.add(
                    Job::Checks(node),
                    dispatch::plain(checking::put_in_order(desk, run.instance(node).clone(), watch)),
                );
                self.drain().await;
            }
        }
    }
}
