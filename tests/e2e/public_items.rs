//! Each public Rust item, used as a program written against a release may use it. A break fails to compile.

use std::fmt::{Debug, Display};
use std::path::PathBuf;

use autopilot::serde_json::Value;
use autopilot::{
    Autopilot, CheckOutcome, Decision, Error, ErrorKind, Event, Finding, Gate, GateOptions, GateReason,
    Outcome, ResumeOptions, Run, RunOptions, Session, Severity, Status, Task, Tokens, ToolCall, ToolOutcome,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

macro_rules! fields {
    ($type:ty { $($name:ident: $kind:ty),* $(,)? }) => {
        const _: fn($type) = |it| { $(let _: $kind = it.$name;)* };
    };
}

macro_rules! are {
    ($($type:ty),+: $($bounds:tt)+) => {
        const _: () = {
            const fn holds<T: $($bounds)+>() {}
            $(holds::<$type>();)+
        };
    };
}

type Done<T> = Result<T, Error>;

const _: fn() = autopilot::init;
const _: fn(PathBuf) -> Autopilot = |dir| {
    let autopilot = Autopilot::at(".").agent_root(dir).agent_root("agents");
    autopilot
        .tool("name", "description", Value::Null, |_: Value| Err::<String, String>(String::new()))
        .before_tool(|_: &ToolCall| Decision::Allow)
        .after_tool(|_: &ToolCall, _: &ToolOutcome| {})
        .permission(|_: &ToolCall| Decision::Deny(String::new()))
};
const _: fn(&Autopilot, Task) -> Done<Outcome> = Autopilot::ask;
const _: fn(&Autopilot, String) -> Done<Run> = Autopilot::start;
const _: fn(&Autopilot, Vec<Task>, usize) -> Vec<Done<Outcome>> = Autopilot::ask_all;
const _: fn(&Autopilot) -> Session = Autopilot::session;
const _: fn(&Autopilot, &str) -> Session = Autopilot::resume_session;
const _: fn(&Autopilot, RunOptions) -> Done<Run> = Autopilot::run;
const _: fn(&Autopilot, &str, ResumeOptions) -> Done<Run> = Autopilot::resume;
const _: fn(&Autopilot, &str) -> Done<Value> = Autopilot::report;
const _: fn(&Autopilot, GateOptions) -> Done<Gate> = Autopilot::gate;
const _: fn(&mut Session, Task) -> Done<Outcome> = Session::ask;
const _: fn(&mut Session, Task) -> Done<Run> = Session::start;
const _: fn(&Run) -> &str = Run::id;
const _: fn(&Run) = Run::stop;
const _: fn(&Run) -> Box<dyn Fn() + Send + Sync> = |run| Box::new(run.stopper().clone());
const _: fn(Run) -> Outcome = Run::wait;
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(Tokens) -> u64 = Tokens::total;

const _: fn(&str, &[&str]) -> Task = |word, words| {
    let task = Task::new(word).agent(word).codex().acp(word).model(word).toolset(word);
    task.tools(words).skills(words).check(word).budget_usd(1.0).worktree()
};
const _: fn(&str) -> RunOptions = |word| {
    RunOptions::new().workflow(word).goal(word).set(word, word).run_id(word).budget_usd(1.0).worktree()
};
const _: fn(&str) -> ResumeOptions = |word| ResumeOptions::new().budget_usd(1.0).note(word).from_phase(word);
const _: fn(&str) -> GateOptions =
    |word| GateOptions::new().rerun().base(word).claim_change().accept().allow_rehearsal().no_confine();

const _: [ErrorKind; 3] = [ErrorKind::Usage, ErrorKind::Busy, ErrorKind::Precondition];
const _: [Severity; 5] =
    [Severity::Critical, Severity::High, Severity::Medium, Severity::Low, Severity::Info];
const _: [Status; 8] = {
    use Status::{Error, Failed, Interrupted, OverBudget, Passed, Running, Stalled, Waiting};
    [Running, Passed, Failed, Stalled, OverBudget, Waiting, Error, Interrupted]
};
const _: fn(String) -> Event = Event::Text;
const _: fn(Event) = |event| {
    if let Event::Record { seq, kind, phase, data, .. } = event {
        let _: (u64, String, Option<String>, Value) = (seq, kind, phase, data);
    }
};

fields!(Outcome {
    schema: u32,
    run_id: String,
    status: Status,
    reason: Option<String>,
    detail: Option<String>,
    verified: bool,
    summary: String,
    files_changed: Vec<String>,
    branch: Option<String>,
    session_id: Option<String>,
    agent: Option<String>,
    checks: Vec<CheckOutcome>,
    findings: Vec<Finding>,
    cautions: Vec<String>,
    tokens: Tokens,
    cost_usd: Option<f64>,
    duration_ms: u64,
});
fields!(CheckOutcome { name: String, passed: bool, exit_code: Option<i32>, summary: String });
fields!(Finding { title: String, severity: Severity, detail: String, path: Option<String>, line: Option<u32> });
fields!(Tokens { input: u64, output: u64, cache_read: u64, cache_write: u64 });
fields!(Gate { passed: bool, reasons: Vec<GateReason>, cautions: Vec<String> });
fields!(GateReason { code: String, message: String, paths: Vec<String> });
fields!(ToolCall { tool: String, input: Value, phase: String, subagent: Option<String> });
fields!(ToolOutcome { failed: bool, exit_code: Option<i32>, output: Option<String> });

are!(Autopilot: Clone + Send + Sync);
are!(Session: Send + Sync);
are!(Run: Iterator<Item = Event> + Send);
are!(Error: std::error::Error + Send + Sync);
are!(Task: From<String> + for<'a> From<&'a str>);
are!(Task, Event, Gate, GateReason, ToolCall, ToolOutcome, Decision: Clone + Debug + Send + Sync);
are!(RunOptions, ResumeOptions, GateOptions: Clone + Debug + Default + Send + Sync);
are!(Outcome, CheckOutcome, Finding, Severity, Status, Tokens: Clone + Debug + Serialize + DeserializeOwned + Send + Sync);
are!(ErrorKind, Severity, Status, Tokens: Copy + Debug + Eq);
are!(Status, Finding: Display);
are!(Severity: Default + Ord);
are!(Tokens: Default + std::ops::AddAssign);
are!(Decision: Eq);
are!(Finding: PartialEq);
