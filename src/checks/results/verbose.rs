//! Asks a known runner to run and name every test, which most don't unless they are asked.
//!
//! Only autopilot's own runs are changed like this. The agent's stay terse, and so stay cheap.

use std::path::Path;

use crate::text;

/// The command with the flags that it needs, if it is one plain call of a runner.
pub fn command(line: &str, project: &Path) -> Option<String> {
    if line.contains([';', '&', '|', '<', '>', '`', '(', '#', '\n']) {
        return None;
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    let lacks = |flags: &[&str]| !words.iter().any(|word| flags.iter().any(|flag| word.starts_with(flag)));
    let after = |verb: &str, flags: &str| line.replacen(&format!(" {verb}"), &format!(" {verb} {flags}"), 1);
    match words.as_slice() {
        // Or a red test would hide all later test binaries from the baseline.
        ["cargo", "test", ..] if lacks(&["--no-fail-fast"]) => Some(after("test", "--no-fail-fast")),
        ["cargo", "nextest", "run", ..]
            if lacks(&["--no-fail-fast", "--fail-fast", "--max-fail", "--nff", "--ff"]) =>
        {
            Some(after("run", "--no-fail-fast"))
        }
        // This overrides `-x`, which the variable below can't.
        ["pytest", ..] | [_, "-m" | "run", "pytest", ..]
            if lacks(&["--maxfail=0"]) && !words.contains(&"--") =>
        {
            Some(format!("{line} --maxfail=0"))
        }
        ["go", "test", ..] if lacks(&["-v", "-json", "-C"]) => Some(after("test", "-v")),
        [manager @ ("npm" | "pnpm" | "yarn"), "test"]
        | [manager @ ("npm" | "pnpm" | "yarn"), "run", "test"] => {
            let package: serde_json::Value =
                serde_json::from_str(&text::read(&project.join("package.json")).ok()?).ok()?;
            // Arguments go to the last command of the script.
            let last = package["scripts"]["test"].as_str()?.rsplit("&&").next()?;
            Some(format!("{line} {}{}", if *manager == "npm" { "-- " } else { "" }, javascript_flag(last)?))
        }
        _ => Some(format!("{line} {}", javascript_flag(line)?)),
    }
}

fn javascript_flag(line: &str) -> Option<&'static str> {
    let mut words = line
        .split_whitespace()
        .skip_while(|word| word.contains('=') || ["npx", "pnpm", "yarn", "exec"].contains(word));
    let is_plain =
        !["--verbose", "--reporter", "--json", " -- ", "|", ";"].iter().any(|part| line.contains(part));
    match words.next().filter(|_| is_plain)?.rsplit('/').next()? {
        "jest" => Some("--verbose"),
        "vitest" => Some("--reporter=verbose"),
        _ => None,
    }
}

/// pytest can be asked through the environment, and so also from behind `make` or a script.
pub fn variable() -> (&'static str, String) {
    let inherited = std::env::var("PYTEST_ADDOPTS").unwrap_or_default();
    (
        "PYTEST_ADDOPTS",
        format!("-o verbosity_test_cases=1 --continue-on-collection-errors --maxfail=0 {inherited}"),
    )
}
