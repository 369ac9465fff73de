//! The part of the fold that is for those who watch: who is at work, who waits, and what people have added.

use std::collections::BTreeMap;

use super::{MessageReport, Report, WaitingCall};
use crate::engine::{AgentEvent, CommandEvent, Event, PersonEvent, Record, RunEvent, ToolEvent, TurnEvent};
use crate::facts::PullRequest;

impl Report {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn add_to_activity(&mut self, Record { seq, at, scope, event }: &Record) {
        match event {
            Event::Turn(TurnEvent::Started { .. }) | Event::Command(CommandEvent::Started) => {
                self.at_work.insert(scope.node.clone());
            }
            Event::Turn(TurnEvent::Ended(_))
            | Event::Turn(TurnEvent::Paused | TurnEvent::Reminded { .. })
            | Event::Turn(TurnEvent::Faulted { .. })
            | Event::Command(CommandEvent::Ended(_)) => {
                self.at_work.remove(&scope.node);
                self.waiting_calls.retain(|call| call.phase != scope.node);
            }
            Event::Run(RunEvent::Resumed(_)) => (self.at_work, self.waiting_calls) = Default::default(),
            Event::Run(RunEvent::Assigned { worker }) => {
                (self.at_work, self.waiting_calls) = Default::default();
                (self.worker, self.is_on_cluster) = (worker.clone(), true);
            }
            Event::Tool(ToolEvent::PermissionAsked { call, detail, content }) => {
                self.waiting_calls.push(WaitingCall {
                    number: *seq,
                    phase: scope.node.clone(),
                    tool: call.tool.clone(),
                    detail: detail.clone(),
                    content: content.clone(),
                    tool_use_id: call.tool_use_id.clone(),
                })
            }
            Event::Tool(ToolEvent::PermissionGiven { call })
            | Event::Tool(ToolEvent::Denied { call, .. }) => {
                self.waiting_calls
                    .retain(|it| (&it.tool_use_id, &it.phase) != (&call.tool_use_id, &scope.node));
            }
            Event::Person(PersonEvent::Labelled { key, value }) => set_label(&mut self.labels, key, value),
            Event::Person(PersonEvent::MessageSent { id, text }) => {
                self.messages.push(MessageReport {
                    id: id.clone(),
                    at: *at,
                    text: text.clone(),
                    heard_in: None,
                });
            }
            Event::Person(PersonEvent::MessagesDelivered { ids }) => {
                let given = self.messages.iter_mut().filter(|message| ids.contains(&message.id));
                for message in given {
                    message.heard_in.clone_from(&scope.node);
                }
            }
            Event::Agent(AgentEvent::Branched { branch }) => self.agent_branch = Some(branch.clone()),
            Event::Agent(AgentEvent::PullRequestOpened { url }) => {
                self.pull_request = Some(PullRequest { url: url.clone(), ..PullRequest::default() })
            }
            Event::Agent(AgentEvent::PullRequestMerged { number }) => {
                self.pull_request.iter_mut().for_each(|it| {
                    it.merged |= number.as_ref().is_none_or(|number| it.url.ends_with(&format!("/{number}")));
                })
            }
            Event::Run(
                RunEvent::Started(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Ended { .. }
                | RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Waiting { .. },
            )
            | Event::Person(PersonEvent::Attached { .. })
            | Event::Agent(
                AgentEvent::Message { .. }
                | AgentEvent::EvidenceNoted { .. }
                | AgentEvent::Chosen { .. }
                | AgentEvent::Explained(_)
                | AgentEvent::Delegated(_)
                | AgentEvent::CodexJob(_)
                | AgentEvent::FindingNoted(_)
                | AgentEvent::Thought { .. }
                | AgentEvent::VerdictGiven(_),
            )
            | Event::Tool(ToolEvent::Started { .. } | ToolEvent::Ended { .. } | ToolEvent::Observed(_))
            | Event::Commit(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Attempt(_)
            | Event::Session(_)
            | Event::Spend(_)
            | Event::Check(_)
            | Event::Notice(_) => {}
        }
    }
}

pub fn set_label(labels: &mut BTreeMap<String, String>, key: &str, value: &str) {
    match value {
        "" => labels.remove(key),
        _ => labels.insert(key.to_owned(), value.to_owned()),
    };
}
