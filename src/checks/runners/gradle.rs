//! Gradle, through the JUnit reports that each of its test tasks writes.

use std::fs;
use std::path::{Path, PathBuf};

use super::invocation::quoted;
use super::{Invocation, Project, Syntax, TestRunner, commands_if, maven};
use crate::checks::results::{Test, junit};

const BUILD_FILES: &[&str] = &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "Gradle"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let is_used = BUILD_FILES.iter().any(|name| project.has(name));
        commands_if([(is_used && project.has("gradlew"), "./gradlew test"), (is_used, "gradle test")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["gradle", "gradlew"],
            narrowing: "--tests -x --exclude-task -m --dry-run -p",
            widening: "clean cleanTest test|check|build",
            with_value: "--console --max-workers --warning-mode",
            is_test_file: None,
        })
    }

    /// A task whose outputs are gone is not up to date. A daemon would run the tests outside the check's confinement.
    fn bypass_caches(&self, invocation: &mut Invocation<'_>) {
        let dirs = result_dirs(invocation.project);
        if dirs.is_empty() {
            return;
        }
        let given = invocation.variable("GRADLE_OPTS").unwrap_or_default();
        invocation
            .set("GRADLE_OPTS", &format!("{given} -Dorg.gradle.caching=false -Dorg.gradle.daemon=false"));
        // A check that does not run Gradle may be there to read its reports.
        if invocation.names("gradle") || invocation.names("gradlew") || invocation.names("test") {
            let files = dirs
                .iter()
                .flat_map(|dir| walkdir::WalkDir::new(invocation.project.dir.join(dir)).max_depth(2));
            for file in files
                .flatten()
                .filter(|it| pattern!(r"^TEST-.*\.xml$").is_match(&it.file_name().to_string_lossy()))
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        for dir in result_dirs(invocation.project) {
            invocation.watch(self, &dir);
        }
        // `--tests` belongs to the task before it.
        let selected =
            invocation.selected(self).into_iter().map(|test| format!("--tests={}", maven::method(test, ".")));
        let selected = Vec::from_iter(selected.filter(|_| invocation.line.ends_with(" test")));
        invocation.add_flags(self, &quoted(selected.into_iter().chain(["--continue".to_owned()])));
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        junit::read(path).ok()
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["build.gradle", "settings.gradle", "gradle.properties"]
    }
}

/// Of each subproject, which need not have a build file of its own.
fn result_dirs(project: &Project) -> Vec<PathBuf> {
    if !project.has_file_named(|name| BUILD_FILES.contains(&name)) {
        return Vec::new();
    }
    let above_sources = project
        .files_named(|_| true)
        .filter_map(|path| path.ancestors().filter(|it| it.ends_with("src")).last());
    let markers = project.files_named(|name| BUILD_FILES.contains(&name)).chain(above_sources);
    std::collections::BTreeSet::from_iter(markers.map(|it| it.with_file_name("build/test-results")))
        .into_iter()
        .collect()
}
