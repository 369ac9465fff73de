//! Where a workflow's text comes from: a file, the binary, or the copy that a run has frozen.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Task, WORKFLOW_FILE};
use crate::backend::Driver;
use crate::facts::Digest;
use crate::text;

/// The workflow of a project that has none of its own.
pub const DEFAULT: &str = "default";

/// The workflow for work that was done by hand.
pub const VERIFY: &str = "verify";

const BUILT_IN: &[(&str, &str)] = &[
    (DEFAULT, include_str!("../../workflows/default.toml")),
    (VERIFY, include_str!("../../workflows/verify.toml")),
    ("fix-issue", include_str!("../../workflows/fix-issue.toml")),
    ("migrate", include_str!("../../workflows/migrate.toml")),
    ("review", include_str!("../../workflows/review.toml")),
    ("shannon", include_str!("../../workflows/shannon.toml")),
];

pub fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, _)| *name)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// The workflow's own file or, for a built-in one, the file that its `settings` come from.
    pub path: Option<PathBuf>,
    pub text: String,
    /// The files that it names, by the path as it is written. Compiling fills this in.
    pub files: BTreeMap<String, String>,
    /// What runs in place of its phases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    /// What to drive in place of what `[agent]` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    #[serde(default)]
    pub is_built_in: bool,
    /// The text of the project's file, whose settings apply to this built-in workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

impl Source {
    pub fn from_text(name: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            path: None,
            text: text.to_owned(),
            files: BTreeMap::new(),
            task: None,
            driver: None,
            is_built_in: false,
            settings: None,
        }
    }

    pub fn from_file(name: &str, path: &Path) -> io::Result<Self> {
        Ok(Self { path: Some(std::path::absolute(path)?), ..Self::from_text(name, &text::read(path)?) })
    }

    /// The workflow that is `named`, else the project's, else the default one. A file's name is relative to `from`.
    pub fn find(named: Option<&str>, project: &Path, from: &Path) -> Result<Self, String> {
        let read = |name: &str, path: &Path| {
            Self::from_file(name, path).map_err(|error| format!("cannot read {name}: {error}"))
        };
        let own_path = project.join(WORKFLOW_FILE);
        let read_own = || own_path.exists().then(|| read(WORKFLOW_FILE, &own_path)).transpose();
        let file = match named {
            None => read_own()?,
            Some(name) if built_in(name).is_some() => return Ok(Self::built_in(name, read_own()?)),
            Some(name) if from.join(name).exists() => Some(read(name, &from.join(name))?),
            Some(name) => {
                let hint = text::suggest(name, built_in_names());
                return Err(format!("`{name}` is neither a file nor a built-in workflow: {hint}"));
            }
        };
        Ok(match file {
            Some(file) if file.has_only_settings() => {
                Self { name: file.name.clone(), ..Self::built_in(DEFAULT, Some(file)) }
            }
            Some(file) => file,
            None => Self::built_in(DEFAULT, None),
        })
    }

    /// `name` is that of a built-in workflow.
    pub fn built_in(name: &str, settings: Option<Self>) -> Self {
        let (path, settings) = settings.map_or((None, None), |file| (file.path, Some(file.text)));
        Self {
            path,
            settings,
            is_built_in: true,
            ..Self::from_text(name, built_in(name).unwrap_or_default())
        }
    }

    fn has_only_settings(&self) -> bool {
        self.text.parse::<toml::Table>().is_ok_and(|table| !table.contains_key("phase"))
    }

    /// Whether the user asked for it by the name of a built-in workflow, and not as a file.
    pub fn is_named_built_in(&self) -> bool {
        self.is_built_in && built_in(&self.name).is_some()
    }

    /// What messages call the file that its settings come from.
    pub fn settings_name(&self) -> &str {
        if self.is_named_built_in() { WORKFLOW_FILE } else { &self.name }
    }

    /// What the user would give `--workflow` to get it again.
    pub fn origin(&self) -> &OsStr {
        self.path
            .as_ref()
            .filter(|_| !self.is_named_built_in())
            .map_or(self.name.as_ref(), |path| path.as_os_str())
    }

    /// The same workflow, with its files as they are on disk now.
    pub fn read_again(&self) -> Option<Self> {
        let (written, mut source) = (text::read(self.path.as_ref()?).ok()?, self.clone());
        *source.settings.as_mut().unwrap_or(&mut source.text) = written;
        source.files.clear();
        Some(source)
    }

    /// Every text that it is made of.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.files.values().chain([&self.text]).chain(&self.settings)
    }

    /// The entries of every `env` table in its texts, which are stored whether or not a phase uses them.
    pub fn variables(&self) -> Vec<(String, String)> {
        let tables = self.texts().filter_map(|text| text.trim_start_matches('\u{feff}').parse().ok());
        let (mut unread, mut variables) = (Vec::from_iter(tables.map(toml::Value::Table)), Vec::new());
        while let Some(value) = unread.pop() {
            match value {
                toml::Value::Array(items) => unread.extend(items),
                toml::Value::Table(table) => {
                    let entries = table.get("env").and_then(toml::Value::as_table).into_iter().flatten();
                    variables.extend(
                        entries.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))),
                    );
                    unread.extend(table.into_iter().map(|(_, value)| value));
                }
                _ => {}
            }
        }
        variables
    }

    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.files.values_mut().chain([&mut self.text]).chain(&mut self.settings)
    }

    /// The same for the same content, wherever it lies.
    pub fn digest(&self) -> Digest {
        let changes =
            [serde_json::json!(self.task), serde_json::json!(self.driver), serde_json::json!(self.settings)]
                .into_iter()
                .filter(|it| !it.is_null());
        Digest::of(
            changes.fold(serde_json::json!([self.text, self.files]).to_string(), |all, it| {
                all + &it.to_string()
            }),
        )
    }

    /// Every file on disk that it is made of.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.keys().filter_map(|name| self.locate(name)).chain(self.path.clone()).collect()
    }

    /// Follows the workflow's file into a copy of the directory that it lies in.
    pub fn relocate(&mut self, from: &Path, to: &Path) {
        let real = self.path.as_ref().and_then(|path| path.canonicalize().ok());
        self.path = real.and_then(|path| Some(to.join(path.strip_prefix(from).ok()?))).or(self.path.take());
    }

    pub(super) fn locate(&self, name: &str) -> Option<PathBuf> {
        Some(self.path.as_ref()?.with_file_name("").join(name))
    }

    /// The text of a file that the workflow names. It is read once, and from then on is part of the source.
    pub(super) fn file(&mut self, name: &str) -> io::Result<&str> {
        if !self.files.contains_key(name) {
            let text = text::read(&self.locate(name).ok_or(io::ErrorKind::NotFound)?)?;
            self.files.insert(name.to_owned(), text);
        }
        Ok(&self.files[name])
    }
}
