//! Everything that can be found wrong before the first token is spent.

mod agents;
mod capabilities;
mod diagnosis;
mod preconditions;
mod publishing;
pub mod tool_checks;

pub use self::diagnosis::Diagnosis;
use super::context::RunContext;
use crate::agent::Session;
use crate::environment::{PhaseContext, confinement_obstacle};
use crate::error::RequestError;
use crate::facts::Obstacle;
use crate::workflow::Check;
use crate::{notify, text};

#[derive(Default)]
pub struct Preflight {
    pub findings: Vec<Diagnosis>,
    /// The agent and who pays for it, in words.
    pub agent: Option<String>,
    /// A process that is ready for the first phase, so that the run need not wait for another.
    pub warm: Option<Session>,
}

impl Preflight {
    /// `is_new` is false on a resume, when the tree is no longer expected to be clean.
    pub async fn of(context: &mut RunContext, is_new: bool, needs_agent: bool) -> Result<Self, RequestError> {
        let phase_contexts = rendered(context)?;
        let mut preflight = Self::default();
        preflight.confinement(context, is_new).await;
        let is_elsewhere = context.workspace.root() != context.workspace.original();
        if is_elsewhere || phase_contexts.iter().any(|phase| phase.instance.has_worktree()) {
            context.redirect_imports().await?;
        }
        for phase in firsts(&phase_contexts) {
            preflight.preconditions(context, phase).await?;
        }
        preflight.programs(context, &phase_contexts).await?;
        if is_new {
            preflight.at_the_start(context, &phase_contexts).await;
            preflight
                .findings
                .extend(preconditions::missing_setup(context, &phase_contexts).map(Diagnosis::Warning));
        }
        if phase_contexts.iter().any(|phase| phase.instance.has_worktree() && phase.instance.writes())
            && let Some(cause) = context.workspace.cannot_merge().await
        {
            preflight.add(Diagnosis::Obstacle(Obstacle::new(cause, "install a newer git")));
        }
        preflight
            .findings
            .extend(notify::webhook_obstacle(&context.workflow.notify).map(Diagnosis::Obstacle));
        if needs_agent {
            let findings = capabilities::findings(context, &phase_contexts).into_iter();
            for it in findings.filter(|it| is_new || !matches!(it, Diagnosis::Warning(_))) {
                preflight.add(it);
            }
            for it in tool_checks::obstacles(context, &phase_contexts) {
                preflight.add(Diagnosis::Obstacle(it));
            }
            let warnings = tool_checks::warnings(context, &phase_contexts).into_iter().filter(|_| is_new);
            for text in warnings {
                preflight.add(Diagnosis::Warning(text));
            }
            preflight.agent(context, &phase_contexts, is_new).await?;
        }
        Ok(preflight.redacted(context))
    }

    /// What can be known of a new run that another machine is to carry out.
    #[cfg(feature = "temporal")]
    pub async fn for_another_machine(context: &RunContext) -> Result<Self, RequestError> {
        let (phase_contexts, mut preflight) = (rendered(context)?, Self::default());
        preflight.at_the_start(context, &phase_contexts).await;
        for it in capabilities::findings(context, &phase_contexts) {
            preflight.add(it);
        }
        Ok(preflight.redacted(context))
    }

    fn redacted(mut self, context: &RunContext) -> Self {
        for finding in &mut self.findings {
            let (Diagnosis::Fine(text)
            | Diagnosis::Warning(text)
            | Diagnosis::Obstacle(Obstacle { cause: text, .. })) = finding;
            *text = text::clip(&context.secrets.redact(text), 1000);
        }
        self
    }

    /// The warnings, unless there is an obstacle.
    pub async fn clear(&mut self) -> Result<Vec<String>, RequestError> {
        let (mut warnings, mut obstacles) = (Vec::new(), Vec::new());
        for finding in self.findings.drain(..) {
            match finding {
                Diagnosis::Fine(_) => {}
                Diagnosis::Warning(text) => warnings.push(text),
                Diagnosis::Obstacle(obstacle) => obstacles.push(obstacle),
            }
        }
        if obstacles.is_empty() {
            return Ok(warnings);
        }
        if let Some(session) = self.warm.take() {
            session.close().await;
        }
        Err(RequestError::Obstacles(obstacles))
    }

    fn add(&mut self, finding: Diagnosis) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    fn require(&mut self, holds: bool, [fine, cause, advice]: [String; 3]) {
        self.add(if holds {
            Diagnosis::Fine(fine)
        } else {
            Diagnosis::Obstacle(Obstacle::new(cause, advice))
        });
    }

    async fn confinement(&mut self, context: &mut RunContext, is_new: bool) {
        let Err(why) = context.prepare_confinement().await else {
            self.findings.extend(context.warnings_about_writable().into_iter().map(Diagnosis::Warning));
            let fine =
                "commands can write only in the project, temporary directories, caches and `policy.writable`"
                    .to_owned();
            return self.findings.extend(context.workflow.policy.confine.then_some(Diagnosis::Fine(fine)));
        };
        self.add(Diagnosis::Obstacle(confinement_obstacle(&why, is_new)));
        // The run is refused. The rest of the preflight can still find what else is wrong.
        context.usual_confinement = None;
    }
}

/// Each phase's context, if all templates hold with the run's inputs.
fn rendered(context: &RunContext) -> Result<Vec<PhaseContext>, RequestError> {
    let wrong = |phase: String, error| {
        RequestError::Usage(format!("a template{phase} fails with these inputs: {error}"))
    };
    let phase_contexts = context.phase_contexts(Some("item")).map_err(|error| wrong(String::new(), error))?;
    for phase in phase_contexts.iter().filter(|phase| !phase.instance.fans_out()) {
        if let Some(error) = phase.definition().templates().find_map(|template| phase.render(template).err())
        {
            return Err(wrong(format!(" of phase `{}`", phase.instance.path.without_items()), error));
        }
    }
    for phase in phase_contexts.iter().filter(|phase| !phase.instance.is_in_item()) {
        let mut runs = phase.instance.checks().iter().filter_map(Check::as_run);
        if let Some(error) = runs.find_map(|run| phase.claim_of(run).err()) {
            return Err(RequestError::Usage(error.detail().unwrap_or_default().to_owned()));
        }
    }
    Ok(phase_contexts)
}

/// Each workflow has its own preconditions, and its first phase has its inputs.
fn firsts(phase_contexts: &[PhaseContext]) -> impl Iterator<Item = &PhaseContext> {
    phase_contexts.iter().filter(|phase| phase.instance.id == 0 && phase.instance.item.is_none())
}
