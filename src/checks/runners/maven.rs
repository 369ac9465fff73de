//! Maven, through the reports that Surefire and Failsafe write for each module.

use std::path::{Path, PathBuf};

use super::{Invocation, Project, Syntax, TestRunner, commands_if};
use crate::checks::results::{Test, junit};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "Maven"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let has_pom = project.has("pom.xml");
        commands_if([(has_pom && project.has("mvnw"), "./mvnw -B test"), (has_pom, "mvn -B test")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["mvn", "mvnw"],
            narrowing: "-Dtest -DskipTests -Dmaven.test.skip -Dgroups -DexcludedGroups -pl --projects -rf -N",
            widening: "clean test|package|verify|install",
            with_value: "-T -s",
            is_test_file: None,
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        for pom in invocation.project.files_named(|name| name == "pom.xml") {
            for reports in ["target/surefire-reports", "target/failsafe-reports"] {
                invocation.watch(self, &pom.with_file_name(reports));
            }
        }
        invocation.add_flags(self, "--fail-at-end");
        let methods = Vec::from_iter(invocation.selected(self).into_iter().map(|test| method(test, "#")));
        if !methods.is_empty() {
            let only = format!(
                "-Dtest={} -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false",
                methods.join(",")
            );
            invocation.prepend("MAVEN_OPTS", &only, " ");
        }
    }

    fn hold_back_failures(&self, invocation: &mut Invocation<'_>) {
        if invocation.may_use("pom.xml", "mvn") {
            invocation.prepend("MAVEN_OPTS", "-Dmaven.test.failure.ignore=true", " ");
        }
    }

    fn can_select(&self) -> bool {
        true
    }

    fn stale_outputs(&self, removed: &Path) -> Vec<PathBuf> {
        let sources =
            removed.ancestors().find(|dir| dir.ends_with("src") && dir.with_file_name("pom.xml").is_file());
        let outputs = ["target/classes", "target/test-classes"];
        sources.into_iter().flat_map(|dir| outputs.map(|output| dir.with_file_name(output))).collect()
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        junit::read(path).ok()
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["pom.xml", ".mvn/maven.config"]
    }
}

/// The test's class and method, with a `*` for its parameters.
pub(super) fn method(test: &Test, separator: &str) -> String {
    let (class, name) = test.name.split_once("::").unwrap_or((&test.name, ""));
    let [class, name] =
        [class, name].map(|text| pattern!(r"^[\w.$]*").find(text).map_or("", |it| it.as_str()));
    format!("{class}{separator}{name}*")
}
