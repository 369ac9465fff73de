//! Finds the Markdown files of a directory, and says of each what it is, or why it is passed over.

use std::path::{Path, PathBuf};

use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

use super::agent::plain_name;
use super::front_matter::Page;
use super::places::SearchDir;
use super::{Agent, Kind, Part, Place};
use crate::text;

const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 20_000;

/// Files that lie among agents, and are about them.
const DOCUMENTS: &[&str] =
    &["readme", "changelog", "contributing", "license", "claude", "agents", "code-of-conduct"];

#[derive(Clone, Debug, Serialize)]
pub struct PassedOver {
    /// What it would be called.
    pub name: String,
    pub source: Place,
    pub path: Option<PathBuf>,
    pub why: String,
    /// It is meant as an agent, and can't be read as one.
    pub is_faulty: bool,
}

pub(super) fn stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.trim_end_matches(".agent").to_owned()
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"))
}

/// By name, so that the order is the same on every disk. An error is about its path.
fn walk(dir: &Path) -> Vec<(PathBuf, Result<(), String>)> {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules")
    };
    let tree = WalkDir::new(dir).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name();
    let mut entries = tree.into_iter().filter_entry(is_wanted).filter(|_| dir.exists());
    let found = entries.by_ref().take(MAX_ENTRIES).filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| (entry.into_path(), Ok(()))),
        Err(error) => {
            let why = error
                .io_error()
                .map_or("it links to itself".to_owned(), |it| format!("it can't be read: {it}"));
            Some((error.path()?.to_owned(), Err(why)))
        }
    });
    let mut found = Vec::from_iter(found);
    found.extend(
        entries
            .next()
            .map(|_| (dir.to_owned(), Err(format!("only its first {MAX_ENTRIES} files were read")))),
    );
    found
}

/// The agents below `dir`. In a directory that holds other things too (`is_mixed`), a nested file needs front matter.
pub(super) fn agents(dir: &Path, shelf: &SearchDir, is_mixed: bool) -> Vec<Result<Agent, PassedOver>> {
    let qualified =
        |name: String| shelf.plugin.as_ref().map_or(name.clone(), |plugin| format!("{plugin}:{name}"));
    let is_other = |path: &Path| {
        let mut dirs = path.strip_prefix(dir).unwrap_or(path).iter();
        let first = dirs.find(|part| ["agents", "skills", "commands"].iter().any(|it| part == it));
        is_mixed && (!is_markdown(path) || first.is_some_and(|part| part != "agents"))
    };
    let read = |(path, walked): (PathBuf, Result<(), String>)| {
        let (name, text) = (plain_name(&stem(&path)), text::read(&path));
        // Whatever else is wrong with it, it may say what it is called.
        let declared = text
            .as_ref()
            .ok()
            .and_then(|text| Some(plain_name(&pattern!(r#"(?m)^name:[ "']*([^"'\n]+)"#).captures(text)?[1])));
        let pass = |why: String, is_faulty| PassedOver {
            name: qualified(declared.clone().unwrap_or(name.clone())),
            source: shelf.place,
            path: Some(path.clone()),
            why,
            is_faulty,
        };
        walked.map_err(|why| pass(why, is_markdown(&path)))?;
        if !is_markdown(&path) {
            return Err(pass("its name does not end in .md".to_owned(), false));
        }
        let text = text.map_err(|error| pass(error.to_string(), true))?;
        let page = Page::parse(&text).map_err(|why| pass(why, true))?;
        let is_among_agents = path
            .strip_prefix(dir.parent().unwrap_or(dir))
            .is_ok_and(|it| it.iter().any(|part| part == "agents"));
        let is_astray = is_mixed && path.parent() != Some(dir) && !is_among_agents;
        if (is_astray || DOCUMENTS.contains(&name.as_str())) && !page.has("name") {
            return Err(pass("it looks like documentation, and has no `name`".to_owned(), false));
        }
        let agent = Agent::read(&page, &name, shelf.place).map_err(|why| pass(why, true))?;
        Ok(Agent { name: qualified(agent.name.clone()), path: Some(path.clone()), ..agent })
    };
    walk(dir).into_iter().filter(|(path, walked)| walked.is_err() || !is_other(path)).map(read).collect()
}

/// The directory's skills and commands that a model may use, by the names that Claude Code gives them.
pub(super) fn skills_and_commands(shelf: &SearchDir) -> Vec<Part> {
    let (skills, commands) = (shelf.dir.join("skills"), shelf.dir.join("commands"));
    let skill = |(path, _): (PathBuf, _)| {
        let dir = path.parent().filter(|dir| dir.parent() == Some(&skills) && path.ends_with("SKILL.md"))?;
        Some((Kind::Skill, dir.file_name()?.to_string_lossy().into_owned(), path))
    };
    let command = |(path, _): (PathBuf, _)| {
        let name = path.strip_prefix(&commands).ok()?.with_extension("").to_string_lossy().replace('/', ":");
        is_markdown(&path).then_some((Kind::Command, name, path))
    };
    let part = |(kind, name, path): (Kind, String, PathBuf)| {
        let text = text::read(&path).ok()?;
        let page = Page::parse(&text).ok()?;
        page.word("disablemodelinvocation")
            .is_none_or(|flag| !["true", "yes"].contains(&&*flag.to_lowercase()))
            .then(|| Part {
                kind,
                name: shelf.plugin.as_ref().map_or(name.clone(), |plugin| format!("{plugin}:{name}")),
                source: shelf.place,
                description: page.description(),
                text: page.body.to_owned(),
            })
    };
    let found =
        walk(&skills).into_iter().filter_map(skill).chain(walk(&commands).into_iter().filter_map(command));
    found.filter_map(part).collect()
}
