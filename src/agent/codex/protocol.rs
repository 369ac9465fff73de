//! A turn of Codex's. Its hooks say what each call is, and its items how it ended; neither is complete alone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::wire::{HookInput, Item, Notification, RateLimits, TokenCounts};
use super::{calls, faults, launch};
use crate::agent::peer::bridge::Line;
use crate::agent::peer::rpc::{self, Frame};
use crate::agent::peer::{Port, Protocol, Ticket};
use crate::agent::{self, Answer, Output, Recorded, ToolResult, ToolStep, ToolUse, TurnOutcome};
use crate::confine::shell;
use crate::facts::{Action, Fault, FaultKind, Tokens, Usage};

/// The key of the thread's running total, which Codex does not split by model.
const TOTAL: &str = "thread";
/// The model can wait this long for a command that it has left running, and that passes no hook.
const LONGEST_POLL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Codex {
    turn: Option<Turn>,
    limits: RateLimits,
}

#[derive(Default)]
struct Turn {
    /// Of the request that started it, and Codex's own once that is known.
    request: u64,
    id: Option<String>,
    /// A fault that we ended it for, and that its end will therefore not show.
    fault: Option<Fault>,
    refusals: u32,
    has_called: bool,
    last_message: String,
    /// Calls that have been let through, and have had no second hook.
    open: BTreeMap<String, Open>,
    /// Hooks that are kept waiting, so that no model is asked before the interrupt has landed.
    held: Vec<Line>,
}

struct Open {
    tool_use: ToolUse,
    since: Instant,
    /// Its item, as far as it has come.
    item: Item,
}

impl Open {
    fn end(self, port: &mut Port, ticket: Ticket, output: Option<String>) {
        let Item { exit_code, aggregated_output: errors, status, .. } = self.item;
        let is_hooked = matches!(ticket, Ticket::Hook { .. });
        // A sandboxed command that fails at once has no item.
        let is_lost = !is_hooked || self.tool_use.call.tool == "Bash";
        let failed = status.map_or(is_lost, |status| status != "completed");
        let duration_ms = Some(self.since.elapsed().as_millis() as u64);
        port.running.remove(&self.tool_use.call.tool_use_id);
        port.tool(ToolStep::Ended(
            agent::Ticket::Peer(ticket),
            self.tool_use,
            ToolResult { failed, exit_code, duration_ms, output, errors }.into(),
        ));
    }
}

impl Protocol for Codex {
    fn prompt(&mut self, port: &mut Port, text: &str) {
        let params = json!({
            "threadId": port.session,
            "input": [{ "type": "text", "text": text }],
            "effort": port.options.settings.effort,
            "sandboxPolicy": launch::sandbox(&port.options),
        });
        self.turn = Some(Turn { request: port.request("turn/start", params), ..Turn::default() });
    }

    fn compact(&mut self, port: &mut Port) {
        let request = port.request("thread/compact/start", json!({ "threadId": port.session }));
        self.turn = Some(Turn { request, ..Turn::default() });
    }

    /// If the turn has no id yet, this is done again once it has.
    fn interrupt(&mut self, port: &mut Port) {
        if let Some(id) = self.turn.as_ref().and_then(|turn| turn.id.as_ref()) {
            port.request("turn/interrupt", json!({ "threadId": port.session, "turnId": id }));
        }
    }

    fn tag(&self, frame: &Frame) -> Option<&'static str> {
        match (frame.method.as_deref()?, Notification::of(frame).0) {
            (_, Notification::ItemCompleted(item)) => {
                Some(if item.kind == "userMessage" { "user" } else { "assistant" })
            }
            ("turn/completed", _) => Some("result"),
            ("error" | "warning" | "configWarning" | "turn/started" | "thread/tokenUsage/updated", _) => {
                Some("system")
            }
            _ => None,
        }
    }

    fn read(&mut self, port: &mut Port, frame: &Frame) {
        if frame.is_request() {
            return port.refuse(&frame.id);
        }
        if let Some(error) = &frame.error
            && self.turn.as_ref().is_some_and(|turn| frame.answers(turn.request))
        {
            return self.end(port, TurnOutcome::Faulted(Fault::new(FaultKind::Refused, error.words())));
        }
        let (notification, thread) = Notification::of(frame);
        // A reviewer has a thread of its own. Ours has no id yet while it is being opened.
        let is_of_another_thread =
            !port.session.0.is_empty() && thread.is_some_and(|id| id != port.session.0);
        match (notification, &mut self.turn) {
            (Notification::RateLimits(limits), _) => {
                let known = faults::paid_until(&std::mem::replace(&mut self.limits, limits));
                let new = faults::paid_until(&self.limits).filter(|&until| Some(until) != known);
                port.outputs.extend(new.map(|until| Output::Overage(Some(until))));
            }
            _ if is_of_another_thread => {}
            (Notification::TokenTotal(total), _) => read_meter(port, &total, self.turn.is_some()),
            (Notification::Other, _) | (_, None) => {}
            (Notification::TurnStarted(started), Some(turn)) => {
                turn.id = started.id;
                if port.is_stopping {
                    self.interrupt(port);
                }
            }
            (Notification::TextDelta(text), _) => port.outputs.push_back(Output::Delta(text)),
            (Notification::ItemStarted(item), Some(turn)) => turn.on_item(port, item, false),
            (Notification::ItemCompleted(item), Some(turn)) => turn.on_item(port, item, true),
            (Notification::Retrying(error), Some(turn)) => {
                let fault = faults::fault(&error, &self.limits);
                turn.refusals += u32::from(fault.kind == FaultKind::Authentication);
                // Once may be a login that is being renewed. After that, a bad key must not be slow to fail.
                if turn.refusals == 2 && turn.fault.replace(fault).is_none() {
                    self.interrupt(port);
                }
                port.outputs.push_back(Output::Responding);
            }
            (Notification::TurnCompleted(completed), Some(turn)) => {
                let outcome = match turn.fault.take() {
                    _ if completed.status == "completed" => TurnOutcome::Finished {
                        cut_short: None,
                        last_message: std::mem::take(&mut turn.last_message),
                        last_message_id: turn.id.clone(),
                    },
                    Some(fault) => TurnOutcome::Faulted(fault),
                    None if port.is_stopping => TurnOutcome::Stopped,
                    None => TurnOutcome::Faulted(faults::fault(&completed.error, &self.limits)),
                };
                self.end(port, outcome);
            }
        }
    }

    fn hook(&mut self, port: &mut Port, input: &Value, line: Line) {
        let Some(turn) = &mut self.turn else { return };
        let input: &HookInput = &rpc::read(input);
        let id = input.tool_use_id.clone();
        match input.hook_event_name.as_str() {
            launch::BEFORE => {
                let tool_use = || calls::tool_use(input, &port.options.dir);
                let (open, wanted) =
                    (Open { tool_use: tool_use(), since: Instant::now(), item: Item::default() }, tool_use());
                turn.open.insert(id.clone(), open);
                port.running.insert(id.clone());
                turn.has_called = true;
                port.tool(ToolStep::Wanted(
                    agent::Ticket::Peer(Ticket::Hook { call: Some(id), line }),
                    wanted,
                ));
            }
            launch::AFTER if let Some(open) = turn.open.remove(&id) => {
                open.end(port, Ticket::Hook { call: None, line }, input.tool_response.clone());
            }
            launch::BEFORE_REQUEST if turn.has_called => {
                // A call that has failed gets no second hook. A command may just have been left running.
                let ended = turn.open.extract_if(.., |_, open| open.tool_use.call.tool != "Bash");
                for (_, open) in ended {
                    open.end(port, Ticket::Nobody, None);
                }
                port.running.clear();
                let is_left_running =
                    turn.open.values().any(|open| open.item.status.as_deref() == Some("inProgress"));
                port.extra_silence = if is_left_running { LONGEST_POLL } else { Duration::ZERO };
                port.outputs
                    .push_back(Output::Checkpoint(agent::Ticket::Peer(Ticket::Hook { call: None, line })));
            }
            _ => drop(line.send(json!({}))),
        }
    }

    fn answer(&mut self, port: &mut Port, ticket: Ticket, answer: Answer) {
        let (Ticket::Hook { call, line }, Some(turn)) = (ticket, &mut self.turn) else { return };
        let wanted = call.as_ref().and_then(|id| turn.open.get(id)).map(|open| &open.tool_use.action);
        let (answer, confined) = match (wanted, port.options.shell_helper(), answer) {
            (
                Some(Action::Command(line)),
                Some(helper),
                allowed @ (Answer::Allow { .. } | Answer::Proceed { .. }),
            ) if helper.is_needed_for(line) => match helper.wrap(line) {
                Some(confined) => (allowed, Some(confined)),
                None => (
                    Answer::Deny("the command can't be confined, since it is not plain text".to_owned()),
                    None,
                ),
            },
            (_, _, answer) => (answer, None),
        };
        match (answer, call) {
            (Answer::Halt, _) => {
                turn.held.push(line);
                port.is_stopping = true;
                self.interrupt(port);
            }
            (Answer::Tell(text), _) => {
                let input = json!([{ "type": "text", "text": text }]);
                port.request(
                    "turn/steer",
                    json!({ "threadId": port.session, "expectedTurnId": turn.id, "input": input }),
                );
                drop(line.send(json!({})));
            }
            (Answer::Deny(reason), Some(id)) => {
                turn.open.remove(&id);
                port.running.remove(&id);
                let output = json!({ "hookEventName": launch::BEFORE, "permissionDecision": "deny", "permissionDecisionReason": reason });
                drop(line.send(json!({ "hookSpecificOutput": output })));
            }
            _ if let Some(command) = confined => {
                let output = json!({ "hookEventName": launch::BEFORE, "permissionDecision": "allow", "updatedInput": { "command": command } });
                drop(line.send(json!({ "hookSpecificOutput": output })));
            }
            _ => drop(line.send(json!({}))),
        }
    }
}

impl Codex {
    fn end(&mut self, port: &mut Port, outcome: TurnOutcome) {
        let open = self.turn.take().into_iter().flat_map(|turn| turn.open.into_values());
        for open in open {
            open.end(port, Ticket::Nobody, None);
        }
        // A command outlives its turn, even an interrupted one, and could change the tree after the checks.
        port.request("thread/backgroundTerminals/clean", json!({ "threadId": port.session }));
        port.outputs.push_back(Output::Ended(outcome));
    }
}

impl Turn {
    fn on_item(&mut self, port: &mut Port, item: Item, is_done: bool) {
        match (item.kind.as_str(), self.open.get_mut(&item.id)) {
            ("agentMessage", _) if is_done => {
                self.last_message = item.text;
                port.outputs.push_back(Output::Written);
            }
            ("contextCompaction", _) if is_done => port.outputs.push_back(Output::Compacted),
            (_, Some(open)) => {
                if is_done {
                    port.running.remove(&item.id);
                }
                open.item = item;
            }
            _ => {}
        }
    }
}

/// Outside a turn it only tells where a resumed thread stands.
fn read_meter(port: &mut Port, total: &TokenCounts, is_spent: bool) {
    let (cache_read, cache_write) = (total.cached_input_tokens, total.cache_write_input_tokens);
    let input = total.input_tokens.saturating_sub(cache_read).saturating_sub(cache_write);
    let tokens = Tokens { input, output: total.output_tokens, cache_read, cache_write };
    let total = Usage([(TOTAL.to_owned(), port.priced(tokens))].into());
    let gain = total.since(&port.meter.replace(total.clone()).unwrap_or_default()).total().tokens;
    if is_spent && gain.total() > 0 {
        let usage = Usage([(port.model.clone().unwrap_or(TOTAL.into()), port.priced(gain))].into());
        port.outputs.push_back(Output::Spent { usage, meter: Some(total) });
    }
}

/// What the model did, from a line that a journal has kept. Edits of files that exist are not among it.
pub fn recorded(line: &Value) -> Vec<Recorded> {
    let (Notification::ItemCompleted(item), _) = Notification::of(&rpc::read(line)) else {
        return Vec::new();
    };
    let called = |tool: String, input: &Value| Recorded::Called {
        within: None,
        id: item.id.clone(),
        tool,
        input: input.as_object().cloned().unwrap_or_default(),
    };
    match item.kind.as_str() {
        "agentMessage" => vec![Recorded::Said { within: None, text: item.text }],
        "commandExecution" => {
            let command = shlex::split(&item.command).and_then(|mut words| words.pop());
            let command = command.as_deref().map(shell::original_line);
            vec![Recorded::Directory(item.cwd.clone()), called("Bash".into(), &json!({ "command": command }))]
        }
        "mcpToolCall" => vec![called(format!("mcp__{}__{}", item.server, item.tool), &item.arguments)],
        _ => Vec::new(),
    }
}
