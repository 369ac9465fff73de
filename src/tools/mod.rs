//! The tools that autopilot serves to the agent. A session keeps the same ones throughout, so the prompt cache holds.

pub mod codex_worker;
pub mod command;
mod extension;
pub mod github;
pub mod knowledge;
pub mod memory;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::extension::{CallerTool, Decision, Extensions, ToolCall, ToolOutcome};
use crate::agent::Tool;
use crate::confine::Confinement;
use crate::facts::{Claim, ClaimStatus, Explanation, Finding};
use crate::process::{Finished, Launch, Spawner};
use crate::secrets::Secrets;
use crate::text;
use crate::workflow::{FINDING, GITHUB, KNOWLEDGE, MEMORY, STANDING_TOOLS, THINK, ToolSettings, WORKER};

pub const VERDICT: &str = STANDING_TOOLS[0];
const CHECK: &str = STANDING_TOOLS[1];
const EVIDENCE: &str = STANDING_TOOLS[2];
pub const OUTPUTS: &str = STANDING_TOOLS[3];
pub const EXPLAIN: &str = STANDING_TOOLS[4];

/// The most that the arguments of one call may hold.
const MAX_BYTES: usize = 256 << 10;
/// How much of a program's output the model gets. Past that, the middle goes.
const MAX_OUTPUT_BYTES: usize = 48 << 10;

/// What the model is told: a result, or an error to correct itself by.
pub type Reply = Result<String, String>;

/// A call whose arguments are in order.
pub enum Request {
    Verdict(Claim),
    Check,
    Explain(Explanation),
    Outputs(Map<String, Value>),
    Evidence {
        title: String,
        content: String,
    },
    Finding(Finding),
    Think(String),
    Memory(memory::Arguments),
    Knowledge(knowledge::Arguments),
    Github(github::Arguments),
    Worker(codex_worker::Arguments),
    /// One of the workflow's own, or of the calling program's.
    Custom(Map<String, Value>),
}

#[derive(Deserialize, JsonSchema)]
struct Verdict {
    /// `blocked` means that only a person can get the work going again. It ends the run.
    status: ClaimStatus,
    /// One or two sentences.
    summary: String,
    /// One for each problem: what you ran, what you expected, what happened.
    #[serde(default)]
    findings: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Check {}

#[derive(Deserialize, JsonSchema)]
struct Evidence {
    /// What it shows.
    #[serde(default)]
    title: String,
    content: String,
}

/// The schemas differ by phase, so they are in the prompt and not here.
#[derive(Deserialize, JsonSchema)]
struct Outputs {
    /// Each output by its name.
    values: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Think {
    thought: String,
}

/// Those that every session gets. `takes_outputs` is whether any phase of the run asks its agent for some.
pub fn always_offered(takes_outputs: bool) -> Vec<Tool> {
    let outputs = || tool::<Outputs>(OUTPUTS, "Give the outputs that this phase asks for, all in one call.");
    let always = [
        tool::<Verdict>(
            VERDICT,
            "Give your verdict on this phase. `fail` and `blocked` are final; `pass` counts only if the checks pass too.",
        ),
        tool::<Check>(
            CHECK,
            "Run this phase's checks now and see their results. They run again after your turn.",
        ),
        tool::<Explanation>(
            EXPLAIN,
            "Give your reason for a review point that a check raises. A person then decides on it.",
        ),
        tool::<Evidence>(
            EVIDENCE,
            "Add a block of text to the run's transcript for its reviewer, marked as your own.",
        ),
    ];
    always.into_iter().chain(takes_outputs.then(outputs)).collect()
}

/// Those that can be asked for.
pub fn extra(tool_settings: &ToolSettings) -> impl Iterator<Item = Tool> {
    tool_settings.extra_tools().map(|name| match name {
        FINDING => {
            tool::<Finding>(name, "Record a bug, risk or other finding for the person who reads the report.")
        }
        THINK => tool::<Think>(name, "Write down a thought. It is logged, and changes nothing."),
        MEMORY => tool::<memory::Arguments>(name, memory::DESCRIPTION),
        KNOWLEDGE => tool::<knowledge::Arguments>(name, &knowledge::description(&tool_settings.knowledge)),
        GITHUB => github::offered(&tool_settings.github),
        WORKER => tool::<codex_worker::Arguments>(name, codex_worker::DESCRIPTION),
        _ => {
            let own = tool_settings.commands[name].clone();
            Tool { name: name.to_owned(), description: own.description, schema: own.schema }
        }
    })
}

pub fn tool<Arguments: JsonSchema>(name: &str, description: &str) -> Tool {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
    schema.remove("title");
    schema.remove("description");
    schema.ensure_object().entry("properties").or_insert_with(|| serde_json::json!({}));
    Tool { name: name.to_owned(), description: description.to_owned(), schema: schema.to_value() }
}

/// The agent's CLI does not hold arguments to their schema. The error is for the model, to correct itself by.
pub fn request(offered: &[Tool], name: &str, arguments: Value) -> Result<Request, String> {
    let Some(tool) = offered.iter().find(|tool| tool.name == name) else {
        let hint = text::suggest(name, offered.iter().map(|tool| tool.name.as_str()));
        return Err(format!("there is no tool `{name}`: {hint}"));
    };
    if arguments.to_string().len() > MAX_BYTES {
        return Err(format!("the arguments are larger than {} KiB", MAX_BYTES >> 10));
    }
    match name {
        VERDICT => read(arguments).map(|Verdict { status, summary, findings }| {
            Request::Verdict(Claim { status, summary, findings })
        }),
        CHECK => read(arguments).map(|Check {}| Request::Check),
        EXPLAIN => read(arguments).and_then(|explanation: Explanation| {
            let is_whole = !(explanation.about.trim().is_empty() || explanation.reason.trim().is_empty());
            is_whole
                .then_some(Request::Explain(explanation))
                .ok_or("neither `about` nor `reason` may be empty".to_owned())
        }),
        OUTPUTS => read(arguments).map(|Outputs { values }| Request::Outputs(values)),
        EVIDENCE => read(arguments).map(|Evidence { title, content }| Request::Evidence { title, content }),
        FINDING => read(arguments).map(Request::Finding),
        THINK => read(arguments).map(|Think { thought }| Request::Think(thought)),
        MEMORY => read(arguments).map(Request::Memory),
        KNOWLEDGE => read(arguments).map(Request::Knowledge),
        GITHUB => read(arguments).map(Request::Github),
        WORKER => read(arguments).map(Request::Worker),
        _ => held_to(&tool.schema, arguments).map(Request::Custom),
    }
    .map_err(|why| format!("wrong arguments: {why}"))
}

fn read<T: DeserializeOwned>(mut arguments: Value) -> Result<T, String> {
    for choice in ["status", "severity", "action"] {
        if let Some(Value::String(word)) = arguments.get_mut(choice) {
            word.make_ascii_lowercase();
        }
    }
    serde_json::from_value(arguments).map_err(|error| error.to_string())
}

fn held_to(schema: &Value, arguments: Value) -> Result<Map<String, Value>, String> {
    let validator = jsonschema::options()
        .should_validate_formats(true)
        .build(schema)
        .map_err(|error| error.to_string())?;
    let faults = validator.iter_errors(&arguments).map(|error| {
        let place = error.instance_path().to_string();
        let subject = place.strip_prefix('/').map_or("the input".to_owned(), |name| format!("`{name}`"));
        error.masked_with(subject).to_string()
    });
    match Vec::from_iter(faults).as_slice() {
        [] => serde_json::from_value(arguments).map_err(|error| error.to_string()),
        faults => Err(text::some_of(faults, 10)),
    }
}

/// Where a tool's program runs, and with what.
#[derive(Clone)]
pub struct CommandEnvironment {
    pub spawner: Spawner,
    pub project: PathBuf,
    pub variables: Vec<(String, String)>,
    pub secrets: Arc<Secrets>,
    pub confinement: Option<Confinement>,
}

impl CommandEnvironment {
    async fn run(&self, launch: Launch, input: &str, limit: Duration) -> Reply {
        let (launch, program) = (launch.clone().set(self.variables.clone()), launch.program);
        let ended = self.spawner.feed(&launch, input.as_bytes(), limit).await;
        let Finished { exit_code, output, .. } =
            ended.map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        let output = shortened(self.secrets.redact(&output).trim_end());
        match exit_code {
            Some(0) if output.is_empty() => Ok("(no output)".to_owned()),
            Some(0) => Ok(output),
            Some(code) => Err(format!("exit {code}\n{output}")),
            None => Err(format!("timed out after {}\n{output}", text::duration(limit))),
        }
    }
}

/// It has been redacted, so the gap need not take whole lines, as one long line of JSON could not afford.
fn shortened(output: &str) -> String {
    let (head, tail) =
        (output.floor_char_boundary(MAX_OUTPUT_BYTES / 2), output.len().saturating_sub(MAX_OUTPUT_BYTES / 2));
    match output.ceil_char_boundary(tail) {
        tail if tail > head => {
            format!("{}\n[{} bytes left out]\n{}", &output[..head], tail - head, &output[tail..])
        }
        _ => output.to_owned(),
    }
}

/// Does blocking work beside the run's loop. A panic is the work's failure, and not the run's.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err("it panicked".to_owned()))
}
