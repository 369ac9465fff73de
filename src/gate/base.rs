//! `--base`: the rules come from the branch that is merged into, so that a change can't weaken its own gate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::found::Found;
use super::{Code, Request, Verdict, rerun};
use crate::environment::{Environment, RunParameters};
use crate::error::HarnessError;
use crate::evidence;
use crate::facts::{Commit, FileChange, Tree};
use crate::verify::{self, ScratchCopy};
use crate::workflow::{self, FinalRule, Inputs, Rules, Source, WORKFLOW_FILE, Workflow};
use crate::workspace::Workspace;

pub async fn check_against_base(
    name: &str,
    workspace: &Workspace,
    tree: &Tree,
    found: &Found,
    request: &Request,
    verdict: &mut Verdict,
) -> Result<(), HarnessError> {
    let Some(commit) = workspace.commit_named(name).await else {
        verdict.object(
            Code::NoBase,
            format!("the base `{name}` is not a commit in this repository; {}", how_to_fetch(name)),
        );
        return Ok(());
    };
    let files = files_of(workspace, &commit).await?;
    let environment_in = |project: &Path| {
        let (workflow, mut inputs) = load(project, request)?;
        // Which of a project's usual test commands is detected depends on what a machine has installed.
        let of_run = found.rules(workspace, request).map(|rules| rules.inputs).unwrap_or_default();
        let usual = workflow::usual_test_commands(project);
        for (name, value) in
            inputs.iter_mut().filter(|(name, _)| !request.rerun && !request.inputs.contains_key(*name))
        {
            let is_detected = workflow.inputs[name].detect.is_some() && usual.contains(value);
            if let Some(used) = of_run.get(name).filter(|used| is_detected && usual.contains(used)) {
                value.clone_from(used);
            }
        }
        Ok::<_, String>(found.environment_for(Arc::new(workflow), inputs, workspace))
    };
    let base = match environment_in(files.workspace().project()) {
        Ok(base) => base,
        Err(why) => {
            verdict.object(
                Code::NoBase,
                format!("the base `{name}` has no workflow with final checks that the gate can use: {why}"),
            );
            return Ok(());
        }
    };
    let Some(fork) = workspace.merge_base(&commit).await else {
        verdict.object(
            Code::NoBase,
            format!(
                "the checkout has no merge base with `{name}`; fetch more history: git fetch --unshallow"
            ),
        );
        return Ok(());
    };
    let fork = workspace.tree_of(&fork).await?;

    let required_checks = match final_checks(&base) {
        Ok(checks) => checks,
        Err(error) => {
            verdict.object(
                Code::NoBase,
                format!("a template in the workflow of the base `{name}` cannot be rendered: {error}"),
            );
            return Ok(());
        }
    };
    let required = rules(&base);
    let proposed =
        environment_in(workspace.project()).map(|environment| rules(&environment)).unwrap_or_default();
    for rule in required
        .keys()
        .chain(proposed.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|&rule| required.get(rule) != proposed.get(rule))
    {
        let [was, is] = [&required, &proposed].map(|rules| rules.get(rule).map_or("nothing", String::as_str));
        verdict.cautions.push(format!(
            "{rule} is {is} in this checkout, but {was} on the base `{name}`, which is what the gate goes by"
        ));
    }
    let changes = verify::describe_changes(&base, &fork, tree).await?;
    verdict.cautions.extend(evidence::cautions_of(&changes, request.rerun));
    let protected = read_only_among(&base, &changes);
    if !protected.is_empty() {
        verdict.object_to(
            Code::ReadOnlyChanged,
            format!("these paths are read-only according to the base `{name}`, and have changed"),
            protected,
        );
    }

    let held: BTreeSet<String> = match found.rules(workspace, request) {
        Ok(rules) => in_words(&rules).into_values().collect(),
        Err(why) => {
            verdict.cautions.push(why);
            BTreeSet::new()
        }
    };
    for (rule, definition) in required_checks.iter().filter(|(_, definition)| !held.contains(*definition)) {
        if request.rerun {
            verdict.cautions.push(format!(
                "the run had another definition of {rule}; the gate runs it as the base `{name}` and --set define it: {definition}"
            ));
        } else {
            let other = format!("the run did not pass {rule} as the base `{name}` defines it, {definition}");
            verdict
                .object(Code::OtherChecks, format!("{other}; to have the gate run that check, add --rerun"));
        }
    }
    if request.rerun {
        let finals = verify::final_checks(&base)?;
        rerun::final_checks(base, finals, request, tree, Some(&fork), verdict).await?;
    }
    Ok(())
}

pub fn how_to_fetch(name: &str) -> String {
    let branch = name.trim_start_matches("refs/remotes/").strip_prefix("origin/");
    let command = branch.map(|it| format!(": git fetch origin {it}:refs/remotes/origin/{it}"));
    format!("fetch it first{}", command.unwrap_or_default())
}

/// The files of `commit`, to read its rules from.
pub async fn files_of(workspace: &Workspace, commit: &Commit) -> Result<ScratchCopy, HarnessError> {
    let files = ScratchCopy::of_files(workspace, &workspace.tree_of(commit).await?).await?;
    // Which Python runs the tests depends on this, and no commit has it.
    let venv = workspace.project().join(".venv");
    if venv.is_dir() {
        let _ = std::os::unix::fs::symlink(venv, files.workspace().project().join(".venv"));
    }
    Ok(files)
}

/// The changed paths that the policy of `base` makes read-only.
pub fn read_only_among(base: &Environment, changes: &[FileChange]) -> Vec<String> {
    let is_read_only = |path: &&String| {
        Path::new(path)
            .strip_prefix(base.workspace.relative_project())
            .is_ok_and(|it| base.workflow.policy.is_read_only(it))
    };
    changes.iter().map(|change| &change.path).filter(is_read_only).cloned().collect()
}

/// The workflow that the gate was told to use, else the project's, else the one for work done by hand.
pub fn load(project: &Path, request: &Request) -> Result<(Workflow, Inputs), String> {
    let name = request.workflow.as_deref().unwrap_or(if project.join(WORKFLOW_FILE).exists() {
        WORKFLOW_FILE
    } else {
        workflow::VERIFY
    });
    let source = Source::find(Some(name), project, project)?;
    let workflow = Workflow::compile(source).map_err(|faults| faults.to_string())?;
    if !workflow.can_verify() {
        return Err(format!("{name} has no `run` check with `final = true`"));
    }
    let inputs = workflow
        .resolve_inputs(&request.inputs, project)
        .map_err(|all| crate::facts::Obstacle::all_in_words(&all))?;
    Ok((workflow, inputs))
}

/// Each thing that decides a gate, in words, by its name.
fn rules(environment: &Environment) -> BTreeMap<String, String> {
    let mut rules = final_checks(environment).unwrap_or_default();
    rules.extend(
        environment
            .parameters
            .inputs
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (format!("input `{name}`"), format!("`{value}`"))),
    );
    rules.extend(
        environment
            .workflow
            .policy
            .in_words()
            .into_iter()
            .map(|(key, value)| (format!("policy `{key}`"), value)),
    );
    rules
}

fn final_checks(environment: &Environment) -> Result<BTreeMap<String, String>, minijinja::Error> {
    let RunParameters { run_id, goal, inputs, .. } = &environment.parameters;
    Ok(in_words(&environment.workflow.rules(&run_id.0, goal, inputs)?))
}

fn in_words(rules: &Rules) -> BTreeMap<String, String> {
    let entry = |rule: &FinalRule| {
        (format!("check `{}` of `{}`", rule.name, rule.phase), rule.in_words(&rules.inputs))
    };
    let services =
        rules.services.iter().map(|service| (format!("service `{}`", service.name), service.in_words()));
    rules.checks.iter().map(entry).chain(services).collect()
}
