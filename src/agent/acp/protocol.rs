//! A turn of an ACP agent's. A request for permission stands in for the hook before a call, and its last update for the one after.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::{Value, json};

use super::quirks;
use crate::agent::peer::{Port, Protocol, Ticket};
use crate::agent::{self, Answer, Output, ToolResult, ToolStep, ToolUse, TurnOutcome, mcp};
use crate::backend::Capability;
use crate::facts::{Action, Call, Spend, Tokens, Usage, Usd};

/// The key of the session's running total.
const TOTAL: &str = "session";

#[derive(Default)]
pub struct Acp {
    turn: Option<Turn>,
}

#[derive(Default)]
struct Turn {
    request: u64,
    /// The text since the last tool call.
    message: String,
    calls: BTreeMap<String, CallState>,
    /// The session's cost so far, as last told.
    dollars: Option<Usd>,
}

/// A call, from all that has been said of it. Its input may come after its request.
#[derive(Default)]
struct CallState {
    first_title: String,
    title: String,
    kind: String,
    input: Value,
    paths: BTreeSet<String>,
    asked_at: Option<Instant>,
    is_denied: bool,
    /// A request that waits for the call's input.
    deferred: Option<Ticket>,
}

impl CallState {
    fn merge(&mut self, update: &Value) {
        if let Some(title) = update["title"].as_str() {
            self.first_title.is_empty().then(|| title.clone_into(&mut self.first_title));
            title.clone_into(&mut self.title);
        }
        update["kind"]
            .as_str()
            .filter(|_| matches!(&*self.kind, "" | "other"))
            .inspect(|kind| self.kind = (*kind).to_owned());
        update["rawInput"]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| self.input[key] = value.clone());
        let places = ["locations", "content"]
            .into_iter()
            .flat_map(|list| update[list].as_array().into_iter().flatten());
        self.paths.extend(places.filter_map(|place| Some(place["path"].as_str()?.to_owned())));
    }

    fn tool_use(&self, id: &str, port: &Port) -> ToolUse {
        let options = &port.options;
        // One file may be named both in full and from the project.
        let paths = Vec::from_iter(BTreeSet::from_iter(self.paths.iter().map(|path| options.dir.join(path))));
        let named = quirks::tool(options, id, &self.first_title);
        let shown = Vec::from_iter(
            paths.iter().map(|it| it.strip_prefix(&options.dir).unwrap_or(it).display().to_string()),
        )
        .join(" ");
        let (tool, action, detail) = match (named.as_deref().and_then(mcp::own_tool), self.kind.as_str()) {
            (Some(own), _) => ("", Action::Harness(own.to_owned()), agent::gist(&self.input)),
            (_, "execute") => {
                let line = quirks::command(options.settings.driver.profile(), &self.input, &self.title)
                    .unwrap_or_default();
                ("Bash", Action::Command(line.to_owned()), line.to_owned())
            }
            (_, "edit" | "delete" | "move") => ("Edit", Action::Write(paths), shown),
            (_, kind @ ("read" | "search")) => {
                let path = paths.into_iter().next().unwrap_or(options.dir.clone());
                (if kind == "read" { "Read" } else { "Grep" }, Action::Read(path), shown)
            }
            (_, "fetch") => ("WebFetch", Action::Other, agent::gist(&self.input)),
            _ => (self.first_title.as_str(), Action::Other, agent::gist(&self.input)),
        };
        let call =
            Call { tool: named.unwrap_or(tool.to_owned()), tool_use_id: id.to_owned(), subagent: None };
        ToolUse { call, action, detail, input: Box::new(self.input.clone()) }
    }

    /// A second request about one call is decided afresh, but is no second call.
    fn ask(&mut self, id: &str, port: &mut Port, ticket: Ticket) {
        let (ticket, tool_use) = (agent::Ticket::Peer(ticket), self.tool_use(id, port));
        port.running.insert(id.to_owned());
        port.tool(match self.asked_at.replace(Instant::now()) {
            None => ToolStep::Wanted(ticket, tool_use),
            Some(_) => ToolStep::NeedsPermission(ticket, tool_use),
        });
    }

    fn end(self, id: &str, port: &mut Port, update: &Value) {
        let exit_code = quirks::exit_code(port.options.settings.driver.profile(), &update["rawOutput"]);
        let result = ToolResult {
            failed: update["status"] != "completed" || exit_code.is_some_and(|code| code != 0),
            exit_code,
            duration_ms: self.asked_at.map(|since| since.elapsed().as_millis() as u64),
            output: update["rawOutput"]["output"].as_str().map(str::to_owned),
            errors: update["content"][0]["content"]["text"].as_str().map(str::to_owned),
        };
        let tool_use = self.tool_use(id, port);
        port.running.remove(id);
        match (self.asked_at, self.is_denied) {
            (_, true) => {}
            (Some(_), _) => {
                port.tool(ToolStep::Ended(agent::Ticket::Peer(Ticket::Nobody), tool_use, result.into()))
            }
            (None, _) => port.tool(ToolStep::Unasked(tool_use, result)),
        }
        port.outputs.push_back(Output::Checkpoint(agent::Ticket::Peer(Ticket::Nobody)));
    }
}

impl Protocol for Acp {
    fn prompt(&mut self, port: &mut Port, text: &str) {
        let params = json!({ "sessionId": port.session, "prompt": [{ "type": "text", "text": text }] });
        self.turn = Some(Turn { request: port.request("session/prompt", params), ..Turn::default() });
    }

    fn compact(&mut self, port: &mut Port) {
        let cut_short = Some("ACP has no way to ask for it".to_owned());
        port.outputs.push_back(Output::Ended(TurnOutcome::Finished {
            cut_short,
            last_message: String::new(),
            last_message_id: None,
        }));
    }

    fn interrupt(&mut self, port: &mut Port) {
        port.notify("session/cancel", json!({ "sessionId": port.session }));
    }

    /// A command's output is sent again each time that it grows, so only a call's first and last words are kept.
    fn tag(&self, frame: &Value) -> Option<&'static str> {
        let update = &frame["params"]["update"];
        match update["sessionUpdate"].as_str() {
            Some("tool_call_update")
                if update["status"] == "in_progress" && update.get("content").is_some() =>
            {
                None
            }
            Some("agent_message_chunk" | "available_commands_update") => None,
            Some("tool_call" | "tool_call_update" | "agent_thought_chunk" | "plan") => Some("assistant"),
            None if frame["method"].is_null() => Some("result"),
            _ => Some("system"),
        }
    }

    fn read(&mut self, port: &mut Port, frame: &Value) {
        let (method, params, id) = (frame["method"].as_str(), &frame["params"], &frame["id"]);
        match (method, &mut self.turn) {
            (Some("session/request_permission"), Some(turn)) => {
                let call = params["toolCall"]["toolCallId"].as_str().unwrap_or_default().to_owned();
                let known = turn.calls.entry(call.clone()).or_default();
                known.merge(&params["toolCall"]);
                let ticket = Ticket::Permission {
                    id: id.clone(),
                    call: call.clone(),
                    options: params["options"].clone(),
                };
                // OpenCode may ask to read before it has said what.
                if known.first_title == "read" && known.paths.is_empty() && known.input.is_null() {
                    known.deferred = Some(ticket);
                } else {
                    known.ask(&call, port, ticket);
                }
            }
            (Some(_), _) if !id.is_null() => port.refuse(id),
            (Some("session/update"), Some(turn)) if params["sessionId"] == port.session.0 => {
                turn.on_update(port, &params["update"])
            }
            (None, Some(turn)) if *id == turn.request => {
                self.turn.take().into_iter().for_each(|turn| turn.end(port, frame))
            }
            _ => {}
        }
    }

    fn answer(&mut self, port: &mut Port, ticket: Ticket, answer: Answer) {
        let Ticket::Permission { id, call, options } = ticket else { return };
        let is_allowed = matches!(answer, Answer::Allow { .. });
        if !is_allowed {
            port.running.remove(&call);
            self.turn
                .as_mut()
                .and_then(|turn| turn.calls.get_mut(&call))
                .into_iter()
                .for_each(|it| it.is_denied = true);
        }
        // Never one that holds for later calls too, which would then pass unseen.
        let kind = if is_allowed { "allow_once" } else { "reject_once" };
        let chosen = options.as_array().into_iter().flatten().find(|option| option["kind"] == kind);
        let outcome = chosen.map_or(
            json!({ "outcome": "cancelled" }),
            |it| json!({ "outcome": "selected", "optionId": it["optionId"] }),
        );
        port.respond(&id, json!({ "outcome": outcome }));
    }
}

impl Turn {
    fn on_update(&mut self, port: &mut Port, update: &Value) {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "agent_message_chunk" => {
                let text = update["content"]["text"].as_str().unwrap_or_default();
                self.message += text;
                port.outputs.push_back(Output::Delta(text.to_owned()));
            }
            kind @ ("tool_call" | "tool_call_update") => {
                let id = update["toolCallId"].as_str().unwrap_or_default();
                if kind == "tool_call" {
                    self.end_message(port);
                } else if !self.calls.contains_key(id) {
                    return;
                }
                let known = self.calls.entry(id.to_owned()).or_default();
                known.merge(update);
                known.deferred.take().into_iter().for_each(|ticket| known.ask(id, port, ticket));
                match update["status"].as_str() {
                    Some("completed" | "failed") => {
                        self.calls.remove(id).into_iter().for_each(|it| it.end(id, port, update))
                    }
                    Some("in_progress") if !known.is_denied => drop(port.running.insert(id.to_owned())),
                    _ => {}
                }
            }
            "usage_update" if update["cost"]["currency"] == "USD" => {
                self.dollars = update["cost"]["amount"].as_f64().map(Usd::from)
            }
            _ => {}
        }
    }

    /// Its pieces are kept as one, since a secret may lie across two of them.
    fn end_message(&mut self, port: &mut Port) -> String {
        let text = std::mem::take(&mut self.message);
        if !text.is_empty() {
            let line = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } }).to_string();
            port.outputs.extend([Output::Written, Output::Message { tag: "assistant", line }]);
        }
        text
    }

    fn end(mut self, port: &mut Port, frame: &Value) {
        let last_message = self.end_message(port);
        let unfinished =
            std::mem::take(&mut self.calls).into_iter().filter(|(_, known)| known.asked_at.is_some());
        unfinished.for_each(|(id, known)| known.end(&id, port, &Value::Null));
        self.report_spend(port, &frame["result"]["usage"]);
        let outcome = match (frame.get("error"), frame["result"]["stopReason"].as_str().unwrap_or_default()) {
            // OpenCode calls a turn ended that was cancelled between two tries.
            _ if port.is_stopping => TurnOutcome::Stopped,
            (Some(error), _) => TurnOutcome::Faulted(quirks::fault(error)),
            (None, reason) => TurnOutcome::Finished {
                cut_short: (reason != "end_turn").then(|| format!("the agent stopped with `{reason}`")),
                last_message,
                last_message_id: Some(self.request.to_string()),
            },
        };
        port.outputs.push_back(Output::Ended(outcome));
    }

    fn report_spend(&self, port: &mut Port, usage: &Value) {
        let number = |key: &str| usage[key].as_u64().unwrap_or_default();
        let tokens = Tokens {
            input: number("inputTokens"),
            output: number("outputTokens"),
            cache_read: number("cachedReadTokens"),
            cache_write: number("cachedWriteTokens"),
        };
        let (mut spend, mut meter) = (Spend { cost_usd: None, tokens, ..Spend::default() }, None);
        // For a model that it has no price for, OpenCode says that it costs nothing.
        match self.dollars.filter(|&total| total > Usd::default()) {
            Some(total) => {
                let total = Usage(
                    [(
                        TOTAL.to_owned(),
                        Spend { cost_usd: Some(total), counted_usd: total, ..Spend::default() },
                    )]
                    .into(),
                );
                // Without an earlier total, what the conversation cost before this run can't be told apart.
                let gain =
                    port.meter.replace(total.clone()).map(|before| total.since(&before).total().counted_usd);
                (spend.cost_usd, spend.counted_usd, meter) = (gain, gain.unwrap_or_default(), Some(total));
            }
            None if tokens.total() == 0 && self.dollars.is_some() => return,
            None if port.options.settings.driver.has(Capability::Tokens) && usage.is_object() => {
                spend = port.priced(tokens)
            }
            None if self.dollars.is_some() => {
                port.outputs.push_back(Output::Warning(
                    "the agent has no price for this model, so its cost is unknown".into(),
                ));
            }
            None => {}
        }
        let model = port.model.clone().unwrap_or("unknown".to_owned());
        port.outputs.push_back(Output::Spent { usage: Usage([(model, spend)].into()), meter });
    }
}
