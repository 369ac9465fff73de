//! A tool, hooks and a permission callback of your own: `cargo run --example hooks -- "Put the price of 3 nails in price.txt"`.

use autopilot::{Autopilot, Decision};
use serde_json::json;

fn main() -> Result<(), autopilot::Error> {
    autopilot::init();
    let schema =
        json!({ "properties": { "count": { "type": "integer", "minimum": 1 } }, "required": ["count"] });
    let autopilot = Autopilot::at(".")
        .tool("price", "The price of some nails, in cents.", schema, |arguments| {
            let cents = arguments["count"].as_u64().and_then(|count| count.checked_mul(7));
            cents.map(|cents| cents.to_string()).ok_or_else(|| "that is too many".to_owned())
        })
        .before_tool(|call| match call.input["file_path"].as_str() {
            Some(path) if path.ends_with(".lock") => {
                Decision::Deny("lock files are not for editing".to_owned())
            }
            _ => Decision::Allow,
        })
        .after_tool(|call, outcome| println!("{} failed: {}", call.tool, outcome.failed))
        .permission(|call| match call.tool.as_str() {
            "Write" | "Edit" => Decision::Allow,
            tool => Decision::Deny(format!("this program lets no {tool} call through that needs permission")),
        });

    let outcome = autopilot.ask(std::env::args().nth(1).unwrap_or_default())?;
    println!("{}: {}", outcome.status, outcome.summary);
    Ok(())
}
