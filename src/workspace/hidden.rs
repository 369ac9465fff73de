//! What a tree fails to show of the working directory, although checks can see it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::by_products::{ByProducts, is_cache};
use super::writing::Stamp;
use super::{Error, Workspace, git};
use crate::facts::Tree;

/// Ignore rules, each as its file and its pattern.
#[derive(Default, Serialize, Deserialize)]
pub struct IgnoreRules(BTreeSet<(String, String)>);

/// Where a rule comes from a file outside the working tree, which machine's file it is doesn't matter.
const OUTSIDE: &str = "";

#[derive(Default)]
struct Status {
    ignored: Vec<PathBuf>,
    /// Submodules and nested repositories with changes that no commit of theirs holds.
    dirty: Vec<PathBuf>,
}

fn rules_in(source: &str, file: &[u8]) -> BTreeSet<(String, String)> {
    let text = String::from_utf8_lossy(file).replace('\u{feff}', "");
    text.lines().map(|pattern| (source.to_owned(), pattern.trim_end().to_owned())).collect()
}

impl Workspace {
    /// The rules that are in force now.
    pub async fn ignore_rules(&self) -> Result<IgnoreRules, Error> {
        let listed = self.git.run(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).await?;
        let inside = git::fields(&listed).map(git::path).filter(|path| path.ends_with(".gitignore"));
        let mut files: Vec<(String, PathBuf)> =
            inside.map(|path| (path.display().to_string(), self.root.join(path))).collect();
        files.extend(self.outside_rule_files().await.map(|path| (OUTSIDE.to_owned(), path)));

        let mut rules = BTreeSet::new();
        for (source, path) in files {
            rules.extend(rules_in(&source, &fs::read(path).unwrap_or_default()));
        }
        // A tool's cache may ignore itself, rule and all.
        rules.extend(self.rules_for(&self.status().await?.ignored).await?.into_iter().map(|(_, rule)| rule));
        Ok(IgnoreRules(rules))
    }

    async fn outside_rule_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let config_home = std::env::var_os("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".config")));
        let global = self.git.line(["config", "--path", "core.excludesFile"]).await.ok().map(PathBuf::from);
        let global = global.or(config_home.map(|dir| dir.join("git/ignore")));
        global.into_iter().chain([self.common_dir.join("info/exclude")])
    }

    /// Adds the rules that the user has added since a run stopped, at `time` and on the tree `left`. They hide nothing
    /// of the run's making.
    pub async fn add_users_rules(
        &self,
        IgnoreRules(known): &mut IgnoreRules,
        (left, now): (&Tree, &Tree),
        time: Option<SystemTime>,
    ) -> Result<(), Error> {
        for path in self.changed_paths(left, now).await?.iter().filter(|path| path.ends_with(".gitignore")) {
            let source = path.display().to_string();
            let read = async |tree| {
                rules_in(&source, self.file_in(tree, &source).await.unwrap_or_default().as_bytes())
            };
            known.extend(&read(now).await - &read(left).await);
        }
        let is_edited =
            |path: &PathBuf| Stamp::of(path).zip(time).is_some_and(|(stamp, time)| stamp.is_after(time));
        for path in self.outside_rule_files().await.filter(is_edited) {
            known.extend(rules_in(OUTSIDE, &fs::read(path).unwrap_or_default()));
        }
        Ok(())
    }

    /// In words: dirty submodules and, if the rules `at_start` are given, what has been ignored since.
    pub async fn hidden(
        &self,
        at_start: Option<(&IgnoreRules, &Tree)>,
        tree: &Tree,
    ) -> Result<Vec<String>, Error> {
        let Status { mut ignored, dirty } = self.status().await?;
        let mut hidden: Vec<String> = dirty
            .iter()
            .map(|path| format!("{} is a repository with uncommitted changes", path.display()))
            .collect();
        let Some((IgnoreRules(known), start)) = at_start else { return Ok(hidden) };
        let by_products = ByProducts::load(self);
        ignored.retain(|path| !is_cache(&self.root, path) && !by_products.covers(path));
        if ignored.is_empty() {
            return Ok(hidden);
        }
        let left_the_tree: BTreeSet<PathBuf> =
            self.changes(start, tree).await?.into_iter().map(|change| change.path).collect();
        for (path, rule) in self.rules_for(&ignored).await? {
            if !known.contains(&rule) || left_the_tree.contains(&path) {
                hidden.push(format!(
                    "{} has been ignored since the run began, by `{}`",
                    path.display(),
                    rule.1
                ));
            }
        }
        Ok(hidden)
    }

    /// The repositories within the working tree that may hold what is nowhere else: changes, or commits.
    pub async fn repositories_with_own_work(&self) -> Result<Vec<String>, Error> {
        let mut found = self.status().await?.dirty;
        let tree = self.snapshot().await?;
        for change in self.changes(&Tree("HEAD".to_owned()), &tree).await? {
            found.extend(self.root.join(&change.path).join(".git").exists().then_some(change.path));
        }
        Ok(BTreeSet::from_iter(found).iter().map(|path| path.display().to_string()).collect())
    }

    async fn status(&self) -> Result<Status, Error> {
        let ask = [
            "status",
            "--porcelain=v2",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignore-submodules=none",
        ];
        let output = self.git.run(ask.into_iter().chain(["--ignored=matching"])).await?;
        let mut status = Status::default();
        for entry in git::fields(&output) {
            let fields: Vec<&[u8]> =
                entry.splitn(if entry[0] == b'1' { 9 } else { 2 }, |&byte| byte == b' ').collect();
            match fields.as_slice() {
                [.., path] if self.is_evidence(git::path(path)) => {}
                [b"!", path] => status.ignored.push(git::path(path).to_owned()),
                [b"1", _, [b'S', _, modified, untracked], .., path]
                    if [modified, untracked] != [&b'.'; 2] =>
                {
                    status.dirty.push(git::path(path).to_owned())
                }
                [b"?", path] if path.ends_with(b"/") && !is_cache(&self.root, git::path(path)) => {
                    let nested = self.git.within(&self.root.join(git::path(path))).run(ask).await;
                    status.dirty.extend(
                        nested
                            .map_or(true, |changes| !changes.is_empty())
                            .then(|| git::path(path).components().collect()),
                    );
                }
                _ => {}
            }
        }
        Ok(status)
    }

    async fn rules_for(&self, ignored: &[PathBuf]) -> Result<Vec<(PathBuf, (String, String))>, Error> {
        let output =
            self.git.without_literal_paths().on_paths(&["check-ignore", "--verbose"], ignored).await?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let source = |file: &Path| {
            if file.is_relative() && file.ends_with(".gitignore") {
                file.display().to_string()
            } else {
                OUTSIDE.to_owned()
            }
        };
        let fields: Vec<&[u8]> = git::fields(&output).collect();
        Ok(fields
            .chunks_exact(4)
            .map(|rule| (git::path(rule[3]).to_owned(), (source(git::path(rule[0])), text(rule[2]))))
            .collect())
    }
}
