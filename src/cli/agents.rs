//! `agents list`, `show` and `assemble`.

use std::path::Path;

use serde_json::json;

use super::args::{Agents, Assemble, Lookup, Rendering};
use super::out::{self, BOLD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use super::{Exit, authoring};
use crate::catalog::{self, Agent, Assembly, AssemblyRequest, PassedOver, Place};
use crate::error::RequestError;
use crate::runner::InstalledAgents;
use crate::{text, workflow};

pub async fn agents(command: Agents) -> Result<Exit, RequestError> {
    let project = authoring::project().await?;
    let installed =
        |it: &Lookup| InstalledAgents::read(it.workflow.as_deref(), &project, &it.roots.agent_root);
    match command {
        Agents::List(lookup) => list(&installed(&lookup)?, lookup.json),
        Agents::Show { name, lookup } => show(&installed(&lookup)?, &name, lookup.json)?,
        Agents::Assemble(args) => assemble(&installed(&args.lookup)?, &project, args)?,
    }
    Ok(Exit::Success)
}

fn origin(source: Place, path: Option<&Path>) -> String {
    path.map_or(source.to_string(), |path| format!("{source} {}", out::near(path)))
}

fn passed_over(entry: &PassedOver) -> Styled {
    let style = if entry.is_faulty { NOTABLE } else { DIM };
    let what = entry.path.as_deref().map_or_else(|| format!("the built-in `{}`", entry.name), out::near);
    styled(style, "passed over ").and(PLAIN, text::one_line(&format!("{what}: {}", entry.why), 1000))
}

fn list(InstalledAgents { catalog, .. }: &InstalledAgents, json: bool) {
    if json {
        return out::json(&catalog.as_json());
    }
    let row = |agent: &Agent| {
        vec![
            (PLAIN, agent.name.clone()),
            (PLAIN, text::one_line(agent.model.as_deref().unwrap_or("inherit"), 30)),
            (DIM, text::one_line(&origin(agent.source, agent.path.as_deref()), 1000)),
            (PLAIN, text::one_line(&agent.description, 60)),
        ]
    };
    let heading = ["AGENT", "MODEL", "FROM", "DESCRIPTION"].map(|title| (BOLD, title.to_owned())).to_vec();
    let rows = Vec::from_iter([heading].into_iter().chain(catalog.usable().map(row)));
    out::table(&rows).iter().for_each(Styled::to_stdout);
    for entry in &catalog.passed_over {
        passed_over(entry).to_stdout();
    }
}

fn show(
    InstalledAgents { catalog, .. }: &InstalledAgents,
    name: &str,
    json: bool,
) -> Result<(), RequestError> {
    let agent = catalog.agent(name).map_err(RequestError::Usage)?;
    let is_namesake = |entry: &&PassedOver| [&agent.name, &catalog::plain_name(name)].contains(&&entry.name);
    let others = Vec::from_iter(catalog.passed_over.iter().filter(is_namesake));
    if json {
        let mut json = agent.as_json();
        json["passed_over"] = json!(others);
        out::json(&json);
        return Ok(());
    }
    let facts = [
        ("from", origin(agent.source, agent.path.as_deref())),
        ("model", agent.model.clone().unwrap_or("inherit".into())),
        (
            "tools",
            agent.tools.as_ref().map_or("all".to_owned(), |names| {
                if names.is_empty() { "none".into() } else { names.join(", ") }
            }),
        ),
        ("denied", agent.disallowed_tools.join(", ")),
        ("skills", agent.skills.join(", ")),
        ("subagent", Vec::from_iter(agent.as_subagent.keys().map(String::as_str)).join(", ")),
        ("ignored", agent.ignored.join(", ")),
        ("about", agent.description.replace('\n', "\n           ")),
    ];
    styled(BOLD, &agent.name).to_stdout();
    for (label, text) in facts.into_iter().filter(|(_, text)| !text.is_empty()) {
        styled(DIM, format!("  {label:<9}")).and(PLAIN, text).to_stdout();
    }
    for entry in others {
        passed_over(entry).to_stdout();
    }
    out::result(&format!("\n{}", agent.prompt));
    Ok(())
}

fn assemble(installed: &InstalledAgents, project: &Path, args: Assemble) -> Result<(), RequestError> {
    let Assemble { problem, pin, threshold, max_parts, max_tokens, format, explain, lookup } = args;
    let request =
        AssemblyRequest { threshold, max_parts, max_tokens, ..AssemblyRequest::new(&problem, &pin) };
    let assembly =
        installed.catalog.assemble(&request, &installed.workflow_parts).map_err(RequestError::Usage)?;
    let rendered = match format {
        Rendering::Agent => assembly.agent.to_file(),
        Rendering::Workflow => installed.workflow.for_assembled(
            &assembly.agent,
            &request.request,
            workflow::test_command(project).as_deref(),
        ),
    };
    if matches!(format, Rendering::Workflow) {
        let lost = assembly
            .agent
            .as_subagent
            .keys()
            .map(|key| format!("the named agent's `{key}` setting has no effect in a phase"));
        let copied = pattern!(r"(?m)^\[agent\..*(?:env|headers)\]$").is_match(&rendered);
        let copied =
            copied.then(|| "this output holds environment variables from your workflow; check it for secrets before you share it".to_owned());
        for text in lost.chain(copied) {
            out::notice(text).to_stderr();
        }
    }
    if lookup.json {
        let mut json = json!(assembly);
        json["rendered"] = rendered.into();
        if explain {
            json["ranking"] = json!(assembly.ranking);
        }
        out::json(&json);
    } else {
        out::result(&rendered);
        tell(&assembly, explain);
    }
    Ok(())
}

/// On stderr, so that stdout can be saved as it is.
fn tell(Assembly { chosen, ranking, score, .. }: &Assembly, explain: bool) {
    let rows = if explain { ranking } else { chosen }.iter().map(|part| {
        vec![
            (if part.is_taken() { GOOD } else { DIM }, format!("{}:{}", part.kind, part.name)),
            (PLAIN, format!("{:5.2}", part.score)),
            (PLAIN, part.decision.to_owned()),
            (DIM, part.words.join(" ")),
        ]
    });
    Styled::default().to_stderr();
    out::table(&Vec::from_iter(rows)).iter().for_each(Styled::to_stderr);
    let line = match score.parts {
        0 => {
            "no installed skill, tool or agent matches the problem, so this is a plain agent; to add a part \
             by name, use --pin"
                .to_owned()
        }
        parts => format!(
            "{parts} of {} parts, about {} of {} tokens; they match {:.0}% of the words in the request",
            score.max_parts,
            score.tokens,
            score.max_tokens,
            score.coverage * 100.0
        ),
    };
    styled(DIM, line).to_stderr();
}
