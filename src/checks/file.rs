//! Checks that only read files: `file`, and that a merge's conflicts are resolved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use regex::Regex;

use super::{Checker, failed, passed};
use crate::facts::{CheckResult, Digest};
use crate::process::MAX_OUTPUT_BYTES;
use crate::text;

impl Checker {
    /// `denials` are the tool calls that were refused in this attempt, which may be why the file is not there.
    pub fn file(&self, name: &str, path: &str, expect: Option<&Regex>, denials: &[String]) -> CheckResult {
        let (problem, content) = match read(&self.project.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => ("is missing".to_owned(), String::new()),
            Err(error) => (format!("can't be read: {error}"), String::new()),
            Ok(text) if text.trim().is_empty() => ("is empty".to_owned(), String::new()),
            Ok(text) => match expect.filter(|expect| !expect.is_match(&text)) {
                Some(expect) => (format!("does not match `{expect}`"), text),
                None => return passed(name, format!("{path} is there")),
            },
        };
        let denied =
            if denials.is_empty() { String::new() } else { format!("; denied: {}", denials.join(", ")) };
        failed(name, format!("{path} {problem}{denied}"), &format!("{problem} {}", Digest::of(content)))
    }
}

/// Holds if none of `paths`, which conflicted in a merge, still has git's markers in it, and none is `unheeded`.
///
/// A binary file, or one that a side has deleted, gets no markers.
pub fn conflicts(root: &Path, paths: &[String], unheeded: &[String]) -> CheckResult {
    // Our merges label each side with its commit, which tells these markers from a text about markers.
    let marker = pattern!(r"(?m)^(?:<{7,}|>{7,}) [0-9a-f]{40}");
    let marked: Vec<&String> =
        paths.iter().filter(|path| read(&root.join(path)).is_ok_and(|it| marker.is_match(&it))).collect();
    match text::some_of(&marked, 10) {
        _ if marked.is_empty() && !unheeded.is_empty() => {
            let paths = text::some_of(unheeded, 10);
            let advice = "resolve the conflict or, if that side is right, give the verdict `pass`";
            failed("conflicts", format!("the merge holds only one side of {paths}; {advice}"), &paths)
        }
        _ if marked.is_empty() => passed("conflicts", "no conflict markers are left"),
        marked => failed("conflicts", format!("there are still conflict markers in {marked}"), &marked),
    }
}

fn read(path: &Path) -> io::Result<String> {
    // Opening a named pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
