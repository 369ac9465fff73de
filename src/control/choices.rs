//! What a person can do with a run as it stands, so that a page offers just that.

use serde::Serialize;

use super::change_request::{WayToAgent, way_to_agent};
use super::land::{require_work_to_land, target_branch};
use super::undo::is_undone;
use crate::engine::{Ask, Reason, Status};
use crate::error::RequestError;
use crate::evidence::{self, Listing, PhaseReport, Report};
use crate::store;
use crate::workspace::Workspace;

#[derive(Default, Serialize)]
pub struct Choices {
    is_running: bool,
    has_agent: bool,
    /// The request for approval that nobody has answered yet.
    approval: Option<Ask>,
    can_resume: bool,
    /// It has passed or waits, so a resume would only look at its files again.
    can_check_again: bool,
    /// A budget to suggest, if the run or one of its items has spent its own.
    higher_budget: Option<f64>,
    /// The items that can be tried again, or given up.
    failed_items: Vec<FailedItem>,
    /// How many items a pilot has left out.
    items_left_out: usize,
    can_request_changes: bool,
    /// The phase that would run again for those, if the run has to go back.
    goes_back_to: Option<String>,
    /// The branch that the work would land on, if it can land. It is empty if a person has to name one.
    lands_on: Option<String>,
    can_undo: bool,
    /// The run has been undone.
    pub can_redo: bool,
    can_dismiss: bool,
}

#[derive(Serialize)]
struct FailedItem {
    item: String,
    why: Option<String>,
}

impl Choices {
    pub async fn of(checkout: &Workspace, report: &Report) -> Result<Self, RequestError> {
        let run = store::replay(checkout, store::start(checkout, &report.run_id)?)?;
        let way = way_to_agent(&run, report).ok();
        let is_decided = store::pending_decision(checkout, report).is_some();
        let in_any_state = Self {
            is_running: report.status == Status::Running,
            has_agent: run.workflow().prompts().next().is_some(),
            approval: report.open_approval().cloned().filter(|_| !is_decided),
            can_request_changes: way.is_some(),
            goes_back_to: if let Some(WayToAgent::Resume { from }) = way { from } else { None },
            ..Self::default()
        };
        if in_any_state.is_running || report.is_closed() {
            return Ok(in_any_state);
        }
        let can_redo = is_undone(checkout, &run);
        let has_files = store::own_workspace(checkout, run.start()).is_ok_and(|own| own.root().exists());
        let can_land = report.verified && !can_redo && require_work_to_land(checkout, &run, report).is_ok();
        let lands_on = match can_land {
            true => Some(target_branch(checkout, &run, None).await.unwrap_or_default()),
            false => None,
        };
        let has_spent_budget = |reason| reason == Some(Reason::CostLimit);
        let is_over_budget = has_spent_budget(report.reason)
            || report.all_phases().any(|phase| phase.has_failed() && has_spent_budget(phase.reason));
        let is_waiting = report.reason.is_some_and(Reason::waits_for_person) && !is_decided;
        let listing = Listing::of(report);
        Ok(Self {
            can_resume: report.status != Status::Passed && !is_waiting,
            can_check_again: report.status == Status::Passed || is_waiting,
            higher_budget: is_over_budget.then(|| evidence::higher_budget(report)),
            failed_items: report.all_phases().filter_map(FailedItem::of).collect(),
            items_left_out: report.pilot().map_or(0, |(tried, all)| all - tried),
            lands_on,
            can_undo: has_files && !can_redo && !report.changes.is_empty(),
            can_redo: has_files && can_redo,
            approval: in_any_state.approval.clone().filter(|_| !can_redo),
            can_dismiss: listing.needs_person && !store::is_dismissed(checkout, &listing),
            ..in_any_state
        })
    }
}

impl FailedItem {
    /// An item within another item goes with that one.
    fn of(phase: &PhaseReport) -> Option<Self> {
        let is_outermost = phase.name.first_item().as_ref() == Some(&phase.name);
        let item = phase.item.clone().filter(|_| is_outermost && phase.has_failed() && !phase.given_up)?;
        Some(Self { item, why: phase.why_it_failed().map(|why| crate::text::one_line(why, 200)) })
    }
}
