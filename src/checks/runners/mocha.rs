//! Mocha, through the events of its runner. Before version 8.2 only its totals are read.

use std::path::Path;

use super::invocation::NodeProgram;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, commands_if, jest, own_report};
use crate::checks::results::{Tally, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "Mocha"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        commands_if([(project.mentions(&["package.json"], "\"mocha\""), "npx --no mocha")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["mocha", "_mocha"],
            narrowing: "-g --grep -f --fgrep --ignore --exclude --dry-run --config",
            widening: "--recursive",
            with_value: "-R --reporter -r --require -t --timeout -s --slow -j --jobs -u --ui",
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        let listener = invocation.add_file(self, "listener.cjs", include_str!("support/mocha-listener.cjs"));
        invocation.add_node_program(NodeProgram {
            path: r"/mocha/bin/_?mocha(\.js)?$",
            drop: "-w|--watch|-b|--bail",
            add: vec![
                ("", vec![format!("--require={listener}"), "--no-bail".to_owned()]),
                ("-[gf]|--f?grep.*", jest::by_title("--grep", &invocation.selected(self))),
            ],
            ..NodeProgram::default()
        });
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, project: &Project) -> Option<Vec<Test>> {
        own_report::read(path, project)
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[".mocharc"]
    }
}

#[derive(Default)]
struct Reader(Tally);

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let is_first_total = pattern!(r"^  \d+ passing \(\d+\w+\)$").is_match(line);
        if is_first_total || (self.0.has_summary() && pattern!(r"^  \d+ (?:pending|failing)$").is_match(line))
        {
            self.0.add_summary(line);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.0.summed(Runner.name())
    }
}
