//! The command that makes a new worktree fit to work in: the workflow's, or else what the project's lock files call for.

use std::path::Path;

use super::{Environment, PhaseContext};
use crate::checks::runners::Project;
use crate::workflow::Check;

pub struct Setup {
    pub command: String,
    pub is_detected: bool,
}

/// Each lock file, and the command that installs exactly what it lists.
const NODE_LOCKS: &[(&str, &str)] = &[
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
    ("yarn.lock", "yarn install --frozen-lockfile"),
    ("bun.lock", "bun install --frozen-lockfile"),
    ("bun.lockb", "bun install --frozen-lockfile"),
    ("package-lock.json", "npm ci --no-audit --no-fund"),
    ("npm-shrinkwrap.json", "npm ci --no-audit --no-fund"),
];

impl Setup {
    /// The command, such that it leaves the user's virtual environment, git settings and hooks alone. An install script that
    /// sets any of git's writes into `dir`.
    pub fn kept_to_its_worktree(&self, dir: &Path) -> String {
        let dir = shlex::try_quote(&dir.to_string_lossy()).unwrap_or_default().into_owned();
        format!(
            "unset VIRTUAL_ENV CONDA_PREFIX UV_PROJECT_ENVIRONMENT\n\
             export CI=true POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true SKIP_INSTALL_SIMPLE_GIT_HOOKS=1\n\
             n=${{GIT_CONFIG_COUNT:-0}}\n\
             export GIT_CONFIG={dir}/config GIT_CONFIG_KEY_$n=core.hooksPath GIT_CONFIG_VALUE_$n={dir} GIT_CONFIG_COUNT=$((n + 1))\n{}",
            self.command
        )
    }
}

impl Environment {
    /// For the phase's worktree, which has its files by now. `written` may be an input that was left empty.
    pub fn setup(&self, phase: &PhaseContext, written: Option<&str>) -> Option<Setup> {
        if let Some(command) =
            written.filter(|command| !self.checker(phase).as_typed(command).trim().is_empty())
        {
            return Some(Setup { command: command.to_owned(), is_detected: false });
        }
        let mut checks = self.workflow.all_phases().flat_map(|phase| &phase.checks);
        let runs_project =
            checks.any(|check| Check::as_run(check).is_some()) || !self.workflow.services.is_empty();
        let workspace = &phase.workspace;
        let commands = runs_project
            .then(|| detect(workspace.root(), workspace.project(), &workspace.checkout_project()))?;
        (!commands.is_empty()).then(|| Setup { command: commands.join(" && "), is_detected: true })
    }
}

/// `dir` is the project in the worktree at `root`, and `checkout` is the same project in the user's checkout.
fn detect(root: &Path, dir: &Path, checkout: &Path) -> Vec<String> {
    let project = Project::new(dir);
    // The lock file of a package may be that of the workspace above it.
    let has_lock =
        |name: &str| dir.ancestors().take_while(|it| it.starts_with(root)).any(|it| it.join(name).exists());
    let is_installed = |command: &String| project.has_program(command.split(' ').next().unwrap_or_default());
    let mut commands = Vec::new();

    if project.has("package.json") && !project.has("node_modules") {
        let locked =
            NODE_LOCKS.iter().filter(|(lock, _)| has_lock(lock)).map(|(_, command)| (*command).to_owned());
        let has_dependencies = project.mentions(&["package.json"], "ependencies\"");
        let unlocked =
            has_dependencies.then(|| "npm install --no-package-lock --no-audit --no-fund".to_owned());
        commands.extend(locked.chain(unlocked).find(is_installed));
    }
    if !project.has(".venv") {
        let is_package = project.has("pyproject.toml");
        let uv =
            (is_package && has_lock("uv.lock")).then(|| format!("uv sync --frozen{}", test_extras(&project)));
        let poetry = project.has("poetry.lock").then(|| "poetry install --no-interaction".to_owned());
        // Without a lock file nothing says what to install. Imports of the project itself are led into the worktree.
        let borrowed = checkout.join(".venv");
        let link = borrowed
            .join("pyvenv.cfg")
            .exists()
            .then(|| shlex::try_join(["ln", "-s", borrowed.to_str()?, ".venv"]).ok());
        commands.extend([uv, poetry, link.flatten()].into_iter().flatten().find(is_installed));
    }
    if project.has("composer.json") && project.has("composer.lock") && !project.has("vendor") {
        commands.extend(Some("composer install --no-interaction".to_owned()).filter(is_installed));
    }
    commands
}

/// The flags for the extras and groups in which projects keep their test tools.
fn test_extras(project: &Project) -> String {
    let manifest = project.read("pyproject.toml").and_then(|text| toml::from_str::<toml::Value>(&text).ok());
    let Some(manifest) = manifest else { return String::new() };
    let extras = manifest.get("project").and_then(|project| project.get("optional-dependencies"));
    let flags = |flag: &str, table: Option<&toml::Value>| {
        let names = ["dev", "test", "testing", "tests"]
            .into_iter()
            .filter(|name| table.is_some_and(|it| it.get(name).is_some()));
        String::from_iter(names.map(|name| format!(" {flag} {name}")))
    };
    flags("--extra", extras) + &flags("--group", manifest.get("dependency-groups"))
}
