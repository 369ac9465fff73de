//! A Temporal server, a remote and workers of a test's own.

use std::net::TcpListener;

use crate::site::{API_KEY, Running, Site, repository, wait_until};

pub struct Fleet {
    server: Option<Running>,
    port: u16,
    pub site: Site,
}

impl Fleet {
    pub fn new(site: Site) -> Self {
        let program = repository().join("target/temporal/bin/temporal");
        assert!(program.exists(), "the pinned Temporal CLI is missing: run scripts/test --all-features");
        std::os::unix::fs::symlink(program, site.root.join("bin/temporal")).unwrap();
        site.sh("git init -q --bare ../remote.git");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let site = site
            .env("TEMPORAL_ADDRESS", &format!("127.0.0.1:{port}"))
            .env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        let mut fleet = Self { server: None, port, site };
        fleet.start_server();
        fleet
    }

    pub fn start_server(&mut self) {
        let flags = format!("--headless --ip 127.0.0.1 --port {} --db-filename ../temporal.db", self.port);
        // With so low a limit, every run that waits continues as a new execution.
        let flags = flags + " --dynamic-config-value limit.historyCount.suggestContinueAsNew=10";
        self.server =
            Some(self.site.spawn_sh(&format!("exec temporal server start-dev {flags} --log-level error")));
        wait_until("the server", || self.site.spawn_sh("temporal workflow list").wait().code == Some(0));
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn flags(&self) -> String {
        format!("--temporal 127.0.0.1:{} --remote ../remote.git", self.port)
    }

    /// It has a HOME and a disk of its own, and `$WORKER` is its name. Only workers have the model's key.
    pub fn worker(&self, name: &str, flags: &str) -> Running {
        let variables = format!(
            "WORKER={name} HOME=$SITE/{name}/home ANTHROPIC_API_KEY=${{ANTHROPIC_API_KEY-{API_KEY}}}"
        );
        let command = format!("$AUTOPILOT worker {} --dir ../{name}/disk {flags}", self.flags());
        let worker = self.site.spawn_sh(&format!("mkdir -p ../{name}/home; exec env {variables} {command}"));
        wait_until("the worker", || worker.stderr().contains("takes runs"));
        worker
    }

    /// Starts run `r1`.
    pub fn run(&self, flags: &str) -> Running {
        self.site.spawn(&format!("run --run-id r1 {} {flags}", self.flags()))
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.site.autopilot("logs r1").stdout.contains(text));
    }

    pub fn wait_for_workflow(&self, status: &str) {
        wait_until(status, || {
            self.site.sh("temporal workflow describe -w autopilot/r1 -o json").contains(status)
        });
    }
}
