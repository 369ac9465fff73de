//! The words that go to the agent: a phase's prompt, and the little that autopilot has to add to it.

use super::setting::Setting;
use crate::agent::Prompt;
use crate::checks::observed;
use crate::engine::{Failure, Feedback, Run};
use crate::facts::CheckResult;
use crate::rehearsal::Cue;
use crate::text;
use crate::workflow::{self, PhaseId, Template};

const GO_ON: &str = "This attempt was cut off, through no fault of the work. Look at how things stand, and go on from there; \
                     don't redo what is done.";
const GIVE_VERDICT: &str = "End by calling mcp__autopilot__verdict with `pass`, `fail` or `blocked`.";

/// The name of the slash command that a prompt is. A value that happens to begin with a slash makes none.
pub fn command_name<'a>(template: &Template, rendered: &'a str) -> Option<&'a str> {
    let name = rendered.split_whitespace().next()?.strip_prefix('/')?;
    (template.as_written().starts_with('/') && !name.is_empty() && !name.contains('/')).then_some(name)
}

pub fn prompt(
    setting: &Setting,
    run: &Run,
    id: PhaseId,
    written: &workflow::Prompt,
) -> Result<Prompt, minijinja::Error> {
    let phase = &setting.workflow.phases[id];
    let conversation = run.conversation(id);
    let (mut parts, mut command) = (Vec::new(), None);
    if conversation.is_some_and(|conversation| conversation.needs_briefing) {
        parts.push(briefing(setting, run));
    }
    let has_seen_phase = conversation.is_some_and(|conversation| conversation.seen.contains(&id));
    if !has_seen_phase || run.feedback(id).is_none() {
        let text = setting.render(&written.template, phase)?;
        match command_name(&written.template, &text) {
            Some(_) => command = Some(text),
            None => parts.push(text),
        }
    }
    parts.extend(run.feedback(id).map(|feedback| retry(setting, run, id, feedback)));
    // Nobody knows how much of an earlier prompt the session kept, so it has all been said again.
    if run.attempt(id).is_some_and(|attempt| attempt.turns > 0) {
        parts.push(GO_ON.to_owned());
    }
    parts.extend(run.note().map(|note| format!("A note from the person who resumed this run:\n{note}")));
    for watched in setting.watched(phase)? {
        let command = observed::example(&watched.pattern);
        parts.push(format!(
            "After your last edit, run `{command}` yourself, in a call of its own with no pipe or redirection. A pass \
             counts only if that is seen to exit 0."
        ));
    }
    parts.extend(written.verdict.then(|| GIVE_VERDICT.to_owned()));
    parts.push(
        Cue {
            run_id: setting.order.run_id.to_string(),
            phase: phase.name.clone(),
            attempt: run.attempt_number(id),
        }
        .to_string(),
    );
    Ok(Prompt { text: parts.join("\n\n"), command })
}

/// For a new session that takes over from one that was lost.
fn briefing(setting: &Setting, run: &Run) -> String {
    let mut lines = vec!["You are taking over a run whose earlier conversation is lost. Its work so far is in the working tree.".to_owned()];
    if !setting.order.goal.is_empty() {
        lines.push(format!("<goal>\n{}\n</goal>", setting.order.goal));
    }
    for (id, _) in run.passed() {
        let phase = &setting.workflow.phases[id];
        let entries = setting.phase_dir(phase).read_dir().into_iter().flatten().flatten();
        let mut files: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        files.sort();
        let dir = workflow::phase_dir(&setting.order.run_id.0, &phase.name);
        let left = if files.is_empty() {
            String::new()
        } else {
            format!(" It left {} in {dir}/.", text::some_of(&files, 10))
        };
        lines.push(format!("Phase `{}` has passed.{left}", phase.name));
    }
    lines.join("\n")
}

fn retry(setting: &Setting, run: &Run, id: PhaseId, Feedback { from, failure }: &Feedback) -> String {
    let name = |phase: PhaseId| &setting.workflow.phases[phase].name;
    let (phase, attempt) = (name(id), run.attempt_number(id));
    let (cause, task) = match *from {
        Some(from) if from != id => {
            (format!("Phase `{}` failed, and has sent the work back", name(from)), "Mend the cause.")
        }
        Some(_) if setting.workflow.phases[id].on_fail.is_some() => {
            ("Its last attempt failed".to_owned(), "Judge afresh.")
        }
        Some(_) => {
            ("Its last attempt failed".to_owned(), "Mend the cause, not the check, and finish the phase.")
        }
        None => ("The final checks fail on the tree as it is now".to_owned(), "Mend the cause."),
    };
    format!("This is attempt {attempt} of phase `{phase}`. {cause}:\n\n{}\n\n{task}", what_failed(failure))
}

fn what_failed(Failure { problems, findings, checks, .. }: &Failure) -> String {
    let said = problems.iter().chain(findings).map(|line| format!("- {}", text::clip(line, 4000)));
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
    if !result.lost_tests.is_empty() {
        lines.push("  Bring them back. A test counts as renamed if its name is all that changes where it is declared.".to_owned());
    }
    if !tail.is_empty() {
        lines.push(format!("<end_of_output>\n{tail}\n</end_of_output>"));
    }
    lines.join("\n")
}
