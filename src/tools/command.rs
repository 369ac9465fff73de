//! A `[[tool]]`: the user's command, which gets its arguments as data.

use serde_json::{Map, Value, json};

use super::{CommandEnvironment, Reply};
use crate::process::Launch;
use crate::workflow::{self, CommandTool};

/// The kernel limits each variable to twice this.
const MAX_VARIABLE_BYTES: usize = 64 << 10;

pub async fn call(
    environment: CommandEnvironment,
    tool: CommandTool,
    arguments: Map<String, Value>,
) -> Reply {
    let mut launch =
        Launch::shell(&tool.command, &environment.project).confined(environment.confinement.clone());
    // Only those that the schema names: `PATH` beside a checked `path` would otherwise take its variable.
    for name in tool.schema["properties"].as_object().into_iter().flat_map(Map::keys) {
        let value = arguments.get(name).filter(|value| !value.is_null()).map(workflow::as_text);
        if value.as_ref().is_some_and(|text| text.len() > MAX_VARIABLE_BYTES || text.contains('\0')) {
            return Err(format!("`{name}` must be text of at most {} KiB", MAX_VARIABLE_BYTES >> 10));
        }
        let variable = workflow::argument_variable(name);
        launch.env.insert(variable, value.map(Into::into));
    }
    environment.run(launch, &format!("{}\n", json!(arguments)), tool.timeout).await
}
