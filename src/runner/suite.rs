//! Runs a phase's declared checks. It journals nothing, so the gate can run them too.

use std::path::PathBuf;

use super::Trouble;
use super::setting::Setting;
use crate::checks::{self, Checked, CommandCheck, Comparison, Tests};
use crate::facts::{Bearing, ChangeKind, FileChange, Tree};
use crate::shell::Pattern;
use crate::workflow::{Check, CheckKind, Phase, RunCheck};

/// The tests that a final check ran before the work began.
pub struct Baseline {
    pub command: String,
    pub tests: Tests,
    pub tree: Tree,
}

impl Setting {
    /// `None` for an `observed` check, which is not run. `tree` is the one that is being judged.
    pub async fn check(
        &self,
        phase: &Phase,
        check: &Check,
        tree: &Tree,
        baselines: &[Baseline],
        denials: &[String],
    ) -> Result<Option<Checked>, Trouble> {
        let (checker, name) = (self.checker(phase), check.name.as_str());
        let run = match &check.kind {
            CheckKind::Observed { .. } => return Ok(None),
            CheckKind::File { path, expect } => {
                let result = checker.file(name, &self.render(path, phase)?, expect.as_ref(), denials);
                return Ok(Some(Checked { result, output: None, tests: None }));
            }
            CheckKind::Run(run) => run,
        };
        let RunCheck { command, expect, junit, fails, retries, read_tests, .. } = run;
        let junit = junit.as_ref().map(|path| self.render(path, phase).map(PathBuf::from)).transpose()?;
        let (timeout, expect) = (check.timeout, expect.as_ref());
        let check = CommandCheck {
            name,
            command,
            timeout,
            expect,
            junit,
            fails: *fails,
            retries: *retries,
            read_tests: *read_tests,
        };
        let mut checked = checker.command(&check).await?;
        if let Some(report) = &check.junit {
            self.workspace.declare_by_product(&self.workspace.project().join(report))?;
        }
        self.hold_to_baseline(run, &mut checked, tree, baselines).await?;
        Ok(Some(checked))
    }

    /// Any check with the same command is held to the baseline, so that a loss shows in the phase that caused it.
    pub async fn hold_to_baseline(
        &self,
        run: &RunCheck,
        checked: &mut Checked,
        tree: &Tree,
        baselines: &[Baseline],
    ) -> Result<(), Trouble> {
        let baseline = baselines.iter().find(|baseline| baseline.command == run.command);
        if let Some(Baseline { tests, tree: before, .. }) =
            baseline.filter(|_| checked.result.passed && run.has_baseline())
        {
            let comparison = Comparison::new(tests, checked.tests.as_ref());
            if !comparison.is_even() {
                let (hunks, allowed) =
                    (self.workspace.hunks(before, tree).await?, self.allowed_losses(&run.command)?);
                checked.result = comparison.settle(std::mem::take(&mut checked.result), &hunks, &allowed);
            }
        }
        Ok(())
    }

    /// The patterns of all checks that have this command.
    pub fn allowed_losses(&self, command: &str) -> Result<Vec<Pattern>, minijinja::Error> {
        let mut patterns = Vec::new();
        for (phase, _, run) in self.workflow.run_checks().filter(|(.., run)| run.command == command) {
            for template in &run.allow_lost {
                let listed = self.render(template, phase)?;
                patterns.extend(
                    listed.split([',', '\n']).filter(|text| !text.trim().is_empty()).map(Pattern::literal),
                );
            }
        }
        Ok(patterns)
    }

    /// The final `run` checks' commands, as a person would type them.
    fn final_commands(&self) -> Vec<String> {
        let finals = self.workflow.run_checks().filter(|(_, check, _)| check.is_final);
        finals.map(|(phase, _, run)| self.checker(phase).as_typed(&run.command).to_owned()).collect()
    }

    /// The files that differ, with those marked that bear on the tests.
    pub async fn changes(&self, from: &Tree, to: &Tree) -> Result<Vec<FileChange>, Trouble> {
        let (workspace, commands) = (&self.workspace, self.final_commands());
        let (mut changes, mut hunks) = (Vec::new(), None);
        for change in workspace.changes(from, to).await? {
            let (kind, path) = (change.kind, change.path.display().to_string());
            let mut bears_on = checks::bearing(&path, kind, &commands);
            if bears_on.is_none()
                && kind != ChangeKind::Added
                && path.ends_with(".rs")
                && let Some(start) =
                    checks::inline_tests_start(&workspace.file_in(from, &path).await.unwrap_or_default())
            {
                let hunks = match &hunks {
                    Some(hunks) => hunks,
                    None => hunks.insert(workspace.hunks(from, to).await?),
                };
                // New tests are added there all the time, so only what takes a line away counts.
                let edits = hunks.iter().any(|hunk| {
                    hunk.path == path && !hunk.removed.is_empty() && hunk.line + hunk.removed.len() > start
                });
                bears_on = edits.then_some(Bearing::Test);
            }
            changes.push(FileChange { kind, path, bears_on });
        }
        Ok(changes)
    }
}
