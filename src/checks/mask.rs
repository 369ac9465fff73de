//! Takes out of a command's output what changes from run to run by itself. Counts and values stay.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

const VOLATILE: &[&str] = &[
    // Temporary paths.
    r#"(?:/private)?(?:/tmp|/var/tmp|/var/folders|/dev/shm)/[^\s'"`:)\]]*"#,
    r"\.?\btmp[._-]?[a-z0-9_]{6,}\b",
    // Dates, times of day, and times since the epoch.
    r"\b\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?",
    r"\b\d{1,2}:\d\d:\d\d(?:[.,]\d+)?",
    r"\b(?:1[6-9]|2[0-4])\d{8}(?:\d{3}|\d{6}|\d{9}|\.\d+)?\b",
    // Durations.
    r"\b(?:\d+ ?m )?\d+(?:\.\d+)? ?(?:ns|µs|us|ms|s|secs?|seconds?|milliseconds?|mins?|minutes?)\b",
    r"\b(?:duration\w*|elapsed|time|took)[ :=]+\d+(?:\.\d+)?",
    // Processes and threads.
    r"\b(?:p?pid|tid|process|goroutine|thread|node)[ :=#-]+\d+\b",
    r"' \(\d+\) panicked",
    r"==\d+==",
    r"\bline \d+: +\d+ ",
    // Addresses, in memory and on the network.
    r"\b0x[0-9a-f]{6,}\b",
    r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):\d+",
    r"\bport[ :=]+\d{5}\b",
    // Random ids.
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    // The order in which nextest's and xdist's tests end.
    r"\(\s*\d+/\d+\) |\[gw\d+\]|\[ *\d+%\]",
    r"\bseed[ :=]+\d+",
];

/// A whole duration or a bare date that an assertion compares is a value, and stays.
const COMPARED: &str = r#"(?<value>(?:\b(?:expected|got|actual|received|want|left|right)|==)[ :='"]+(?:\d+ ?(?:ms|s|seconds?|mins?|minutes?)\b|\d{4}-\d\d-\d\d(?:$|[^T ]| \D)))"#;

/// Lines that say how much had to be built, or how far the run has come.
/// Cargo sets the verb flush right in twelve columns.
const PROGRESS: &str = r"^(?: {6}Adding| {5}Locking| {4}(?:Blocking|Checking|Finished|Updating)|   Compiling|  Downloaded| Downloading) ";

/// The lines are sorted, since tests that run in parallel end in any order.
pub fn stable(output: &str, project: &Path) -> String {
    static PATTERNS: LazyLock<(Regex, Regex)> = LazyLock::new(|| {
        let volatile =
            RegexBuilder::new(&format!("{COMPARED}|{}", VOLATILE.join("|")).replace(r"\b", r"(?-u:\b)"))
                .case_insensitive(true)
                .build();
        (volatile.expect("fixed patterns"), Regex::new(PROGRESS).expect("a fixed pattern"))
    });
    let (volatile, progress) = &*PATTERNS;
    // The project may itself lie in a temporary directory, and which of its files failed is a fact.
    let output = output.replace(&*project.to_string_lossy(), "");
    let temp = std::env::temp_dir();
    let output = output.replace(&format!("{}/", temp.components().as_path().display()), "/tmp/");
    // Runners pad their summaries to a width, so the padding moves with the time.
    let tidy = |line: &str| -> String {
        // Jest gives a time only where there was one to speak of.
        volatile
            .replace_all(line, "#$value")
            .replace("(#)", "")
            .replace(", estimated #", "")
            .trim_matches(['=', '-', '_', ' '])
            .split_whitespace()
            .chain(["\n"])
            .collect()
    };
    // In one buffer, since millions of short lines would take many times their size as strings of their own.
    let tidied: String = output.lines().filter(|line| !progress.is_match(line)).map(tidy).collect();
    let mut lines: Vec<&str> = tidied.lines().filter(|line| !line.is_empty()).collect();
    lines.sort_unstable();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        stable(a, Path::new("/tmp/project")) == stable(b, Path::new("/tmp/project"))
    }

    #[test]
    fn times_pids_addresses_and_temporary_paths_do_not_count() {
        for (a, b) in [
            ("=== 1 failed in 0.12s ===", "== 1 failed in 10.31s =="),
            ("2026-01-02T03:04:05.678Z pid=41 boom", "2026-01-03T23:00:00.001Z pid=4177 boom"),
            ("Fri 01:02:03 at 1798201690 (pid 7)", "Fri 11:22:33 at 1798201699 (pid 812)"),
            ("thread 'a' (123) panicked at src/lib.rs:4", "thread 'a' (98765) panicked at src/lib.rs:4"),
            ("<Foo at 0x7f3a2c001d90> 127.0.0.1:40123", "<Foo at 0x7f99aa0b2e10> 127.0.0.1:51999"),
            ("open /tmp/pytest-of-me/pytest-3/x: no", "open /tmp/pytest-of-me/pytest-14/x: no"),
            ("  duration_ms: 1.52\n(node:12) warn", "  duration_ms: 30.1\n(node:993) warn"),
            ("   Compiling a v1\ntest a ... ok\ntest b ... FAILED", "test b ... FAILED\ntest a ... ok"),
        ] {
            assert!(same(a, b), "{a:?}");
        }
    }

    #[test]
    fn counts_values_and_names_do() {
        for (a, b) in [
            ("5 failed in 0.1s", "3 failed in 0.1s"),
            ("expected 4, got 5", "expected 4, got 6"),
            ("expected 40s, got 10s", "expected 40s, got 20s"),
            ("Received: 2026-01-02", "Received: 2026-01-03"),
            ("Adding two numbers failed", "Adding zero failed"),
            ("left: 0x10", "left: 0x11"),
            ("3 suites, 2 skipped", "4 suites, 2 skipped"),
            ("/tmp/project/a.py failed", "/tmp/project/b.py failed"),
        ] {
            assert!(!same(a, b), "{a:?}");
        }
    }
}
