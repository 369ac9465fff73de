//! Holds what a workflow asks for against what each phase's back end can do.
//!
//! What the user has declared is never dropped: the run is refused. A built-in default is, with a warning.

use super::Diagnosis;
use crate::agent::{self, Options};
use crate::backend::Capability::{self, *};
use crate::catalog::Place;
use crate::environment::PhaseContext;
use crate::facts::Obstacle;
use crate::runner::context::RunContext;
use crate::workflow::{CheckKind, Instance, Permissions, WORKER};

struct Need {
    capability: Capability,
    what: String,
    is_declared: bool,
}

pub fn findings(context: &RunContext, phase_contexts: &[PhaseContext]) -> Vec<Diagnosis> {
    let mut findings = Vec::new();
    for (phase, prompt) in phase_contexts.iter().filter_map(|phase| Some((phase, phase.instance.prompt()?))) {
        let options = context.agent_options(phase, prompt, 1);
        let (driver, name) = (&options.settings.driver, phase.instance.path.without_items());
        let is_priced = options.settings.prices.is_some() && driver.has(Tokens);
        let can_hold = |need: &Need| driver.has(need.capability) || (need.capability == Dollars && is_priced);
        for Need { capability, what, is_declared } in
            needs(context, phase, &options).into_iter().filter(|it| !can_hold(it))
        {
            let agent = driver.profile();
            let advice = match capability {
                Dollars if driver.has(Tokens) => {
                    "give `agent.prices`, or replace `budget_usd` with `limits.budget_tokens`".to_owned()
                }
                _ => format!("remove that setting, or give phase `{name}` another `agent.backend`"),
            };
            let limitation = limitation(capability);
            let finding = if is_declared {
                let obstacle =
                    Obstacle::new(format!("{what} can't be used with {agent}, which {limitation}"), advice);
                let is_of_request = capability == Dollars && context.given_budget.is_some();
                Diagnosis::Obstacle(if is_of_request { obstacle.about("budget_usd") } else { obstacle })
            } else {
                Diagnosis::Warning(format!("{what} has no effect, because {agent} {limitation}"))
            };
            let is_told = |told: &Diagnosis| matches!((told, &finding), (Diagnosis::Obstacle(a), Diagnosis::Obstacle(b)) if a.cause == b.cause);
            if !findings.iter().any(is_told) {
                findings.push(finding);
            }
        }
        let worker = &phase.instance.workflow.tool_settings.worker;
        let has_worker = options.tools.iter().any(|tool| tool.name == WORKER);
        if has_worker && (context.permissions() != Permissions::Auto || context.extensions.has_guards()) {
            let cause = "the Codex worker never asks for permission, so `permissions` and a calling program's hooks can't \
             be enforced for it";
            findings.push(Diagnosis::Obstacle(Obstacle::new(
                cause,
                "remove those, or remove the tool `codex_run`",
            )));
        }
        if has_worker && worker.prices.is_none() {
            let cause =
                "the budget in dollars is not enforced for the Codex worker, because its cost is not known";
            findings.extend(uncapped(context, [&phase.instance], cause, "give `codex_worker.prices`"));
        }
    }
    findings
}

/// What an agent that lacks `capability` does, in words that follow its name.
fn limitation(capability: Capability) -> &'static str {
    match capability {
        Policy => "does not ask before it uses a tool",
        ExitCodes => "does not report the exit codes of its commands",
        Dollars => "reports no cost",
        Tokens => "does not report its tokens",
        Tools => "can't be given tools",
        Fork => "can't fork a conversation",
        Rehearsal => "would use its real model",
        ClaudeSettings => "is not Claude Code",
        Sandbox | Effort | Conversation | MidTurnCaps | Model => "has no such feature",
    }
}

/// For an agent that tells its cost only where it knows the model's price.
pub async fn price(
    context: &RunContext,
    phases: Vec<&Instance>,
    options: &Options,
    model: &str,
) -> Option<Diagnosis> {
    let cause = format!(
        "the budget in dollars is not enforced, because {} has no price for `{model}`",
        options.settings.driver.profile()
    );
    let finding = uncapped(
        context,
        phases,
        &cause,
        "give the model a `cost` in the agent's configuration, or remove the budget",
    )?;
    agent::is_unpriced(&context.spawner, options, model, context.workflow.limits.startup_timeout)
        .await
        .then_some(finding)
}

/// What to say if the cost of `phases` is unknown.
fn uncapped<'a>(
    context: &RunContext,
    phases: impl IntoIterator<Item = &'a Instance>,
    cause: &str,
    advice: &str,
) -> Option<Diagnosis> {
    Some(if phases.into_iter().filter_map(|phase| dollar_cap(context, phase)).max()? {
        Diagnosis::Obstacle(Obstacle::new(cause, advice))
    } else {
        Diagnosis::Warning(cause.to_owned())
    })
}

/// Whether a cap in dollars applies to the phase and, if one does, whether any is the user's own.
fn dollar_cap(context: &RunContext, instance: &Instance) -> Option<bool> {
    let of_phase = |it: &Instance| {
        let inner = it.phase().call().map(|call| &call.workflow).filter(|inner| inner.source.is_built_in);
        let is_inherited = inner.is_some_and(|inner| inner.limits.budget == it.phase().budget);
        it.phase().budget.map(|_| !it.workflow.source.is_built_in && !is_inherited)
    };
    let of_run = context.workflow.limits.budget.map(|_| context.workflow.limits.is_budget_declared);
    instance.outwards().filter_map(of_phase).chain(of_run).chain(context.given_budget.map(|_| true)).max()
}

fn needs(context: &RunContext, phase: &PhaseContext, Options { settings, .. }: &Options) -> Vec<Need> {
    let (instance, policy) = (&phase.instance, &context.workflow.policy);
    let prompt = instance.prompt();
    let has_rosters_tools = context
        .agents
        .agent(instance)
        .is_some_and(|it| it.source == Place::BuiltIn && it.tools == settings.tools);
    let forker = instance.outwards().find(|it| it.phase().fork.is_some());
    let keys = [
        (!settings.plugins.is_empty(), "`plugins`"),
        (settings.skills.is_some(), "`skills`"),
        (
            settings.subagents.is_some() || settings.tools.iter().flatten().any(|tool| tool == "Agent"),
            "subagents",
        ),
        (!settings.disallowed_tools.is_empty(), "`disallowed_tools`"),
        (settings.max_turns.is_some(), "`max_turns`"),
        (settings.fallback_model.is_some(), "`fallback_model`"),
        (settings.auto_compact_window.is_some(), "`auto_compact_window`"),
        (settings.file_checkpointing, "`file_checkpointing`"),
        (settings.extra_tools.iter().any(|name| name == WORKER), "the Codex worker"),
        (prompt.is_some_and(|it| it.template.as_written().starts_with('/')), "a slash command"),
    ];
    let declared = [
        (policy.permissions != Permissions::Auto, Policy, "`permissions`"),
        (context.extensions.has_guards(), Policy, "the calling program's hooks"),
        (policy.sandbox, Sandbox, "`sandbox`"),
        (
            instance.checks().iter().any(|it| matches!(it.kind, CheckKind::Observed { .. })),
            ExitCodes,
            "an `observed` check",
        ),
        (!settings.extra_tools.is_empty() || !context.extensions.tools.is_empty(), Tools, "`extra_tools`"),
        (!settings.mcp_servers.is_empty(), Tools, "`mcp_servers`"),
        (context.workflow.limits.budget_tokens.is_some(), Tokens, "`budget_tokens`"),
        (settings.prices.is_some(), Tokens, "`prices`"),
        (settings.effort.is_some(), Effort, "`effort`"),
        (context.scripted_model.is_some(), Rehearsal, "a rehearsal"),
    ];
    let declared = declared.into_iter().chain(keys.map(|(is_set, what)| (is_set, ClaudeSettings, what)));
    // Each of these is there or not, and if it is, declared or not.
    let either = [
        (
            (!policy.deny_commands.is_empty() || !policy.default_denials.is_empty())
                .then_some(policy.has_declared_denials),
            Policy,
            "the list of denied commands",
        ),
        (settings.tools.as_ref().map(|_| !has_rosters_tools), Policy, "an agent's list of `tools`"),
        (prompt.filter(|it| it.has_dropped_observed).map(|_| false), ExitCodes, "an `observed` check"),
        (dollar_cap(context, instance), Dollars, "the budget in dollars"),
        (forker.map(|it| !it.workflow.source.is_built_in), Fork, "a `fork`"),
    ];
    let all =
        declared.map(|(is_set, capability, what)| (is_set.then_some(true), capability, what)).chain(either);
    all.filter_map(|(is_declared, capability, what)| {
        Some(Need { capability, what: what.into(), is_declared: is_declared? })
    })
    .collect()
}
