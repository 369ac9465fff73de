//! What a workflow requires of the machine and of the checkout.

use std::time::Duration;

use super::{Diagnosis, Preflight, firsts};
use crate::environment::PhaseContext;
use crate::error::RequestError;
use crate::facts::Obstacle;
use crate::process::Launch;
use crate::runner::context::RunContext;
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
            // A path, or a later command of the line, may be something that the run is to make.
            let first = phase
                .values
                .inputs
                .get(name)
                .and_then(|line| shlex::split(line)?.into_iter().find(|word| word != "!"));
            if let Some(program) = first.filter(|word| crate::facts::is_name(word)) {
                let known = context
                    .spawner
                    .run(&Launch::shell(&format!("type {program}"), project), COMMAND_LIMIT)
                    .await
                    .doing("run a precondition")?;
                if known.exit_code != Some(0) {
                    let cause = format!("the {name} command starts with `{program}`, which is not on PATH");
                    self.add(Diagnosis::Obstacle(Obstacle::new(
                        cause,
                        format!("install it, or give another: --set {name}='…'"),
                    )));
                }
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
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    format!("input `{name}` holds a secret, which would be stored with the run: {value}"),
                    advice,
                )));
            }
        }
    }
}

/// A warning, if there will be a worktree that lacks the project's dependencies.
pub async fn missing_setup(context: &RunContext, phase_contexts: &[PhaseContext]) -> Option<String> {
    let has_own = context.workspace.root() != context.workspace.checkout();
    let own = phase_contexts.first().filter(|_| has_own).map(|phase| (phase, &context.workflow.setup));
    let writers =
        phase_contexts.iter().filter(|phase| phase.instance.has_worktree() && phase.instance.writes());
    let mut all = own.into_iter().chain(writers.map(|phase| (phase, &phase.definition().setup)));
    let (_, written) = all.find(|(phase, command)| context.setup(phase, command).is_none())?;
    let advice = if written.is_some() && context.parameters.inputs.contains_key("setup") {
        "--set setup='…'"
    } else {
        "the workflow's `setup`"
    };
    for name in DEPENDENCIES.into_iter().filter(|it| context.workspace.checkout_project().join(it).exists()) {
        if !context.workspace.is_tracked(&context.workspace.project().join(name)).await.ok()? {
            return Some(format!(
                "a worktree starts without `{name}`; if the checks or your git hooks need it, give the command \
             that installs it with {advice}"
            ));
        }
    }
    None
}
