//! Whether the tools that the phases are given can work, and fit what is asked of them.

use std::collections::BTreeSet;

use crate::agent::Options;
use crate::catalog::{Agent, tools};
use crate::checks::observed;
use crate::environment::PhaseContext;
use crate::facts::{Action, Obstacle};
use crate::policy::ToolAllowlist;
use crate::runner::context::RunContext;
use crate::workflow::{GITHUB, KNOWLEDGE};

fn launches<'a>(
    context: &'a RunContext,
    phase_contexts: &'a [PhaseContext],
) -> impl Iterator<Item = (&'a PhaseContext, Options)> {
    phase_contexts
        .iter()
        .filter_map(|phase| Some((phase, context.agent_options(phase, phase.instance.prompt()?, 1))))
}

pub fn obstacles(context: &RunContext, phase_contexts: &[PhaseContext]) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for (phase, options) in launches(context, phase_contexts) {
        let has = |name: &str| options.tools.iter().any(|tool| tool.name == name);
        if has(GITHUB) && !crate::forge::is_installed() {
            obstacles.push(Obstacle::new("the `github` tool needs `gh`, which is not on PATH", "install it"));
        }
        let folders = context.knowledge_folders(&phase.instance.workflow.tool_settings);
        for (name, _) in folders.iter().filter(|(_, dir)| has(KNOWLEDGE) && !dir.exists()) {
            let advice = "create it; the path is relative to the project";
            obstacles.push(Obstacle::new(format!("knowledge folder `{name}` does not exist"), advice));
        }
        let Some(allowlist) = options
            .settings
            .tools
            .filter(|it| !it.iter().any(|tool| tool == "Agent"))
            .map(ToolAllowlist::new)
        else {
            continue;
        };
        for command in
            phase.observed_checks().into_iter().flatten().map(|it| observed::example(&it.pattern).to_owned())
        {
            if allowlist.denial("Bash", &Action::Command(command.clone())).is_some() {
                let phase = phase.instance.path.without_items();
                let cause = format!(
                    "phase `{phase}` has an `observed` check for `{command}`, but its agent is not allowed to run that command"
                );
                obstacles.push(Obstacle::new(
                    cause,
                    "add `Bash` to the agent's `tools`, or make that a `run` check",
                ));
            }
        }
    }
    obstacles
}

pub fn warnings(context: &RunContext, phase_contexts: &[PhaseContext]) -> Vec<String> {
    let (mut declared, mut given, mut warnings) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (phase, options) in launches(context, phase_contexts) {
        let tool_settings = &phase.instance.workflow.tool_settings;
        declared.extend(
            tool_settings
                .commands
                .keys()
                .map(String::as_str)
                .chain(tool_settings.knowledge.first().map(|_| KNOWLEDGE)),
        );
        let served = |entry: &str| {
            options.tools.iter().any(|tool| entry.strip_prefix(tools::SERVED) == Some(&tool.name))
        };
        warnings
            .extend(context.agents.agent(&phase.instance).and_then(|agent| surprises(agent, true, &served)));
        warnings.extend(options.subagents.iter().filter_map(|agent| surprises(agent, false, &served)));
        given.extend(options.tools.into_iter().map(|tool| tool.name));
    }
    // A task borrows the settings of a workflow whose own phases may well use them.
    let idle =
        declared.into_iter().filter(|&name| !given.contains(name) && context.workflow.source.task.is_none());
    let idle =
        idle.map(|name| format!("no phase is given the tool `{name}`; name it in `agent.extra_tools`"));
    warnings.into_iter().chain(idle).collect()
}

/// What will not go as its author may think. Of the many agents that are only on offer, little is worth a line.
fn surprises(agent: &Agent, is_lead: bool, is_served: &dyn Fn(&str) -> bool) -> Option<String> {
    let keys = agent.as_subagent.keys().chain(&agent.ignored).filter(|_| is_lead);
    let keys = keys.map(|key| format!("its `{key}` setting has no effect in a phase"));
    let entries = agent.tools.iter().flatten().filter_map(|entry| match tools::split(entry) {
        _ if entry.starts_with(tools::SERVED) && !is_served(entry) => {
            Some(format!("the phase is not given `{entry}`"))
        }
        _ if !is_lead => None,
        (tool, _) if !tools::is_known(entry) => Some(format!("autopilot does not know the tool `{tool}`")),
        (tool, Some(_)) if tool != "Bash" => {
            Some(format!("`{entry}` allows every use of `{tool}`, since only `Bash` can be narrowed"))
        }
        _ => None,
    });
    let all = Vec::from_iter(keys.chain(entries));
    (!all.is_empty()).then(|| format!("agent `{}`: {}", agent.name, crate::text::some_of(&all, 5)))
}
