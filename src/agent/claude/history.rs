//! What the CLI's own files tell of a project's sessions, whoever started them. Each is read a line at a time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;
use walkdir::WalkDir;

use super::prices;
use super::session_file::{dir_name, projects_dir};
use crate::facts::{Obstacle, SessionId, Timestamp, Tokens, Usd};
use crate::text;

/// A longer line is a tool's output or a picture, and is passed over.
const MAX_LINE_BYTES: u64 = 16 << 20;
const SUMMARY_CHARACTERS: usize = 120;

pub struct PastSession {
    pub id: SessionId,
    pub summary: String,
    pub tokens: Tokens,
    /// `None` if a model's price is not known.
    pub cost_usd: Option<Usd>,
    /// Whether some of the cost is worked out from tokens, because the CLI has not saved it.
    pub is_estimate: bool,
    pub progress: Progress,
    pub directory: PathBuf,
    pub updated_at: Timestamp,
}

/// Where the file leaves off.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Progress {
    InTurn,
    #[default]
    BetweenTurns,
    /// The API has failed.
    Faulted,
    Closed,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    cwd: Option<PathBuf>,
    timestamp: Option<Timestamp>,
    is_meta: bool,
    is_sidechain: bool,
    is_api_error_message: bool,
    #[serde(borrow)]
    message: Message<'a>,
    custom_title: Option<String>,
    #[serde(alias = "aiTitle")]
    summary: Option<String>,
    #[serde(rename = "totalCostUSD")]
    total_cost_usd: Option<f64>,
    has_unknown_model_cost: bool,
    model_usage: BTreeMap<String, Billed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    id: &'a str,
    model: &'a str,
    stop_reason: Option<&'a str>,
    usage: Billed,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Billed {
    #[serde(alias = "inputTokens")]
    input_tokens: u64,
    #[serde(alias = "outputTokens")]
    output_tokens: u64,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<u64>,
    #[serde(alias = "cacheCreationInputTokens")]
    cache_creation_input_tokens: Option<u64>,
    cache_creation: Option<Lifetimes>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Lifetimes {
    ephemeral_1h_input_tokens: u64,
}

impl From<Billed> for Tokens {
    fn from(it: Billed) -> Self {
        Self {
            input: it.input_tokens,
            output: it.output_tokens,
            cache_read: it.cache_read_input_tokens.unwrap_or_default(),
            cache_write: it.cache_creation_input_tokens.unwrap_or_default(),
        }
    }
}

#[derive(Default)]
struct Reading {
    directory: Option<PathBuf>,
    /// The name that a person gave it, the one that the CLI did, and its first prompt.
    titles: [Option<String>; 3],
    progress: Progress,
    /// By the message's id, since each of its blocks has a line with the same figures.
    responses: BTreeMap<String, (String, Billed)>,
    /// What the CLI saved when it last exited: dollars if it knew them, and tokens by model.
    saved: Option<(Option<Usd>, BTreeMap<String, Billed>)>,
}

impl Reading {
    fn read(&mut self, path: &Path) -> io::Result<()> {
        let (mut file, mut bytes) = (BufReader::with_capacity(1 << 16, File::open(path)?), Vec::new());
        while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
            if bytes.len() as u64 == MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
                file.skip_until(b'\n')?;
            } else if let Ok(line) = serde_json::from_slice(&bytes) {
                self.add(line);
            }
            bytes.clear();
        }
        Ok(())
    }

    fn add(&mut self, line: Line<'_>) {
        let Message { id, model, stop_reason, usage, content } = line.message;
        if line.kind == "assistant" && Tokens::from(usage).total() > 0 {
            self.responses.insert(id.to_owned(), (model.to_owned(), usage));
        }
        if line.is_sidechain || line.is_meta {
            return;
        }
        self.directory = self.directory.take().or(line.cwd);
        match line.kind {
            "custom-title" => self.titles[0] = line.custom_title,
            "ai-title" | "summary" => self.titles[1] = line.summary,
            "user" if line.timestamp.is_some() => {
                self.titles[2] = self.titles[2].take().or_else(|| typed(content?));
                let is_cut = content.is_some_and(|it| it.get().contains("\"[Request interrupted by user"));
                self.progress = if is_cut { Progress::BetweenTurns } else { Progress::InTurn };
            }
            "assistant" if line.is_api_error_message => self.progress = Progress::Faulted,
            "assistant" if matches!(stop_reason, None | Some("tool_use")) => self.progress = Progress::InTurn,
            "assistant" => self.progress = Progress::BetweenTurns,
            "cost-state" => {
                let cost = line.total_cost_usd.filter(|_| !line.has_unknown_model_cost).map(Usd::from);
                (self.saved, self.progress) = (Some((cost, line.model_usage)), Progress::Closed);
            }
            _ => {}
        }
    }

    /// What the CLI has saved, and whatever the responses have beyond that, at list prices.
    fn spend(&self) -> (Tokens, Option<Usd>, bool) {
        let (mut cost, saved) = self.saved.clone().unwrap_or((Some(Usd::default()), BTreeMap::new()));
        let (mut tokens, mut covered, mut seen) = (Tokens::default(), BTreeMap::new(), BTreeMap::new());
        for (model, billed) in &saved {
            tokens += Tokens::from(*billed);
            // The CLI's name for a model may have the size of its context after it.
            *covered.entry(model.split('[').next().unwrap_or(model)).or_default() += Tokens::from(*billed);
        }
        for (model, used) in self.responses.values() {
            let (all, for_an_hour, billed): &mut (Tokens, u64, u64) = seen.entry(model.as_str()).or_default();
            let of_response = Tokens::from(*used);
            *all += of_response;
            *for_an_hour += used.cache_creation.unwrap_or_default().ephemeral_1h_input_tokens;
            *billed = billed
                .saturating_add(of_response.total().saturating_mul(prices::surcharge(model, of_response)));
        }
        let mut is_estimate = false;
        for (model, (seen, for_an_hour, billed)) in seen {
            let more = Tokens::beyond(seen, covered.get(model).copied().unwrap_or_default());
            if more.total() > 0 {
                tokens += more;
                is_estimate = true;
                let prices = prices::of(model, for_an_hour as f64 / seen.cache_write.max(1) as f64);
                let surcharge = billed as f64 / seen.total() as f64;
                cost = cost
                    .zip(prices)
                    .map(|(cost, prices)| (f64::from(cost) + f64::from(prices.of(more)) * surcharge).into());
            }
        }
        (tokens, cost, is_estimate && cost.is_some())
    }
}

/// What a person typed, without what the CLI wraps in tags. A slash command is given as it was typed.
fn typed(content: &RawValue) -> Option<String> {
    let content = crate::agent::parse(content.get());
    let blocks = content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).find_map(|text| {
        let command =
            pattern!(r"(?s)<command-name>(.*?)</command-name>(?:.*<command-args>(.*?)</command-args>)?");
        let is_wrapped =
            pattern!(r"^\s*<(?:system-reminder|local-command|command-|ide_|bash-)").is_match(text);
        let command = command
            .captures(text)
            .filter(|it| is_wrapped && &it[1] != "/clear")
            .map(|it| format!("{} {}", &it[1], it.get(2).map_or("", |it| it.as_str())));
        command.or((!is_wrapped && !text.trim().is_empty()).then(|| text.to_owned()))
    })
}

fn session(file: &Path) -> io::Result<Option<PastSession>> {
    let id = file.file_stem().and_then(|stem| SessionId::try_from(stem.to_str()?.to_owned()).ok());
    let (mut reading, mut updated_at) = (Reading::default(), file.metadata()?.modified()?);
    reading.read(file)?;
    let subagents = WalkDir::new(file.with_extension("").join("subagents")).into_iter().flatten();
    for entry in subagents.filter(|entry| is_log(entry.path())) {
        reading.read(entry.path())?;
        updated_at = updated_at.max(entry.metadata()?.modified()?);
    }
    let (tokens, cost_usd, is_estimate) = reading.spend();
    let title = reading.titles.iter().flatten().find(|title| !title.trim().is_empty());
    Ok(id.zip(reading.directory).map(|(id, directory)| PastSession {
        id,
        summary: title.map(|title| text::one_line(title, SUMMARY_CHARACTERS)).unwrap_or_default(),
        tokens,
        cost_usd,
        is_estimate,
        progress: reading.progress,
        directory,
        updated_at: updated_at.into(),
    }))
}

fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "jsonl") && path.is_file()
}

/// Those that were started in any of `places` or below, the latest first. The first is the project itself.
pub fn past_sessions(
    places: &[&Path],
    mut unreadable: impl FnMut(&Path, io::Error),
) -> Result<Vec<PastSession>, Obstacle> {
    let (home, names) = (projects_dir(), Vec::from_iter(places.iter().map(|place| dir_name(place))));
    let missing = |dir: &Path, why: &dyn std::fmt::Display| {
        let advice = "either Claude Code has not been used here, or it keeps its files elsewhere: set CLAUDE_CONFIG_DIR";
        Obstacle::new(format!("Claude Code's sessions are not in {}: {why}", dir.display()), advice)
    };
    let dirs = fs::read_dir(&home).map_err(|error| missing(&home, &error))?.flatten();
    let dirs = Vec::from_iter(
        dirs.filter(|dir| names.iter().any(|name| dir.file_name().to_string_lossy().starts_with(name))),
    );
    if dirs.is_empty() {
        return Err(missing(&home.join(&names[0]), &"there is no such folder"));
    }
    let files = dirs.iter().filter_map(|dir| fs::read_dir(dir.path()).ok()).flatten().flatten();
    let files = files.map(|file| file.path()).filter(|file| is_log(file));
    let found = files.filter_map(|file| session(&file).map_err(|error| unreadable(&file, error)).ok()?);
    // The name of a folder does not tell `my-app` from `my/app`.
    let mut sessions =
        Vec::from_iter(found.filter(|it| places.iter().any(|place| it.directory.starts_with(place))));
    sessions.sort_by_key(|session| std::cmp::Reverse(session.updated_at));
    Ok(sessions)
}
