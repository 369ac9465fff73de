//! Whether the tools that the phases are given can work, and fit what is asked of them.

use std::collections::BTreeSet;

use super::seat::Seat;
use super::setting::Setting;
use crate::agent::Options;
use crate::catalog::{Agent, tools};
use crate::checks::observed;
use crate::facts::{Action, Obstacle};
use crate::policy::Allowance;
use crate::tools::github;
use crate::workflow::{GITHUB, KNOWLEDGE};

fn launches<'a>(setting: &'a Setting, seats: &'a [Seat]) -> impl Iterator<Item = (&'a Seat, Options)> {
    seats.iter().filter_map(|seat| Some((seat, setting.agent_options(seat, seat.instance.prompt()?, 1))))
}

pub fn obstacles(setting: &Setting, seats: &[Seat]) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for (seat, options) in launches(setting, seats) {
        let has = |name: &str| options.tools.iter().any(|tool| tool.name == name);
        if has(GITHUB) && which::which(github::PROGRAM).is_err() {
            obstacles.push(Obstacle::new("the `github` tool needs `gh`, which is not on PATH", "install it"));
        }
        let folders = setting.knowledge_folders(&seat.instance.workflow.kit);
        for (name, _) in folders.iter().filter(|(_, dir)| has(KNOWLEDGE) && !dir.exists()) {
            let cure = "create it; the path is relative to the project";
            obstacles.push(Obstacle::new(format!("knowledge folder `{name}` does not exist"), cure));
        }
        let Some(allowance) =
            options.settings.tools.filter(|it| !it.iter().any(|tool| tool == "Agent")).map(Allowance::new)
        else {
            continue;
        };
        for command in
            seat.watched().into_iter().flatten().map(|it| observed::example(&it.pattern).to_owned())
        {
            if allowance.denial("Bash", &Action::Command(command.clone())).is_some() {
                let phase = seat.instance.path.without_items();
                let cause = format!("phase `{phase}` must be seen to run `{command}`, and its agent may not");
                obstacles.push(Obstacle::new(cause, "add `Bash` to its `tools`, or make that a `run` check"));
            }
        }
    }
    obstacles
}

pub fn warnings(setting: &Setting, seats: &[Seat]) -> Vec<String> {
    let (mut declared, mut given, mut warnings) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (seat, options) in launches(setting, seats) {
        let kit = &seat.instance.workflow.kit;
        declared
            .extend(kit.commands.keys().map(String::as_str).chain(kit.knowledge.first().map(|_| KNOWLEDGE)));
        let served = |entry: &str| {
            options.tools.iter().any(|tool| entry.strip_prefix(tools::SERVED) == Some(&tool.name))
        };
        warnings.extend(setting.cast.agent(&seat.instance).and_then(|agent| doubts(agent, true, &served)));
        warnings.extend(options.subagents.iter().filter_map(|agent| doubts(agent, false, &served)));
        given.extend(options.tools.into_iter().map(|tool| tool.name));
    }
    // A task borrows the settings of a workflow whose own phases may well use them.
    let idle =
        declared.into_iter().filter(|&name| !given.contains(name) && setting.workflow.source.task.is_none());
    let idle =
        idle.map(|name| format!("no phase is given the tool `{name}`; name it in `agent.extra_tools`"));
    warnings.into_iter().chain(idle).collect()
}

/// What will not go as its author may think. Of the many agents that are only on offer, little is worth a line.
fn doubts(agent: &Agent, is_lead: bool, is_served: &dyn Fn(&str) -> bool) -> Option<String> {
    let keys = agent.as_subagent.keys().chain(&agent.ignored).filter(|_| is_lead);
    let keys = keys.map(|key| format!("its `{key}` does not apply to a phase"));
    let entries = agent.tools.iter().flatten().filter_map(|entry| match tools::split(entry) {
        _ if entry.starts_with(tools::SERVED) && !is_served(entry) => {
            Some(format!("the phase is not given `{entry}`"))
        }
        _ if !is_lead => None,
        (tool, _) if !tools::is_known(entry) => Some(format!("`{tool}` is no tool that autopilot knows")),
        (tool, Some(_)) if tool != "Bash" => Some(format!("`{entry}` allows all of `{tool}`")),
        _ => None,
    });
    let all = Vec::from_iter(keys.chain(entries));
    (!all.is_empty()).then(|| format!("agent `{}`: {}", agent.name, crate::text::some_of(&all, 5)))
}
