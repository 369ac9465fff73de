//! Runs a phase's declared checks. It journals nothing, so the gate can run them too.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tempfile::TempDir;

use super::Trouble;
use super::seat::Seat;
use super::setting::Setting;
use crate::checks::{self, Checked, CommandCheck, Comparison, Tests};
use crate::facts::{Bearing, ChangeKind, FileChange, Tree};
use crate::shell::Pattern;
use crate::text;
use crate::workflow::{Check, CheckKind, RunCheck};

/// The tests that a command ran before the work began, or while they had to fail.
pub struct Baseline {
    /// With the values that it names.
    pub command: String,
    pub tests: Tests,
    pub tree: Tree,
}

pub struct FinalCheck {
    pub seat: Seat,
    index: usize,
}

impl FinalCheck {
    pub fn check(&self) -> &Check {
        &self.seat.instance.checks()[self.index]
    }
}

impl Setting {
    /// `None` for an `observed` check, which is not run. `tree` is the one that is being judged.
    pub async fn check(
        &self,
        seat: &Seat,
        check: &Check,
        tree: &Tree,
        baselines: &[Baseline],
        denials: &[String],
    ) -> Result<Option<Checked>, Trouble> {
        let (mut checker, name) = (self.checker(seat), check.name.as_str());
        // What verifies a run must not be for its agent to choose, and the gate has no outputs to give.
        checker.variables.retain(|(name, _)| !(check.is_final && seat.outputs.contains_key(name)));
        let run = match &check.kind {
            CheckKind::Observed { .. } => return Ok(None),
            CheckKind::File { path, expect } => {
                let result = checker.file(name, &seat.render(path)?, expect.as_ref(), denials);
                return Ok(Some(Checked { result, output: None, tests: None, refused: Vec::new() }));
            }
            CheckKind::Run(run) => run,
        };
        let RunCheck { command, expect, junit, fails, retries, read_tests, .. } = run;
        let junit = junit.as_ref().map(|path| seat.render(path).map(PathBuf::from)).transpose()?;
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
            seat.workspace.declare_by_product(&seat.workspace.project().join(report))?;
        }
        self.hold_to_baseline(seat, run, &mut checked, tree, baselines).await?;
        Ok(Some(checked))
    }

    /// This setting in a copy of the working tree, whose files are taken from `now` to `wanted`. The copy keeps the
    /// ignored files, since tests need their dependencies, and it lasts as long as the directory.
    pub async fn scratch_copy(&self, now: &Tree, wanted: &Tree) -> Result<(TempDir, Self), Trouble> {
        let scratch = tempfile::Builder::new().prefix("autopilot-base-").tempdir()?;
        let mut copy =
            Self { workspace: self.workspace.copy(&scratch.path().join("base")).await?, ..self.clone() };
        copy.workspace.overwrite(now, wanted).await?;
        copy.redirect_imports().await?;
        // The base's build must not be left where the user's next one would find it.
        let target = copy.workspace.project().join("target").display().to_string();
        copy.overrides = ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"]
            .map(|name| (name.to_owned(), target.clone()))
            .into();
        Ok((scratch, copy))
    }

    /// Any check with the same command is held to the baseline, so that a loss shows in the phase that caused it.
    pub async fn hold_to_baseline(
        &self,
        seat: &Seat,
        run: &RunCheck,
        checked: &mut Checked,
        tree: &Tree,
        baselines: &[Baseline],
    ) -> Result<(), Trouble> {
        let command = checked.result.command.clone();
        for Baseline { tests, tree: before, .. } in baselines
            .iter()
            .filter(|it| command.as_ref().is_some_and(|command| text::is_masked_form(&it.command, command)))
        {
            if !(checked.result.passed && run.has_baseline()) {
                break;
            }
            let comparison = Comparison::new(tests, checked.tests.as_ref());
            if !comparison.is_even() {
                let (hunks, allowed) =
                    (seat.workspace.hunks(before, tree).await?, self.allowed_losses(seat, run)?);
                checked.result = comparison.settle(std::mem::take(&mut checked.result), &hunks, &allowed);
            }
        }
        Ok(())
    }

    /// The patterns of all checks that have this command.
    pub fn allowed_losses(&self, own: &Seat, run: &RunCheck) -> Result<Vec<Pattern>, minijinja::Error> {
        let (command, mut listed) = (self.checker(own).with_values(&run.command), Vec::new());
        for seat in
            self.seats(None)?.iter().filter(|seat| seat.instance.path != own.instance.path).chain([own])
        {
            let runs = seat
                .instance
                .checks()
                .iter()
                .filter_map(Check::as_run)
                .filter(|it| !it.allow_lost.is_empty());
            for other in runs.filter(|other| self.checker(seat).with_values(&other.command) == command) {
                listed.extend(
                    other
                        .allow_lost
                        .iter()
                        .map(|template| seat.render(template))
                        .collect::<Result<Vec<_>, _>>()?,
                );
            }
        }
        let patterns =
            listed.iter().flat_map(|list| list.split([',', '\n'])).filter(|text| !text.trim().is_empty());
        Ok(patterns.map(Pattern::literal).collect())
    }

    /// Every final check that is there whatever the items are.
    pub fn final_checks(&self) -> Result<Vec<FinalCheck>, minijinja::Error> {
        let of_seat = |seat: Seat| {
            let places = seat.instance.checks().iter().enumerate().filter(|(_, check)| check.is_final);
            places.map(|(index, _)| FinalCheck { seat: seat.clone(), index }).collect::<Vec<_>>()
        };
        Ok(self.seats(None)?.into_iter().flat_map(of_seat).collect())
    }

    /// The final checks whose tests are recorded before the work, one for each command.
    pub fn baseline_checks(&self) -> Result<Vec<FinalCheck>, minijinja::Error> {
        let (mut checks, mut commands) = (self.final_checks()?, BTreeSet::new());
        checks.retain(|it| {
            let run = it.check().as_run().filter(|run| run.has_baseline());
            run.is_some_and(|run| commands.insert(self.checker(&it.seat).with_values(&run.command)))
        });
        Ok(checks)
    }

    /// The final `run` checks' commands, as a person would type them.
    fn final_commands(&self) -> Result<Vec<String>, minijinja::Error> {
        let typed =
            |it: &FinalCheck| Some(self.checker(&it.seat).as_typed(&it.check().as_run()?.command).to_owned());
        Ok(self.final_checks()?.iter().filter_map(typed).collect())
    }

    /// The files that differ, with those marked that bear on the tests.
    pub async fn changes(&self, from: &Tree, to: &Tree) -> Result<Vec<FileChange>, Trouble> {
        let (workspace, commands) = (&self.workspace, self.final_commands()?);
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
