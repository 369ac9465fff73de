//! May this tool call run?

mod commands;
#[cfg(test)]
mod tests;
mod tools;

use std::path::{Path, PathBuf};

use self::commands::CommandRules;
pub use self::tools::ToolAllowlist;
use crate::confine::{self, Confinement};
use crate::facts::Action;
use crate::paths;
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
    /// The user's checkout and autopilot's worktrees, as far as they are not the working tree itself.
    pub other_trees: Vec<PathBuf>,
    /// The run's, where phases keep their files.
    pub evidence: PathBuf,
    /// What the links in `evidence` lead to. It is the one part of `state` that the agent may write in.
    pub record: PathBuf,
    /// The phase may not change the working tree at all.
    pub is_frozen: bool,
    pub home: Option<PathBuf>,
    pub state: PathBuf,
    pub workflow_files: Vec<PathBuf>,
    /// Added directories and plugins.
    pub also_open: Vec<PathBuf>,
    pub confinement: Option<Confinement>,
}

impl Guard {
    pub fn new(policy: &Policy, mut places: Places) -> Self {
        for path in places
            .workflow_files
            .iter_mut()
            .chain(&mut places.also_open)
            .chain([&mut places.evidence, &mut places.record])
        {
            *path = paths::resolve(path);
        }
        Self { policy: policy.clone(), commands: CommandRules::new(policy, &places), places }
    }

    /// Why the action may not happen, in words for the agent.
    pub fn denial(&self, action: &Action) -> Option<String> {
        match action {
            Action::Command(line) => self.commands.denial(line),
            Action::Write(paths) => paths.iter().find_map(|path| self.denial_of_writing(path)),
            Action::Read(path) => self.denial_of_reading(path),
            Action::Question => Some(
                "nobody is there to answer. Decide for yourself, and say what you assumed. If only a person can \
                 unblock you, give the verdict `blocked`"
                    .to_owned(),
            ),
            Action::LeaveSandbox => Some("the sandbox's settings do not allow this".to_owned()),
            Action::Delegate | Action::Harness(_) | Action::Other => None,
        }
    }

    fn denial_of_writing(&self, path: &Path) -> Option<String> {
        let names = [paths::tidy(path), paths::resolve(path)];
        let protected = names.iter().find_map(|name| Some((name, self.protection(name)?)));
        let shown =
            |name: &Path| name.strip_prefix(&self.places.project).unwrap_or(name).display().to_string();
        protected
            .map(|(name, why)| format!("`{}` {why}", shown(name)))
            .or_else(|| self.misplaced(&names[1]))
            .or_else(|| self.refused_write(path).map(|real| confine::refusal_message(&real)))
    }

    /// Why the agent may not change `path`, which is absolute and has no `..` in it.
    pub fn protection(&self, path: &Path) -> Option<&'static str> {
        let Places { project, state, workflow_files, .. } = &self.places;
        if path.starts_with(state) && !self.is_in_record(path) {
            Some("is autopilot's own state")
        } else if workflow_files.iter().any(|file| file == path) {
            Some("is part of the workflow, and read-only")
        } else {
            let is_listed =
                path.strip_prefix(project).is_ok_and(|relative| self.policy.is_read_only(relative));
            is_listed.then_some("is read-only in this run")
        }
    }

    /// Whether the action only reads or writes the notes of the run's phases.
    pub fn is_about_notes(&self, action: &Action) -> bool {
        let is_note = |path: &PathBuf| self.is_in_record(&paths::resolve(path));
        match action {
            Action::Write(paths) => !paths.is_empty() && paths.iter().all(is_note),
            Action::Read(path) => is_note(path),
            _ => false,
        }
    }

    fn is_in_record(&self, real: &Path) -> bool {
        self.places.record.is_absolute() && real.starts_with(&self.places.record)
    }

    /// Why this phase may not write to `real`, although the path is not read-only.
    fn misplaced(&self, real: &Path) -> Option<String> {
        let Places { working_tree, other_trees, evidence, is_frozen, also_open, .. } = &self.places;
        let is_other =
            other_trees.iter().any(|tree| real.starts_with(tree) && !tree.starts_with(working_tree))
                && !also_open.iter().any(|dir| real.starts_with(dir));
        match real.starts_with(working_tree) {
            _ if real.starts_with(evidence) || self.is_in_record(real) => None,
            true => is_frozen.then(|| "this phase may not change the working tree".to_owned()),
            false => is_other.then(|| {
                format!(
                    "`{}` is in another working tree; yours is {}",
                    real.display(),
                    working_tree.display()
                )
            }),
        }
    }

    /// The path in another working tree that a command names, if it names one. What it does there can't be told.
    pub fn path_in_other_tree(&self, line: &str) -> Option<PathBuf> {
        let Places { working_tree, other_trees, evidence, state, also_open, .. } = &self.places;
        let is_own = |path: &Path| {
            [working_tree, evidence, state].into_iter().chain(also_open).any(|dir| path.starts_with(dir))
        };
        other_trees.iter().find_map(|tree| {
            let starts = line.match_indices(tree.to_str()?).map(|(at, name)| (at, at + name.len()));
            let ends = |from: usize| {
                line[from..].find(|c: char| c.is_whitespace() || "\"';|&)<>".contains(c)).map(|to| from + to)
            };
            let mut named = starts.map(|(at, rest)| Path::new(&line[at..ends(rest).unwrap_or(line.len())]));
            named.find(|path| path.starts_with(tree) && !is_own(path)).map(Path::to_owned)
        })
    }

    /// Where `path` leads, if confinement forbids writing there.
    pub fn refused_write(&self, path: &Path) -> Option<PathBuf> {
        (!self.places.confinement.as_ref()?.allows(path)).then(|| paths::resolve(path))
    }

    fn denial_of_reading(&self, path: &Path) -> Option<String> {
        let real = self.policy.confines_reading.then(|| paths::resolve(path))?;
        let mut open = self.places.also_open.iter().chain([&self.places.working_tree]);
        (!open.any(|dir| real.starts_with(dir)) && !self.is_in_record(&real))
            .then(|| format!("`{}` is outside the working tree", real.display()))
    }
}
