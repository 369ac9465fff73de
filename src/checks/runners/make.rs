//! A `test` or `check` target of a Makefile, which starts some other runner.

use super::{Project, Syntax, TestRunner, commands_if};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "make"
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["make"],
            narrowing: "-n --dry-run -i -q -t -C -f",
            with_value: "-j",
            ..Syntax::default()
        })
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let makefile = ["GNUmakefile", "makefile", "Makefile"]
            .into_iter()
            .find_map(|name| project.read(name))
            .unwrap_or_default();
        let has_target = |target: &str| {
            let rules = makefile
                .lines()
                .filter(|line| !line.starts_with(['\t', '#']))
                .filter_map(|l| l.split_once(':'));
            let mut targets =
                rules.filter(|(_, rest)| !rest.starts_with('=')).flat_map(|(left, _)| left.split(' '));
            targets.any(|name| name == target)
        };
        commands_if([(has_target("test"), "make test"), (has_target("check"), "make check")])
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["GNUmakefile", "Makefile", "makefile"]
    }
}
