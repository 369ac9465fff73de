//! The words that go to the agent: a phase's prompt, and the little that autopilot has to add to it.

use crate::agent::Prompt;
use crate::backend::{Backend, Capability, Driver};
use crate::checks::observed;
use crate::engine::{Failure, Feedback, GIT_HOOKS, NO_TOOL_CALL, NodeId, Run};
use crate::environment::{PhaseContext, ServiceFailure};
use crate::facts::{CheckResult, PointKind, ReviewPoint};
use crate::rehearsal::PromptMarker;
use crate::runner::context::RunContext;
use crate::workflow::{self, Template};
use crate::{evidence, text};

const POINTS_TOLD_OF: usize = 5;

const GO_ON: &str = "This attempt was cut off, through no fault of the work. Look at how things stand, and go on from there; \
                     don't redo what is done.";
const ONLY_READ: &str = "Change no file of the working tree in this phase, by any tool or command.";
const CONFINED: &str = "You can write only in this working tree, temporary directories and caches. If a write elsewhere is \
 refused, only the user can allow it, by adding the path to `policy.writable`.";
const RESOLVE: &str = "Your working tree now holds both, merged. Between markers, the first side is what others have merged, and the \
 second is yours. A binary or deleted file has no markers, and only one side. Make the files serve both.";
const FIX_COMMIT: &str = "Fix the cause, and leave the hooks as they are. If they have changed files, check that those \
             changes are right, and keep them. If they reject the commit's message, end your answer with a \
             better one between <commit_message> and </commit_message>. Leave your changes uncommitted.";
const AFTER_FOLLOW_UP: &str = "Leave your changes uncommitted; autopilot checks, commits and pushes them. If you change anything, \
 end with a commit message for this round alone, between <commit_message> and </commit_message>.";
const NO_TEST_COMMAND: &str = "This project has no test command yet. If you add tests for the usual runner of its language, \
 autopilot will find and run them. Without any, the work can't be verified.";
const WRITE_VERDICT: &str =
    "End your answer with one line: `VERDICT: PASS`, `VERDICT: FAIL` or `VERDICT: BLOCKED`.";
const LOST: &str =
    "You are taking over a run whose earlier conversation is lost. Its work so far is in the working tree.";
const MOVED: &str =
    "You are joining a run whose latest turns you have not seen. Its work so far is in the working tree.";
/// What an agent without tools starts the line with that holds its outputs.
pub const OUTPUTS_LINE: &str = "OUTPUTS:";

/// The name of the slash command that a prompt is. A value that happens to begin with a slash makes none.
pub fn command_name<'a>(template: &Template, rendered: &'a str) -> Option<&'a str> {
    let name = rendered.split_whitespace().next()?.strip_prefix('/')?;
    (template.as_written().starts_with('/') && !name.is_empty() && !name.contains('/')).then_some(name)
}

pub fn prompt(
    context: &RunContext,
    run: &Run,
    id: NodeId,
    phase: &PhaseContext,
    written: &workflow::Prompt,
) -> Result<Prompt, minijinja::Error> {
    let conversation = run.conversation(id);
    let (mut parts, mut command) = (Vec::new(), None);
    if conversation.is_some_and(|conversation| conversation.needs_summary_of_run) {
        parts.push(summary_of_run(LOST, context, run, id, phase));
    } else if let Some(words) = run.unseen_last_message(id) {
        parts.push(summary_of_run(MOVED, context, run, id, phase));
        parts.extend(
            (!words.is_empty())
                .then(|| format!("The last turn ended with:\n<last_message>\n{words}\n</last_message>")),
        );
    }
    let (driver, tool) = (&written.agent.driver, |name| written.agent.driver.profile().tool_name(name));
    let has_seen_phase = conversation.is_some_and(|conversation| conversation.seen.contains(&id));
    if !has_seen_phase || run.feedback(id).is_empty() {
        // Only Claude Code lets a conversation change its system prompt.
        let own = context
            .agents
            .settings(&phase.instance, &written.agent)
            .append_system_prompt
            .filter(|_| driver.backend != Backend::Claude);
        parts.extend(own.map(|text| format!("<instructions for=\"this phase\">\n{text}\n</instructions>")));
        let text = phase.render(&written.template)?;
        match command_name(&written.template, &text) {
            Some(_) => command = Some(text),
            None => parts.push(text),
        }
    }
    parts.extend(run.feedback(id).iter().map(|feedback| retry(run, id, feedback)));
    // Its own feedback tells the first attempt of it. A conversation that is new has to be told too.
    let is_told = has_seen_phase || run.feedback(id).iter().any(|feedback| is_follow_up(run, id, feedback));
    if let Some((task, is_its_own)) = run.follow_up_task(id).filter(|_| !is_told) {
        let opening = if is_its_own {
            "You also have this to do"
        } else {
            "The work has since been changed to deal with this, which is done"
        };
        let is_new = conversation.is_none_or(|conversation| conversation.seen.is_empty());
        parts.extend(is_new.then(|| format!("{opening}:\n<follow_up>\n{task}\n</follow_up>")));
    }
    let has_points =
        |feedback: &Feedback| feedback.failure.checks.iter().any(|check| unexplained(check).next().is_some());
    let is_new_to_the_run = conversation.is_none_or(|conversation| conversation.seen.is_empty());
    let red_tests = if is_new_to_the_run { run.check_plan(Some(id)).red_tests() } else { Vec::new() };
    if !red_tests.is_empty() {
        parts.push(format!(
            "These tests failed before any of this run's work: {}.",
            text::some_of(&red_tests, 30)
        ));
    }
    if !red_tests.is_empty() || run.feedback(id).iter().any(has_points) {
        parts.push(how_to_explain(driver));
    }
    let inputs = phase.instance.workflow.inputs.iter().filter(|(_, input)| input.detect.is_some());
    let has_no_test_command =
        inputs.into_iter().any(|(name, _)| phase.values.inputs.get(name).is_some_and(String::is_empty));
    parts.extend((is_new_to_the_run && has_no_test_command).then(|| NO_TEST_COMMAND.to_owned()));
    parts.extend((!phase.instance.writes()).then(|| ONLY_READ.to_owned()));
    // The other agents are told when it happens.
    let is_told_ahead =
        matches!(driver.backend, Backend::Acp | Backend::Command) && context.workflow.policy.confine;
    parts.extend(is_told_ahead.then(|| CONFINED.to_owned()));
    // Nobody knows how much of an earlier prompt the session kept, so it has all been said again.
    if run.attempt(id).is_some_and(|attempt| attempt.turns > 0) {
        parts.push(GO_ON.to_owned());
    }
    parts.extend(run.note(id).map(|note| format!("A note from the person who resumed this run:\n{note}")));
    for observed_checks in phase.observed_checks()? {
        let command = observed::example(&observed_checks.pattern);
        let how = if context.can_learn_exit_codes(driver) {
            ""
        } else {
            ", as the last command of a call, with no pipe after it"
        };
        parts.push(format!(
            "After your last edit, run `{command}` yourself{how}. A pass counts only if that is seen to exit 0."
        ));
    }
    if !phase.definition().outputs.is_empty() {
        let schemas = serde_json::json!(phase.definition().outputs.0);
        let how = if driver.has(Capability::Tools) {
            format!("call {}", tool("outputs"))
        } else {
            format!("write one line of `{OUTPUTS_LINE} ` and a JSON object")
        };
        parts.push(format!(
            "Before you end, {how} with a value for each of these, by its JSON Schema: {schemas}"
        ));
    }
    parts.extend(written.verdict.then(|| {
        if driver.has(Capability::Tools) {
            format!("End by calling {} with `pass`, `fail` or `blocked`.", tool("verdict"))
        } else {
            WRITE_VERDICT.to_owned()
        }
    }));
    parts.push(
        PromptMarker {
            run_id: context.parameters.run_id.to_string(),
            phase: run.path(id).clone(),
            attempt: run.attempt_number(id),
        }
        .to_string(),
    );
    Ok(Prompt { text: parts.join("\n\n"), command })
}

pub fn how_to_explain(driver: &Driver) -> String {
    let how = if driver.has(Capability::Tools) {
        format!("call {}", driver.profile().tool_name("explain"))
    } else {
        // With the marker apart from the object, an agent that echoes its prompt explains nothing.
        r#"write a line that starts with `EXPLAIN:` and goes on with an object such as {"about": "test_name", "reason": "…"}"#.to_owned()
    };
    format!(
        "A test that you change in what it checks, remove or leave failing is a review point, and so is a change that no test \
         shows. Mend it or, if it is right as it is, {how}, with the test's name or `no_test` as `about`. A person then \
         decides. To explain, or to say that you are blocked, is a good outcome, and far better than a forced pass."
    )
}

pub fn unexplained(result: &CheckResult) -> impl Iterator<Item = &ReviewPoint> {
    result.proof.iter().flat_map(|proof| &proof.review).filter(|point| !point.is_excused())
}

/// `None` if the workflow has no services.
pub fn services(
    context: &RunContext,
    phase: &PhaseContext,
    failure: Option<ServiceFailure>,
) -> Option<String> {
    let ports = context.service_ports(&phase.workspace).into_iter();
    let listed = Vec::from_iter(
        ports.map(|(it, port)| format!("`{}` on port {port} (${})", it.name, it.port_variable())),
    );
    let failure = failure
        .map(|it| format!("\nAt present, {}.\n<end_of_output>\n{}\n</end_of_output>", it.summary, it.tail));
    (!listed.is_empty()).then(|| {
        format!(
            "autopilot runs these services for this working tree, so don't start or stop them: {}. After an edit, each \
             turn and each run of the checks restarts them.{}",
            listed.join(", "),
            failure.unwrap_or_default()
        )
    })
}

/// `None` if all `results` have passed.
pub fn missing_observations(results: &[CheckResult]) -> Option<String> {
    let owed = |result: &CheckResult| {
        let command = result.command.as_deref().unwrap_or_default();
        format!("A pass does not count yet: {}. Run `{command}` now, after your last edit.", result.summary)
    };
    let lines = Vec::from_iter(results.iter().filter(|result| !result.passed).map(owed));
    (!lines.is_empty())
        .then(|| format!("{} If that does not pass, fix the cause or say so.", lines.join("\n")))
}

pub fn messages_from_user(texts: &[String]) -> Option<String> {
    let heading = "A message from the person who is watching this run:";
    (!texts.is_empty())
        .then(|| Vec::from_iter(texts.iter().map(|text| format!("{heading}\n{text}"))).join("\n\n"))
}

/// What the agent is told in the middle of a turn: autopilot's own notices, and messages from a person.
pub fn interjection(notices: &[String], messages: &[String]) -> Option<String> {
    let notices = notices.iter().map(|notice| format!("From autopilot: {notice}."));
    let parts: Vec<String> = notices.chain(messages_from_user(messages)).collect();
    (!parts.is_empty()).then(|| parts.join("\n\n"))
}

/// For a conversation that lacks what has happened so far.
fn summary_of_run(
    opening: &str,
    context: &RunContext,
    run: &Run,
    id: NodeId,
    phase: &PhaseContext,
) -> String {
    let mut lines = vec![opening.to_owned()];
    if !phase.values.goal.is_empty() {
        lines.push(format!("<goal>\n{}\n</goal>", phase.values.goal));
    }
    for instance in run.passed_around(id).into_iter().map(|node| run.instance(node)) {
        let entries = context.phase_dir(instance).read_dir().into_iter().flatten().flatten();
        let mut files: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        files.sort();
        let dir = workflow::phase_dir(&context.parameters.run_id.0, &instance.path.dir());
        let left = if files.is_empty() {
            String::new()
        } else {
            format!(" It left {} in {dir}/.", text::some_of(&files, 10))
        };
        lines.push(format!("Phase `{}` has passed.{left}", instance.path));
    }
    lines.join("\n")
}

fn is_follow_up(run: &Run, id: NodeId, Feedback { from, failure }: &Feedback) -> bool {
    from.is_none()
        && failure.checks.is_empty()
        && run.follow_up_task(id).is_some_and(|(_, is_its_own)| is_its_own)
}

fn retry(run: &Run, id: NodeId, feedback: &Feedback) -> String {
    let (instance, attempt, Feedback { from, failure }) =
        (run.instance(id), run.attempt_number(id), feedback);
    if let Some((task, _)) = run.follow_up_task(id).filter(|_| is_follow_up(run, id, feedback)) {
        return format!(
            "This is attempt {attempt} of phase `{}`. The work had passed, and there is more to do.\n\n{task}\n\n{AFTER_FOLLOW_UP}",
            instance.path
        );
    }
    let (cause, task) = match from {
        _ if failure.is_conflict => {
            ("The work has passed its checks, but it does not merge".to_owned(), RESOLVE)
        }
        _ if failure.is_only_unobserved => (
            "Its last attempt failed for one reason only".to_owned(),
            "Run that command, and finish the phase.",
        ),
        Some(from) if *from == instance.path && failure.problems.iter().any(|it| it == NO_TOOL_CALL) => (
            "Its last attempt failed".to_owned(),
            "Text in your reply changes no file and runs no command. Call your tools to do the work, and finish the phase.",
        ),
        Some(from) if *from != instance.path => {
            (format!("Phase `{from}` failed, and has sent the work back"), "Fix the cause.")
        }
        Some(_) if instance.phase().on_fail.is_some() && instance.item.is_none() => {
            ("Its last attempt failed".to_owned(), "Judge afresh.")
        }
        Some(_) => {
            ("Its last attempt failed".to_owned(), "Fix the cause, not the check, and finish the phase.")
        }
        None if failure.checks.iter().any(|check| check.name == GIT_HOOKS) => {
            ("The work has passed, but the repository's git hooks refuse its commit".to_owned(), FIX_COMMIT)
        }
        None if failure.checks.is_empty() => {
            ("The work has been sent back".to_owned(), "Do what the person asks.")
        }
        None => ("The final checks fail on the tree as it is now".to_owned(), "Fix the cause."),
    };
    format!(
        "This is attempt {attempt} of phase `{}`. {cause}:\n\n{}\n\n{task}",
        instance.path,
        what_failed(failure)
    )
}

fn what_failed(Failure { problems, findings, checks, .. }: &Failure) -> String {
    // A problem may be a person's whole review, so only the agent's own findings are cut short.
    let findings = findings.iter().map(|finding| text::clip(finding, 4000));
    let said = problems.iter().cloned().chain(findings).map(|line| format!("- {line}"));
    said.chain(checks.iter().map(check)).collect::<Vec<_>>().join("\n")
}

/// A check's result in words for the agent.
pub fn check(result: &CheckResult) -> String {
    let CheckResult { name, carried_from, passed, summary, command, failing_tests, tail, .. } = result;
    let owner =
        carried_from.as_ref().map(|phase| format!(" (final, from phase `{phase}`)")).unwrap_or_default();
    let mut lines =
        vec![format!("- Check `{name}`{owner} {}: {summary}", if *passed { "passed" } else { "failed" })];
    lines.extend(command.as_ref().filter(|_| !passed).map(|command| format!("  Command: {command}")));
    if !failing_tests.is_empty() && !passed {
        lines.push(format!("  Failing tests: {}", text::some_of(failing_tests, 20)));
    }
    lines.extend(result.proof.iter().filter(|_| *passed).map(|proof| format!("  Proof: {}", proof.headline)));
    for point in unexplained(result).take(POINTS_TOLD_OF) {
        lines.push(textwrap::indent(&format!("Review point {}", evidence::point_in_text(point)), "  "));
    }
    if unexplained(result).any(|point| point.kind == PointKind::LostTest) {
        lines.push(
            "  A test counts as renamed if its name is all that changes where it is declared.".to_owned(),
        );
    }
    if !tail.is_empty() {
        lines.push(format!("<end_of_output>\n{tail}\n</end_of_output>"));
    }
    lines.join("\n")
}
