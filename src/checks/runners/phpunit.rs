//! PHPUnit, through its JUnit report.

use std::path::Path;

use super::invocation::quoted;
use super::{Invocation, Project, Syntax, TestRunner, any_of, commands_if};
use crate::checks::results::{Test, junit};

const SETTINGS: &[&str] = &["phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"];

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "PHPUnit"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let is_used = SETTINGS.iter().any(|name| project.has(name));
        commands_if([(is_used && project.has("composer.json"), "vendor/bin/phpunit"), (is_used, "phpunit")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["phpunit"],
            narrowing: "--filter --group --exclude-group --testsuite --list-tests -c --configuration",
            with_value: "--log-junit -d --order-by",
            is_test_file: Some(|name| name.ends_with("Test.php")),
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if !(invocation.names("phpunit")
            || invocation.project.has_file_named(|name| SETTINGS.contains(&name)))
        {
            return;
        }
        let report = quoted([invocation.report_path(self, "-")]);
        let selected = invocation.selected(self);
        let methods =
            any_of(selected.iter().filter_map(|test| test.name.split_once("::")?.1.split('[').next()));
        let selected = quoted((!methods.is_empty()).then(|| format!("--filter=/::(?:{methods})\\b/")));
        let script = format!(
            "unwrap; for on in failure error defect; do replace --stop-on-$on; done\n\
             has '--log-junit*' || args+=(--log-junit={report}$$.xml); args+=({selected})"
        );
        invocation.wrap("phpunit", &script);
        // A project's own copy is started by its path, and then looks `php` up on PATH.
        invocation.wrap("php", &format!("if has phpunit '*/phpunit' '*phpunit.phar'; then {script}; fi"));
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        junit::read_naming(path, |case| match case.name.split_once(" with data set ") {
            Some((method, data)) => format!("{}::{method}[{}]", case.class, data.trim_matches('"')),
            None => format!("{}::{}", case.class, case.name),
        })
    }

    fn setup_files(&self) -> &'static [&'static str] {
        SETTINGS
    }
}
