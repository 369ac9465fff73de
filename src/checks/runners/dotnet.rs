//! `dotnet test`, through its TRX reports.

use std::path::Path;

use super::{Invocation, Project, Syntax, TestRunner, commands_if};
use crate::checks::results::{Test, junit};

pub struct Runner;

fn is_project_file(name: &str) -> bool {
    pattern!(r"\.(?:slnx?|[cf]sproj|vbproj)$").is_match(name)
}

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "dotnet test"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        commands_if([(
            project.files_named(is_project_file).any(|path| path.components().count() == 1),
            "dotnet test",
        )])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["dotnet test"],
            narrowing: "--filter -t --list-tests",
            with_value: "-v --verbosity -l --logger -c --configuration --results-directory",
            ..Syntax::default()
        })
    }

    /// MSBuild takes each variable as a property. The flags `--logger` and `--results-directory` set the same two.
    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if invocation.project.has_file_named(is_project_file) {
            let report = invocation.report_path(self, "");
            invocation.set("VSTestLogger", "trx");
            invocation.set("VSTestResultsDirectory", report.rsplit_once('/').map_or("", |(dir, _)| dir));
        }
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        junit::read(path).ok()
    }
}
