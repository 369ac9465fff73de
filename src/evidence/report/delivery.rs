//! The part of the fold that is about finished work: its commits, its pull request, and each follow-up.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::Report;
use crate::engine::{CommitEvent, FollowUp, Reason, Record, Status};
use crate::evidence::description::commit_message_in;
use crate::facts::{Commit, NodePath, Timestamp};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FollowUpReport {
    pub at: Timestamp,
    /// What had happened, each in a few words.
    pub causes: Vec<String>,
    /// The forge's ids of the comments and checks that it dealt with.
    pub events: Vec<String>,
    /// The commit that came of it, if one did.
    pub commit: Option<Commit>,
    /// The first phase whose agent took a turn for it. There is none if the checks held without one.
    pub phase: Option<NodePath>,
    /// The last message of that phase's agent.
    #[serde(skip)]
    said: String,
    /// By the ids of comments.
    #[serde(skip)]
    answers: BTreeMap<String, String>,
    /// The agent's own, or else a subject.
    #[serde(skip)]
    pub commit_message: String,
}

impl FollowUpReport {
    /// The agent's answer to the comment, or else what it has said of its work as a whole.
    pub fn answer_to(&self, comment: &str) -> &str {
        self.answers.get(comment).unwrap_or(&self.said)
    }

    pub(super) fn note_turn(&mut self, phase: Option<&NodePath>, message: &str) {
        let answer = pattern!(r#"(?s)<answer to="([\w-]+)">(.*?)</answer>"#);
        for (_, [id, words]) in answer.captures_iter(message).map(|found| found.extract()) {
            self.answers.insert(id.to_owned(), words.trim().to_owned());
        }
        if let Some(own) = commit_message_in(message) {
            own.clone_into(&mut self.commit_message);
        }
        self.phase = self.phase.take().or(phase.cloned());
        if self.phase.as_ref() == phase {
            let for_autopilot = pattern!(
                r"(?ms)<answer to=.*?</answer>|<commit_message>.*?</commit_message>|^[*_`\s]*(?:VERDICT|OUTPUTS|EXPLAIN)[*_]*:[^\n]*"
            );
            self.said = for_autopilot.replace_all(message, "").trim().to_owned();
        }
    }
}

impl Report {
    pub(super) fn add_to_delivery(&mut self, record: &Record, event: &CommitEvent) {
        match event {
            CommitEvent::Sealed { handover, .. } => self.hand_over(handover),
            CommitEvent::RefusedByHooks { tree, .. } => self.tree = tree.clone(),
            CommitEvent::Published { branch, commit } => {
                (self.branch, self.commit) = (Some(branch.clone()), Some(commit.clone()));
                (self.published_tree, self.landed_on) = (Some(self.tree.clone()), None);
                if let Some(follow_up) = self.follow_ups.last_mut() {
                    follow_up.commit = Some(commit.clone());
                }
            }
            CommitEvent::PullRequestSeen { pull_request, .. } => {
                self.pull_request = Some(pull_request.clone())
            }
            CommitEvent::Landed { branch, .. } => self.landed_on = Some(branch.clone()),
            CommitEvent::FollowUpDue(follow_up) => self.begin_follow_up(follow_up, record.at),
        }
    }

    fn begin_follow_up(
        &mut self,
        FollowUp { causes, events, subject, tree, base, .. }: &FollowUp,
        at: Timestamp,
    ) {
        (self.status, self.reason, self.stopped_in) = (Status::Interrupted, Some(Reason::Stopped), None);
        self.detail = Some(format!("the run has yet to deal with this: {}", causes.join("; ")));
        (self.verified, self.proof, self.waiting_approval, self.tree) = (false, None, None, tree.clone());
        if let Some(base) = base {
            self.start_tree = base.tree.clone();
        }
        self.follow_ups.push(FollowUpReport {
            at,
            causes: causes.clone(),
            events: events.clone(),
            commit: None,
            phase: None,
            said: String::new(),
            answers: BTreeMap::new(),
            commit_message: subject.clone(),
        });
    }
}
