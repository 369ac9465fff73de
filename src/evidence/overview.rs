//! Many runs at a glance: what passes, what it costs, what is in the way.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Report;
use crate::engine::Status;
use crate::facts::{Digest, RunId, Spend, Usage};

const BLOCKERS_SHOWN: usize = 10;

/// Rehearsals are only counted: their passes and their costs are not real.
#[derive(Default, Serialize)]
pub struct Overview {
    pub schema: u32,
    pub runs: usize,
    pub rehearsals: usize,
    pub verified: usize,
    /// Of the runs that are not still going.
    pub pass_rate: Option<f64>,
    pub statuses: BTreeMap<String, usize>,
    #[serde(flatten)]
    pub spend: Spend,
    pub phases: BTreeMap<String, PhaseTotal>,
    pub models: Usage,
    pub agents: Usage,
    /// Failures by fingerprint, the commonest first.
    pub blockers: Vec<Blocker>,
    pub tools: BTreeMap<String, u32>,
}

#[derive(Default, Serialize)]
pub struct PhaseTotal {
    pub attempts: u32,
    #[serde(flatten)]
    pub spend: Spend,
}

#[derive(Serialize)]
pub struct Blocker {
    pub summary: String,
    pub failures: usize,
    pub runs: Vec<RunId>,
}

impl Overview {
    pub fn of(reports: &[Report]) -> Self {
        let (rehearsals, real): (Vec<&Report>, Vec<&Report>) =
            reports.iter().partition(|report| report.rehearsal);
        let mut overview =
            Self { schema: 1, runs: real.len(), rehearsals: rehearsals.len(), ..Self::default() };
        let mut blockers: BTreeMap<&Digest, Blocker> = BTreeMap::new();
        for report in &real {
            overview.verified += usize::from(report.verified);
            *overview.statuses.entry(report.status.to_string()).or_default() += 1;
            overview.spend += report.spend;
            overview.models += &report.models;
            overview.agents += &report.agents;
            for (tool, calls) in &report.tools {
                *overview.tools.entry(tool.clone()).or_default() += calls;
            }
            for phase in &report.phases {
                let total = overview.phases.entry(phase.name.to_string()).or_default();
                total.attempts += phase.attempts;
                total.spend += phase.spend;
                for (fingerprint, summary) in phase
                    .with_children()
                    .filter(|it| it.children.is_empty())
                    .flat_map(|it| &it.history)
                    .filter_map(|attempt| attempt.fingerprint.as_ref().zip(attempt.failure.as_ref()))
                {
                    let blocker = blockers.entry(fingerprint).or_insert_with(|| Blocker {
                        summary: summary.clone(),
                        failures: 0,
                        runs: Vec::new(),
                    });
                    blocker.failures += 1;
                    blocker.runs.push(report.run_id.clone());
                    blocker.runs.dedup();
                }
            }
        }
        let count =
            |is_it: fn(Status) -> bool| real.iter().filter(|report| is_it(report.status)).count() as f64;
        overview.pass_rate =
            Some(count(|status| status == Status::Passed) / count(|status| status != Status::Running))
                .filter(|rate| rate.is_finite());
        overview.blockers = blockers.into_values().collect();
        overview.blockers.sort_by_key(|blocker| std::cmp::Reverse((blocker.failures, blocker.runs.len())));
        overview.blockers.truncate(BLOCKERS_SHOWN);
        overview
    }
}
