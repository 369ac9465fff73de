//! A `test` or `check` target of a Makefile, which starts some other runner.

use super::TestRunner;
use super::project::Project;

pub struct Runner;

impl TestRunner for Runner {
    fn detect(&self, project: Project<'_>) -> Option<&'static str> {
        let makefile =
            ["GNUmakefile", "makefile", "Makefile"].into_iter().find_map(|name| project.read(name))?;
        let has_target = |target: &str| {
            let rules = makefile
                .lines()
                .filter(|line| !line.starts_with(['\t', '#']))
                .filter_map(|l| l.split_once(':'));
            let mut targets =
                rules.filter(|(_, rest)| !rest.starts_with('=')).flat_map(|(left, _)| left.split(' '));
            targets.any(|name| name == target)
        };
        [("test", "make test"), ("check", "make check")]
            .into_iter()
            .find(|(name, _)| has_target(name))
            .map(|(_, c)| c)
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["GNUmakefile", "Makefile", "makefile"]
    }
}
