//! Gathers the secrets of a run: from the environment, the workflow, the agents' settings and files that no commit holds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Environment;
use crate::facts::Action;
use crate::paths;
use crate::secrets::{self, Secret, Secrets};
use crate::workflow::Workflow;
use crate::workspace::{self, Workspace};

const FILES_IN_A_CALL: usize = 50;

/// The variables that autopilot has inherited, and those that the workflow sets.
fn variables(workflow: &Workflow) -> Vec<(String, String)> {
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let agents = workflow.prompts().map(|prompt| &prompt.agent);
    let written = agents.flat_map(|agent| {
        agent
            .env
            .iter()
            .chain(agent.mcp_servers.values().flat_map(|server| server.env.iter().chain(&server.headers)))
    });
    let written = written.map(|(name, value)| (name.clone(), value.clone()));
    inherited.chain(written).chain(workflow.source.variables()).collect()
}

/// The secrets that can be known without a look at the project.
pub fn secrets_of(workflow: &Workflow) -> Arc<Secrets> {
    Arc::new(Secrets::new(&workflow.policy.secrets, variables(workflow)))
}

impl Environment {
    /// Takes in the secrets that lie in the checkout, and in `files`, which are the agents' settings.
    pub async fn find_secrets(
        &self,
        checkout: &Workspace,
        mut files: Vec<PathBuf>,
    ) -> Result<(), workspace::Error> {
        // A password in a URL of a committed workflow is as public as the project, and so is a local test database's.
        for text in self.workflow.source.texts().chain(self.parameters.inputs.values()) {
            for span in secrets::url_passwords(text) {
                let (password, rest) = (&text[span.clone()], &text[span.end..]);
                let is_local = pattern!(r"^@(?:localhost|127\.0\.0\.1)\b").is_match(rest);
                if (is_local && secrets::is_ordinary_word(password))
                    || checkout.has_committed("HEAD", &format!(":{password}@")).await
                {
                    self.secrets.note_public(password);
                }
            }
        }
        self.learn_guesses(checkout, Secret::guessed_from(variables(&self.workflow))).await;
        files.push(checkout.common_dir().join("config"));
        files.extend(checkout.untracked_or_in_submodules(secrets::is_for_credentials).await?);
        self.read_secrets_of(&files, checkout).await;
        self.look_for_secrets_in(checkout).await
    }

    /// Takes in the secrets of the files in `workspace` that git ignores, which a command may have made at any time.
    pub async fn look_for_secrets_in(&self, workspace: &Workspace) -> Result<(), workspace::Error> {
        let files = workspace.local_files(secrets::may_hold_secrets).await?;
        self.read_secrets_of(&files, workspace).await;
        Ok(())
    }

    /// Takes in the secrets of the files for credentials that a tool call names, wherever those lie. It comes before the
    /// call's result is journaled.
    pub async fn look_for_secrets_named_by(&self, action: &Action, workspace: &Workspace) {
        // Outside the working tree, any file of settings may be another program's login.
        let is_wanted = |path: &Path| match path.strip_prefix(workspace.root()) {
            Ok(_) => {
                let in_project = path.strip_prefix(workspace.project()).unwrap_or(path);
                secrets::is_for_credentials(path) && !self.workflow.policy.allows_file(in_project)
            }
            Err(_) => secrets::may_hold_secrets(path) && !path.starts_with(workspace.common_dir()),
        };
        let mut named = match action {
            Action::Read(path) => vec![path.clone()],
            Action::Write(paths) => paths.clone(),
            Action::Command(line) => {
                let words = line.split(|c: char| c.is_whitespace() || "\"'`;&|<>()=".contains(c));
                let locate = |word: &str| match word.strip_prefix("~/").or(word.strip_prefix("$HOME/")) {
                    Some(rest) => std::env::home_dir().unwrap_or_default().join(rest),
                    None => paths::tidy(&workspace.project().join(word)),
                };
                words.filter(|word| secrets::may_hold_secrets(Path::new(word))).map(locate).collect()
            }
            _ => Vec::new(),
        };
        named.retain(|path| is_wanted(path));
        named.truncate(FILES_IN_A_CALL);
        self.read_secrets_of(&named, workspace).await;
    }

    /// A value that the project has committed in such a file, or in a sample of one, is no secret.
    async fn read_secrets_of(&self, files: &[PathBuf], workspace: &Workspace) {
        let mut found = Vec::from_iter(files.iter().flat_map(|file| secrets::secrets_in_file(file)));
        found.retain(|secret| !self.secrets.knows(&secret.value));
        let values = Vec::from_iter(found.iter().map(|secret| secret.value.as_str()));
        for value in workspace.committed_as_settings(&values, files).await {
            self.secrets.note_public(&value);
        }
        self.learn_guesses(workspace, found).await;
    }

    /// Takes in more variables that the agent will see.
    pub async fn learn_variables(&self, variables: Vec<(String, String)>) {
        self.secrets.learn_variables(&self.workflow.policy.secrets, variables.clone());
        self.learn_guesses(&self.workspace, Secret::guessed_from(variables)).await;
    }

    /// A word that the project's own files have, such as the name of its test database, is no secret.
    async fn learn_guesses(&self, workspace: &Workspace, mut guesses: Vec<Secret>) {
        for word in
            BTreeSet::from_iter(guesses.iter().map(|it| &it.value).filter(|it| secrets::is_ordinary_word(it)))
        {
            if !self.secrets.knows(word) && workspace.has_committed("HEAD", word).await {
                self.secrets.note_public(word);
            }
        }
        guesses.retain(|secret| !self.secrets.knows(&secret.value));
        self.secrets.learn(guesses);
    }
}
