//! A turn of an ACP agent's. A request for permission stands in for the hook before a call, and its last update for the one after.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::{Value, json};

use super::quirks;
use super::wire::{PermissionRequest, PromptResult, SessionUpdate, TokenCounts, ToolCall, Update};
use crate::agent::peer::rpc::{self, Frame};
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
    fn merge(&mut self, update: &ToolCall) {
        if let Some(title) = &update.title {
            if self.first_title.is_empty() {
                self.first_title.clone_from(title);
            }
            self.title.clone_from(title);
        }
        if let Some(kind) = update.kind.as_ref().filter(|_| matches!(&*self.kind, "" | "other")) {
            self.kind.clone_from(kind);
        }
        for (key, value) in update.raw_input.as_object().into_iter().flatten() {
            self.input[key] = value.clone();
        }
        let parts = update.locations.iter().chain(update.content.iter().flatten());
        self.paths.extend(parts.filter_map(|part| part.path.clone()));
        // An agent need not give the raw input, and whoever is asked for permission has to see what would be written.
        for diff in update.content.iter().flatten().filter(|_| update.raw_input.is_null()) {
            if let Some((path, text)) = diff.path.as_ref().zip(diff.new_text.as_ref()) {
                self.input[path] = text.as_str().into();
            }
        }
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

    fn end(self, id: &str, port: &mut Port, update: &ToolCall) {
        let exit_code = quirks::exit_code(port.options.settings.driver.profile(), &update.raw_output);
        let result = ToolResult {
            failed: update.status != "completed" || exit_code.is_some_and(|code| code != 0),
            exit_code,
            duration_ms: self.asked_at.map(|since| since.elapsed().as_millis() as u64),
            output: update.raw_output["output"].as_str().map(str::to_owned),
            errors: update.content.iter().flatten().next().and_then(|part| part.content.text.clone()),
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
        let cut_short = Some("ACP has no request that compacts a conversation".to_owned());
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
    fn tag(&self, frame: &Frame) -> Option<&'static str> {
        match rpc::read::<SessionUpdate>(&frame.params).update {
            Update::MoreOfToolCall(call) if call.status == "in_progress" && call.content.is_some() => None,
            Update::AgentMessageChunk { .. } | Update::AvailableCommands => None,
            Update::ToolCall(_) | Update::MoreOfToolCall(_) | Update::AgentThoughtChunk | Update::Plan => {
                Some("assistant")
            }
            Update::Usage { .. } | Update::Other => {
                Some(if frame.method.is_none() { "result" } else { "system" })
            }
        }
    }

    fn read(&mut self, port: &mut Port, frame: &Frame) {
        match (frame.method.as_deref(), &mut self.turn) {
            (Some("session/request_permission"), Some(turn)) => turn.on_permission_request(port, frame),
            _ if frame.is_request() => port.refuse(&frame.id),
            (Some("session/update"), Some(turn)) => {
                let SessionUpdate { session_id, update } = rpc::read(&frame.params);
                if session_id == port.session.0 {
                    turn.on_update(port, update);
                }
            }
            (None, Some(turn)) if frame.answers(turn.request) => {
                self.turn.take().into_iter().for_each(|turn| turn.end(port, frame))
            }
            _ => {}
        }
    }

    fn answer(&mut self, port: &mut Port, ticket: Ticket, answer: Answer) {
        let Ticket::Permission { id, call, allow, deny } = ticket else { return };
        let is_allowed = matches!(answer, Answer::Allow { .. });
        if !is_allowed {
            port.running.remove(&call);
            if let Some(it) = self.turn.as_mut().and_then(|turn| turn.calls.get_mut(&call)) {
                it.is_denied = true;
            }
        }
        let outcome = match if is_allowed { allow } else { deny } {
            Some(option) => json!({ "outcome": "selected", "optionId": option }),
            None => json!({ "outcome": "cancelled" }),
        };
        port.respond(&id, json!({ "outcome": outcome }));
    }
}

impl Turn {
    fn on_permission_request(&mut self, port: &mut Port, frame: &Frame) {
        let PermissionRequest { tool_call, options } = rpc::read(&frame.params);
        let (id, call) =
            (&tool_call.tool_call_id, self.calls.entry(tool_call.tool_call_id.clone()).or_default());
        call.merge(&tool_call);
        // Never an option that holds for later calls too, which would then pass unseen.
        let [allow, deny] = ["allow_once", "reject_once"].map(|kind| {
            options.iter().find(|option| option.kind == kind).map(|option| option.option_id.clone())
        });
        let ticket = Ticket::Permission { id: frame.id.clone(), call: id.clone(), allow, deny };
        // OpenCode may ask to read before it has said what.
        if call.first_title == "read" && call.paths.is_empty() && call.input.is_null() {
            call.deferred = Some(ticket);
        } else {
            call.ask(id, port, ticket);
        }
    }

    fn on_update(&mut self, port: &mut Port, update: Update) {
        match update {
            Update::AgentMessageChunk { content } => {
                let text = content.text.unwrap_or_default();
                self.message += &text;
                port.outputs.push_back(Output::Delta(text));
            }
            Update::ToolCall(call) => {
                self.end_message(port);
                self.on_tool_call(port, &call);
            }
            Update::MoreOfToolCall(call) if self.calls.contains_key(&call.tool_call_id) => {
                self.on_tool_call(port, &call)
            }
            Update::Usage { cost: Some(cost) } if cost.currency == "USD" => {
                self.dollars = cost.amount.map(Usd::from)
            }
            _ => {}
        }
    }

    fn on_tool_call(&mut self, port: &mut Port, update: &ToolCall) {
        let id = &update.tool_call_id;
        let call = self.calls.entry(id.clone()).or_default();
        call.merge(update);
        if let Some(ticket) = call.deferred.take() {
            call.ask(id, port, ticket);
        }
        match update.status.as_str() {
            "completed" | "failed" => {
                self.calls.remove(id).into_iter().for_each(|call| call.end(id, port, update))
            }
            "in_progress" if !call.is_denied => drop(port.running.insert(id.clone())),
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

    fn end(mut self, port: &mut Port, frame: &Frame) {
        let last_message = self.end_message(port);
        let unfinished =
            std::mem::take(&mut self.calls).into_iter().filter(|(_, known)| known.asked_at.is_some());
        for (id, known) in unfinished {
            known.end(&id, port, &ToolCall::default());
        }
        let PromptResult { stop_reason, usage } = rpc::read(&frame.result);
        self.report_spend(port, usage);
        let outcome = match (&frame.error, stop_reason.as_str()) {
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

    fn report_spend(&self, port: &mut Port, usage: Option<TokenCounts>) {
        let tokens = usage.as_ref().map_or_else(Tokens::default, |usage| Tokens {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: usage.cached_read_tokens,
            cache_write: usage.cached_write_tokens,
        });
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
            None if port.options.settings.driver.has(Capability::Tokens) && usage.is_some() => {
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
