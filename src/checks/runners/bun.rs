//! `bun test`, through its JUnit report.

use std::path::Path;

use super::invocation::quoted;
use super::output::{by_mark, groups_of};
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, commands_if, jest};
use crate::checks::results::{Tally, Test, Tests, junit};

pub struct Runner;

fn is_used(project: &Project) -> bool {
    ["bun.lock", "bun.lockb", "bunfig.toml"].iter().any(|name| project.has(name))
}

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "bun test"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let has_tests =
            || project.has_file_named(|name| pattern!(r"[._](?:test|spec)\.[cm]?[jt]sx?$").is_match(name));
        commands_if([(is_used(project) && has_tests(), "bun test")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["bun test"],
            narrowing: "-t --test-name-pattern --only",
            with_value: "--timeout --reporter --reporter-outfile",
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        let project = invocation.project;
        if !(is_used(project) || invocation.names("bun") || project.mentions(&["package.json"], "bun test")) {
            return;
        }
        // Bun lists no passing tests if it believes that an agent is reading.
        invocation.set("AGENT", "0");
        let report = quoted([invocation.report_path(self, "-")]);
        let selected = quoted(jest::by_title("--test-name-pattern", &invocation.selected(self)));
        let script = format!(
            r#"if [ "$subcommand" = test ]; then
                unwrap
                for flag in --watch --bail --bail={{1..9}}; do replace $flag; done
                has '--reporter-outfile*' || args+=(--reporter=junit --reporter-outfile={report}$$.xml)
                args+=({selected})
            fi"#
        );
        invocation.wrap("bun", &script);
    }

    fn can_select(&self) -> bool {
        true
    }

    /// Each file is a suite, with a suite in it for each group.
    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        junit::read_naming(path, |case| {
            [&case.suites[..], std::slice::from_ref(&case.name)].concat().join(" > ")
        })
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\(pass\) ")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["bunfig.toml"]
    }
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    /// `None` until Bun has named itself, and again once it repeats the failures.
    file: Option<String>,
    is_running: bool,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        self.is_running |= line.starts_with("bun test v");
        if !self.is_running {
            return;
        }
        let result = pattern!(r"^(\((?:pass|fail|skip|todo)\)|[✓✗»✎]) (.*?)(?: \[[\d.]+m?s\])?$");
        if let Some([file]) = groups_of(pattern!(r"^(?:::group::)?(\S.*\.[cm]?[jt]sx?):$"), line) {
            self.file = Some(file.to_owned());
        } else if pattern!(r"^\d+ tests? \w+:$").is_match(line) {
            self.file = None;
        } else if let Some((file, [mark, title])) = self.file.as_ref().zip(groups_of(result, line)) {
            self.tally.add(format!("{file} > {title}"), by_mark(mark));
        } else if pattern!(r"^ +\d+ (?:pass|fail|skip|todo)$").is_match(line) {
            self.tally.add_summary(line);
        }
        self.is_running = !pattern!(r"^Ran \d+ tests? across").is_match(line);
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.tally.summed(Runner.name())
    }
}
