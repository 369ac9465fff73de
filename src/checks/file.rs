//! The `file` check.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use regex::Regex;

use super::{Checker, failed, passed};
use crate::facts::{CheckResult, Digest};
use crate::process::MAX_OUTPUT_BYTES;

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

fn read(path: &Path) -> io::Result<String> {
    // Opening a named pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
