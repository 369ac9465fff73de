//! OTLP traces: a fold over the records of one sitting of a run. No failure here changes the run.
//!
//! Spans carry names, numbers and outcomes. What people and agents wrote goes in only if that is asked for.

use std::collections::BTreeMap;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::engine::{
    AttemptEvent, CommandEvent, Event, PhaseEvent, Record, RunEvent, SpendEvent, ToolEvent, TurnEvent,
};
use crate::evidence::Report;
use crate::facts::{NodePath, Usage};

/// In the order in which spans have to end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Tool(NodePath, String),
    Attempt(NodePath),
    Phase(NodePath),
    Run,
}

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    open: BTreeMap<Key, Context>,
    /// What each attempt has spent in this sitting, so that a viewer's sums over spans count it once.
    spent: BTreeMap<NodePath, Usage>,
    has_content: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is(name: &str, value: &str) -> bool {
    variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value))
}

impl Traces {
    pub fn from_environment() -> Option<Self> {
        let endpoints = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];
        let is_wanted =
            endpoints.iter().any(|name| variable(name).is_some()) || is("OTEL_TRACES_EXPORTER", "otlp");
        if !is_wanted || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return None;
        }
        let protocol =
            variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
        if let Some(other) = protocol.filter(|it| !it.eq_ignore_ascii_case("http/protobuf")) {
            tracing::warn!("traces are sent as http/protobuf, and not as {other}");
        }
        #[expect(deprecated, reason = "the provider with post-quantum key exchange takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
        let exporter = exporter.inspect_err(|error| tracing::warn!("no traces are sent: {error}")).ok()?;
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
        let name = (!is_named).then(|| KeyValue::new("service.name", "autopilot"));
        let resource = Resource::builder().with_attributes(name).build();
        let provider =
            SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
        Some(Self {
            tracer: provider.tracer("autopilot"),
            provider,
            open: BTreeMap::new(),
            spent: BTreeMap::new(),
            has_content: is("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"),
        })
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn add(&mut self, Record { at, scope, event, .. }: &Record, report: &Report) {
        let at = SystemTime::from(*at);
        self.span(&Key::Run, at, report);
        if let Event::Run(RunEvent::Assigned { worker: None }) = event {
            self.end_all(at, None);
        } else if let Event::Run(RunEvent::Ended { ending, verified, .. }) = event {
            self.set(
                &Key::Run,
                [
                    KeyValue::new("autopilot.status", report.status.to_string()),
                    KeyValue::new("autopilot.verified", *verified),
                    KeyValue::new("autopilot.total_tokens", number(report.spend.tokens.total())),
                ],
            );
            self.set(
                &Key::Run,
                report.spend.cost_usd.map(|it| KeyValue::new("autopilot.total_cost_usd", f64::from(it))),
            );
            self.end_all(at, ending.reason.map(|reason| reason.to_string()));
        }
        let Some(node) = &scope.node else { return };
        let (attempt, tool) = (Key::Attempt(node.clone()), |id: &String| Key::Tool(node.clone(), id.clone()));
        match event {
            Event::Attempt(AttemptEvent::Started { .. }) | Event::Command(CommandEvent::Started) => {
                drop(self.span(&attempt, at, report))
            }
            Event::Turn(TurnEvent::Started { prompt, .. }) => {
                self.span(&attempt, at, report);
                self.set(&attempt, [KeyValue::new("gen_ai.operation.name", "invoke_agent")]);
                self.set(
                    &attempt,
                    scope.session.as_ref().map(|id| KeyValue::new("gen_ai.conversation.id", id.0.clone())),
                );
                self.content(&attempt, "gen_ai.prompt", prompt);
            }
            Event::Turn(TurnEvent::Ended(end)) => {
                self.content(&attempt, "gen_ai.completion", &end.last_message)
            }
            Event::Spend(SpendEvent::Spent { usage, .. }) => {
                self.span(&attempt, at, report);
                *self.spent.entry(node.clone()).or_default() += usage;
            }
            Event::Tool(ToolEvent::Started { call, detail, denial }) => {
                let key = tool(&call.tool_use_id);
                self.span(&key, at, report).span().update_name(format!("execute_tool {}", call.tool));
                self.set(&key, [KeyValue::new("gen_ai.tool.name", call.tool.clone())]);
                self.content(&key, "gen_ai.tool.call.arguments", detail);
                if denial.is_some() {
                    self.end(&key, at, Some("denied".to_owned()));
                }
            }
            Event::Tool(ToolEvent::Denied { call, .. }) => {
                self.end(&tool(&call.tool_use_id), at, Some("denied".to_owned()))
            }
            Event::Tool(ToolEvent::Ended { call, failed, exit_code, .. }) => {
                let key = tool(&call.tool_use_id);
                self.set(&key, exit_code.map(|code| KeyValue::new("process.exit.code", i64::from(code))));
                self.end(&key, at, failed.then(|| "failed".to_owned()));
            }
            Event::Attempt(AttemptEvent::Ended { failure, .. }) => {
                self.span(&attempt, at, report);
                let is_own = |key: &&Key| matches!(key, Key::Tool(owner, _) if owner == node);
                for key in Vec::from_iter(self.open.keys().filter(is_own).cloned()) {
                    self.end(&key, at, Some("interrupted".to_owned()));
                }
                self.end(&attempt, at, failure.as_ref().map(|_| "failed".to_owned()));
                if failure.is_none() {
                    self.end(&Key::Phase(node.clone()), at, None);
                }
            }
            Event::Phase(PhaseEvent::Failed(ending)) => {
                self.end(&Key::Phase(node.clone()), at, ending.reason.map(|it| it.to_string()))
            }
            Event::Phase(
                PhaseEvent::AlreadyPassed
                | PhaseEvent::Skipped { .. }
                | PhaseEvent::Reopened(_)
                | PhaseEvent::ItemsListed { .. }
                | PhaseEvent::ItemsSelected { .. }
                | PhaseEvent::ChildrenEnded,
            )
            | Event::Attempt(
                AttemptEvent::StepFailed(_) | AttemptEvent::OutputsGiven { .. } | AttemptEvent::Abandoned(_),
            )
            | Event::Turn(TurnEvent::Paused | TurnEvent::Reminded { .. } | TurnEvent::Faulted { .. })
            | Event::Spend(
                SpendEvent::OverageBegan { .. }
                | SpendEvent::ModelChanged { .. }
                | SpendEvent::TotalSpent { .. },
            )
            | Event::Tool(
                ToolEvent::PermissionAsked { .. }
                | ToolEvent::PermissionGiven { .. }
                | ToolEvent::Observed(_),
            )
            | Event::Command(CommandEvent::Ended(_))
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Session(_)
            | Event::Agent(_)
            | Event::Check(_)
            | Event::Notice(_) => {}
        }
    }

    /// Begins it, and those that it lies in, unless they are open. After a resume, none is.
    fn span(&mut self, key: &Key, at: SystemTime, report: &Report) -> Context {
        if let Some(open) = self.open.get(key) {
            return open.clone();
        }
        let mut attributes = vec![KeyValue::new("autopilot.run_id", report.run_id.0.clone())];
        let (name, parent) = match key {
            Key::Run => {
                let label = |(key, value): (&String, &String)| {
                    KeyValue::new(format!("autopilot.label.{key}"), value.clone())
                };
                attributes.extend(report.labels.iter().map(label));
                attributes.push(KeyValue::new("session.id", report.run_id.0.clone()));
                attributes.push(KeyValue::new("autopilot.rehearsal", report.rehearsal));
                (format!("run {}", report.workflow), None)
            }
            Key::Phase(node) => {
                let holds_it = |path: &&NodePath| {
                    node.0.strip_prefix(&path.0).is_some_and(|it| it.starts_with(['[', '/']))
                };
                let outer = report.running().map(|it| &it.name);
                let outer = outer.filter(holds_it).max_by_key(|path| path.0.len());
                attributes.push(KeyValue::new("autopilot.phase", node.0.clone()));
                (
                    format!("phase {}", node.without_items()),
                    Some(outer.map_or(Key::Run, |it| Key::Attempt(it.clone()))),
                )
            }
            Key::Attempt(node) => {
                let count = report.phase(node).map_or(0, |phase| phase.attempts);
                attributes.push(KeyValue::new("autopilot.attempt", i64::from(count)));
                (format!("attempt {}", node.without_items()), Some(Key::Phase(node.clone())))
            }
            Key::Tool(node, id) => {
                attributes.push(KeyValue::new("gen_ai.operation.name", "execute_tool"));
                attributes.push(KeyValue::new("gen_ai.tool.call.id", id.clone()));
                ("execute_tool".to_owned(), Some(Key::Attempt(node.clone())))
            }
        };
        let parent = parent.map_or_else(inherited, |parent| self.span(&parent, at, report));
        let builder = self.tracer.span_builder(name).with_start_time(at).with_attributes(attributes);
        let context = parent.with_span(builder.start_with_context(&self.tracer, &parent));
        self.open.insert(key.clone(), context.clone());
        context
    }

    fn set(&self, key: &Key, attributes: impl IntoIterator<Item = KeyValue>) {
        if let Some(open) = self.open.get(key) {
            open.span().set_attributes(attributes);
        }
    }

    fn content(&self, key: &Key, name: &'static str, text: &str) {
        self.set(key, self.has_content.then(|| KeyValue::new(name, text.to_owned())));
    }

    fn end_all(&mut self, at: SystemTime, error: Option<String>) {
        for key in &Vec::from_iter(self.open.keys().cloned()) {
            self.end(key, at, error.clone());
        }
    }

    fn end(&mut self, key: &Key, at: SystemTime, error: Option<String>) {
        if let Key::Attempt(node) = key
            && let Some(usage) = self.spent.remove(node)
        {
            self.set(key, billed(&usage));
        }
        if let Some(open) = self.open.remove(key) {
            open.span().set_status(error.map_or(Status::Ok, Status::error));
            open.span().end_with_timestamp(at);
        }
    }

    pub async fn flush(self) {
        // Shutting down would send them too, but would not say if that failed.
        let send = move || self.provider.force_flush().and(self.provider.shutdown());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(send).await {
            tracing::warn!("the traces could not all be sent: {error}");
        }
    }
}

/// A CI job's span, if it has left its `TRACEPARENT`.
fn inherited() -> Context {
    let carrier = std::collections::HashMap::<_, _>::from_iter(
        variable("TRACEPARENT").map(|it| ("traceparent".to_owned(), it)),
    );
    TraceContextPropagator::new().extract(&carrier)
}

fn number(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn billed(usage: &Usage) -> impl Iterator<Item = KeyValue> {
    let (spend, model) = (usage.total(), usage.0.iter().max_by_key(|(_, spend)| spend.tokens.total()));
    let tokens = [
        // By the convention, the input includes what was cached.
        ("gen_ai.usage.input_tokens", spend.tokens.total() - spend.tokens.output),
        ("gen_ai.usage.output_tokens", spend.tokens.output),
        ("gen_ai.usage.cache_read.input_tokens", spend.tokens.cache_read),
        ("gen_ai.usage.cache_creation.input_tokens", spend.tokens.cache_write),
    ];
    let model = model.map(|(name, _)| KeyValue::new("gen_ai.request.model", name.clone()));
    let cost = spend.cost_usd.map(|cost| KeyValue::new("gen_ai.usage.cost", f64::from(cost)));
    tokens.map(|(name, count)| KeyValue::new(name, number(count))).into_iter().chain(model).chain(cost)
}
