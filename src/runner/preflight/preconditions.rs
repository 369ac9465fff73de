//! What a workflow requires of the machine and of the checkout.

use std::time::Duration;

use super::{Diagnosis, Preflight, firsts};
use crate::environment::PhaseContext;
use crate::error::RequestError;
use crate::facts::Obstacle;
use crate::process::Launch;
use crate::runner::context::RunContext;
use crate::shell::{self, Effect};
use crate::system::Doing;
use crate::text;
use crate::workflow::Preconditions;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);

/// Where projects keep what they have installed, which git ignores.
const DEPENDENCIES: [&str; 2] = ["node_modules", ".venv"];

impl Preflight {
    pub(super) async fn preconditions(
        &mut self,
        context: &RunContext,
        phase: &PhaseContext,
    ) -> Result<(), RequestError> {
        let Preconditions { programs, variables, files, commands, .. } =
            &phase.instance.workflow.preconditions;
        let project = context.workspace.project();
        for name in programs.iter().map(String::as_str).chain(["bash"]) {
            let found = which::which_in(name, std::env::var_os("PATH"), project).is_ok();
            self.require(
                found,
                [format!("`{name}` is on PATH"), format!("`{name}` is not on PATH"), "install it".into()],
            );
        }
        for (name, _) in phase.instance.workflow.inputs.iter().filter(|(_, input)| input.detect.is_some()) {
            let line = phase.values.inputs.get(name).map_or("", String::as_str);
            if let Some(program) = missing_program(context, line).await? {
                let cause = format!("the {name} command runs `{program}`, which is not on PATH");
                self.add(Diagnosis::Obstacle(
                    Obstacle::new(cause, format!("install it, or give another: --set {name}='…'"))
                        .about_input(name),
                ));
            }
        }
        for name in variables {
            let is_set = std::env::var_os(name).is_some_and(|value| !value.is_empty());
            self.require(
                is_set,
                [format!("{name} is set"), format!("{name} is not set"), format!("set it: export {name}=…")],
            );
        }
        for path in files {
            let advice = "create it; the path is relative to the project".into();
            self.require(
                project.join(path).exists(),
                [format!("{path} is there"), format!("{path} is missing"), advice],
            );
        }
        // An input that comes from an item or from an output has no value yet.
        let is_known =
            !phase.instance.is_in_item() && !phase.values.inputs.values().any(|value| value.contains("{{"));
        let takes_input =
            |command: &str| command.contains("AUTOPILOT_INPUT_") || command.contains("AUTOPILOT_ITEM");
        for command in
            commands.iter().filter(|it| is_known || phase.instance.path.is_top_level() || !takes_input(it))
        {
            let ended = context
                .spawner
                .run(&Launch::shell(command, project).set(context.variables(&phase.values)), COMMAND_LIMIT)
                .await
                .doing("run a precondition")?;
            let how = ended.exit_code.map_or("timed out".to_owned(), |code| format!("exited {code}"));
            let said = text::tail(&context.secrets.redact(&ended.output), 3);
            let cause = format!("precondition `{command}` {how}: {}", text::one_line(&said, 400))
                .trim_end_matches([':', ' '])
                .into();
            self.require(
                ended.exit_code == Some(0),
                [format!("`{command}` succeeds"), cause, "fix what makes the command fail".into()],
            );
        }
        Ok(())
    }

    /// The programs that the final checks and the services start with.
    pub(super) async fn programs(
        &mut self,
        context: &RunContext,
        phases: &[PhaseContext],
    ) -> Result<(), RequestError> {
        let finals = phases.iter().flat_map(|phase| phase.instance.final_checks());
        let checks =
            finals.filter_map(|check| Some((format!("check `{}`", check.name), &check.as_run()?.command)));
        let services = context.workflow.services.iter().flat_map(|service| {
            [&service.run]
                .into_iter()
                .chain(&service.ready)
                .map(|line| (format!("service `{}`", service.name), line))
        });
        for (owner, line) in checks.chain(services) {
            if let Some(program) = missing_program(context, line).await? {
                let cause = format!("{owner} runs `{program}`, which is not on PATH");
                self.add(Diagnosis::Obstacle(Obstacle::new(cause, "install it, or change that command")));
            }
        }
        Ok(())
    }

    pub(super) async fn at_the_start(&mut self, context: &RunContext, phase_contexts: &[PhaseContext]) {
        if firsts(phase_contexts).any(|phase| phase.instance.workflow.preconditions.clean_tree) {
            let paths = context.workspace.uncommitted().await.unwrap_or_else(|error| vec![error.to_string()]);
            let cause = format!(
                "the workflow needs a clean tree, and these are not committed: {}",
                text::some_of(&paths, 10)
            );
            self.require(
                paths.is_empty(),
                ["the tree is clean".into(), cause, "commit them, or: git stash -u".into()],
            );
        }
        for (name, value) in &context.parameters.inputs {
            if context.secrets.appear_in(value) {
                let advice =
                    "keep the secret in an environment variable, and name that variable in the input";
                self.add(Diagnosis::Obstacle(
                    Obstacle::new(
                        format!("input `{name}` holds a secret, which would be stored with the run: {value}"),
                        advice,
                    )
                    .about_input(name),
                ));
            }
        }
    }
}

/// The first program that `line` is sure to need, if it is not installed. A path may be something that the run is to make,
/// and what comes after any real work may have been installed by it. Those show when the checks first run.
async fn missing_program(context: &RunContext, line: &str) -> Result<Option<String>, RequestError> {
    let may_do_without =
        pattern!(r"\|\||\(\)|PATH|\b(?:if|function|source|command|type|which)\b|(?:^|[;&]) *\. ")
            .is_match(line);
    let first =
        shell::steps(line).into_iter().find(|step| step.effect() != Effect::None).filter(|_| !may_do_without);
    let program = first.and_then(|step| step.layers().pop()?.first().cloned());
    let Some(program) = program.filter(|word| pattern!(r"^\w[\w.+-]*$").is_match(word)) else {
        return Ok(None);
    };
    let project = context.workspace.project();
    if which::which(&program).is_ok() || program == "eval" {
        return Ok(None);
    }
    // It may be one of the shell's own.
    let known = context.spawner.run(&Launch::shell(&format!("type {program}"), project), COMMAND_LIMIT).await;
    Ok((known.doing("look for a program")?.exit_code != Some(0)).then_some(program))
}

/// A warning, if there will be a worktree that lacks the project's dependencies.
pub fn missing_setup(context: &RunContext, phase_contexts: &[PhaseContext]) -> Option<String> {
    let (workspace, checkout) = (&context.workspace, context.workspace.checkout_project());
    let has_own = workspace.root() != workspace.checkout();
    let advice = if context.parameters.inputs.contains_key("setup") {
        "--set setup='…'"
    } else {
        "the workflow's `setup`"
    };
    let is_given = |phase, written: &Option<String>| {
        context.setup(phase, written.as_deref()).is_some_and(|it| !it.is_detected)
    };
    // The worktrees of phases are not there yet, so nothing says what those will have.
    let phase =
        phase_contexts.first().filter(|phase| has_own && !is_given(phase, &context.workflow.setup))?;
    let name = DEPENDENCIES
        .into_iter()
        .find(|it| checkout.join(it).exists() && !phase.workspace.project().join(it).exists())?;
    Some(format!(
        "the run's worktree has no `{name}`; if the checks or your git hooks need it, give the command that installs it \
         with {advice}"
    ))
}
