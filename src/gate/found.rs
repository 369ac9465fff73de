//! The evidence that the gate has found in a directory, whether that is a summary or a full record.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Request, base, full};
use crate::environment::{Environment, RunParameters};
use crate::evidence::{self, Report, Summary, Unreadable};
use crate::facts::RunId;
use crate::process::Spawner;
use crate::workflow::{Inputs, Rules, Workflow};
use crate::workspace::Workspace;

#[derive(Default)]
pub struct Found {
    pub dir: PathBuf,
    pub damage: Vec<String>,
    /// What shows that a newer autopilot wrote it. Nothing else is then known of it.
    pub newer: Option<String>,
    /// It is of a run that is still running, or was killed.
    pub is_unfinished: bool,
    pub summary: Option<Summary>,
    /// A listing of its tree.
    pub listing: Option<String>,
    pub record: Option<FullRecord>,
}

/// What only a full record tells.
pub struct FullRecord {
    pub format: u32,
    /// As its events tell it.
    pub report: Report,
    pub workflow: Option<Arc<Workflow>>,
}

impl Found {
    pub async fn in_dir(workspace: &Workspace, dir: &Path) -> Self {
        let mut found = Self { dir: dir.to_owned(), ..Self::default() };
        let outcome = match evidence::read_summary(dir) {
            Some(text) => Summary::parse(&text).map(|(summary, damage)| {
                (found.listing, found.damage) = (summary.listing_lines(), Vec::from_iter(damage));
                found.summary = Some(summary);
            }),
            // Only a run on this machine leaves links, and it has a summary once it has stopped.
            None if dir.join(evidence::EVENTS).is_symlink() => {
                found.is_unfinished = true;
                Ok(())
            }
            None => full::read_into(&mut found, &workspace.ignored_in(dir).await),
        };
        match outcome {
            Ok(()) => {}
            Err(Unreadable::Newer(sign)) => found.newer = Some(sign),
            Err(Unreadable::Damaged(what)) => found.damage.push(what),
        }
        found
    }

    /// The rules that the run was held to. Where the summary had no room for them, they are taken from the checkout.
    pub fn rules(&self, workspace: &Workspace, request: &Request) -> Result<Rules, String> {
        let Some(summary) = &self.summary else { return Ok(Rules::default()) };
        let Some(hash) = &summary.rules_hash else { return Ok(summary.rules.clone().unwrap_or_default()) };
        let here = base::load(workspace.project(), request)
            .ok()
            .and_then(|(workflow, inputs)| Arc::new(workflow).rules(&summary.run_id.0, "", &inputs).ok());
        here.filter(|rules| Summary::hash_of(rules) == *hash).ok_or_else(|| {
            "the run's checks were too long to store in its summary, and the checkout's workflow has \
             different ones; give the gate --base, with the --workflow and --set that the run had"
                .to_owned()
        })
    }

    pub fn environment_for(
        &self,
        workflow: Arc<Workflow>,
        inputs: Inputs,
        workspace: &Workspace,
    ) -> Environment {
        let run_id = self.summary.as_ref().map_or_else(|| RunId("gate".to_owned()), |it| it.run_id.clone());
        let goal = self.record.as_ref().map(|record| record.report.goal.clone()).unwrap_or_default();
        let parameters = RunParameters { run_id, goal, inputs, labels: [].into(), model: None };
        let mut environment = Environment::new(parameters, workflow, workspace.clone(), Spawner::default());
        environment.goal_file = self.dir.join(crate::workflow::GOAL_FILE);
        environment
    }
}
