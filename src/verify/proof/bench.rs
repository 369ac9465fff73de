//! Runs a check on any tree, in one scratch copy that is made when it is first needed.

use std::time::Duration;

use crate::checks::{Checked, Outcome, Purpose, Test, Tests, runners};
use crate::environment::{Environment, PhaseContext};
use crate::facts::Tree;
use crate::text;
use crate::verify::scratch::switch_tree;
use crate::verify::single::{RunOptions, run_check};
use crate::verify::{Baseline, Error, NoObserver, Observer, PlannedCheck, Request, ScratchCopy};
use crate::workspace::Workspace;

/// A new test may never end on the old source. A run gets at least this long, which is enough for most builds.
const SHORTEST_LIMIT: Duration = Duration::from_secs(300);

pub struct Bench<'a, O> {
    environment: &'a Environment,
    request: &'a Request<'a>,
    observer: &'a O,
    /// The tree that the copy holds, or will hold when it is made.
    holds: Tree,
    place: Option<Place>,
    longest_run: Duration,
}

struct Place {
    environment: Environment,
    /// `None` if the checks' own working tree is a scratch copy.
    _copy: Option<ScratchCopy>,
}

/// How a check has come out on some tree.
#[derive(Clone)]
pub struct Trial {
    pub passed: bool,
    pub has_timed_out: bool,
    pub tests: Option<Tests>,
    pub summary: String,
    /// The end of its output, if it failed.
    pub tail: String,
    pub output: String,
}

impl<'a, O: Observer> Bench<'a, O> {
    pub fn new(
        environment: &'a Environment,
        request: &'a Request<'a>,
        holds: &Tree,
        observer: &'a O,
    ) -> Self {
        Self {
            environment,
            request,
            observer,
            holds: holds.clone(),
            place: None,
            longest_run: Duration::ZERO,
        }
    }

    /// Says how long the whole suite takes.
    pub fn expect(&mut self, duration: Duration) {
        self.longest_run = self.longest_run.max(duration);
    }

    pub async fn announce(&self, planned: &PlannedCheck, what: &str) -> Result<(), O::Error> {
        self.observer.before_command(&format!("{}: {what}", planned.check().name)).await
    }

    /// Runs at least the `selected` tests, or all if there are none or their runner can't select them.
    pub async fn run(
        &mut self,
        planned: &PlannedCheck,
        tree: &Tree,
        selected: &[Test],
    ) -> Result<Trial, O::Error> {
        let limit = (!self.longest_run.is_zero()).then(|| SHORTEST_LIMIT.max(self.longest_run * 10));
        Ok(self.run_check(planned, tree, selected, limit).await?.into())
    }

    pub async fn run_check(
        &mut self,
        planned: &PlannedCheck,
        tree: &Tree,
        selected: &[Test],
        limit: Option<Duration>,
    ) -> Result<Checked, O::Error> {
        let place = match self.place.take() {
            Some(place) => place,
            None => {
                self.announce(planned, "comparing with the old code").await?;
                self.open().await?
            }
        };
        let environment = &self.place.insert(place).environment;
        switch_tree(&environment.workspace, &self.holds, tree).await?;
        self.holds = tree.clone();
        let planned = planned
            .in_phase(PhaseContext { workspace: environment.workspace.clone(), ..planned.phase.clone() });
        environment.start_services(&planned.phase, tree).await.map_err(Error::from)?;
        let selected = if runners::can_select(selected) { selected } else { &[] };
        let options = RunOptions { selected, limit, ..RunOptions::for_purpose(Purpose::Listing) };
        let checked = run_check(environment, &planned, &options, &NoObserver).await?;
        Ok(checked.expect("only `observed` checks have no result"))
    }

    async fn open(&self) -> Result<Place, Error> {
        if self.request.is_scratch {
            return Ok(Place { environment: self.environment.clone(), _copy: None });
        }
        let copy = ScratchCopy::of_working_tree(self.request.workspace).await?;
        let mut environment = copy.environment(self.environment, self.request.workspace).await?;
        // The checks have just installed what the new tree needs.
        let has_venv = environment.workspace.project().join(".venv").exists();
        environment.overrides.extend(has_venv.then(|| ("UV_NO_SYNC".to_owned(), "1".to_owned())));
        Ok(Place { environment, _copy: Some(copy) })
    }

    /// Where trees can be made that no one else needs.
    pub fn workspace(&self) -> &Workspace {
        self.place.as_ref().map_or(self.request.workspace, |place| &place.environment.workspace)
    }

    pub async fn close(&mut self) -> Result<(), O::Error> {
        if let Some(place) = self.place.take() {
            place.environment.stop_services(None).await;
            self.observer.after_commands().await?;
        }
        Ok(())
    }
}

impl From<Checked> for Trial {
    fn from(Checked { result, tests, output, .. }: Checked) -> Self {
        Self {
            passed: result.passed,
            has_timed_out: result.exit_code.is_none() && !result.passed,
            tests,
            summary: result.summary,
            tail: result.tail,
            output: output.unwrap_or_default(),
        }
    }
}

impl From<&Baseline> for Trial {
    fn from(baseline: &Baseline) -> Self {
        let (summary, tail, output) = Default::default();
        Self {
            passed: !baseline.has_failed,
            has_timed_out: false,
            tests: baseline.tests.clone(),
            summary,
            tail,
            output,
        }
    }
}

impl Trial {
    pub fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Test> {
        self.tests.iter().flat_map(|tests| &tests.cases).filter(move |test| test.outcome == outcome)
    }

    pub fn names_with(&self, outcome: Outcome) -> std::collections::BTreeSet<&str> {
        self.with(outcome).map(|test| test.name.as_str()).collect()
    }

    /// Whether some tests never got to run, as when they do not compile.
    pub fn is_incomplete(&self) -> bool {
        self.has_timed_out || self.tests.as_ref().map_or(!self.passed, Tests::has_broken)
    }

    /// Why it has failed, in a few lines.
    pub fn failure(&self) -> String {
        let errors =
            self.output.lines().skip_while(|line| !pattern!(r"^\s*error(?:\[\w+\])?: ").is_match(line));
        let first_error = Vec::from_iter(errors.take(12)).join("\n");
        [first_error, text::tail(&self.tail, 15), self.summary.clone()]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    }
}

/// What to say if the new tree does not pass in the copy as it does in its own place.
pub fn copy_differs(trial: &Trial) -> String {
    format!(
        "the tests come out differently in a scratch copy of the project ({}), so the old code can't be tried there; make \
         them work from any directory",
        text::one_line(&trial.summary, 200)
    )
}
