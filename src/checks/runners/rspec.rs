//! RSpec, through its own JSON report, which needs no further gem as a JUnit report would.

use std::path::Path;

use serde::Deserialize;

use super::invocation::quoted;
use super::{Invocation, Project, Syntax, TestRunner, commands_if};
use crate::checks::results::{self, Outcome, Test};

pub struct Runner;

fn is_test_file(name: &str) -> bool {
    name.ends_with("_spec.rb")
}

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "RSpec"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let is_used = project.has("spec") && project.has_file_named(is_test_file);
        commands_if([(is_used && project.has("Gemfile"), "bundle exec rspec"), (is_used, "rspec")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["rspec"],
            narrowing: "-e --example -E -t --tag -P --pattern --exclude-pattern --only-failures -n --next-failure --dry-run",
            with_value: "-f --format -o --out --order --seed -r --require",
            is_test_file: Some(is_test_file),
            ..Syntax::default()
        })
    }

    /// Formats that are given in the variable would take the place of the project's, so a file adds one beside them.
    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if !invocation.project.has_file_named(is_test_file) {
            return;
        }
        let setup = "RSpec.configure do |config|\n  \
              config.before(:suite) do\n    \
                report = File.open(File.join(__dir__, \"report-#{Process.pid}.json\"), \"w\")\n    \
                config.add_formatter(:json, report)\n  \
              end\n\
            end\n";
        let setup = invocation.add_file(self, "add_report.rb", setup);
        let titles = invocation.selected(self).into_iter().filter_map(|test| test.name.split_once(" > "));
        let selected = titles.map(|(_, title)| format!("--example={title}"));
        let options = [format!("--require={setup}"), "--no-fail-fast".to_owned()].into_iter().chain(selected);
        invocation.prepend("SPEC_OPTS", &quoted(options), " ");
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, project: &Project) -> Option<Vec<Test>> {
        let report: Report = serde_json::from_str(&results::read_report(path).ok()?).ok()?;
        let test = |example: Example| {
            let outcome = match example.status.as_str() {
                "passed" => Outcome::Passed,
                "failed" => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            // An example without a description is named after its line.
            let title = pattern!(r"example at \S+:\d+$").replace(&example.full_description, "example");
            let name = format!("{} > {title}", project.relative(&example.file_path));
            Test {
                message: example.exception.map(|it| it.message).unwrap_or_default(),
                ..Test::new(name, outcome)
            }
        };
        Some(report.examples.into_iter().map(test).collect())
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[".rspec", "spec_helper.rb", "rails_helper.rb"]
    }
}

#[derive(Deserialize)]
struct Report {
    examples: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    full_description: String,
    file_path: String,
    status: String,
    exception: Option<Exception>,
}

#[derive(Deserialize)]
struct Exception {
    message: String,
}
