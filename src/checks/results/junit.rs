//! JUnit XML as real runners write it. Cases are counted one by one, because the headers are often wrong.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node, ParsingOptions};

use super::{Outcome, Test, Tests};

const MAX_BYTES: u64 = 64 << 20;

/// Elements and texts. Each takes some 70 bytes once parsed, however short it is written.
const MAX_NODES: u32 = 2_000_000;

/// A report, or a directory of reports, that a command is about to write.
pub struct Watch {
    path: PathBuf,
    shown: String,
    before: BTreeMap<PathBuf, (i64, i64)>,
}

impl Watch {
    pub fn new(project: &Path, relative: &Path) -> Self {
        let path = project.join(relative);
        Self { before: change_times(&path), path, shown: relative.display().to_string() }
    }

    /// The tests of the reports that have been written since.
    pub fn read(self) -> Result<Tests, String> {
        let after = change_times(&self.path);
        let fresh: Vec<&PathBuf> =
            after.keys().filter(|file| self.before.get(*file) != after.get(*file)).collect();
        if fresh.is_empty() {
            return Err(format!("the command did not write {}", self.shown));
        }
        let mut cases = Vec::new();
        for file in fresh {
            cases.extend(read_file(file).map_err(|why| format!("{} is not JUnit XML: {why}", self.shown))?);
        }
        Ok(Tests::counted("JUnit", cases))
    }
}

fn change_times(path: &Path) -> BTreeMap<PathBuf, (i64, i64)> {
    let inside = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files =
        inside.filter(|file| file.extension().is_some_and(|ending| ending == "xml")).chain([path.to_owned()]);
    let stamped = |file: PathBuf| {
        let found = file.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((file, (found.ctime(), found.ctime_nsec())))
    };
    files.filter_map(stamped).collect()
}

fn read_file(path: &Path) -> Result<Vec<Test>, String> {
    if path.metadata().is_ok_and(|found| found.len() > MAX_BYTES) {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    parse(&fs::read(path).map_err(|error| error.to_string())?)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Test>, String> {
    // Runners copy the colour codes of a failure into the report, which XML does not allow.
    let xml = crate::text::printable(&encoding_rs::UTF_8.decode(bytes).0)
        .replace("&#27;", "")
        .replace("&#x1B;", "");
    let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options).map_err(|error| match error {
        roxmltree::Error::NodesLimitReached => format!("it has more than {MAX_NODES} elements and texts"),
        error => error.to_string(),
    })?;
    Ok(document.descendants().filter(|node| node.has_tag_name("testcase")).map(test).collect())
}

fn test(case: Node<'_, '_>) -> Test {
    let child = |names: &[&str]| case.children().find(|child| names.contains(&child.tag_name().name()));
    let failure = child(&["failure", "error"]);
    let outcome = match failure {
        // How pytest, Jest and gotestsum report a file or a package that did not load.
        Some(failure)
            if failure.attribute("message") == Some("collection failure")
                || case.attribute("classname") == Some("Test suite failed to run")
                || case.attribute("name") == Some("TestMain") =>
        {
            Outcome::Broken
        }
        Some(_) => Outcome::Failed,
        None if child(&["skipped"]).is_some() || case.attribute("status") == Some("notrun") => {
            Outcome::Skipped
        }
        None => Outcome::Passed,
    };
    let name = case.attribute("name").unwrap_or_default();
    let name = match case.attribute("classname").filter(|class| !name.starts_with(class)) {
        Some(class) => format!("{class}::{name}"),
        None => name.to_owned(),
    };
    let said =
        failure.into_iter().flat_map(|failure| [failure.attribute("message"), failure.text()]).flatten();
    Test { name, outcome, message: said.collect::<Vec<_>>().join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_are_counted_whatever_the_header_says() {
        let xml = "\u{feff}\r\n<?xml version='1.0'?><testsuite tests='0'><testcase classname='a' name='ok'/>\
                   <testcase name='bad'><error message='1 &lt; 2'>\x1b[31mtrace</error></testcase>\
                   <testsuite><testcase name='later'><skipped/></testcase></testsuite></testsuite>";
        let tests = Tests::counted("JUnit", parse(xml.as_bytes()).unwrap());
        assert_eq!(tests.summary(), "2 tests run: 1 passed, 1 failed, 1 skipped");
        assert_eq!(tests.cases[0].name, "a::ok");
        assert_eq!(tests.cases[1].message, "1 < 2\ntrace");
    }

    #[test]
    fn a_report_of_too_many_elements_is_refused() {
        let xml = format!("<testsuite>{}</testsuite>", "<a/>".repeat(MAX_NODES as usize));
        assert_eq!(parse(xml.as_bytes()).err().unwrap(), "it has more than 2000000 elements and texts");
    }

    #[test]
    fn a_report_that_was_cut_off_is_refused() {
        assert!(parse(b"<testsuite><testcase name='ok'/><testca").is_err());
    }
}
