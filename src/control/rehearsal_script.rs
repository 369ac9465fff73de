//! A recorded run as a rehearsal script: what the model said and called, with the paths of that run taken out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::agent::{self, Recorded};
use crate::engine::{AgentEvent, Body, Event};
use crate::error::HarnessError;
use crate::facts::{NodePath, RunId};
use crate::journal::{self, Blobs};
use crate::system::Doing;
use crate::workflow::EVIDENCE_DIR;

#[derive(Serialize)]
struct Turn {
    phase: Option<NodePath>,
    attempt: Option<u32>,
    subagent: Option<String>,
    steps: Vec<Step>,
}

#[derive(Default, Serialize)]
struct Step {
    say: Option<String>,
    bash: Option<String>,
    tool: Option<String>,
    input: Option<Map<String, Value>>,
}

#[derive(Default)]
struct Recording {
    turns: Vec<Turn>,
    /// The place of each attempt's turn, and of each subagent's by the call that started it.
    of_attempt: BTreeMap<(NodePath, u32), usize>,
    of_subagent: BTreeMap<String, usize>,
    /// The prompts that calls have given, which may turn out to be a subagent's.
    prompts: BTreeMap<String, String>,
    dirs: BTreeSet<String>,
}

pub fn rehearsal_of(run_dir: &Path, id: &RunId) -> Result<String, HarnessError> {
    let (mut recording, blobs) = (Recording::default(), Blobs::new(run_dir));
    journal::read(run_dir, |record| {
        let (Event::Agent(AgentEvent::Message { body, .. }), Some(attempt)) =
            (record.event, record.scope.node.zip(record.scope.attempt))
        else {
            return;
        };
        let line = match body {
            Body::Text(line) => line,
            Body::Blob(digest) => {
                String::from_utf8_lossy(&blobs.get(&digest).unwrap_or_default()).into_owned()
            }
        };
        for recorded in agent::recorded(&line) {
            recording.add(&attempt, recorded);
        }
    })?;
    let mut script = serde_json::json!({ "turn": recording.turns });
    generalise(&mut script, &recording.dirs, id);
    let script = toml::to_string_pretty(&script).map_err(std::io::Error::other).doing("write the script")?;
    Ok(format!(
        "# What the model did in run {id}. Replay it with `autopilot run --rehearse FILE`.\n\n{script}"
    ))
}

impl Recording {
    fn add(&mut self, attempt: &(NodePath, u32), recorded: Recorded) {
        match recorded {
            Recorded::Directory(dir) => drop(self.dirs.insert(dir)),
            Recorded::Said { within, text } => {
                let said = &mut self.open_step(attempt, within).say;
                *said = Some(said.take().map(|before| before + "\n\n").unwrap_or_default() + &text);
            }
            Recorded::Called { within, id, tool, input } => {
                self.prompts.extend(
                    input.get("prompt").and_then(Value::as_str).map(|prompt| (id, prompt.to_owned())),
                );
                let is_plain =
                    tool == "Bash" && input.keys().all(|key| key == "command" || key == "description");
                let step = self.open_step(attempt, within);
                match input.get("command").and_then(Value::as_str).filter(|_| is_plain) {
                    Some(command) => step.bash = Some(command.to_owned()),
                    None => (step.tool, step.input) = (Some(tool), Some(input)),
                }
            }
        }
    }

    /// The step that has no call yet. A batch of calls becomes one step each.
    fn open_step(&mut self, (phase, attempt): &(NodePath, u32), within: Option<String>) -> &mut Step {
        let new = self.turns.len();
        let turn = match &within {
            None => *self.of_attempt.entry((phase.clone(), *attempt)).or_insert(new),
            Some(call) => *self.of_subagent.entry(call.clone()).or_insert(new),
        };
        if turn == new {
            // A script knows a subagent by its prompt alone, so of two with one prompt it can play only the first.
            let is_free =
                |prompt: &&String| !self.turns.iter().any(|turn| turn.subagent.as_ref() == Some(prompt));
            let subagent =
                within.map(|call| self.prompts.get(&call).filter(is_free).cloned().unwrap_or(call));
            let (phase, attempt) = subagent.is_none().then(|| (phase.clone(), *attempt)).unzip();
            self.turns.push(Turn { phase, attempt, subagent, steps: Vec::new() });
        }
        let steps = &mut self.turns[turn].steps;
        if steps.last().is_none_or(|step| step.bash.is_some() || step.tool.is_some()) {
            steps.push(Step::default());
        }
        steps.last_mut().expect("there is one by now")
    }
}

/// Otherwise a rehearsal on a copy would write into the original. TOML has no null, so those go too.
fn generalise(value: &mut Value, dirs: &BTreeSet<String>, id: &RunId) {
    match value {
        Value::String(text) => {
            for dir in dirs.iter().rev() {
                let whole = regex::Regex::new(&format!(r"{}(/|$|[^\w.-])", regex::escape(dir)));
                let replaced = whole.map(|whole| whole.replace_all(text, "{{ project }}$1").into_owned());
                *text = replaced.unwrap_or_else(|_| text.clone());
            }
            *text =
                text.replace(&format!("{EVIDENCE_DIR}/{id}/"), &format!("{EVIDENCE_DIR}/{{{{ run.id }}}}/"));
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            for item in items.iter_mut() {
                generalise(item, dirs, id);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                generalise(field, dirs, id);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
