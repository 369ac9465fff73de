//! Fills in a template. Every value is escaped, unless the template marks it as `safe`.

use std::time::Duration;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde_json::{Value, json};

use crate::facts::Usd;
use crate::text;

pub fn render(template: &str, mut values: Value) -> String {
    make_printable(&mut values);
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("time", |ms: u64| text::duration(Duration::from_millis(ms)));
    environment.add_filter("dollars", |cost: Option<f64>| {
        cost.map_or("unknown".to_owned(), |cost| Usd::from(cost).to_string())
    });
    environment.add_filter("as_lines", |outputs: minijinja::Value| {
        let lines = json!(outputs)
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| match value {
                Value::String(text) => format!("{name}: {text}"),
                value => format!("{name}: {value:#}"),
            })
            .collect::<Vec<_>>();
        lines.join("\n")
    });
    // autopilot's own messages have names between backticks.
    environment.add_filter("with_code", |message: &str| {
        let escaped = minijinja::HtmlEscape(message).to_string();
        minijinja::Value::from_safe_string(
            pattern!("`([^`\n]+)`").replace_all(&escaped, "<code>$1</code>").into_owned(),
        )
    });
    environment.add_filter("counted", |number: u64, noun: &str| text::count(number, noun));
    environment.render_str(template, Serde(values)).expect("the tests render every template") + "\n"
}

/// XML has no way to write most control characters, and a page has no use for them.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(string) => *string = text::printable(string).replace(['\u{fffe}', '\u{ffff}'], ""),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
