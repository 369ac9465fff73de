//! Asks the engine what is next, begins the jobs that it names, and journals what they report.

#[cfg_attr(not(feature = "temporal"), path = "no_checkpointer.rs")]
pub mod checkpointer;
mod event_loop;
pub mod halt;
pub mod recorder;
pub mod shared_limits;
#[cfg(feature = "otlp")]
mod telemetry;
pub mod update;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::checkpointer::Checkpointer;
use self::event_loop::EventLoop;
use self::halt::Halt;
use self::recorder::Recorder;
use self::shared_limits::{Share, SharedLimits};
use self::update::Update;
use super::context::RunContext;
use super::context::host::LockFile;
use super::jobs::sessions::Sessions;
use super::preflight::Preflight;
use crate::backend::Capability;
use crate::document::Document;
use crate::engine::{Event, Reason, RunEvent, Scope, Status};
use crate::evidence::Report;
use crate::facts::{Tree, Usd};
use crate::rehearsal::Model;
use crate::store::live_text::LiveTextWriter;
use crate::workspace::{Lock, Origin, UserWork};
use crate::{notify, store};

/// A run that has passed its preflight and holds its lock.
pub struct Runner {
    context: RunContext,
    recorder: Recorder,
    preflight: Preflight,
    opening: FirstSteps,
    held: HeldResources,
    checkpointer: Option<Checkpointer>,
    share: Option<Share>,
}

/// What a run or a resume begins with.
pub struct FirstSteps {
    pub events: Vec<(Scope, Event)>,
    /// The working tree as it was found.
    pub tree: Tree,
    pub user_work: UserWork,
    pub origin: Origin,
}

/// What has to outlive the loop.
pub struct HeldResources {
    pub _conversation: Option<std::fs::File>,
    pub _lock_file: Option<LockFile>,
    pub _lock: Lock,
    pub _model: Option<Model>,
    pub script: Option<Document>,
}

impl Runner {
    pub fn new(
        context: RunContext,
        recorder: Recorder,
        preflight: Preflight,
        opening: FirstSteps,
        held: HeldResources,
    ) -> Self {
        Self { context, recorder, preflight, opening, held, checkpointer: None, share: None }
    }

    pub fn sharing(self, limits: Rc<SharedLimits>) -> Self {
        Self { share: Some(Share::of(limits)), ..self }
    }

    #[cfg(feature = "temporal")]
    pub fn with_checkpointer(self, checkpointer: Checkpointer) -> Self {
        Self { checkpointer: Some(checkpointer), ..self }
    }

    /// The run as it stands before it goes on.
    pub fn report(&self) -> &Report {
        &self.recorder.report
    }

    /// The inputs that it goes on with.
    pub fn inputs(&self) -> &crate::workflow::Inputs {
        &self.context.parameters.inputs
    }

    /// The cap on spend that it goes on with, unless the cost of none of its agents is known.
    pub fn budget(&self) -> Option<Usd> {
        let raised = self.opening.events.iter().find_map(|(_, event)| {
            if let Event::Run(RunEvent::Resumed(resume)) = event { resume.budget_usd } else { None }
        });
        let mut agents = self.context.workflow.prompts().map(|prompt| &prompt.agent);
        let is_held = agents.any(|agent| agent.driver.has(Capability::Dollars) || agent.prices.is_some());
        raised.or(self.recorder.run.budget()).filter(|_| is_held)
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
        let Self { mut context, recorder, preflight, opening, held, checkpointer, share } = self;
        let _awake = crate::process::keep_awake();
        let stop = CancellationToken::new();
        let activity_file = UserWork::activity_file(&context.run_dir());
        context.spawner = context.spawner.clone().until(stop.clone()).noting_activity_in(activity_file);
        let (sender, messages) = mpsc::unbounded_channel();
        #[cfg(feature = "otlp")]
        let mut traces = telemetry::Traces::from_environment();
        #[cfg(feature = "otlp")]
        let observer = &mut |update: Update<'_>| {
            if let (Some(traces), Update::Record(record, report)) = (&mut traces, &update) {
                traces.add(record, report);
            }
            observer(update);
        };
        let mut event_loop = EventLoop {
            began: Instant::now(),
            context: Rc::new(context),
            script: held.script.as_ref(),
            recorder,
            observer,
            sessions: Sessions::with_unused(preflight.warm),
            jobs: FuturesUnordered::new(),
            in_flight: BTreeSet::new(),
            sender,
            messages,
            stop,
            notices: JoinSet::new(),
            checkpointer,
            share,
            live_text: LiveTextWriter::default(),
            next_inbox_poll: Instant::now(),
            user_work: Arc::new(Mutex::new(opening.user_work)),
            memory: Rc::default(),
        };
        for (scope, event) in opening.events {
            event_loop.commit(scope, event);
        }
        event_loop.save_user_work(&opening.tree, &opening.origin).await;
        let ending = event_loop.run(interruption.map(Into::into)).await;
        event_loop.finish(ending).await;
        event_loop.context.stop_services(None).await;
        let is_kept = event_loop.checkpoint_if_due().await;
        let EventLoop { context, recorder: Recorder { report, .. }, mut notices, .. } = { event_loop };
        store::save_listing(&context.run_dir(), &report);
        let is_told = report.reason.is_some_and(Reason::waits_for_person) && !notices.is_empty();
        let has_news = is_kept && report.status != Status::Running && !is_told;
        let last = has_news.then(|| notify::send(&context, "ended", &report));
        // Whoever is told may want to resume it at once.
        drop((context, held));
        while notices.join_next().await.is_some() {}
        OptionFuture::from(last).await;
        #[cfg(feature = "otlp")]
        OptionFuture::from(traces.map(telemetry::Traces::flush)).await;
        report
    }
}
