//! `github`: a fixed set of `gh` commands. The model chooses one and fills in its values, and never writes a flag.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CommandEnvironment, Reply};
use crate::agent::Tool;
use crate::forge;
use crate::workflow::{GITHUB, Github};

const LIMIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    action: Action,
    /// Of the issue or the pull request; for `run_log`, of the workflow run.
    number: Option<u64>,
    /// For a list, in GitHub's search syntax. Default: those that are open. A list has at most the newest 200.
    query: Option<String>,
    title: Option<String>,
    body: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Issue,
    Issues,
    Pr,
    Prs,
    Diff,
    Checks,
    RunLog,
    CommentIssue,
    CommentPr,
    CreateIssue,
}

const WRITES: [Action; 3] = [Action::CommentIssue, Action::CommentPr, Action::CreateIssue];

pub fn offered(github: &Github) -> Tool {
    let reads =
        "Read GitHub issues, pull requests, their diffs, CI check results, and the log of a failed run.";
    if github.write {
        return super::tool::<Arguments>(GITHUB, &format!("{reads} Comment, and open issues."));
    }
    let mut tool = super::tool::<Arguments>(GITHUB, reads);
    let properties = &mut tool.schema["properties"];
    let actions = properties["action"]["enum"].as_array_mut();
    if let Some(all) = actions {
        all.retain(|action| WRITES.iter().all(|write| json!(write) != *action));
    }
    if let Some(all) = properties.as_object_mut() {
        all.retain(|name, _| name != "title" && name != "body");
    }
    tool
}

pub async fn call(
    environment: CommandEnvironment,
    github: Github,
    is_rehearsal: bool,
    arguments: Arguments,
) -> Reply {
    if WRITES.contains(&arguments.action) && !github.write {
        return Err("this workflow lets the tool only read".to_owned());
    }
    let (mut words, body) = command(&arguments)?;
    if WRITES.contains(&arguments.action) && is_rehearsal {
        return Ok("Nothing was written, since this is a rehearsal.".to_owned());
    }
    for word in &mut words {
        *word = environment.secrets.redact(word).into_owned();
    }
    words.extend(github.repo.map(|repo| format!("--repo={repo}")));
    let launch = forge::command(words, &environment.project);
    environment.run(launch, &environment.secrets.redact(body), LIMIT).await
}

/// The arguments of `gh`, and its stdin.
fn command(
    Arguments { action, number, query, title, body }: &Arguments,
) -> Result<(Vec<String>, &str), String> {
    let needed = |name: &str| format!("this action needs a `{name}`");
    let number = || number.map(|number| vec![number.to_string()]).ok_or_else(|| needed("number"));
    let search =
        || query.iter().flat_map(|query| [format!("--search={query}"), "--state=all".into()]).collect();
    let (fixed, values) = match action {
        Action::Issue => ("issue view --json=number,title,state,author,labels,body,comments,url", number()?),
        Action::Issues => ("issue list --limit=200 --json=number,title,state,labels,updatedAt", search()),
        Action::Pr => (
            "pr view --json=number,title,state,author,baseRefName,headRefName,body,files,reviews,comments,url",
            number()?,
        ),
        Action::Prs => ("pr list --limit=200 --json=number,title,state,headRefName,updatedAt", search()),
        Action::Diff => ("pr diff", number()?),
        Action::Checks => ("pr checks --json=name,state,workflow,link", number()?),
        Action::RunLog => ("run view --log-failed", number()?),
        Action::CommentIssue => ("issue comment --body-file=-", number()?),
        Action::CommentPr => ("pr comment --body-file=-", number()?),
        Action::CreateIssue => (
            "issue create --body-file=-",
            vec![format!("--title={}", title.as_ref().ok_or_else(|| needed("title"))?)],
        ),
    };
    let body = if WRITES.contains(action) { body.as_deref().ok_or_else(|| needed("body"))? } else { "" };
    Ok((fixed.split(' ').map(String::from).chain(values).collect(), body))
}
