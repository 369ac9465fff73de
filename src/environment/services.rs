//! The workflow's services: one set for each working tree, on ports of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Environment, PhaseContext};
use crate::facts::Tree;
use crate::process::{CI, Child, Launch};
use crate::system::{Doing, SystemError};
use crate::text;
use crate::workflow::Service;
use crate::workspace::Workspace;

/// Below the ports that systems give to outgoing connections, which could take one while its service restarts.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
const POLL: Duration = Duration::from_millis(100);
const LOG_TAIL_BYTES: u64 = 16 << 10;

/// By the root of their working tree.
#[derive(Clone, Default)]
pub struct Services(Arc<Mutex<BTreeMap<PathBuf, Arc<TreeServices>>>>);

struct TreeServices {
    /// One for each service, in the workflow's order.
    ports: Vec<Port>,
    started: tokio::sync::Mutex<Started>,
}

#[derive(Default)]
struct Started {
    /// What the working tree held when they were started.
    tree: Option<Tree>,
    running: Vec<Running>,
    failure: Option<ServiceFailure>,
}

struct Running {
    name: String,
    child: Child,
    log: File,
}

struct Port {
    number: u16,
    /// Tells other runs that the TCP port of the same number is spoken for, even while nothing listens on it.
    _reservation: Option<UdpSocket>,
}

#[derive(Clone)]
pub struct ServiceFailure {
    /// One sentence that names the service.
    pub summary: String,
    /// The end of what it has printed.
    pub tail: String,
}

impl Port {
    /// Port 0 if none is free. No service gets ready on that.
    fn reserve() -> Self {
        let first = uuid::Uuid::new_v4().as_u128() as usize % PORTS.len();
        let reserve = |number| {
            let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            (!takes_connections(number)).then_some(Self { number, _reservation: Some(reservation) })
        };
        let found = PORTS.cycle().skip(first).take(PORTS.len()).find_map(reserve);
        found.unwrap_or(Self { number: 0, _reservation: None })
    }
}

fn takes_connections(port: u16) -> bool {
    let addresses = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    addresses.iter().any(|address| TcpStream::connect_timeout(address, POLL).is_ok())
}

impl Running {
    fn failure(&self, what: &str) -> ServiceFailure {
        let length = self.log.metadata().map_or(0, |found| found.len());
        let mut bytes = vec![0; length.min(LOG_TAIL_BYTES) as usize];
        let _ = self.log.read_exact_at(&mut bytes, length.saturating_sub(LOG_TAIL_BYTES));
        let tail = text::printable(&String::from_utf8_lossy(&bytes));
        ServiceFailure { summary: format!("service `{}` {what}", self.name), tail }
    }

    async fn failure_if_ended(&mut self) -> Option<ServiceFailure> {
        if !self.child.has_ended() {
            return None;
        }
        let what = match self.child.wait().await.unwrap_or(1) {
            0 => "exited 0, but it has to stay in the foreground".to_owned(),
            code => format!("exited {code}"),
        };
        Some(self.failure(&what))
    }
}

impl Started {
    async fn stop(&mut self) {
        for mut service in std::mem::take(self).running.into_iter().rev() {
            service.child.end().await;
        }
    }

    async fn failure(&mut self) -> Option<ServiceFailure> {
        for service in &mut self.running {
            if self.failure.is_none() {
                self.failure = service.failure_if_ended().await;
            }
        }
        self.failure.clone()
    }
}

impl Environment {
    fn services_of(&self, workspace: &Workspace) -> Arc<TreeServices> {
        let mut all = self.services.0.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || {
            let ports = self.workflow.services.iter().map(|_| Port::reserve()).collect();
            Arc::new(TreeServices { ports, started: Default::default() })
        };
        Arc::clone(all.entry(workspace.root().to_owned()).or_insert_with(new))
    }

    /// Each service with its port in `workspace`.
    pub fn service_ports(&self, workspace: &Workspace) -> Vec<(&Service, u16)> {
        self.workflow
            .services
            .iter()
            .zip(self.services_of(workspace).ports.iter().map(|port| port.number))
            .collect()
    }

    /// `$PORT` is the first service's.
    pub fn port_variables(&self, workspace: &Workspace) -> Vec<(String, String)> {
        let ports = self.service_ports(workspace);
        let first = ports.first().map(|(_, port)| ("PORT".to_owned(), port.to_string()));
        ports.iter().map(|(service, port)| (service.port_variable(), port.to_string())).chain(first).collect()
    }

    /// Has the services run on `tree`, which the phase's working tree holds. Those that were started on another tree are
    /// restarted, since a server may not notice an edit. One that is down shows in [`Self::service_failure`].
    pub async fn start_services(&self, phase: &PhaseContext, tree: &Tree) -> Result<(), SystemError> {
        let services = self.services_of(&phase.workspace);
        let mut started = services.started.lock().await;
        if started.tree.as_ref() == Some(tree) && started.failure().await.is_none() {
            return Ok(());
        }
        started.stop().await;
        for (service, port) in self.service_ports(&phase.workspace) {
            let (running, failure) =
                self.start_service(service, port, phase).await.doing("start a service")?;
            started.running.push(running);
            started.failure = failure;
            if started.failure.is_some() {
                break;
            }
        }
        started.tree = Some(tree.clone());
        Ok(())
    }

    async fn start_service(
        &self,
        service: &Service,
        port: u16,
        phase: &PhaseContext,
    ) -> io::Result<(Running, Option<ServiceFailure>)> {
        let checker = self.checker(phase);
        let launch = |command: &str| {
            let launch = Launch::shell(command, &checker.project).confined(checker.confinement.clone());
            launch.set(checker.variables.clone()).set([CI]).set([("PORT", port.to_string())])
        };
        let log = tempfile::tempfile()?;
        let child = self.spawner.start(&launch(&service.run), &log)?;
        let (mut running, deadline) =
            (Running { name: service.name.clone(), child, log }, Instant::now() + service.timeout());
        loop {
            self.spawner.refuse_if_stopped()?;
            let left = deadline.saturating_duration_since(Instant::now());
            let is_ready = match &service.ready {
                Some(ready) => self.spawner.run(&launch(ready), left).await?.exit_code == Some(0),
                None => takes_connections(port),
            };
            let failure = running.failure_if_ended().await;
            if is_ready || failure.is_some() {
                return Ok((running, failure));
            } else if left.is_zero() {
                let sign = if service.ready.is_some() {
                    "its `ready` command still fails"
                } else {
                    "nothing listens on $PORT"
                };
                let failure = running
                    .failure(&format!("is not ready after {}: {sign}", text::duration(service.timeout())));
                return Ok((running, Some(failure)));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Of the first service in `workspace` that did not get ready, or has ended since.
    pub async fn service_failure(&self, workspace: &Workspace) -> Option<ServiceFailure> {
        let ServiceFailure { summary, tail } =
            self.services_of(workspace).started.lock().await.failure().await?;
        Some(ServiceFailure { summary, tail: text::tail(&self.secrets.redact(&tail), 20) })
    }

    /// Stops those of `workspace` and gives up their ports, or without it those of all working trees.
    pub async fn stop_services(&self, workspace: Option<&Workspace>) {
        let stopped = {
            let mut all = self.services.0.lock().unwrap_or_else(PoisonError::into_inner);
            Vec::from_iter(all.extract_if(.., |root, _| workspace.is_none_or(|it| it.root() == root)))
        };
        for (_, services) in stopped {
            services.started.lock().await.stop().await;
        }
    }
}
