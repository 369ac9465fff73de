//! May this tool call run?

mod commands;
mod paths;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use self::commands::CommandRules;
use crate::facts::Action;
use crate::workflow::Policy;

pub struct Guard {
    policy: Policy,
    commands: CommandRules,
    places: Places,
}

/// Absolute paths that the rules are about.
#[derive(Clone, Default)]
pub struct Places {
    pub working_tree: PathBuf,
    pub project: PathBuf,
    pub home: Option<PathBuf>,
    pub state: PathBuf,
    pub workflow_files: Vec<PathBuf>,
    /// Added directories and plugins.
    pub also_open: Vec<PathBuf>,
}

impl Guard {
    pub fn new(policy: &Policy, mut places: Places) -> Self {
        for path in places.workflow_files.iter_mut().chain(&mut places.also_open) {
            *path = paths::resolve(path);
        }
        Self { policy: policy.clone(), commands: CommandRules::new(policy, &places), places }
    }

    /// Why the action may not happen, in words for the agent.
    pub fn denial(&self, action: &Action) -> Option<String> {
        match action {
            Action::Command(line) => self.commands.denial(line),
            Action::Write(path) => {
                let names = [paths::tidy(path), paths::resolve(path)];
                let protected = names.iter().find_map(|name| Some((name, self.protection(name)?)));
                let shown = |name: &Path| name.strip_prefix(&self.places.project).unwrap_or(name).display().to_string();
                protected.map(|(name, why)| format!("`{}` {why}", shown(name))).or_else(|| self.outside(path))
            }
            Action::Read(path) => self.outside(path),
            Action::Question => Some(
                "nobody is there to answer. Decide for yourself, and say what you assumed. If only a person can \
                 unblock you, give the verdict `blocked`"
                    .to_owned(),
            ),
            Action::LeaveSandbox => Some("the sandbox's settings do not allow this".to_owned()),
            Action::Delegate | Action::Harness(_) | Action::Other => None,
        }
    }

    /// Why the agent may not change `path`, which is absolute and has no `..` in it.
    pub fn protection(&self, path: &Path) -> Option<&'static str> {
        let Places { project, state, workflow_files, .. } = &self.places;
        if path.starts_with(state) {
            Some("is autopilot's own state")
        } else if workflow_files.iter().any(|file| file == path) {
            Some("is part of the workflow, and read-only")
        } else {
            let is_listed =
                path.strip_prefix(project).is_ok_and(|relative| self.policy.read_only.is_match(relative));
            is_listed.then_some("is read-only in this run")
        }
    }

    fn outside(&self, path: &Path) -> Option<String> {
        let real = self.policy.confine.then(|| paths::resolve(path))?;
        let mut open = self.places.also_open.iter().chain([&self.places.working_tree]);
        (!open.any(|dir| real.starts_with(dir)))
            .then(|| format!("`{}` is outside the working tree", real.display()))
    }
}
