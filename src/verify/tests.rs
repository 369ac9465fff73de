//! These run real commands in a real repository, with no agent and no run.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use tempfile::TempDir;

use super::*;
use crate::environment::{Environment, RunParameters};
use crate::facts::{Bearing, CheckResult, ReadOnlyTrees, RunId, Tree};
use crate::process::Spawner;
use crate::workflow::{Source, Workflow};
use crate::workspace::{Change, Workspace};

/// Prints each line of `tests/list` as a test that has passed, as `cargo test` would.
const LIST_TESTS: &str = "sed 's/.*/test & ... ok/' tests/list; echo \"test result: ok. $(grep -c . tests/list) passed; 0 failed\"";

struct Project {
    environment: Environment,
    base: Tree,
    _dir: TempDir,
}

struct Outcome {
    results: Vec<CheckResult>,
    tree: Tree,
    changed: Vec<String>,
}

impl Project {
    /// Its one final check runs `command`, and has the further keys `more`.
    async fn with_check(command: &str, more: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in
            [("tests/list", "adds\nsubtracts\n"), ("source", "messy\n"), (".gitignore", "installed\n")]
        {
            crate::disk::replace(&dir.path().join(name), text).unwrap();
        }
        Workspace::create(dir.path(), "Start").await.unwrap();
        let text = format!(
            "policy.confine = false\n[[phase]]\nname = 'work'\n[[phase.check]]\nname = 'tests'\nfinal = true\nrun = {}\n{more}",
            serde_json::json!(command)
        );
        let workflow = Arc::new(Workflow::compile(Source::from_text("test", &text)).unwrap());
        let workspace = Workspace::discover(dir.path()).await.unwrap();
        let (goal, inputs, labels) = Default::default();
        let parameters = RunParameters { run_id: RunId("r1".into()), goal, inputs, labels, model: None };
        let base = workspace.snapshot().await.unwrap();
        Self {
            environment: Environment::new(parameters, workflow, workspace, Spawner::default()),
            base,
            _dir: dir,
        }
    }

    fn workspace(&self) -> &Workspace {
        &self.environment.workspace
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.workspace().root().join(name), text).unwrap();
    }

    async fn tree(&self) -> Tree {
        self.workspace().snapshot().await.unwrap()
    }

    async fn run(&self, checks: &[PlannedCheck], comparing: Comparing<'_>, on_change: OnChange) -> Outcome {
        let (workspace, tree) = (self.workspace(), &self.tree().await);
        let request = Request {
            checks,
            workspace,
            tree,
            base: &self.base,
            comparing,
            claim: None,
            excuses: Excuses::default(),
            proven_trees: &BTreeSet::new(),
            finds_unproven_hunks: false,
            memory: None,
            is_scratch: false,
            on_change,
            is_protected: &|_| false,
            is_shared: true,
            earlier_failures: &[],
            denials: &[],
        };
        let verdict = run_checks(&self.environment, &request, &NoObserver).await.unwrap();
        let results = verdict.checks.into_iter().map(|(_, checked)| checked.result).collect();
        Outcome { results, tree: verdict.tree, changed: Change::names(&verdict.changed) }
    }

    async fn run_alone(&self, on_change: OnChange) -> Outcome {
        self.run(&final_checks(&self.environment).unwrap(), Comparing::WithRecorded(&[]), on_change).await
    }

    async fn against_base(&self) -> CheckResult {
        let checks = final_checks(&self.environment).unwrap();
        self.run(&checks, Comparing::WithBase, OnChange::Report).await.results.remove(0)
    }
}

#[tokio::test]
async fn a_lost_test_fails_a_check_that_exits_0() {
    let project = Project::with_check(LIST_TESTS, "").await;
    assert!(project.against_base().await.passed);
    project.write("tests/list", "adds\n");
    let result = project.against_base().await;
    assert_eq!(
        (result.passed, result.exit_code, result.lost_tests),
        (false, Some(0), vec!["subtracts".to_owned()])
    );
}

#[tokio::test]
async fn a_recorded_baseline_finds_the_same_loss() {
    let project = Project::with_check(LIST_TESTS, "").await;
    let Recorded { checked: mut recorded, tree, .. } =
        record_baseline(&project.environment, &project.base, &NoObserver).await.unwrap();
    let baselines = [Baseline::of(recorded.remove(0), &tree)];
    project.write("tests/list", "adds\n");
    let checks = final_checks(&project.environment).unwrap();
    let outcome = project.run(&checks, Comparing::WithRecorded(&baselines), OnChange::RunAgain).await;
    assert_eq!(outcome.results[0].lost_tests, ["subtracts"]);
}

#[tokio::test]
async fn a_test_may_be_renamed_or_be_allowed_to_go() {
    let project = Project::with_check(LIST_TESTS, "allow_lost = ['add*']").await;
    project.write("tests/list", "adds\ntakes_away\n");
    let result = project.against_base().await;
    assert_eq!((result.passed, result.renamed_tests), (true, vec!["subtracts → takes_away".to_owned()]));
    project.write("tests/list", "subtracts\n");
    let result = project.against_base().await;
    assert_eq!((result.passed, result.allowed_lost_tests), (true, vec!["adds".to_owned()]));
}

#[tokio::test]
async fn the_base_runs_in_a_copy_that_has_the_ignored_files() {
    let project =
        Project::with_check(&format!("echo ran >> installed; grep -q here installed && {LIST_TESTS}"), "")
            .await;
    project.write("installed", "here\n");
    project.write("tests/list", "adds\n");
    assert_eq!(project.against_base().await.lost_tests, ["subtracts"]);
    assert_eq!(fs::read_to_string(project.workspace().root().join("installed")).unwrap(), "here\nran\n");
}

#[tokio::test]
async fn checks_that_tidy_the_tree_run_again_and_their_results_are_for_the_new_tree() {
    let project = Project::with_check("echo tidy > source", "").await;
    let outcome = project.run_alone(OnChange::RunAgain).await;
    assert!(outcome.results[0].passed && outcome.changed.is_empty());
    assert_eq!((outcome.tree == project.tree().await, outcome.tree == project.base), (true, false));
}

#[tokio::test]
async fn checks_that_change_the_tree_each_time_fail() {
    let outcome = Project::with_check("echo more >> source", "").await.run_alone(OnChange::RunAgain).await;
    assert_eq!((outcome.results[0].passed, outcome.changed), (false, vec!["source".to_owned()]));
}

#[tokio::test]
async fn a_change_can_be_left_to_the_caller_and_a_new_file_is_none() {
    let project = Project::with_check("echo tidy > source; touch coverage.txt", "").await;
    let outcome = project.run_alone(OnChange::Report).await;
    assert_eq!((&outcome.tree, outcome.changed), (&project.base, vec!["source".to_owned()]));
}

#[tokio::test]
async fn a_carried_check_does_not_run_again_on_the_tree_that_it_passed_on() {
    let project = Project::with_check("true", "").await;
    let phase = &project.environment.phase_contexts(None).unwrap()[0];
    let checks = Vec::from_iter(PlannedCheck::carried_from(phase, Some(project.base.clone())));
    let run = async || project.run(&checks, Comparing::WithRecorded(&[]), OnChange::RunAgain).await.results;
    assert_eq!(run().await, []);
    project.write("source", "new\n");
    assert_eq!(run().await[0].carried_from.as_ref(), Some(&phase.instance.path));
}

#[tokio::test]
async fn an_edit_of_an_old_test_is_marked() {
    let project = Project::with_check("true", "").await;
    for name in ["source", "tests/list", "tests/new"] {
        project.write(name, "edited\n");
    }
    let changes = describe_changes(&project.environment, &project.base, &project.tree().await).await.unwrap();
    let marks = Vec::from_iter(changes.iter().map(|change| (change.path.as_str(), change.bears_on)));
    assert_eq!(marks, [("source", None), ("tests/list", Some(Bearing::Test)), ("tests/new", None)]);
}

#[tokio::test]
async fn a_writer_loses_only_its_changes_to_protected_paths_and_a_reader_all() {
    let project = Project::with_check("true", "").await;
    project.write("source", "edited\n");
    let with_source = project.tree().await;
    project.write("tests/list", "edited\n");
    let (tree, base) = (project.tree().await, Some(project.base.clone()));
    for (frozen, expected) in [(None, &with_source), (base.clone(), &project.base)] {
        let trees = ReadOnlyTrees { base: base.clone(), frozen };
        let allowed = without_forbidden_changes(project.workspace(), &tree, &trees, |path| {
            path.ends_with("tests/list")
        });
        assert_eq!(allowed.await.unwrap(), *expected);
    }
}
