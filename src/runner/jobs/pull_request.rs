//! Pushes the run's branch, and sees to it that there is one pull request for it. It can be repeated at any point.

use super::commit::{report_without_secrets, run_hook_command};
use super::context::JobContext;
use crate::engine::{CommitEvent, Event, Run};
use crate::error::HarnessError;
use crate::evidence::{self, Description, Report};
use crate::facts::{Commit, PullRequest, PullRequestTarget};
use crate::forge::Forge;
use crate::runner::context::RunContext;
use crate::text;

struct Plan {
    target: PullRequestTarget,
    commit: Commit,
    known: Option<PullRequest>,
    is_draft: bool,
}

pub fn deliver(
    job: JobContext,
    run: &Run,
) -> impl Future<Output = Result<Option<Event>, HarnessError>> + use<> {
    let (target, commit) = run
        .pull_request_target()
        .zip(run.last_commit().cloned())
        .expect("the engine asks once there is a commit");
    let plan = Plan { target, commit, known: run.pull_request().cloned(), is_draft: !run.is_verified() };
    async move {
        // It may be waiting for a rate limit.
        let Some(outcome) =
            job.stop.run_until_cancelled(Box::pin(push_and_describe(&job.context, &plan))).await
        else {
            return Ok(None);
        };
        let (pull_request, has_pushed) =
            outcome.map_err(|error| HarnessError::PullRequest(error.to_string().replace("\n  ", "; ")))?;
        if !has_pushed {
            let branch = &job.context.branch;
            let warning = format!(
                "the last commit is only on your branch `{branch}`, because the pull request is no longer open: {pull_request}"
            );
            job.record(Event::warning(warning)).await?;
        }
        let pushed = has_pushed.then_some(plan.commit);
        Ok(Some(Event::Commit(CommitEvent::PullRequestSeen { pull_request, pushed })))
    }
}

/// Also says whether the pull request has the commit.
async fn push_and_describe(context: &RunContext, plan: &Plan) -> Result<(PullRequest, bool), HarnessError> {
    let Plan { target, commit, known, is_draft } = plan;
    let forge = Forge::of(&context.workspace, &target.remote, context.spawner.clone()).await?;
    // One that is closed may be that of an earlier branch of the same name.
    let found = forge.pull_of_branch(&context.branch).await?.filter(|pull| {
        pull.is_open()
            || pull.head.sha == *commit
            || known.as_ref().is_some_and(|known| known.url == pull.html_url)
    });
    match &found {
        Some(pull) if !pull.is_open() => return Ok((pull.state(*is_draft), pull.head.sha == *commit)),
        // Before the push, so that work which is not verified is never open to a merge.
        Some(pull) if *is_draft => forge.set_draft(pull, true).await?,
        Some(_) | None => {}
    }
    push(context, &target.remote, commit).await?;

    let mut report = report_without_secrets(context)?;
    report.seal(!is_draft);
    let [title, body] = title_and_body(context, &report)?;
    let Some(pull) = found else {
        let base = forge.base_branch(target.base.as_deref()).await?;
        let pull = forge.open_pull([&context.branch, &base], [&title, &body], *is_draft).await?;
        return Ok((pull.state(*is_draft), true));
    };
    forge.update_description(&pull, &body).await?;
    // One that a person has made a draft stays one.
    if !is_draft && known.as_ref().is_some_and(|known| known.draft) {
        forge.set_draft(&pull, false).await?;
    }
    Ok((pull.state(*is_draft), true))
}

async fn push(context: &RunContext, remote: &str, commit: &Commit) -> Result<(), HarnessError> {
    let (workspace, branch) = (&context.workspace, &context.branch);
    let there = workspace.fetch_tip(remote, branch).await?;
    if there.as_ref() == Some(commit) {
        return Ok(());
    } else if let Some(there) = &there
        && !workspace.is_ancestor(&there.0, &commit.0).await
    {
        let why = format!(
            "nothing was pushed, because `{branch}` has new commits at `{remote}`, which the next resume merges"
        );
        return Err(HarnessError::PullRequest(why));
    }
    // It is run here and not by git, so that it is confined. Git LFS uploads its files in this hook.
    if let Some(hook) = workspace.pre_push_command().await? {
        let there = there.map_or_else(|| "0".repeat(commit.0.len()), |there| there.0);
        let refs = format!("refs/heads/{branch} {commit} refs/heads/{branch} {there}");
        let variables = [("REMOTE", remote.to_owned()), ("REFS", refs)];
        let variables = variables.map(|(name, value)| (format!("_AUTOPILOT_{name}"), value));
        let arguments = r#""$_AUTOPILOT_REMOTE" "$(git remote get-url --push -- "$_AUTOPILOT_REMOTE")""#;
        let line = format!(r#"{{ {hook} {arguments}; }} <<<"$_AUTOPILOT_REFS""#);
        let result = run_hook_command(context, variables, &line).await?.result;
        if !result.passed {
            let why =
                format!("the `pre-push` hook refuses the push: {}", text::one_line(&result.summary, 400));
            return Err(HarnessError::PullRequest(why));
        }
    }
    Ok(workspace.push(remote, branch, commit).await?)
}

/// `report` is sealed.
pub(super) fn title_and_body(context: &RunContext, report: &Report) -> Result<[String; 2], HarnessError> {
    let description = Description::of(report);
    let rules = context.workflow.rules(&report.run_id.0, &report.goal, &report.inputs)?;
    let body = evidence::pull_request_body(report, &description, &rules);
    // A squash merge makes the title the subject of a commit.
    let title = description.in_form_of(&context.workflow.delivery, report)?.subject;
    Ok([text::one_line(&title, 250), body].map(|text| context.secrets.redact(&text).into_owned()))
}
