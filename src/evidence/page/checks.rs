//! The results of checks. One that has failed comes with its output.

use serde_json::{Value, json};

use super::attachments::Attachments;
use super::render;
use crate::evidence::report::CheckReport;

pub fn html<'a>(checks: impl IntoIterator<Item = &'a CheckReport>, attachments: &mut Attachments) -> String {
    let with_output = |check: &CheckReport| {
        let output = check.output.as_ref().filter(|_| !check.passed).and_then(|blob| attachments.log(blob));
        json!({ "result": check, "output": output.filter(|output| output.trim() != check.tail.trim()) })
    };
    let checks = Vec::from_iter(checks.into_iter().map(with_output));
    match checks.is_empty() {
        true => String::new(),
        false => render(include_str!("checks.html"), json!({ "checks": Value::from(checks) })),
    }
}
