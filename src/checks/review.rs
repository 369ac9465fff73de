//! Which changed files bear on what the tests prove, so that a reviewer looks at those first.

use crate::facts::{Bearing, ChangeKind};

/// Files that say which tests run, and how, beside those of the runners that autopilot knows.
const OTHER_SETUP_FILES: [&str; 3] = ["Justfile", "autopilot.toml", "justfile"];

/// `commands` are those of the final checks. A file that one of them names is part of the set-up.
pub fn bearing(path: &str, kind: ChangeKind, commands: &[String]) -> Option<Bearing> {
    let is_named = |name: &str| format!("/{path}").ends_with(&format!("/{}", name.trim_start_matches("./")));
    let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
    let in_command = commands
        .iter()
        .flat_map(|command| command.split_whitespace())
        .any(|word| is_named(word.trim_matches(['\'', '"', ';'])));
    if in_command
        || super::runners::setup_files()
            .chain(OTHER_SETUP_FILES)
            .any(|name| is_named(name) || format!("/{stem}").ends_with(&format!("/{name}")))
    {
        return Some(Bearing::TestSetup);
    }
    let test = pattern!(
        r"(?:^|/)(?:tests?|__tests__|__snapshots__|specs?|testdata)/|(?:^|/)(?:tests?\.rs|test_[^/]*)$|[._](?:test|spec)\.\w+$|Tests?\.\w+$"
    );
    (kind != ChangeKind::Added && test.is_match(path)).then_some(Bearing::Test)
}

/// The line, counted from 1, at which a Rust file's own tests begin.
pub fn inline_tests_start(source: &str) -> Option<usize> {
    let found = pattern!(r"(?m)^#\[cfg\(test\)\]\s*mod \w+ \{").find(source)?;
    Some(source[..found.start()].lines().count() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_tests_and_whatever_defines_the_test_command_stand_out() {
        use ChangeKind::{Added, Deleted, Modified};
        for (path, kind, expected) in [
            ("tests/api.rs", Modified, Some(Bearing::Test)),
            ("web/a.spec.ts", Deleted, Some(Bearing::Test)),
            ("calc_test.go", Added, None),
            ("tests/conftest.py", Added, Some(Bearing::TestSetup)),
            ("jest.config.mjs", Modified, Some(Bearing::TestSetup)),
            ("api/scripts/run.sh", Modified, Some(Bearing::TestSetup)),
            ("src/latest.rs", Modified, None),
        ] {
            assert_eq!(bearing(path, kind, &["sh ./scripts/run.sh".to_owned()]), expected, "{path}");
        }
    }
}
