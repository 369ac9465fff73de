//! The only place that knows Temporal's SDK.

mod activity;
mod worker;
mod workflow;

use std::error::Error;
use std::time::Duration;

use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::errors::{WorkflowInteractionError, WorkflowStartError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowExecutionStatus, WorkflowStartOptions,
};
use temporalio_common::envconfig::load_client_config_profile;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;
use tokio::time::timeout;

pub use self::worker::work;
use self::workflow::AutopilotRun;
use super::Cluster;
use super::segment::Heartbeat;
use crate::error::RequestError;
use crate::facts::RunId;
use crate::text;

const ANSWER_LIMIT: Duration = Duration::from_secs(15);

pub struct Server {
    client: Client,
    cluster: Cluster,
    address: String,
}

/// The last cause says most, and those before it repeat each other.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let status = last.downcast_ref::<temporalio_client::tonic::Status>();
    text::one_line(&status.map_or_else(|| last.to_string(), |it| it.message().to_owned()), 600)
}

async fn answer<T, E: Error + 'static>(
    address: &str,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, RequestError> {
    let why = match timeout(ANSWER_LIMIT, call).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => root_cause(&error),
        Err(_) => format!("no answer within {}", text::duration(ANSWER_LIMIT)),
    };
    let advice = "check that the server is up, and that the address, the namespace and the TEMPORAL_* variables are right";
    Err(RequestError::obstacle(format!("Temporal at {address} can't be used: {why}"), advice))
}

impl Server {
    pub async fn connect(cluster: &Cluster) -> Result<Self, RequestError> {
        let wrong = |error| RequestError::Usage(format!("Temporal's configuration is wrong: {error}"));
        let mut profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), None).map_err(wrong)?;
        profile.address = cluster.address.clone().or(profile.address);
        let namespace =
            cluster.namespace.clone().or(profile.namespace.clone()).unwrap_or("default".to_owned());
        let mut options = ConnectionOptions::try_from(profile).map_err(wrong)?;
        options.identity = identity();
        let address = options.target.authority().to_owned();
        let connection = answer(&address, Connection::connect(options)).await?;
        let client = answer(&address, async {
            Client::new(connection, ClientOptions::new(namespace.clone()).build())
        })
        .await?;
        let exists = async {
            let question = DescribeNamespaceRequest { namespace, ..Default::default() }.into_request();
            // A key may be good for a namespace that it may not describe.
            let described = WorkflowService::describe_namespace(&mut client.clone(), question).await;
            described.err().filter(|status| status.code() == Code::NotFound).map_or(Ok(()), Err)
        };
        answer(&address, exists).await?;
        Ok(Self { client, cluster: cluster.clone(), address })
    }

    /// Sees to it that a segment of the run begins after now, or that the one under way looks for requests.
    pub async fn signal_workflow(&self, id: &RunId) -> Result<(), RequestError> {
        let name = self.cluster.workflow_id(id);
        let handle = self.client.get_workflow_handle::<AutopilotRun>(name.clone());
        let signal = async {
            match handle.signal(AutopilotRun::ring, (), Default::default()).await {
                Err(WorkflowInteractionError::NotFound(_)) => Ok(false),
                signalled => signalled.map(|()| true),
            }
        };
        let options = WorkflowStartOptions::new(self.cluster.task_queue.clone(), name).build();
        let start = async {
            match self.client.start_workflow(AutopilotRun::run, id.clone(), options).await {
                Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
                started => started.map(drop),
            }
        };
        if answer(&self.address, signal).await? { Ok(()) } else { answer(&self.address, start).await }
    }

    pub async fn progress(&self, id: &RunId) -> Result<WorkflowProgress, RequestError> {
        let handle = self.client.get_workflow_handle::<AutopilotRun>(self.cluster.workflow_id(id));
        let describe = async {
            match handle.describe(Default::default()).await {
                Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
                described => described.map(Some),
            }
        };
        let Some(described) = answer(&self.address, describe).await? else {
            return Ok(WorkflowProgress {
                end: Some("Temporal does not know the run".to_owned()),
                ..WorkflowProgress::default()
            });
        };
        let activity = described.raw().pending_activities.first();
        let details = activity.iter().flat_map(|it| &it.heartbeat_details).flat_map(|it| &it.payloads);
        let history = format!("{} {}", described.run_id(), described.history_length());
        let end = match described.status() {
            WorkflowExecutionStatus::Running => None,
            _ => Some(
                handle
                    .get_result(Default::default())
                    .await
                    .map_or_else(|it| root_cause(&it), |_| "its Temporal workflow has completed".into()),
            ),
        };
        let heartbeat = details
            .filter_map(|it| serde_json::from_slice::<Heartbeat>(&it.data).ok())
            .next()
            .unwrap_or_default();
        let failure = activity.and_then(|it| Some(text::one_line(&it.last_failure.as_ref()?.message, 600)));
        Ok(WorkflowProgress {
            beat: format!("{history} {:?}", heartbeat.state),
            trouble: heartbeat.trouble.or(failure),
            end,
        })
    }
}

/// As Temporal's own tools name a process.
fn identity() -> String {
    format!("{}@{}", std::process::id(), nix::unistd::gethostname().unwrap_or_default().to_string_lossy())
}

impl Cluster {
    /// Run ids are unique only on one remote, and each remote has a queue of its own.
    fn workflow_id(&self, id: &RunId) -> String {
        format!("{}/{id}", self.task_queue)
    }
}

/// What Temporal knows of a run.
#[derive(Clone, Default, PartialEq)]
pub struct WorkflowProgress {
    /// It changes whenever the run's state may have.
    pub beat: String,
    /// Why its worker, or the last one, could not go on.
    pub trouble: Option<String>,
    /// How the workflow has ended, if it has.
    pub end: Option<String>,
}
