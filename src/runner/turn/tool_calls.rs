//! A turn's tool calls: decides on each, journals it, and serves autopilot's own tools.
//!
//! An answer is given only after its event is in the journal. If that fails there is none, and the tool does not run.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::agent::{Answer, Options, Ticket, ToolResult, ToolStep, ToolUse};
use crate::checks::observed;
use crate::engine::Event;
use crate::facts::{Action, Observation, Sighting};
use crate::policy::Guard;
use crate::runner::checking::{self, Plan};
use crate::runner::job::{Desk, Message};
use crate::runner::seat::{Seat, Watched};
use crate::runner::{Trouble, brief};
use crate::shell::{self, Proof};
use crate::text;
use crate::tools::{self, Request};
use crate::workflow::{Instance, Permissions};

/// How long a person has to answer under `permissions = "ask"`.
const ANSWER_LIMIT: Duration = Duration::from_secs(300);
const DETAIL_CHARACTERS: usize = 500;

type Answered = Result<(Ticket, Answer), Trouble>;

pub struct ToolCalls {
    desk: Desk,
    instance: Instance,
    guard: Guard,
    watched: Vec<Watched>,
    plan: Plan,
    /// Answers that take a while. The turn goes on meanwhile.
    pub pending: FuturesUnordered<LocalBoxFuture<'static, Answered>>,
}

impl ToolCalls {
    pub fn new(desk: Desk, seat: &Seat, options: &Options, plan: Plan) -> Result<Self, minijinja::Error> {
        let (guard, watched) = (desk.setting.agent_guard(seat, options), seat.watched()?);
        Ok(Self {
            desk,
            instance: seat.instance.clone(),
            guard,
            watched,
            plan,
            pending: FuturesUnordered::new(),
        })
    }

    /// The answer, unless none is due or it will come from `pending`.
    pub async fn handle(
        &mut self,
        step: ToolStep,
        may_spend: bool,
    ) -> Result<Option<(Ticket, Answer)>, Trouble> {
        Ok(match step {
            ToolStep::Wanted(ticket, tool_use) => Some((ticket, self.before(tool_use, may_spend).await?)),
            ToolStep::NeedsPermission(ticket, tool_use) => {
                let (desk, denial) = (self.desk.clone(), self.denial(&tool_use));
                self.pending.push(
                    async move { Ok((ticket, permission(&desk, tool_use, denial).await?)) }.boxed_local(),
                );
                None
            }
            ToolStep::Denied(tool_use) => {
                deny(&self.desk, tool_use, "the agent's own rules deny it".to_owned()).await.map(|_| None)?
            }
            ToolStep::Ended(ticket, tool_use, result) => {
                self.after(tool_use, result).await?;
                Some((ticket, Answer::Proceed { patience: None }))
            }
            ToolStep::Invalid(tool_use) => {
                let (detail, call) = (detail(&self.desk, &tool_use), tool_use.call);
                self.desk.record(Event::ToolStarted { call: call.clone(), detail, denial: None }).await?;
                self.desk
                    .record(Event::ToolEnded { call, failed: true, exit_code: None, duration_ms: None })
                    .await?;
                None
            }
            ToolStep::Called { ticket, name, arguments } => self.serve(ticket, &name, arguments).await?,
        })
    }

    fn denial(&self, ToolUse { call, action, .. }: &ToolUse) -> Option<String> {
        match action {
            Action::Harness(tool)
                if call.subagent.is_some() && [tools::VERDICT, tools::OUTPUTS].contains(&&**tool) =>
            {
                Some("that is the main agent's to give; report back to it".to_owned())
            }
            _ => self.guard.denial(action),
        }
    }

    async fn before(&self, tool_use: ToolUse, may_spend: bool) -> Result<Answer, Trouble> {
        let is_past_cap = tool_use.action == Action::Delegate && !may_spend;
        let denial = is_past_cap
            .then(|| "the budget is used up; try again if the run goes on".to_owned())
            .or_else(|| self.denial(&tool_use));
        let is_about = |watched: &&Watched| matches!(&tool_use.action, Action::Command(line) if shell::proof(line, &watched.pattern) != Proof::Unrelated);
        let patience = self.watched.iter().filter(is_about).map(|watched| watched.timeout).max();
        let detail = detail(&self.desk, &tool_use);
        self.desk.record(Event::ToolStarted { call: tool_use.call, detail, denial: denial.clone() }).await?;
        if let (Action::Command(line), None) = (&tool_use.action, &denial)
            && let Some(path) = self.guard.trespass(line)
        {
            let text = format!(
                "a command of the agent's names {}, which is in another working tree",
                path.display()
            );
            self.desk.record(Event::Warned { text }).await?;
        }
        Ok(match (denial, self.desk.setting.workflow.policy.permissions) {
            (Some(reason), _) => Answer::Deny(reason),
            (None, Permissions::Auto) => Answer::Allow { patience },
            (None, Permissions::Allowlist | Permissions::Ask) => Answer::Proceed { patience },
        })
    }

    async fn after(&mut self, tool_use: ToolUse, result: ToolResult) -> Result<(), Trouble> {
        let (setting, command) = (&self.desk.setting, detail(&self.desk, &tool_use));
        let ToolResult { failed, exit_code, duration_ms, output } = result;
        self.desk.record(Event::ToolEnded { call: tool_use.call, failed, exit_code, duration_ms }).await?;
        let Action::Command(line) = &tool_use.action else { return Ok(()) };
        for Watched { check, pattern, .. } in &self.watched {
            let sighting = match observed::sight(pattern, line, exit_code, output.as_deref()) {
                None => continue,
                Some(Err(why)) => Sighting::NoProof { why },
                // The agent waits for our answer, so this is the tree that the command left.
                Some(Ok(last_line)) => Sighting::Succeeded {
                    tree: self.plan.watch.workspace.snapshot().await?,
                    last_line: text::one_line(&setting.secrets.redact(&last_line), DETAIL_CHARACTERS),
                },
            };
            let observation = Observation { check: check.clone(), command: command.clone(), sighting };
            self.plan.observations.push(observation.clone());
            self.desk.record(Event::Observed(observation)).await?;
        }
        Ok(())
    }

    async fn serve(
        &self,
        ticket: Ticket,
        name: &str,
        arguments: Value,
    ) -> Result<Option<(Ticket, Answer)>, Trouble> {
        let event = match tools::request(name, arguments) {
            Err(why) => return Ok(Some((ticket, Answer::Result(Err(why))))),
            Ok(Request::Verdict(claim)) => Event::Claimed(claim),
            Ok(Request::Evidence { title, content }) => Event::Noted { title, content },
            Ok(Request::Outputs(given)) => match self.instance.phase().outputs.accept(given) {
                Ok(outputs) => Event::OutputsGiven { outputs },
                Err(why) => {
                    return Ok(Some((
                        ticket,
                        Answer::Result(Err(format!("{why}; call again with all of them"))),
                    )));
                }
            },
            Ok(Request::Check) => {
                let preview = checking::preview(self.desk.clone(), self.plan.clone());
                self.pending.push(
                    async move { Ok((ticket, Answer::Result(in_words(preview.await?)))) }.boxed_local(),
                );
                return Ok(None);
            }
        };
        self.desk.record(event).await?;
        Ok(Some((ticket, Answer::Result(Ok("recorded".to_owned())))))
    }
}

fn in_words(results: Option<Vec<crate::facts::CheckResult>>) -> Result<String, String> {
    match results {
        None => Err("the run is stopping".to_owned()),
        Some(results) if results.is_empty() => Ok("This phase has no checks.".to_owned()),
        Some(results) => Ok(results.iter().map(brief::check).collect::<Vec<_>>().join("\n")),
    }
}

/// Redacted before it is cut, since half a secret would no longer be known for one.
fn detail(desk: &Desk, tool_use: &ToolUse) -> String {
    text::one_line(&desk.setting.secrets.redact(&tool_use.detail), DETAIL_CHARACTERS)
}

async fn permission(desk: &Desk, tool_use: ToolUse, denial: Option<String>) -> Result<Answer, Trouble> {
    let denial = match (denial, desk.setting.workflow.policy.permissions) {
        (Some(reason), _) => reason,
        (None, Permissions::Auto) => return Ok(Answer::Allow { patience: None }),
        (None, Permissions::Allowlist) => "it is not in `allowed_tools`".to_owned(),
        (None, Permissions::Ask) => {
            // In full: nobody should allow a command of which they have seen only the start.
            let what = format!(
                "the agent asks to use {} {}",
                tool_use.call.tool,
                desk.setting.secrets.redact(&tool_use.detail)
            );
            let (reply, replied) = oneshot::channel();
            desk.send(Message::Question { what, reply });
            match timeout(ANSWER_LIMIT, replied).await {
                Ok(Ok(true)) => return Ok(Answer::Allow { patience: None }),
                Ok(Ok(false)) => "the person at the terminal said no".to_owned(),
                Ok(Err(_)) | Err(_) => "it needs permission, and nobody is there to give it".to_owned(),
            }
        }
    };
    deny(desk, tool_use, denial).await
}

async fn deny(desk: &Desk, tool_use: ToolUse, denial: String) -> Result<Answer, Trouble> {
    let detail = detail(desk, &tool_use);
    desk.record(Event::ToolDenied { call: tool_use.call, detail, denial: denial.clone() }).await?;
    Ok(Answer::Deny(denial))
}
