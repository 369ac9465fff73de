//! The tools that autopilot serves to the agent. Every session gets the same ones, so the prompt cache holds.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::agent::Tool;
use crate::facts::{Claim, ClaimStatus};
use crate::text;

pub const VERDICT: &str = "verdict";
pub const OUTPUTS: &str = "outputs";
const CHECK: &str = "check";
const EVIDENCE: &str = "evidence";

/// The most that the arguments of one call may hold.
const MAX_BYTES: usize = 256 << 10;

/// A call whose arguments are in order.
pub enum Request {
    Verdict(Claim),
    Check,
    Outputs(Map<String, Value>),
    Evidence { title: String, content: String },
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

/// `takes_outputs` is whether any phase of the run asks its agent for some.
pub fn offered(takes_outputs: bool) -> Vec<Tool> {
    let outputs = || tool::<Outputs>(OUTPUTS, "Give the outputs that this phase asks for, all in one call.");
    let always = [
        tool::<Verdict>(
            VERDICT,
            "Give your verdict on this phase. A fail or a block stands; a pass still needs the checks.",
        ),
        tool::<Check>(
            CHECK,
            "Run this phase's checks now and see their results. They run again after your turn.",
        ),
        tool::<Evidence>(
            EVIDENCE,
            "Add a block of text to the run's transcript for its reviewer, marked as your own.",
        ),
    ];
    always.into_iter().chain(takes_outputs.then(outputs)).collect()
}

fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
    schema.remove("title");
    schema.ensure_object().entry("properties").or_insert_with(|| serde_json::json!({}));
    Tool { name, description, schema: schema.to_value() }
}

/// The agent's CLI does not hold arguments to their schema. The error is for the model, to correct itself by.
pub fn request(name: &str, mut arguments: Value) -> Result<Request, String> {
    if arguments.to_string().len() > MAX_BYTES {
        return Err(format!("the arguments are larger than {} KiB", MAX_BYTES >> 10));
    }
    if let Some(Value::String(status)) = arguments.get_mut("status") {
        status.make_ascii_lowercase();
    }
    let request = match name {
        VERDICT => serde_json::from_value(arguments).map(|Verdict { status, summary, findings }| {
            Request::Verdict(Claim { status, summary, findings })
        }),
        CHECK => serde_json::from_value(arguments).map(|Check {}| Request::Check),
        OUTPUTS => serde_json::from_value(arguments).map(|Outputs { values }| Request::Outputs(values)),
        EVIDENCE => serde_json::from_value(arguments)
            .map(|Evidence { title, content }| Request::Evidence { title, content }),
        _ => {
            return Err(format!(
                "there is no tool `{name}`: {}",
                text::suggest(name, [VERDICT, CHECK, EVIDENCE])
            ));
        }
    };
    request.map_err(|error| format!("wrong arguments: {error}"))
}
