//! Hands a run's conversation to a person, in the agent's own CLI.
//!
//! The run is stopped meanwhile. So what is done there counts as a person's edit, and the run's checks judge it.

use std::sync::Arc;

use crate::agent;
use crate::error::RequestError;
use crate::facts::{NodePath, RunId, SessionId};
use crate::process::{self, Launch, Spawner};
use crate::rehearsal::Model;
use crate::runner::{ResolvedAgents, RunContext, lock_conversation, rehearse};
use crate::store;
use crate::store::inbox::{self, Request};
use crate::system::Doing;
use crate::workspace::{self, Workspace};

pub struct Attachment {
    pub phase: NodePath,
    pub session: SessionId,
    context: RunContext,
    launch: Launch,
    _model: Option<Model>,
}

impl Attachment {
    /// To the conversation of `phase`, or else to the latest. Nothing is stopped yet.
    pub async fn find(checkout: &Workspace, id: &RunId, phase: Option<&str>) -> Result<Self, RequestError> {
        let start = store::start(checkout, id)?;
        let workspace = store::own_workspace(checkout, &start)?;
        let (report, run) = (store::report(checkout, id)?, store::replay(checkout, start)?);
        let named = phase.map(|name| store::find_phase(&run, name)).transpose()?.map(|node| run.path(node));
        let turns =
            report.all_phases().filter(|it| named.is_none_or(|name| it.name == *name)).filter_map(|it| {
                Some((it.history.last()?.started_at, run.node(&it.name)?, it.session_id.clone()?))
            });
        let (_, node, session) = turns.max().ok_or_else(|| {
            let within = phase.map(|name| format!(" in phase `{name}`")).unwrap_or_default();
            let cause = format!("run `{id}` has had no conversation{within}");
            RequestError::obstacle(cause, format!("to see the run's status: autopilot status {id}"))
        })?;

        let mut context = RunContext::of(&run, workspace, Spawner::default());
        context.agents = Arc::new(ResolvedAgents::load_frozen(&context.run_dir())?);
        context.redirect_imports().await?;
        let script = run.start().rehearsal.then(|| store::script(&context.run_dir())).transpose()?;
        let model = rehearse(&mut context, script.as_ref()).await?;
        let (phase_context, phase) = (context.phase_context(&run, node)?, run.path(node).clone());
        let unfit = |why: &str| {
            let advice = format!("send the agent a message instead: autopilot send {id} \"…\"");
            RequestError::obstacle(
                format!("the conversation of phase `{phase}` can't be opened: {why}"),
                advice,
            )
        };
        let prompt = phase_context.instance.prompt().ok_or_else(|| unfit("it has no prompt any more"))?;
        let mut options = context.agent_options(&phase_context, prompt, run.attempt_number(node));
        let (driver, limit) = (&options.settings.driver, context.workflow.limits.startup_timeout);
        if !options.dir.is_dir() {
            return Err(unfit("its worktree is gone"));
        } else if !agent::has_session(driver.backend, &session) {
            return Err(unfit("it is not on this machine"));
        }
        let found = agent::locate(&context.spawner, driver, &options.dir, limit).await;
        options.program = found.map_err(|obstacle| RequestError::Obstacles(vec![obstacle]))?.program;
        // What is done there is the person's doing, and not the run's.
        options.variables.retain(|name, _| !name.starts_with("GIT_TRACE2"));
        let launch = agent::interactive(&options, &session).map_err(|why| unfit(&why))?;
        Ok(Self { phase, session, context, launch, _model: model })
    }

    /// For a run that is not going. Returns the CLI's exit code, once the person has left it.
    pub async fn hand_over(self) -> Result<i32, RequestError> {
        let (workspace, id) = (&self.context.workspace, &self.context.parameters.run_id);
        let _held = (
            workspace.lock(id).await?,
            lock_conversation(workspace, Some(&self.session))?,
            workspace::try_lock_file(&store::attach_lock_file(workspace, id))?,
        );
        inbox::leave(&self.context.run_dir(), &Request::Attach { session: self.session.clone() })?;
        Ok(process::in_foreground(&self.launch).await.doing("start the agent's CLI")?)
    }
}
