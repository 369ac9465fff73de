//! The stand-in for GitHub that the real `gh` talks to, with a real bare repository as the remote.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::http::Owned;
use crate::site::{Site, repository};

/// A site whose `origin` is acme/app, and in which `gh` is logged in as `maintainer`.
pub struct Hosted {
    site: Site,
    address: String,
    _server: Owned,
}

impl Deref for Hosted {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Hosted {
    pub fn new(site: Site) -> Self {
        let site = site.with_tools(&["gh"]);
        site.sh(
            "git init -q --bare -b main ../origin; git remote add origin http://github.localhost/acme/app.git
             git config --global url.$SITE/origin.insteadOf http://github.localhost/acme/app.git; git push -q origin main",
        );
        let mut server = site.command(repository().join("target/tools/python/bin/python3").to_str().unwrap());
        server.arg(repository().join("fixtures/github")).arg(site.root.join("origin"));
        let mut server = Owned(server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let address = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let site = site
            .env("GH_HOST", "github.localhost")
            .env("GH_TOKEN", "token-of-maintainer")
            .env("HTTP_PROXY", &address);
        Self { site, address, _server: server }
    }

    /// `request` is a method and a path, in which `~` stands for the repository.
    #[track_caller]
    pub fn api(&self, user: &str, request: &str, body: Value) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = self.command("curl");
        curl.args([
            "-sS",
            "--fail-with-body",
            "-X",
            method,
            "-H",
            &format!("Authorization: token token-of-{user}"),
        ]);
        let url = format!("{}{}", self.address, path.replace('~', "/repos/acme/app"));
        let output = curl.args(["--data-binary", &body.to_string(), &url]).output().unwrap();
        assert!(output.status.success(), "{request}: {}", String::from_utf8_lossy(&output.stdout));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// All pages of it.
    pub fn list(&self, path: &str) -> Vec<Value> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let page = |number| self.api("maintainer", &format!("GET {path}{joint}page={number}"), json!({}));
        (1..)
            .map(page)
            .map(|page| page.as_array().unwrap().clone())
            .take_while(|page| !page.is_empty())
            .flatten()
            .collect()
    }

    pub fn open_issue(&self, user: &str, title: &str) {
        self.api(user, "POST ~/issues", json!({ "title": title, "body": "Please.", "labels": ["auto"] }));
    }

    pub fn pulls(&self) -> Vec<Value> {
        self.list("~/pulls?state=all")
    }

    /// The one pull request of a run.
    #[track_caller]
    pub fn pull_of(&self, run: &str) -> Value {
        let [pull] = self.list(&format!("~/pulls?state=all&head=acme:autopilot/{run}")).try_into().unwrap();
        pull
    }

    /// The bodies of the comments at `path`, such as `~/issues/1/comments`.
    pub fn comments(&self, path: &str) -> Vec<String> {
        self.list(path).iter().map(|comment| comment["body"].as_str().unwrap().to_owned()).collect()
    }

    /// Fails a job of GitHub Actions on the present head of the run's pull request.
    pub fn fail_check(&self, run: &str, complaint: &str) {
        let lines = [
            "##[group]Run npm ci",
            "noise of another step",
            "##[group]Run make lint",
            complaint,
            "##[error]Exit 1.",
        ];
        let log =
            String::from_iter(lines.map(|line| format!("2026-01-01T10:00:00.0000000Z \u{1b}[0m{line}\n")));
        let head = &self.pull_of(run)["head"]["sha"];
        let check = json!({ "name": "lint", "head_sha": head, "conclusion": "failure", "app": { "slug": "github-actions" }, "log": log });
        self.api("maintainer", "POST ~/check-runs", check);
    }

    /// Has someone else run `line` in a clone, and push the result to `branch`.
    pub fn push_to(&self, branch: &str, line: &str) -> String {
        self.sh(&format!(
            "rm -rf ../other; git clone -q -b {branch} ../origin ../other; cd ../other; {line}
             git add -A; git commit -qm 'By someone else'; git push -qf origin {branch}; git rev-parse HEAD"
        ))
    }

    /// What `gh` has asked for so far.
    pub fn api_requests(&self) -> Vec<String> {
        serde_json::from_value(self.api("maintainer", "GET /test/requests", json!({}))).unwrap()
    }
}
