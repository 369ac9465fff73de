//! The part of the fold that is for those who watch: who is at work, who waits, and what people have added.

use std::collections::BTreeMap;

use super::{MessageReport, Report, WaitingCall};
use crate::engine::{Event, Record};
use crate::facts::PullRequest;

impl Report {
    pub(super) fn add_to_activity(&mut self, Record { seq, at, scope, event }: &Record) {
        match event {
            Event::TurnStarted { .. } | Event::CommandStarted => {
                self.at_work.insert(scope.node.clone());
            }
            Event::TurnEnded(_) | Event::TurnPaused | Event::Faulted { .. } | Event::CommandEnded(_) => {
                self.at_work.remove(&scope.node);
                self.waiting_calls.retain(|call| call.phase != scope.node);
            }
            Event::RunResumed(_) => (self.at_work, self.waiting_calls) = Default::default(),
            Event::Assigned { worker } => {
                (self.at_work, self.waiting_calls) = Default::default();
                self.worker.clone_from(worker);
            }
            Event::PermissionAsked { call, detail } => self.waiting_calls.push(WaitingCall {
                number: *seq,
                phase: scope.node.clone(),
                tool: call.tool.clone(),
                detail: detail.clone(),
                tool_use_id: call.tool_use_id.clone(),
            }),
            Event::PermissionGiven { call } | Event::ToolDenied { call, .. } => {
                self.waiting_calls
                    .retain(|it| (&it.tool_use_id, &it.phase) != (&call.tool_use_id, &scope.node));
            }
            Event::Labelled { key, value } => set_label(&mut self.labels, key, value),
            Event::Sent { id, text } => {
                self.messages.push(MessageReport {
                    id: id.clone(),
                    at: *at,
                    text: text.clone(),
                    heard_in: None,
                });
            }
            Event::Delivered { ids } => {
                let given = self.messages.iter_mut().filter(|message| ids.contains(&message.id));
                given.for_each(|message| message.heard_in.clone_from(&scope.node));
            }
            Event::Branched { branch } => self.agent_branch = Some(branch.clone()),
            Event::PullRequestOpened { url } => {
                self.pull_request = Some(PullRequest { url: url.clone(), merged: false })
            }
            Event::PullRequestMerged { number } => self.pull_request.iter_mut().for_each(|it| {
                it.merged |= number.as_ref().is_none_or(|number| it.url.ends_with(&format!("/{number}")));
            }),
            _ => {}
        }
    }
}

pub fn set_label(labels: &mut BTreeMap<String, String>, key: &str, value: &str) {
    match value {
        "" => labels.remove(key),
        _ => labels.insert(key.to_owned(), value.to_owned()),
    };
}
