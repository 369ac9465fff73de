//! Where a workflow's text comes from: a file, the binary, or the copy that a run has frozen.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Task;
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
    /// The workflow's own file, unless it is built in.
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
        }
    }

    pub fn from_file(name: &str, path: &Path) -> io::Result<Self> {
        Ok(Self { path: Some(std::path::absolute(path)?), ..Self::from_text(name, &text::read(path)?) })
    }

    /// The same for the same content, wherever it lies.
    pub fn digest(&self) -> Digest {
        let changes = [serde_json::json!(self.task), serde_json::json!(self.driver)]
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
