//! How finished work is handed over: the name of its branch, the form of its commits, and its pull request.

use serde_json::json;

use super::{Inputs, Template, Values};
use crate::facts::{PullRequestTarget, RunId};

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub(super) branch: Option<Template>,
    pub(super) message: Option<Template>,
    /// The remote and the base, if the workflow opens a pull request.
    pub(super) pull_request: Option<[Option<Template>; 2]>,
}

fn values(run_id: &RunId, inputs: &Inputs) -> Values {
    Values { run_id: run_id.to_string(), inputs: inputs.clone(), ..Values::default() }
}

fn render(template: Option<&Template>, values: &Values) -> Result<Option<String>, minijinja::Error> {
    template.map(|template| Ok(template.render(values)?.trim().to_owned())).transpose()
}

impl Delivery {
    /// What the template of a commit's message can name, beside what all others can.
    pub(super) fn with_message(values: Values, subject: &str, body: &str, issue: Option<u64>) -> Values {
        let issue = issue.map(|number| number.to_string()).unwrap_or_default();
        Values { more: json!({ "subject": subject, "body": body, "issue": issue }), ..values }
    }

    /// `None` if the workflow leaves the name to autopilot.
    pub fn branch(&self, run_id: &RunId, inputs: &Inputs) -> Result<Option<String>, minijinja::Error> {
        render(self.branch.as_ref(), &values(run_id, inputs))
    }

    /// `None` if the workflow leaves the form to autopilot.
    pub fn message(
        &self,
        (run_id, inputs): (&RunId, &Inputs),
        (subject, body, issue): (&str, &str, Option<u64>),
    ) -> Result<Option<String>, minijinja::Error> {
        render(self.message.as_ref(), &Self::with_message(values(run_id, inputs), subject, body, issue))
    }

    pub fn pull_request(
        &self,
        run_id: &RunId,
        inputs: &Inputs,
    ) -> Result<Option<PullRequestTarget>, minijinja::Error> {
        let (Some([remote, base]), values) = (&self.pull_request, values(run_id, inputs)) else {
            return Ok(None);
        };
        let remote = render(remote.as_ref(), &values)?.unwrap_or_else(|| "origin".to_owned());
        let base = render(base.as_ref(), &values)?.filter(|base| !base.is_empty());
        Ok((!remote.is_empty()).then_some(PullRequestTarget { remote, base, allows_draft: false }))
    }
}
