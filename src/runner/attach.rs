//! Hands a run's conversation to a person, in the agent's own CLI.
//!
//! The run is stopped meanwhile. So what is done there counts as a person's edit, and the run's checks judge it.

use std::path::PathBuf;
use std::sync::Arc;

use super::cast::Cast;
use super::inbox::{self, Request};
use super::open::{hold_conversation, rehearse};
use super::setting::Setting;
use super::{Refusal, reopen, store};
use crate::agent;
use crate::facts::{NodePath, RunId, SessionId};
use crate::process::{self, Launch, Spawner};
use crate::rehearsal::Model;
use crate::workspace::{self, Workspace};

pub struct Attachment {
    pub phase: NodePath,
    pub session: SessionId,
    setting: Setting,
    launch: Launch,
    _model: Option<Model>,
}

fn marker(workspace: &Workspace, id: &RunId) -> PathBuf {
    workspace.lock_file(&format!("attached.{id}"))
}

pub fn is_attached(workspace: &Workspace, id: &RunId) -> bool {
    workspace::is_locked(&marker(workspace, id))
}

impl Attachment {
    /// To the conversation of `phase`, or else to the latest. Nothing is stopped yet.
    pub async fn find(checkout: &Workspace, id: &RunId, phase: Option<&str>) -> Result<Self, Refusal> {
        let start = store::start(checkout, id)?;
        let workspace = store::own_workspace(checkout, &start)?;
        let (report, run) = (store::report(checkout, id)?, store::replay(checkout, start)?);
        let named = phase.map(|name| reopen::find(&run, name)).transpose()?.map(|node| run.path(node));
        let turns =
            report.all_phases().filter(|it| named.is_none_or(|name| it.name == *name)).filter_map(|it| {
                Some((it.history.last()?.started_at, run.node(&it.name)?, it.session_id.clone()?))
            });
        let (_, node, session) = turns.max().ok_or_else(|| {
            let within = phase.map(|name| format!(" in phase `{name}`")).unwrap_or_default();
            let cause = format!("run `{id}` has had no conversation{within}");
            Refusal::obstacle(cause, format!("see how it stands: autopilot status {id}"))
        })?;

        let mut setting = Setting::of(&run, workspace, Spawner::default());
        setting.cast = Arc::new(Cast::thaw(&setting.run_dir())?);
        setting.redirect_imports().await?;
        let script = run.start().rehearsal.then(|| store::script(&setting.run_dir())).transpose()?;
        let model = rehearse(&mut setting, script.as_ref()).await?;
        let (seat, phase) = (setting.seat(&run, node)?, run.path(node).clone());
        let unfit = |why: &str| {
            let cure = format!("tell its agent something instead: autopilot send {id} \"…\"");
            Refusal::obstacle(format!("the conversation of phase `{phase}` can't be opened: {why}"), cure)
        };
        let prompt = seat.instance.prompt().ok_or_else(|| unfit("it has no prompt any more"))?;
        let mut options = setting.agent_options(&seat, prompt, run.attempt_number(node));
        let (driver, limit) = (&options.settings.driver, setting.workflow.limits.startup_timeout);
        if !options.dir.is_dir() {
            return Err(unfit("its worktree is gone"));
        } else if !agent::has_session(driver.backend, &session) {
            return Err(unfit("it is not on this machine"));
        }
        let found = agent::locate(&setting.spawner, driver, &options.dir, limit).await;
        options.program = found.map_err(|obstacle| Refusal::Obstacles(vec![obstacle]))?.program;
        // What is done there is the person's doing, and not the run's.
        options.variables.retain(|name, _| !name.starts_with("GIT_TRACE2"));
        let launch = agent::interactive(&options, &session).map_err(|why| unfit(&why))?;
        Ok(Self { phase, session, setting, launch, _model: model })
    }

    /// For a run that is not going. Returns the CLI's exit code, once the person has left it.
    pub async fn hand_over(self) -> Result<i32, Refusal> {
        let (workspace, id) = (&self.setting.workspace, &self.setting.order.run_id);
        let _held = (
            workspace.lock(id).await?,
            hold_conversation(workspace, Some(&self.session))?,
            workspace::try_hold(&marker(workspace, id))?,
        );
        inbox::leave(&self.setting.run_dir(), &Request::Attach { session: self.session.clone() })?;
        Ok(process::in_foreground(&self.launch).await?)
    }
}
