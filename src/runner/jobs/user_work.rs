//! Keeps the user's work from harm while a run lasts. The rules are in [`UserWork`].

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::context::JobContext;
use crate::engine::Event;
use crate::environment::locate_in_checkout;
use crate::error::HarnessError;
use crate::runner::context::RunContext;
use crate::system::Doing;
use crate::workflow::Work;
use crate::workspace::{self, UserWork, Workspace};
use crate::{paths, shell};

/// How often a turn looks for what the user has done with git meanwhile.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

impl RunContext {
    /// What has been noted of the user's work. `note` is what they have said on resuming.
    pub fn load_user_work(&self, note: Option<&str>) -> UserWork {
        // In a workflow without a goal, the prompts say what is wanted.
        let prompts = self
            .workflow
            .prompts()
            .filter(|_| self.parameters.goal.is_empty())
            .map(|it| it.template.as_written());
        let instructions: Vec<&str> = prompts.chain([self.parameters.goal.as_str()]).chain(note).collect();
        let mut user_work =
            UserWork::load(&self.workspace, &self.parameters.run_id, &instructions.join("\n\n"));
        for path in self.paths_that_commands_remove() {
            user_work.add_instructions(&format!("{path} {path}/"));
        }
        user_work
    }

    /// What the workflow's own commands and checks give to `rm`, as a build that starts afresh does.
    fn paths_that_commands_remove(&self) -> impl Iterator<Item = String> {
        let commands = self.workflow.phases.iter().flat_map(|phase| {
            let own = if let Work::Command(command) = &phase.work { Some(command) } else { None };
            phase.checks.iter().filter_map(|check| Some(&check.as_run()?.command)).chain(own)
        });
        commands.flat_map(|command| shell::destructions(command)).flat_map(|(dir, step)| match step {
            shell::Destruction::Remove { operands } => {
                let path =
                    |operand: &String| dir.join(operand.trim_end_matches(['*', '/'])).display().to_string();
                operands.iter().map(path).collect()
            }
            _ => Vec::new(),
        })
    }

    /// The files of `[host]`, which autopilot writes wherever they lie.
    pub fn host_files(&self) -> Vec<PathBuf> {
        let host = &self.workflow.host;
        let written = [&host.lock_file, &host.session_file, &host.hook_log].into_iter().flatten();
        written.map(|path| locate_in_checkout(&self.workspace, path)).collect()
    }
}

impl JobContext {
    /// Puts back whatever of the user's has been destroyed. Gives what the user is told, for the agent to hear too.
    pub async fn restore_user_work(&self) -> Result<Vec<String>, HarnessError> {
        let user_work = Arc::clone(&self.user_work);
        let notices = in_own_task(async move { user_work.lock().await.restore_lost().await }).await?;
        for text in &notices {
            self.record(Event::warning(text.clone())).await?;
        }
        Ok(notices)
    }

    /// Notes that a file tool in `workspace` starts, or has ceased, to write `written`.
    pub async fn note_editing(
        &self,
        workspace: &Workspace,
        written: &[PathBuf],
        is_editing: bool,
    ) -> Result<(), HarnessError> {
        let written =
            Vec::from_iter(written.iter().map(|path| paths::resolve(&workspace.project().join(path))));
        let user_work = Arc::clone(&self.user_work);
        in_own_task(async move {
            user_work.lock().await.note_editing(&written, is_editing);
            Ok(())
        })
        .await
    }

    /// Waits until every look at the user's work that has been asked for is over.
    pub async fn wait_for_user_work_checks(&self) {
        drop(self.user_work.lock().await);
    }

    /// Does `work`, and meanwhile takes note of the commits and stash entries that the user makes.
    pub async fn watching_git<T>(
        &self,
        work: impl Future<Output = Result<T, HarnessError>>,
    ) -> Result<T, HarnessError> {
        let watch = async {
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                let user_work = Arc::clone(&self.user_work);
                in_own_task(async move { user_work.lock().await.note_users_git_work().await }).await?;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            failed = watch => failed,
        }
    }

    /// Why an agent in `workspace` may not run `line`, if it would destroy something of the user's.
    pub async fn denial_of(&self, line: &str, workspace: Workspace) -> Result<Option<String>, HarnessError> {
        let steps = shell::destructions(line);
        if steps.is_empty() {
            return Ok(None);
        }
        let (user_work, id) = (Arc::clone(&self.user_work), self.context.parameters.run_id.clone());
        in_own_task(async move {
            let denial = user_work.lock().await.denial(&workspace, &steps).await?;
            // What the user writes in their checkout while the run lasts can't be told from the agent's own work.
            let discards = steps.iter().any(|(_, step)| matches!(step, shell::Destruction::Discard(_)));
            if discards && denial.is_none() && workspace.root() == workspace.checkout() {
                workspace.save_permanent_tree_ref(&id, &workspace.snapshot().await?).await?;
            }
            Ok(denial)
        })
        .await
    }
}

/// Runs `work` as a task of its own, unless it is done at once. A turn does not poll one tool call's answer while it
/// deals with another, so an answer that held a lock itself could keep the other waiting for ever.
async fn in_own_task<T: Send + 'static>(
    work: impl Future<Output = Result<T, workspace::Error>> + Send + 'static,
) -> Result<T, HarnessError> {
    let mut work = Box::pin(work);
    match work.as_mut().now_or_never() {
        Some(done) => Ok(done?),
        None => Ok(tokio::spawn(work).await.doing("look after the user's files")??),
    }
}
