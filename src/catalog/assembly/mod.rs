//! The smallest agent that fits a request: recall by rank, select, compose, score.
//!
//! No model, network, clock or chance has a part in it.

mod part;

use std::collections::BTreeSet;

use serde::Serialize;

pub use self::part::{Kind, Part};
use super::{Agent, Catalog, Place, tools};
use crate::{ranking, text};

/// What a part must score in any case: about one rare word in its name, or two in its description.
const LEAST_SCORE: f64 = 2.0;

const PLAIN_PROMPT: &str = "Do the task that you are given, and nothing beside it. Check the result by running it, and \
                            report what you did and what you saw.";

pub struct AssemblyRequest {
    pub request: String,
    /// Parts to take whatever they score: `skill:name`, or a name that only one part has.
    pub pins: Vec<String>,
    /// The share of the best score that a part must reach.
    pub threshold: f64,
    pub max_parts: usize,
    pub max_tokens: usize,
}

/// What the workflow has to add to the parts, and what it rules out.
#[derive(Default)]
pub struct WorkflowParts {
    pub parts: Vec<Part>,
    /// The only tools, for an agent that has no list of its own.
    pub tools: Option<Vec<String>>,
    pub disallowed_tools: Vec<String>,
}

impl AssemblyRequest {
    pub const THRESHOLD: f64 = 0.6;
    pub const MAX_PARTS: usize = 4;
    pub const MAX_TOKENS: usize = 8000;

    pub fn new(request: &str, pins: &[String]) -> Self {
        let (threshold, max_parts, max_tokens) = (Self::THRESHOLD, Self::MAX_PARTS, Self::MAX_TOKENS);
        Self { request: request.trim().to_owned(), pins: pins.to_vec(), threshold, max_parts, max_tokens }
    }
}

#[derive(Serialize)]
pub struct Assembly {
    pub schema: u32,
    pub chosen: Vec<Ranked>,
    pub score: Score,
    pub agent: Agent,
    /// Every part that has a word of the request, the best first.
    #[serde(skip)]
    pub ranking: Vec<Ranked>,
}

#[derive(Clone, Serialize)]
pub struct Ranked {
    pub kind: Kind,
    pub name: String,
    pub source: Place,
    pub score: f64,
    pub tokens: usize,
    /// The words of the request that it has.
    pub words: Vec<String>,
    /// `pinned`, `chosen`, or why it was left out.
    pub decision: &'static str,
}

#[derive(Serialize)]
pub struct Score {
    pub parts: usize,
    pub max_parts: usize,
    pub tokens: usize,
    pub max_tokens: usize,
    /// The share of the request's words that the chosen parts have.
    pub coverage: f64,
}

impl Catalog {
    /// The error has the cause and, on its next line, what to do.
    pub fn assemble(
        &self,
        request: &AssemblyRequest,
        workflow_parts: &WorkflowParts,
    ) -> Result<Assembly, String> {
        if request.request.is_empty() {
            return Err(
                "the problem is empty, so no agent can be assembled\n  say what the agent is for".to_owned()
            );
        } else if !(0.0..=1.0).contains(&request.threshold) {
            return Err(
                "the threshold is out of range\n  give a number from 0 to 1, as a share of the best score"
                    .to_owned(),
            );
        }
        let is_ruled_out = |part: &Part| {
            let is_unlisted = workflow_parts.tools.as_ref().is_some_and(|names| !names.contains(&part.name));
            part.kind == Kind::Tool
                && (workflow_parts.disallowed_tools.contains(&part.name)
                    || (is_unlisted && !part.name.starts_with(tools::SERVED)))
        };
        let mut parts = self.parts(&workflow_parts.parts);
        parts.retain(|part| !is_ruled_out(part));
        let pinned =
            request.pins.iter().map(|pin| pinned(&parts, pin)).collect::<Result<BTreeSet<_>, _>>()?;
        let documents = Vec::from_iter(parts.iter().map(|part| [&*part.name, &part.description, &part.text]));
        let mut found = Vec::from_iter(parts.iter().zip(ranking::matches(&documents, &request.request)));
        found.retain(|(part, found)| found.score > 0.0 || pinned.contains(&part.id()));
        // The sort is stable, so ties keep the order in which names are looked for.
        found.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
        let least = found.first().map_or(0.0, |(_, best)| best.score * request.threshold).max(LEAST_SCORE);
        found.sort_by_key(|(part, _)| !pinned.contains(&part.id()));

        let (mut taken, mut ranking): (Vec<&Part>, Vec<Ranked>) = (Vec::new(), Vec::new());
        for (part, ranking::Match { score, words }) in found {
            let (is_pinned, tokens) = (pinned.contains(&part.id()), part.tokens());
            // A server has little but its name, so it can't score as a described part does.
            let is_named =
                part.kind == Kind::Server && text::keywords(&part.name).all(|it| words.contains(&it));
            let mut rivals = ranking.iter().filter(|it| it.is_taken() && it.kind == part.kind);
            let objections = [
                (!is_pinned && !is_named && score < least, "below the threshold"),
                (part.kind == Kind::Agent && taken.iter().any(|it| it.kind == Kind::Agent), "a second agent"),
                (
                    !is_pinned && rivals.any(|it| words.iter().all(|word| it.words.contains(word))),
                    "matches no new word",
                ),
                (taken.len() >= request.max_parts, "over the budget of parts"),
                (total(&taken) + tokens > request.max_tokens, "over the budget of tokens"),
            ];
            let decision = match objections.into_iter().find(|(holds, _)| *holds) {
                Some((_, why)) if is_pinned => {
                    return Err(format!(
                        "the pinned part `{}` is {why}\n  remove a --pin, or raise the budget",
                        part.id()
                    ));
                }
                Some((_, why)) => why,
                None => {
                    taken.push(part);
                    if is_pinned { "pinned" } else { "chosen" }
                }
            };
            let Part { kind, name, source, .. } = part.clone();
            ranking.push(Ranked { kind, name, source, score, tokens, words, decision });
        }
        let chosen = Vec::from_iter(ranking.iter().filter(|it| it.is_taken()).cloned());
        let asked = ranking::terms(&request.request).map(|(stem, _)| stem).collect::<BTreeSet<_>>().len();
        let covered = BTreeSet::from_iter(chosen.iter().flat_map(|it| &it.words)).len();
        let score = Score {
            parts: taken.len(),
            max_parts: request.max_parts,
            tokens: total(&taken),
            max_tokens: request.max_tokens,
            coverage: (100.0 * covered as f64 / asked.max(1) as f64).round() / 100.0,
        };
        Ok(Assembly {
            schema: 1,
            chosen,
            score,
            agent: self.compose(&request.request, &taken, &parts, workflow_parts),
            ranking,
        })
    }

    fn compose(
        &self,
        request: &str,
        taken: &[&Part],
        installed: &[Part],
        workflow_parts: &WorkflowParts,
    ) -> Agent {
        let of = |kinds: &'static [Kind]| taken.iter().filter(|part| kinds.contains(&part.kind));
        let base = of(&[Kind::Agent]).find_map(|part| self.agents.iter().find(|it| it.name == part.name));
        let mut agent =
            base.cloned().unwrap_or_else(|| Agent { prompt: PLAIN_PROMPT.into(), ..Agent::default() });
        // Its own count only if they are installed.
        agent.skills.retain(|name| installed.iter().any(|it| it.kind == Kind::Skill && it.name == *name));
        let more = of(&[Kind::Skill, Kind::Command]).map(|part| part.name.clone());
        agent.skills.extend(Vec::from_iter(more.filter(|name| !agent.skills.contains(name))));
        agent.disallowed_tools.extend(workflow_parts.disallowed_tools.clone());

        let mut names = agent
            .tools
            .take()
            .or(workflow_parts.tools.clone())
            .unwrap_or_else(|| tools::CORE.map(String::from).into());
        names.retain(|name| tools::is_known(name));
        names.extend((!agent.skills.is_empty()).then(|| "Skill".to_owned()));
        names.extend(of(&[Kind::Server]).map(|server| format!("mcp__{}", server.name)));
        names.extend(of(&[Kind::Tool]).map(|tool| tool.name.clone()));
        let lines = Vec::from_iter(of(&[Kind::Skill, Kind::Command, Kind::Server]).map(|part| part.line()));
        if !lines.is_empty() {
            agent.prompt += &format!(
                "\n\nThese were picked for your task. Use each where it applies:\n{}",
                lines.join("\n")
            );
        }
        Agent {
            name: base.map_or("assembled".to_owned(), |base| format!("assembled-{}", base.short_name())),
            description: format!("For tasks such as: {}", text::one_line(request, 200)),
            tools: Some(tools::spelled(&names)),
            source: Place::Assembled,
            path: None,
            ..agent
        }
    }
}

impl Ranked {
    pub fn is_taken(&self) -> bool {
        matches!(self.decision, "pinned" | "chosen")
    }
}

fn total(parts: &[&Part]) -> usize {
    parts.iter().map(|part| part.tokens()).sum()
}

/// The id of the part that `pin` names.
fn pinned(parts: &[Part], pin: &str) -> Result<String, String> {
    let is_it = |part: &&Part| {
        let short = part.name.trim_start_matches(tools::SERVED);
        [part.name.as_str(), short, &part.id(), &format!("{}:{short}", part.kind)]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(pin))
    };
    match Vec::from_iter(parts.iter().filter(is_it).map(Part::id)).as_slice() {
        [id] => Ok(id.clone()),
        [] => {
            let names = Vec::from_iter(parts.iter().flat_map(|part| [part.id(), part.name.clone()]));
            let near = text::nearest(pin, names.iter().map(String::as_str));
            let advice =
                near.map_or("write it as KIND:NAME".to_owned(), |near| format!("did you mean `{near}`?"));
            Err(format!(
                "no installed part has the name `{}`, so it can't be pinned\n  {advice}",
                text::one_line(pin, 100)
            ))
        }
        several => Err(format!("the pin `{pin}` fits several parts\n  write one of: {}", several.join(", "))),
    }
}
