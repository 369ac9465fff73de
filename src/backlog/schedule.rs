//! The loop of a backlog: gives each goal its turn, several at once, and with `--watch` polls for what has changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::goals::{Goal, Text};
use super::work::{Progress, Tell};
use super::{Backlog, News, Remote};
use crate::engine::{Reason, Status};
use crate::error::RequestError;
use crate::evidence::Listing;
use crate::facts::{BACKLOG_LABEL, Digest, PullRequest, RunId};
use crate::store;

/// While nothing happens, the time between polls doubles until it is so many times the shortest.
const LONGEST_INTERVAL: u32 = 5;
/// A check that is run again between two polls, and fails again, leaves no trace. So after so many polls, one pull request is
/// looked at in full.
const POLLS_FOR_EACH_LOOK: u64 = 5;
/// After so many polls, what has failed for a cause outside the run is tried again.
const POLLS_FOR_EACH_RETRY: u64 = 10;

/// A goal, with a digest of all that a poll can see of it. It gets a turn whenever that changes.
struct Sighting {
    goal: Goal,
    state: Digest,
    has_open_pull: bool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Goal>,
    /// Those that wait, or are at work.
    active: BTreeSet<RunId>,
    /// Each goal's state when it last had its turn, and what came of that.
    seen: BTreeMap<RunId, (Digest, Progress)>,
    polls: u64,
}

impl Queue {
    fn take_in(&mut self, sightings: Vec<Sighting>) {
        self.polls += 1;
        let pulls =
            Vec::from_iter(sightings.iter().filter(|it| it.has_open_pull).map(|it| it.goal.id.clone()));
        let place = (self.polls / POLLS_FOR_EACH_LOOK) as usize % pulls.len().max(1);
        let in_turn = pulls.get(place).filter(|_| self.polls.is_multiple_of(POLLS_FOR_EACH_LOOK));
        for Sighting { goal, state, .. } in sightings {
            let is_due = match self.seen.get(&goal.id) {
                Some((seen, _)) if *seen != state => true,
                Some((_, Progress::Failed)) => self.polls.is_multiple_of(POLLS_FOR_EACH_RETRY),
                Some(_) => in_turn == Some(&goal.id),
                None => true,
            };
            if is_due && self.active.insert(goal.id.clone()) {
                self.seen.insert(goal.id.clone(), (state, Progress::Nothing));
                self.waiting.push_back(goal);
            }
        }
    }

    fn note_end(&mut self, id: &RunId, progress: Progress) {
        self.active.remove(id);
        self.seen.entry(id.clone()).and_modify(|(_, last)| *last = progress);
    }
}

impl Backlog {
    /// Ends when every goal has had its turn or, with `--watch`, when it is stopped or its budget is spent.
    pub async fn run(&self, tell: Tell<'_>) -> Result<(), RequestError> {
        let (mut queue, mut at_work) = (Queue::default(), FuturesUnordered::new());
        let Some(first) = self.stop.run_until_cancelled(self.poll()).await else { return Ok(()) };
        queue.take_in(first?);
        let poll_after = |pause: Duration| {
            Box::pin(async move {
                sleep(pause).await;
                self.poll().await
            })
        };
        let (mut next_poll, mut slowness) = (self.request.poll_interval.map(poll_after), 1);
        loop {
            while at_work.len() < self.request.jobs.get() && !self.stop.is_cancelled() {
                let Some(goal) = queue.waiting.pop_front() else { break };
                at_work.push(async move { (self.work_on(&goal, tell).await, goal.id) });
            }
            let is_over = self.stop.is_cancelled() || self.is_out_of_budget() || !self.may_recover();
            next_poll.take_if(|_| is_over);
            if at_work.is_empty() && next_poll.is_none() {
                return Ok(());
            } else if at_work.is_empty() {
                tell(News::Idle);
            }
            tokio::select! {
                Some((progress, id)) = at_work.next() => {
                    queue.note_end(&id, progress);
                    slowness = if progress == Progress::Worked { 1 } else { slowness };
                }
                Some(sightings) = OptionFuture::from(next_poll.as_mut()) => {
                    if (queue.polls + 1).is_multiple_of(POLLS_FOR_EACH_RETRY) && self.halt.take().is_some() {
                        queue.seen.clear();
                    }
                    match sightings {
                        Ok(sightings) => queue.take_in(sightings),
                        Err(refusal) => tell(News::Problem(None, &refusal.cause())),
                    }
                    next_poll = self.request.poll_interval.map(|shortest| poll_after(shortest * slowness));
                    slowness = (slowness * 2).min(LONGEST_INTERVAL);
                }
                () = self.stop.cancelled(), if !self.stop.is_cancelled() => {}
            }
        }
    }

    /// False if runs have been halted for something that no waiting cures.
    fn may_recover(&self) -> bool {
        self.halt
            .borrow()
            .as_ref()
            .is_none_or(|(reason, _)| matches!(reason, Reason::UsageLimit | Reason::AgentUnavailable))
    }

    /// With issues and pull requests, this takes two requests to the forge for each hundred, and one to the remote.
    async fn poll(&self) -> Result<Vec<Sighting>, RequestError> {
        let mut goals = self.list_goals().await?;
        let (name, listing_of) = (self.name(), |id: &RunId| store::listing(&self.checkout, id).ok());
        let has_open_pull = |run: &Listing| run.pull_request.as_ref().is_some_and(PullRequest::is_open);
        let mut left_over = store::run_ids(&self.checkout);
        left_over.retain(|id| goals.iter().all(|goal| goal.id != *id));
        left_over.retain(|id| {
            listing_of(id)
                .is_some_and(|run| has_open_pull(&run) && run.labels.get(BACKLOG_LABEL) == Some(&name))
        });
        goals.extend(left_over.into_iter().map(|id| Goal { id, text: Text::Gone }));
        let runs = Vec::from_iter(goals.iter().map(|goal| listing_of(&goal.id)));

        let (mut pulls, mut base) = (BTreeMap::new(), None);
        if let Some(Remote { forge, base: branch, .. }) = &self.remote
            && runs.iter().flatten().any(|run| run.pull_request.as_ref().is_some_and(|it| !it.merged))
        {
            (pulls, base) =
                (forge.open_pulls().await?, self.checkout.remote_tip(&forge.base_remote, branch).await?);
        }
        let sighting = |(goal, run): (Goal, Option<Listing>)| {
            self.add_row(&goal);
            let of_goal = match &goal.text {
                Text::OfIssue(issue) => issue.updated_at.to_string(),
                Text::InFile(path) => format!("{:?}", path.metadata().and_then(|file| file.modified()).ok()),
                Text::Gone => String::new(),
            };
            let has_open_pull = run.as_ref().is_some_and(has_open_pull);
            let url = run.as_ref().and_then(|run| Some(&run.pull_request.as_ref()?.url));
            let pull = url.and_then(|url| pulls.get(url)).map(|pull| (pull.to_string(), &base));
            // A person's approval lies in the run's inbox.
            let inbox = store::inbox::size(&self.checkout.run_dir(&goal.id));
            let of_run =
                run.as_ref().map(|run| (run.status == Status::Passed, run.status == Status::Running, url));
            Sighting {
                state: Digest::of(format!("{of_goal} {pull:?} {inbox} {of_run:?}")),
                goal,
                has_open_pull,
            }
        };
        Ok(goals.into_iter().zip(runs).map(sighting).collect())
    }
}
