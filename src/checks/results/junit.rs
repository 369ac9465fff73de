//! JUnit XML as real runners write it. Cases are counted one by one, because the headers are often wrong.

use std::path::Path;

use roxmltree::{Document, Node, ParsingOptions};

use super::{Outcome, Test, trx, xml_repair};

/// Elements and texts. Each takes some 70 bytes once parsed, however short it is written.
const MAX_NODES: u32 = 2_000_000;

/// Each ends a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("is {0}, and not a JUnit or TRX report")]
    OtherFormat(String),
    #[error("is not JUnit XML: {0}")]
    Malformed(String),
}

pub struct Case {
    pub class: String,
    pub name: String,
    pub file: String,
    /// The suites that it lies in, the outermost first.
    pub suites: Vec<String>,
    pub outcome: Outcome,
    pub message: String,
    pub is_flaky: bool,
}

impl Case {
    pub(super) fn into_test(self) -> Test {
        let name = if self.name.starts_with(&self.class) {
            self.name.clone()
        } else {
            format!("{}::{}", self.class, self.name)
        };
        self.into_test_named(name)
    }

    fn into_test_named(self, name: String) -> Test {
        Test { message: self.message, is_flaky: self.is_flaky, ..Test::new(name, self.outcome) }
    }
}

/// Reads a TRX report too.
pub fn read(path: &Path) -> Result<Vec<Test>, Unreadable> {
    Ok(read_cases(path)?.into_iter().map(Case::into_test).collect())
}

/// For a runner that has its own way to name a test.
pub fn read_naming(path: &Path, name_of: impl Fn(&Case) -> String) -> Option<Vec<Test>> {
    let test = |case: Case| {
        let name = name_of(&case);
        case.into_test_named(name)
    };
    Some(read_cases(path).ok()?.into_iter().map(test).collect())
}

fn read_cases(path: &Path) -> Result<Vec<Case>, Unreadable> {
    parse(&super::read_report(path).map_err(Unreadable::Malformed)?)
}

pub(super) fn parse(text: &str) -> Result<Vec<Case>, Unreadable> {
    // Runners copy the colour codes of a failure into the report, which XML does not allow.
    let xml = crate::text::printable(text);
    let root =
        pattern!(r"(?s)<!--.*?-->|<(?:\w+:)?(\w[\w.-]*)").captures_iter(&xml).find_map(|found| found.get(1));
    let Some(root) = root.map(|name| name.as_str()) else {
        return Err(Unreadable::Malformed("it holds no XML".into()));
    };
    if !["testsuites", "testsuite", "TestRun"].contains(&root) && !xml.contains("<testcase ") {
        return Err(Unreadable::OtherFormat(format_with_root(root)));
    }
    let cases_in = |xml: &str| {
        let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
        let document = Document::parse_with_options(xml.trim_start(), options)?;
        let cases = document.descendants().filter(|node| node.tag_name().name() == "testcase").map(case);
        Ok(if root == "TestRun" { trx::cases(document.root()) } else { cases.collect() })
    };
    cases_in(&xml)
        .or_else(|error| match error {
            roxmltree::Error::NodesLimitReached => {
                Err(format!("it has more than {MAX_NODES} elements and texts"))
            }
            error if root == "TestRun" => Err(error.to_string()),
            error => cases_in(&xml_repair::repaired(&xml)).map_err(|_| error.to_string()),
        })
        .map_err(Unreadable::Malformed)
}

fn format_with_root(root: &str) -> String {
    let known = match root {
        "coverage" | "report" | "CoverageSession" => "a report of coverage",
        "test-run" | "test-results" => "an NUnit report",
        "assemblies" | "assembly" => "an xUnit.net report",
        "testng-results" => "a TestNG report",
        "checkstyle" => "a Checkstyle report",
        "html" => "a web page",
        _ => return format!("XML that starts with <{root}>"),
    };
    known.to_owned()
}

fn case(case: Node<'_, '_>) -> Case {
    let attribute = |name| case.attribute(name).unwrap_or_default();
    let child = |names: &[&str]| case.children().find(|child| names.contains(&child.tag_name().name()));
    let has_status = |words: &[&str]| {
        ["status", "result"]
            .into_iter()
            .any(|name| words.iter().any(|word| attribute(name).eq_ignore_ascii_case(word)))
    };
    let failure = child(&["failure", "error"]);
    // How pytest, Jest, gotestsum and JUnit 4 report a file, a package or a class that did not load.
    let did_not_load = failure.is_some_and(|it| it.attribute("message") == Some("collection failure"))
        || attribute("classname") == "Test suite failed to run"
        || ["TestMain", "initializationError"].contains(&attribute("name"));
    let is_skipped = child(&["skipped", "disabled"]).is_some()
        || has_status(&["notrun", "disabled", "skipped", "ignored", "suppressed"])
        || attribute("disabled") == "true";
    let outcome = match failure.is_some() || has_status(&["fail", "failed", "error"]) {
        true if did_not_load => Outcome::Broken,
        true => Outcome::Failed,
        false if is_skipped => Outcome::Skipped,
        false => Outcome::Passed,
    };
    let [summary, details] =
        [failure.and_then(|it| it.attribute("message")), failure.and_then(|it| it.text())];
    let is_repeated = |summary: &&str| details.is_some_and(|details| details.contains(summary));
    let suites = case.ancestors().filter(|node| node.tag_name().name() == "testsuite");
    let mut suites = Vec::from_iter(suites.filter_map(|suite| suite.attribute("name")).map(str::to_owned));
    suites.reverse();
    Case {
        class: attribute("classname").to_owned(),
        name: attribute("name").to_owned(),
        file: attribute("file").to_owned(),
        suites,
        outcome,
        message: Vec::from_iter(summary.filter(|it| !is_repeated(it)).into_iter().chain(details)).join("\n"),
        is_flaky: outcome == Outcome::Passed && child(&["flakyFailure", "flakyError"]).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::Tests;

    fn tests(xml: &str) -> Tests {
        Tests::counted("JUnit", parse(xml).unwrap().into_iter().map(Case::into_test).collect())
    }

    #[test]
    fn cases_are_counted_whatever_the_header_says() {
        let xml = "\r\n<?xml version='1.0'?><testsuite tests='0'><testcase classname='a' name='ok'/>\
                   <testcase name='bad'><error message='1 &lt; 2'>\x1b[31mtrace</error></testcase>\
                   <testsuite><testcase name='later'><skipped/></testcase></testsuite></testsuite>";
        let tests = tests(xml);
        assert_eq!(tests.summary(), "2 tests run: 1 passed, 1 failed, 1 skipped");
        assert_eq!(tests.cases[0].name, "a::ok");
        assert_eq!(tests.cases[1].message, "1 < 2\ntrace");
    }

    #[test]
    fn a_retried_case_goes_by_its_last_try_and_a_disabled_one_is_skipped() {
        let tests = tests(
            "<testsuite><testcase name='a'><flakyFailure message='x'><stackTrace/></flakyFailure></testcase>\
             <testcase name='b'><failure/><rerunFailure/></testcase><testcase name='c' status='disabled'/>\
             <testcase name='d' status='run' result='suppressed'/><testcase name='e'><disabled/></testcase></testsuite>",
        );
        assert_eq!(tests.summary(), "2 tests run: 1 passed, 1 failed, 3 skipped");
        assert_eq!((tests.cases[0].is_flaky, tests.cases[1].is_flaky), (true, false));
    }

    #[test]
    fn a_report_that_is_not_quite_well_formed_is_read() {
        let tests = tests(
            "warning: slow\n<?xml version='1.0'?><!DOCTYPE x><testsuite><testcase name='a < b && c&nbsp;&#0;&#x1b;'>\
             <failure>expected <1> at A.<init> ]]> it's &amp; <![CDATA[<b>]]></failure></testcase></testsuite>\n\
             <?xml version='1.0'?><testsuite><testcase name=\"d\" /></testsuite>",
        );
        assert_eq!(Vec::from_iter(tests.cases.iter().map(|test| &test.name)), ["a < b && c&nbsp;", "d"]);
        assert_eq!(tests.cases[0].message, "expected <1> at A.<init> ]]> it's & <b>");
    }

    #[test]
    fn a_report_that_was_cut_off_or_would_lose_a_case_is_refused() {
        for xml in [
            "<testsuite><testcase name='ok'/><testca",
            "<testsuite><testcase name='ok'/>",
            "<testsuite><testcase name=\"a \"b\" c\"/></testsuite>",
            "",
        ] {
            assert!(matches!(parse(xml), Err(Unreadable::Malformed(_))), "{xml}");
        }
    }

    #[test]
    fn another_format_is_named() {
        for (xml, name) in [
            ("<?xml version='1.0'?><!-- <testsuite> --><coverage/>", "of coverage"),
            ("<test-run><test-case/></test-run>", "NUnit"),
            ("<project/>", "<project>"),
        ] {
            assert!(matches!(parse(xml), Err(Unreadable::OtherFormat(it)) if it.contains(name)), "{xml}");
        }
    }

    #[test]
    fn trx_is_read_by_class_method_and_case() {
        let tests = tests(
            r#"<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010"><Results>
            <UnitTestResult testId="1" testName="Calc.Tests.Adds(a: 1)" outcome="Passed"/>
            <UnitTestResult testId="2" testName="Breaks" outcome="Failed"><Output><ErrorInfo><Message>4</Message></ErrorInfo></Output></UnitTestResult>
            <UnitTestResult testId="2" testName="Later" outcome="NotExecuted"/></Results><TestDefinitions>
            <UnitTest id="1"><TestMethod className="Calc.Tests"/></UnitTest>
            <UnitTest id="2"><TestMethod className="Calc.Edges, Calc"/></UnitTest></TestDefinitions></TestRun>"#,
        );
        assert_eq!(tests.summary(), "2 tests run: 1 passed, 1 failed, 1 skipped");
        let [adds, breaks] = [&tests.cases[0], &tests.cases[1]];
        assert_eq!(
            [&adds.name, &breaks.name, &breaks.message],
            ["Calc.Tests::Adds[a: 1]", "Calc.Edges::Breaks", "4"]
        );
    }

    #[test]
    fn a_report_of_too_many_elements_is_refused() {
        let xml = format!("<testsuite>{}</testsuite>", "<a/>".repeat(MAX_NODES as usize));
        assert!(parse(&xml).err().unwrap().to_string().contains("2000000"));
    }
}
