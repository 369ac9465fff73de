//! The wire, without the pipes: lines go in, and outputs and replies come out.
//!
//! It is tolerant of what it reads. An unknown line is kept, and an unknown request is refused, never left waiting.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::DateTime;
use serde_json::{Value, json};

use super::hooks::{self, Kind, Ticket};
use super::meter::{self, Meter};
use super::outcome::{BUDGET_EXHAUSTED, Turn};
use crate::agent::{self, Answer, Options, Output, Prompt, ToolResult, ToolStep, ToolUse, mcp, parse};
use crate::facts::{Action, Fault, FaultKind, SessionId, Subagent, Usage};

pub struct Protocol {
    options: Options,
    pub session: SessionId,
    pub outputs: VecDeque<Output>,
    pub outgoing: Vec<Value>,
    /// Answers to our own requests, by id.
    pub answers: BTreeMap<String, Value>,
    pub startup_fault: Option<Fault>,
    pub meter: Meter,
    requests: u64,
    turn: Option<Turn>,
    /// Tool calls that are under way, and so explain a silence.
    running: BTreeSet<String>,
    denied: BTreeSet<String>,
    /// What the model was told of each call that a hook has blocked.
    blocked_by_hooks: BTreeMap<String, String>,
    /// Whether the model has answered since the last reading of the meter was asked for.
    unread_spend: bool,
    readings: BTreeSet<String>,
    /// The ids of the responses since the last result that have had tokens to pay for, those of subagents included.
    responses: BTreeSet<String>,
    /// Whether the CLI has reached the limit that it was started with, and so fails every further prompt.
    pub is_at_its_own_limit: bool,
    /// Whether the last word on the subscription was that its use is paid for.
    is_in_overage: bool,
    /// What leads to more spending, and so waits until all spend so far has been read.
    held: Vec<Output>,
    /// Whether a response of the main conversation is on its way. A tool can start before it ends.
    streaming: bool,
    /// Calls that the model has made, and that no hook has seen yet.
    unhooked: BTreeMap<String, ToolUse>,
    /// Calls that a hook has seen, and that have no result yet. Either line may come first.
    hooked: BTreeSet<String>,
    /// How many subagents are at work. Their responses don't show in the stream as they end.
    subagents: usize,
    /// The model and the size of the last request of the main conversation.
    context: Option<(String, u64)>,
    context_is_tight: bool,
}

impl Protocol {
    pub fn new(session: SessionId, options: &Options) -> Self {
        Self {
            options: options.clone(),
            session,
            outputs: VecDeque::new(),
            outgoing: Vec::new(),
            answers: BTreeMap::new(),
            startup_fault: None,
            meter: Meter::default(),
            requests: 0,
            turn: None,
            running: BTreeSet::new(),
            denied: BTreeSet::new(),
            blocked_by_hooks: BTreeMap::new(),
            unread_spend: false,
            readings: BTreeSet::new(),
            responses: BTreeSet::new(),
            is_at_its_own_limit: false,
            is_in_overage: false,
            held: Vec::new(),
            streaming: false,
            unhooked: BTreeMap::new(),
            hooked: BTreeSet::new(),
            subagents: 0,
            context: None,
            context_is_tight: false,
        }
    }

    pub fn is_running_tool(&self) -> bool {
        !self.running.is_empty()
    }

    /// To be called when the agent is quiet, so that a kill loses no finished response of a subagent.
    pub fn tick(&mut self) {
        self.unread_spend |= self.subagents > 0;
        self.streaming = false;
        self.read_meter();
    }

    pub fn request(&mut self, request: Value) -> String {
        self.requests += 1;
        let id = format!("autopilot-{}", self.requests);
        self.outgoing.push(json!({ "type": "control_request", "request_id": id, "request": request }));
        id
    }

    pub fn prompt(&mut self, id: &str, Prompt { text, command }: &Prompt) {
        self.turn = Some(Turn { prompt_id: id.to_owned(), ..Turn::default() });
        self.running.clear();
        self.unhooked.clear();
        (self.streaming, self.subagents, self.is_in_overage) = (false, 0, false);
        self.denied.clear();
        self.answers.clear();
        // Only the last block is read as a command, so the text stays out of its arguments.
        let blocks = [text].into_iter().chain(command).filter(|block| !block.is_empty());
        let content: Value = blocks.map(|block| json!({ "type": "text", "text": block })).collect();
        self.outgoing.push(json!({
            "type": "user",
            "uuid": id,
            "message": { "role": "user", "content": content },
            "parent_tool_use_id": null,
            // Without this, `@path` in a goal or in a test's output would pull that file in.
            "client_composed": command.is_none(),
        }));
    }

    pub fn interrupt(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.stopping = true;
            self.request(json!({ "subtype": "interrupt" }));
        }
    }

    pub fn answer(&mut self, Ticket { request_id, kind }: Ticket, answer: Answer) {
        match (&kind, &answer, &mut self.turn) {
            (Kind::Before { id, .. } | Kind::Permission { id }, Answer::Deny(_), _) => {
                self.running.remove(id);
                self.denied.insert(id.clone());
            }
            (_, Answer::Halt, Some(turn)) => turn.stopping = true,
            _ => {}
        }
        self.respond(&request_id, &hooks::response(kind, answer));
    }

    fn respond(&mut self, request_id: &Value, response: &Value) {
        let response = json!({ "subtype": "success", "request_id": request_id, "response": response });
        self.outgoing.push(json!({ "type": "control_response", "response": response }));
    }

    /// Takes a line in, and says whether it was a sign of life. Nothing of a subagent's response is passed on while it is
    /// written, not even the API's pings. So the CLI's heartbeat counts, and the CLI itself ends a stream that has stalled.
    pub fn read(&mut self, line: String) -> bool {
        let frame = parse(&line);
        let kind = frame["type"].as_str().unwrap_or_default();
        match kind {
            _ if line.trim().is_empty() => return false,
            "control_request" => self.on_request(&frame),
            "control_response" => self.on_answer(&frame["response"]),
            "stream_event" => self.on_delta(&frame),
            "control_cancel_request" => return false,
            "keep_alive" => {}
            "system" if frame["subtype"].as_str().is_some_and(|it| it.starts_with("hook_")) => {
                self.on_users_hook(&frame)
            }
            _ => {
                let tag = ["assistant", "user", "system", "result"].into_iter().find(|&tag| tag == kind);
                self.outputs.push_back(Output::Message { tag: tag.unwrap_or("other"), line });
                self.on_message(kind, &frame);
            }
        }
        true
    }

    /// What a user's own hook prints is not kept, apart from its reason for ending the turn.
    fn on_users_hook(&mut self, frame: &Value) {
        let answer = parse(frame["stdout"].as_str().unwrap_or_default());
        if let Some(turn) = self.turn.as_mut().filter(|_| answer["continue"] == false) {
            let [event, reason] = [&frame["hook_event"], &answer["stopReason"]].map(Value::as_str);
            turn.stopped_by_hook = Some(format!(
                "a {} hook stopped it: {}",
                event.unwrap_or("user's"),
                reason.unwrap_or_default()
            ));
        }
    }

    fn on_request(&mut self, frame: &Value) {
        let (request, request_id) = (&frame["request"], &frame["request_id"]);
        let ticket = |kind| agent::Ticket::Claude(Ticket { request_id: request_id.clone(), kind });
        let (input, message) = (&request["input"], &request["message"]);
        let step = match (request["subtype"].as_str().unwrap_or_default(), request["callback_id"].as_str()) {
            ("hook_callback", Some(hooks::BEFORE)) => {
                let tool_use = hooks::tool_use(input, &self.options.dir);
                let id = tool_use.call.tool_use_id.clone();
                self.unhooked.remove(&id);
                self.hooked.insert(id.clone());
                let command = (tool_use.call.tool == "Bash").then(|| input["tool_input"].clone());
                // A subagent is a model at work, and can hang as any other does. It does not count as running.
                if tool_use.action == Action::Delegate {
                    self.subagents += 1;
                    self.held
                        .push(Output::Tool(ToolStep::Wanted(ticket(Kind::Before { id, command }), tool_use)));
                    return self.read_meter();
                }
                self.running.insert(id.clone());
                ToolStep::Wanted(ticket(Kind::Before { id, command }), tool_use)
            }
            ("hook_callback", Some(hooks::AFTER | hooks::AFTER_FAILURE)) => {
                let tool_use = hooks::tool_use(input, &self.options.dir);
                self.running.remove(&tool_use.call.tool_use_id);
                if tool_use.action == Action::Delegate {
                    (self.unread_spend, self.subagents) = (true, self.subagents.saturating_sub(1));
                }
                ToolStep::Ended(ticket(Kind::After), tool_use, hooks::tool_result(input).into())
            }
            ("hook_callback", Some(hooks::AFTER_BATCH)) => {
                self.unread_spend |= input.get("agent_id").is_some();
                self.streaming = false;
                let kind = if input.get("agent_id").is_some() { Kind::After } else { Kind::Batch };
                self.held.push(Output::Checkpoint(ticket(kind)));
                return self.read_meter();
            }
            ("can_use_tool", _) => {
                let tool_use = hooks::tool_use(request, &self.options.dir);
                ToolStep::NeedsPermission(
                    ticket(Kind::Permission { id: tool_use.call.tool_use_id.clone() }),
                    tool_use,
                )
            }
            ("mcp_message", _) if message["method"] == "tools/call" => {
                let (name, arguments) = mcp::call(message);
                ToolStep::Called { ticket: ticket(Kind::Mcp { id: message["id"].clone() }), name, arguments }
            }
            ("mcp_message", _) => {
                let reply = mcp::reply(
                    message,
                    request["server_name"].as_str().unwrap_or_default(),
                    &self.options.tools,
                );
                return self.respond(request_id, &json!({ "mcp_response": reply }));
            }
            _ => {
                let refusal = json!({ "subtype": "error", "request_id": request_id, "error": "nobody is there to answer" });
                return self.outgoing.push(json!({ "type": "control_response", "response": refusal }));
            }
        };
        self.outputs.push_back(Output::Tool(step));
    }

    fn on_answer(&mut self, answer: &Value) {
        let id = answer["request_id"].as_str().unwrap_or_default();
        if !self.readings.remove(id) {
            self.answers.insert(id.to_owned(), answer["response"].clone());
            return;
        }
        let is_readable = meter::is_readable(&answer["response"]);
        if is_readable {
            let usage = self.meter.read(&answer["response"]);
            self.spent(usage);
        }
        // The first response may not have been booked yet when it is asked after.
        let is_stuck = self.responses.len() > 1 && !self.meter.has_moved();
        if self.options.cap.is_some()
            && (!is_readable || is_stuck)
            && let Some(turn) = self.turn.as_mut().filter(|turn| turn.fault.is_none())
        {
            turn.fault = Some(Fault::new(FaultKind::Unmetered, meter::UNREADABLE));
            self.interrupt();
        }
        self.release_held();
    }

    fn read_meter(&mut self) {
        if std::mem::take(&mut self.unread_spend) {
            let id = self.request(meter::request());
            self.readings.insert(id);
        }
        self.release_held();
    }

    fn release_held(&mut self) {
        if self.readings.is_empty() && !self.streaming {
            self.outputs.extend(self.held.drain(..));
        }
    }

    fn spent(&mut self, usage: Usage) {
        if !usage.0.is_empty() {
            self.outputs.push_back(Output::Spent { usage, meter: Some(self.meter.total().clone()) });
        }
        let Some((model, used)) = &self.context else { return };
        let chosen = self.options.settings.auto_compact_window.map(u64::from);
        let Some(window) = self.meter.window(model).into_iter().chain(chosen).min().filter(|&size| size > 0)
        else {
            return;
        };
        let percent = used.saturating_mul(100) / window;
        if !std::mem::replace(&mut self.context_is_tight, percent >= 80) && percent >= 80 {
            self.outputs.push_back(Output::Warning(format!(
                "the context is {percent}% full ({used} of {window} tokens)"
            )));
        }
    }

    fn on_delta(&mut self, frame: &Value) {
        let event = &frame["event"];
        match (event["type"].as_str(), event["delta"]["text"].as_str()) {
            (Some("message_start"), _) => {
                self.streaming = frame["parent_tool_use_id"].is_null();
                self.outputs.push_back(Output::Responding);
            }
            (Some("message_stop"), _) => {
                (self.unread_spend, self.streaming) = (true, false);
                self.read_meter();
            }
            _ if !frame["parent_tool_use_id"].is_null() => {}
            (Some("content_block_stop"), _) => self.outputs.push_back(Output::Written),
            (_, Some(text)) => self.outputs.push_back(Output::Delta(text.to_owned())),
            _ => {}
        }
    }

    fn on_message(&mut self, kind: &str, frame: &Value) {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        if kind == "result" {
            return self.on_result(frame);
        }
        for block in frame["message"]["content"].as_array().into_iter().flatten() {
            self.on_block(block);
        }
        self.unread_spend |= kind == "assistant";
        if kind == "assistant" && frame["message"]["usage"]["output_tokens"].as_u64() > Some(0) {
            self.responses.extend(text(&frame["message"]["id"]));
        }
        let Some(turn) = &mut self.turn else { return };
        match (kind, frame["subtype"].as_str().unwrap_or_default()) {
            ("assistant", _) if frame["parent_tool_use_id"].is_null() => {
                turn.error = text(&frame["error"]);
                let last_block = frame["message"]["content"].as_array().and_then(|blocks| blocks.last());
                turn.closing_words = last_block.and_then(|block| text(&block["text"]));
                if let Some(model) = text(&frame["message"]["model"]).filter(|model| model != "<synthetic>") {
                    let sizes = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
                    let used = sizes
                        .iter()
                        .filter_map(|key| frame["message"]["usage"][key].as_u64())
                        .fold(0, u64::saturating_add);
                    (self.context, turn.last_message_id) = (Some((model, used)), text(&frame["uuid"]));
                }
            }
            ("rate_limit_event", _) => {
                let limit = &frame["rate_limit_info"];
                turn.resets_at = limit["resetsAt"].as_i64().filter(|_| limit["status"] == "rejected");
                let is_paid = limit["isUsingOverage"] == true || limit["overageInUse"] == true;
                if !std::mem::replace(&mut self.is_in_overage, is_paid) && is_paid {
                    let resets_at =
                        limit["resetsAt"].as_i64().and_then(|seconds| DateTime::from_timestamp(seconds, 0));
                    self.outputs.push_back(Output::Overage(resets_at));
                }
            }
            // A settings file can raise the number of retries, and a bad key must not be slow to fail.
            ("system", "api_retry")
                if frame["error"] == "authentication_failed" && frame["attempt"].as_u64() > Some(2) =>
            {
                let detail = format!("the API refused the credentials (HTTP {})", frame["error_status"]);
                turn.fault = Some(Fault::new(FaultKind::Authentication, detail));
                self.interrupt();
            }
            // The try that failed may have been billed.
            ("system", "api_retry") => {
                self.held.push(Output::Responding);
                (self.unread_spend, self.streaming) = (true, false);
                self.read_meter();
            }
            ("system", "compact_boundary") => {
                turn.compacted = true;
                self.outputs.push_back(Output::Compacted);
            }
            ("system", "task_started") if frame["task_type"] == "local_agent" => {
                let [id, agent, description] = ["task_id", "subagent_type", "description"]
                    .map(|key| text(&frame[key]).unwrap_or_default());
                self.outputs.push_back(Output::Delegated(Subagent { id, agent, description }));
            }
            ("system", "model_fallback" | "model_refusal_fallback") => {
                let [from, to] =
                    ["original_model", "fallback_model"].map(|key| text(&frame[key]).unwrap_or_default());
                self.outputs.push_back(Output::ModelChanged { from, to });
            }
            ("system", "init") => self.note_session(frame),
            _ => {}
        }
    }

    /// `/clear` starts a new conversation in the middle of a turn, and only that turn's result has its id.
    fn note_session(&mut self, frame: &Value) {
        if let Some(id) =
            frame["session_id"].as_str().filter(|id| *id != self.session.0 && self.turn.is_some())
        {
            self.session = SessionId(id.to_owned());
            self.outputs.push_back(Output::Moved(self.session.clone()));
        }
    }

    /// A call that the CLI itself refuses has a result, and no hook after it or none at all.
    fn on_block(&mut self, block: &Value) {
        if let Some(id) =
            block["id"].as_str().filter(|&id| block["type"] == "tool_use" && !self.hooked.contains(id))
        {
            let call = json!({ "tool_name": block["name"], "input": block["input"], "tool_use_id": id });
            self.unhooked.insert(id.to_owned(), hooks::tool_use(&call, &self.options.dir));
        } else if let Some(id) = block["tool_use_id"].as_str() {
            let said = block["content"].as_str().filter(|_| block["is_error"] == true).unwrap_or_default();
            if let Some(found) = pattern!(r"(?s)\APreToolUse:\S+ hook [\w ]+: (.*)").captures(said) {
                self.blocked_by_hooks.insert(id.to_owned(), found[1].trim().to_owned());
            }
            self.running.remove(id);
            self.hooked.remove(id);
            self.outputs.extend(
                self.unhooked
                    .remove(id)
                    .map(|it| ToolStep::Unasked(it, ToolResult { failed: true, ..ToolResult::default() }))
                    .map(Output::Tool),
            );
        }
    }

    fn on_result(&mut self, result: &Value) {
        if let Some(reason) = result["startup_failure_reason"].as_str() {
            let said = result["errors"][0].as_str().unwrap_or(reason);
            let kind = if reason.starts_with("resume_") { FaultKind::SessionGone } else { FaultKind::Died };
            self.startup_fault = Some(Fault::new(kind, said));
            return;
        }
        self.note_session(result);
        self.is_at_its_own_limit |= result["terminal_reason"] == BUDGET_EXHAUSTED;
        let usage = self.meter.finish_turn(result);
        self.responses.clear();
        self.spent(usage);
        // The CLI also lists a call that was waiting for permission when we stopped the turn.
        let is_stopping = self.turn.as_ref().is_some_and(|turn| turn.stopping);
        let denials = result["permission_denials"].as_array().into_iter().flatten().filter(|_| !is_stopping);
        let denials = denials.map(|denial| hooks::tool_use(denial, &self.options.dir));
        for denial in denials.filter(|denial| !self.denied.contains(&denial.call.tool_use_id)) {
            let reason = self.blocked_by_hooks.remove(&denial.call.tool_use_id);
            self.outputs.push_back(Output::Tool(ToolStep::Denied(denial, reason)));
        }
        self.blocked_by_hooks.clear();
        if let Some(turn) = self.turn.take_if(|turn| turn.is_ended_by(result)) {
            self.outputs.push_back(Output::Ended(turn.outcome(result)));
        }
    }
}
