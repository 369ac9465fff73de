//! Lays the settings of a project's autopilot.toml over a built-in workflow.

use super::syntax::{File, Limits, Policy};

/// These judge the work that is in the checkout, which a worktree would not hold.
const ABOUT_THE_CHECKOUT: [&str; 2] = ["review", "verify"];

/// The built-in workflow with the project's settings, apart from `[agent]`, which is compiled on top of its own.
///
/// Where the project's file has phases, the keys that describe that workflow stay with it.
pub(super) fn apply(project: File, mut built_in: File) -> File {
    for (name, input) in project.inputs {
        match built_in.inputs.get_mut(&name) {
            Some(own) if input.default.is_some() => (own.default, own.detect) = (input.default, input.detect),
            Some(_) => {}
            // The project's tools and agents may refer to it.
            None if input.default.is_some() || project.phase.is_empty() => {
                drop(built_in.inputs.insert(name, input))
            }
            None => {}
        }
    }
    if project.phase.is_empty() {
        let name = built_in.name.as_deref().unwrap_or_default();
        built_in.worktree |= project.worktree && !ABOUT_THE_CHECKOUT.contains(&name);
        if !ABOUT_THE_CHECKOUT.contains(&name) {
            built_in.pull_request = built_in.pull_request.or(project.pull_request);
        }
        built_in.setup = match (project.setup, built_in.setup) {
            (Some(mut first), Some(second)) if first != second => {
                *first.get_mut() = format!("(\n{first}\n) && {second}");
                Some(first)
            }
            (first, second) => first.or(second),
        };
        let (own, more) = (&mut built_in.preconditions, project.preconditions);
        own.programs.extend(more.programs);
        own.variables.extend(more.variables);
        own.files.extend(more.files);
        own.commands.extend(more.commands);
        own.clean_tree |= more.clean_tree;
        let (own, more) = (&mut built_in.host, project.host);
        own.lock_file = more.lock_file.or(own.lock_file.take());
        own.session_file = more.session_file.or(own.session_file.take());
        own.hook_log = more.hook_log.or(own.hook_log.take());
    }
    File {
        limits: limits(project.limits, built_in.limits),
        policy: policy(project.policy, built_in.policy),
        // No built-in workflow has any of these.
        notify: project.notify,
        commit: project.commit,
        evidence: project.evidence,
        agents: project.agents,
        toolsets: project.toolsets,
        tool: project.tool,
        service: project.service,
        knowledge: project.knowledge,
        github: project.github,
        codex_worker: project.codex_worker,
        agent: project.agent,
        ..built_in
    }
}

fn limits(project: Limits, built_in: Limits) -> Limits {
    Limits {
        attempts: project.attempts.or(built_in.attempts),
        stall_after: project.stall_after.or(built_in.stall_after),
        budget_usd: project.budget_usd.or(built_in.budget_usd),
        budget_tokens: project.budget_tokens.or(built_in.budget_tokens),
        timeout: project.timeout.or(built_in.timeout),
        idle_timeout: project.idle_timeout.or(built_in.idle_timeout),
        ask_timeout: project.ask_timeout.or(built_in.ask_timeout),
        startup_timeout: project.startup_timeout.or(built_in.startup_timeout),
        max_wait: project.max_wait.or(built_in.max_wait),
        overage: project.overage.or(built_in.overage),
        backoff: project.backoff.or(built_in.backoff),
        breaker_after: project.breaker_after.or(built_in.breaker_after),
        probe_after: project.probe_after.or(built_in.probe_after),
        follow_ups: project.follow_ups.or(built_in.follow_ups),
        hunk_timeout: project.hunk_timeout.or(built_in.hunk_timeout),
        concurrency: project.concurrency.or(built_in.concurrency),
    }
}

/// A built-in workflow only ever adds read-only paths and denied commands.
fn policy(mut project: Policy, built_in: Policy) -> Policy {
    project.read_only.extend(built_in.read_only);
    for command in built_in.deny_commands {
        if !project.deny_commands.contains(&command) {
            project.deny_commands.push(command);
        }
    }
    project
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::workflow::{Inputs, Source, WORKFLOW_FILE, Workflow, built_in_names};

    const SETTINGS: &str = "[inputs.test]\ndefault = 'make check'\n[agent]\nmodel = 'haiku'\n[limits]\nbudget_usd = 3\n\
                            [policy]\nread_only = ['tests']\n[notify]\ncommand = 'tell'\n";
    const PHASE: &str = "[[phase]]\nname = 'own'\nrun = 'true'\n";

    fn load(named: Option<&str>, text: &str) -> Result<Workflow, String> {
        let project = tempfile::tempdir().unwrap();
        std::fs::write(project.path().join(WORKFLOW_FILE), text).unwrap();
        Workflow::compile(Source::find(named, project.path(), Path::new(""))?)
            .map_err(|faults| faults.to_string())
    }

    #[test]
    fn each_built_in_workflow_takes_the_projects_settings() {
        for (name, phases) in built_in_names().flat_map(|name| [(name, ""), (name, PHASE)]) {
            let workflow = load(Some(name), &format!("{SETTINGS}{phases}")).unwrap();
            assert_eq!(workflow.name, name);
            assert_eq!(workflow.limits.budget, Some(3.0.into()));
            assert!(workflow.policy.is_read_only(Path::new("tests/a")));
            assert_eq!(workflow.notify.command.as_deref(), Some("tell"));
            assert!(workflow.prompts().all(|prompt| prompt.agent.model.as_deref() == Some("haiku")));
            assert_eq!(workflow.inputs["test"].default_text().unwrap(), "make check");
        }
    }

    #[test]
    fn a_built_in_workflow_keeps_what_the_project_does_not_set() {
        let workflow = load(Some("shannon"), "policy.deny_commands = ['make deploy']").unwrap();
        assert_eq!(workflow.policy.deny_commands, ["make deploy", "git push *"]);
        assert!(workflow.policy.is_read_only(Path::new("archive/a")));
        assert_eq!(workflow.limits.budget, Some(20.0.into()));
        assert_eq!(workflow.prompts().next().unwrap().agent.model.as_deref(), Some("opus"));
    }

    #[test]
    fn a_file_without_phases_runs_the_default_workflow() {
        let workflow = load(None, &format!("worktree = true\n{SETTINGS}")).unwrap();
        assert_eq!((&*workflow.name, workflow.phases.len(), workflow.worktree), ("default", 6, true));
        // The project's default comes before what could be detected.
        let cargo_project = Path::new(env!("CARGO_MANIFEST_DIR"));
        assert_eq!(workflow.resolve_inputs(&Inputs::new(), cargo_project).unwrap()["test"], "make check");
    }

    #[test]
    fn the_workflows_that_judge_the_checkout_stay_in_it() {
        let has_worktree = |name| load(Some(name), "worktree = true").unwrap().worktree;
        assert_eq!(["fix-issue", "review", "verify"].map(has_worktree), [true, false, false]);
    }

    #[test]
    fn what_describes_the_projects_own_workflow_stays_with_it() {
        let own = format!("worktree = true\ninputs.ticket = {{}}\npreconditions.files = ['x']\n{PHASE}");
        let workflow = load(Some("verify"), &own).unwrap();
        assert!(
            !workflow.worktree
                && workflow.preconditions.files.is_empty()
                && !workflow.inputs.contains_key("ticket")
        );
    }

    #[test]
    fn a_fault_in_the_settings_points_into_the_projects_file() {
        for text in [
            "\n[policy]\nread_only = ['/etc']",
            "\n[agent]\nbackend = 'acp'",
            "\n[limits]\nbudget = 3",
            "\n[policy]\nwritable = ['~/a/**']",
        ] {
            let fault = load(Some("fix-issue"), text).unwrap_err();
            assert!(fault.contains("autopilot.toml:3:"), "{fault}");
        }
    }
}
