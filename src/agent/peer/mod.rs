//! An agent that speaks JSON-RPC on its stdio, and gets autopilot's tools over a [`Bridge`]: Codex, or an ACP agent.
//!
//! This is what they have in common. A [`Protocol`] knows one of them, and has no I/O: lines go in, and outputs and
//! replies come out through its [`Port`].

pub mod bridge;
pub mod rpc;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};

use self::bridge::{Bridge, Line};
use self::rpc::{Frame, RpcError};
use super::link::Link;
use super::{Answer, Options, Output, Prompt, Readiness, ToolStep, TurnOutcome, mcp};
use crate::facts::{Fault, FaultKind, SessionId, Spend, Tokens, Usage};
use crate::process::{Launch, Spawner};
use crate::text;

pub trait Protocol: Send + Sync {
    fn prompt(&mut self, port: &mut Port, text: &str);
    fn compact(&mut self, port: &mut Port);
    fn interrupt(&mut self, port: &mut Port);
    /// A notification, a request, or the answer to a request of the turn's.
    fn read(&mut self, port: &mut Port, frame: &Frame);
    fn hook(&mut self, _port: &mut Port, _input: &Value, _line: Line) {}
    fn answer(&mut self, port: &mut Port, ticket: Ticket, answer: Answer);
    /// Whether the frame is worth keeping, and as what.
    fn tag(&self, frame: &Frame) -> Option<&'static str>;
}

#[derive(Debug)]
pub enum Ticket {
    Mcp {
        id: Value,
        line: Line,
    },
    /// `call` is the tool call that it is about to allow or deny.
    Hook {
        call: Option<String>,
        line: Line,
    },
    Permission {
        id: Value,
        call: String,
        /// The ids of the options that allow and that deny just this call.
        allow: Option<Value>,
        deny: Option<Value>,
    },
    /// The agent is not waiting.
    Nobody,
}

pub struct Port {
    pub options: Options,
    pub session: SessionId,
    pub outputs: VecDeque<Output>,
    /// Tool calls that are under way, and so explain a silence.
    pub running: BTreeSet<String>,
    /// How much longer than usual it may be silent.
    pub extra_silence: Duration,
    /// The conversation's running total, once it is known.
    pub meter: Option<Usage>,
    pub model: Option<String>,
    /// Whether we have asked for the turn to end.
    pub is_stopping: bool,
    outgoing: Vec<Value>,
    requests: u64,
}

pub struct Session {
    link: Link,
    bridge: Bridge,
    protocol: Box<dyn Protocol>,
    pub port: Port,
    pub readiness: Readiness,
    heard_at: Instant,
    pub is_unused: bool,
}

impl Port {
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.outgoing
            .push(json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }));
        self.requests
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.outgoing.push(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    pub fn respond(&mut self, id: &Value, result: Value) {
        self.outgoing.push(json!({ "jsonrpc": "2.0", "id": id, "result": result }));
    }

    /// An unknown request is refused, never left waiting.
    pub fn refuse(&mut self, id: &Value) {
        let error = json!({ "code": -32601, "message": "nobody is there to answer" });
        self.outgoing.push(json!({ "jsonrpc": "2.0", "id": id, "error": error }));
    }

    pub fn tool(&mut self, step: ToolStep) {
        self.outputs.push_back(Output::Tool(step));
    }

    /// Their cost is known only if the workflow gives prices.
    pub fn priced(&self, tokens: Tokens) -> Spend {
        let cost_usd = self.options.settings.prices.map(|prices| prices.of(tokens));
        Spend { cost_usd, counted_usd: cost_usd.unwrap_or_default(), tokens }
    }
}

impl Session {
    /// Starts the agent, and has `handshake` make it ready within `limit`.
    pub async fn open(
        spawner: &Spawner,
        options: &Options,
        limit: Duration,
        protocol: Box<dyn Protocol>,
        launch: impl FnOnce(&Bridge) -> Launch,
        handshake: impl AsyncFnOnce(&mut Self) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let started = Bridge::open(options.confinement_of_process().is_some())
            .and_then(|bridge| Ok((Link::start(spawner, &launch(&bridge))?, bridge)));
        let (link, bridge) = started.map_err(|error| Fault::not_started(&error))?;
        let port = Port {
            options: options.clone(),
            session: SessionId(String::new()),
            outputs: VecDeque::new(),
            running: BTreeSet::new(),
            extra_silence: Duration::ZERO,
            meter: None,
            model: None,
            is_stopping: false,
            outgoing: Vec::new(),
            requests: 0,
        };
        let mut session = Self {
            link,
            bridge,
            protocol,
            port,
            readiness: Readiness::default(),
            heard_at: Instant::now(),
            is_unused: false,
        };
        let late = |_| {
            died(format!(
                "the agent did not finish starting within {} (`limits.startup_timeout`)",
                text::duration(limit)
            ))
        };
        match timeout(limit, handshake(&mut session)).await.map_err(late).flatten() {
            Ok(()) => {
                // What it has replayed of an old conversation is not news.
                session.port.outputs.clear();
                Ok(session)
            }
            Err(fault) => {
                session.kill().await;
                Err(fault)
            }
        }
    }

    /// The bridge as a program and its arguments.
    pub fn bridge(&self) -> &[String] {
        &self.bridge.command
    }

    /// A request outside a turn. The inner error is the agent's own.
    pub async fn ask<T: DeserializeOwned + Default>(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<Result<T, RpcError>, Fault> {
        let request = self.port.request(method, params);
        loop {
            if let Some(frame) = self.step().await?.filter(|frame| frame.answers(request)) {
                return Ok(frame.error.map_or_else(|| Ok(rpc::read(&frame.result)), Err));
            }
        }
    }

    /// The same, for a request that it can't do without.
    pub async fn require<T: DeserializeOwned + Default>(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<T, Fault> {
        self.ask(method, params)
            .await?
            .map_err(|error| died(format!("the agent refused `{method}`: {}", error.words())))
    }

    /// Takes the id that the agent has given its conversation.
    pub fn adopt(&mut self, id: &str) -> Result<(), Fault> {
        let sound = SessionId::try_from(id.to_owned());
        self.port.session =
            sound.map_err(|_| died(format!("the agent's session id {id:?} is not a plain name")))?;
        Ok(())
    }

    fn flush(&mut self) {
        for message in self.port.outgoing.drain(..) {
            self.link.send(&message);
        }
    }

    /// Takes in one line, and gives it back if it is the agent's own. Cancel-safe.
    async fn step(&mut self) -> Result<Option<Frame>, Fault> {
        self.flush();
        // Its own lines first: it writes what a call has done or cost before it starts the hook that follows.
        let line = tokio::select! {
            biased;
            line = self.link.receive() => line,
            Some((message, line)) = self.bridge.incoming.recv() => {
                self.heard_at = Instant::now();
                self.on_bridge(&message, line);
                return Ok(None);
            }
        };
        let Some(line) = line else { return Err(died(format!("the agent {}", self.link.kill().await))) };
        let json = super::parse(&line);
        let frame: Frame = rpc::read(&json);
        self.heard_at = Instant::now();
        let tag = if json.is_object() { self.protocol.tag(&frame) } else { Some("other") };
        self.port.outputs.extend(tag.map(|tag| Output::Message { tag, line }));
        self.protocol.read(&mut self.port, &frame);
        self.flush();
        Ok(Some(frame))
    }

    fn on_bridge(&mut self, message: &Value, line: Line) {
        match (message["method"].as_str(), &message["id"]) {
            (None, _) => self.protocol.hook(&mut self.port, message, line),
            (Some(_), Value::Null) => {}
            (Some("tools/call"), id) => {
                let (name, arguments) = mcp::call(message);
                self.port.running.insert(format!("mcp {id}"));
                let ticket = super::Ticket::Peer(Ticket::Mcp { id: id.clone(), line });
                self.port.tool(ToolStep::Called { ticket, name, arguments });
            }
            (Some(_), _) => drop(line.send(mcp::reply(message, mcp::SERVER, &self.port.options.tools))),
        }
    }

    pub fn id(&self) -> &SessionId {
        &self.port.session
    }

    pub fn is_unused(&self) -> bool {
        self.is_unused
    }

    pub fn options(&self) -> &Options {
        &self.port.options
    }

    fn begin_turn(&mut self) {
        (self.heard_at, self.is_unused, self.port.is_stopping) = (Instant::now(), false, false);
        self.port.running.clear();
        self.port.extra_silence = Duration::ZERO;
    }

    pub fn prompt(&mut self, _: &str, prompt: &Prompt) {
        self.begin_turn();
        self.protocol.prompt(&mut self.port, &prompt.text);
        self.flush();
    }

    pub fn compact(&mut self) {
        self.begin_turn();
        self.protocol.compact(&mut self.port);
        self.flush();
    }

    pub async fn next(&mut self, time_limit: Duration) -> Output {
        loop {
            if let Some(output) = self.port.outputs.pop_front() {
                return output;
            }
            let time_limit = time_limit + self.port.extra_silence;
            let (deadline, is_idle) = (self.heard_at + time_limit, self.port.running.is_empty());
            let fault = tokio::select! {
                biased;
                stepped = self.step() => match stepped {
                    Ok(_) => continue,
                    Err(fault) => fault,
                },
                () = sleep_until(deadline), if is_idle => {
                    Fault::silence(time_limit)
                }
            };
            return Output::Ended(TurnOutcome::Faulted(fault));
        }
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Answer) {
        match ticket {
            Ticket::Mcp { id, line } => {
                self.port.running.remove(&format!("mcp {id}"));
                drop(line.send(mcp::tool_result(&id, answer)));
            }
            Ticket::Nobody => {}
            ticket => self.protocol.answer(&mut self.port, ticket, answer),
        }
        self.heard_at = Instant::now();
        self.flush();
    }

    pub fn interrupt(&mut self) {
        self.port.is_stopping = true;
        self.protocol.interrupt(&mut self.port);
        self.flush();
    }

    pub async fn close(self) {
        self.link.close().await;
    }

    pub async fn kill(mut self) {
        self.link.kill().await;
    }
}

pub fn died(detail: String) -> Fault {
    Fault::new(FaultKind::Died, detail)
}

/// Fills in `${NAME}` from the environment, as Claude Code does by itself.
pub fn expanded(text: &str) -> String {
    let value = |found: &regex::Captures<'_>| std::env::var(&found[1]).unwrap_or_default();
    pattern!(r"\$\{(\w+)\}").replace_all(text, value).into_owned()
}

pub fn all_expanded(values: &BTreeMap<String, String>) -> BTreeMap<&String, String> {
    values.iter().map(|(name, value)| (name, expanded(value))).collect()
}

/// The class of a failure of the model's API, by its HTTP status.
pub fn fault_of_status(status: Option<u64>) -> FaultKind {
    match status {
        Some(401 | 403) => FaultKind::Authentication,
        Some(402) => FaultKind::NoCredit,
        Some(404) => FaultKind::UnknownModel,
        Some(408 | 409 | 429) => FaultKind::Unavailable,
        Some(400..500) => FaultKind::Refused,
        _ => FaultKind::Unavailable,
    }
}
