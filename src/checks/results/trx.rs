//! TRX, the report of `dotnet test`.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::Outcome;
use super::junit::Case;

pub(super) fn cases(run: Node<'_, '_>) -> Vec<Case> {
    let named = |name: &'static str| run.descendants().filter(move |node| node.tag_name().name() == name);
    // MSTest gives a result only the name of its method.
    let classes = BTreeMap::from_iter(named("TestMethod").filter_map(|method| {
        Some((method.parent()?.attribute("id")?, method.attribute("className")?.split(',').next()?))
    }));
    let case = |result: Node<'_, '_>| {
        let class = result.attribute("testId").and_then(|id| classes.get(id)).copied().unwrap_or_default();
        let name = result.attribute("testName").unwrap_or_default();
        let name = name.strip_prefix(&format!("{class}.")).unwrap_or(name);
        let errors =
            result.descendants().filter(|node| ["Message", "StackTrace"].contains(&node.tag_name().name()));
        Case {
            class: class.to_owned(),
            // The arguments of a case go into square brackets, as with other runners.
            name: pattern!(r"(?s)^(\w+) ?\((.*)\)$").replace(name, "$1[$2]").into_owned(),
            outcome: match result.attribute("outcome") {
                Some("Passed" | "PassedButRunAborted" | "Warning") => Outcome::Passed,
                Some("Failed" | "Error" | "Timeout" | "Aborted") => Outcome::Failed,
                _ => Outcome::Skipped,
            },
            message: Vec::from_iter(errors.filter_map(|node| node.text())).join("\n"),
            file: String::new(),
            suites: Vec::new(),
            is_flaky: false,
        }
    };
    let has_cases =
        |result: &Node<'_, '_>| result.children().any(|node| node.tag_name().name() == "InnerResults");
    named("UnitTestResult").filter(|result| !has_cases(result)).map(case).collect()
}
