//! `e2e-evidence/<run-id>/`: the run's directory in the project.
//!
//! The full record lies in the repository's git directory, and this directory links to it. Formatters and search tools
//! don't follow links, and git ignores them. Only what is meant to be committed is a real file here.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{SUMMARY, manifest};
use crate::disk::{self, At, DiskError};
use crate::text;
use crate::workflow::{EVIDENCE_DIR, EvidenceCommit};

const GITIGNORE: &str = ".gitignore";
const GITATTRIBUTES: &str = ".gitattributes";
const CARGO_MARKER: &str = "Cargo.toml";
const NPM_MARKER: &str = ".npmignore";

/// These are written here, and are no links.
const OWN_FILES: [&str; 5] = [SUMMARY, GITIGNORE, GITATTRIBUTES, CARGO_MARKER, NPM_MARKER];

/// A merge writes over a file that git ignores, and not over an untracked one.
const IGNORE_ALL: &str = "# Nothing here is to be added to a commit.\n*\n";

pub struct InProject {
    dir: PathBuf,
    record: PathBuf,
}

impl InProject {
    pub fn new(dir: PathBuf, record: PathBuf) -> Self {
        Self { dir, record }
    }

    /// For a run that is about to go on, and so has no result.
    pub fn open(&self) -> Result<(), DiskError> {
        self.collect()?;
        for name in OWN_FILES {
            let _ = fs::remove_file(self.dir.join(name));
        }
        Ok(())
    }

    /// Moves into the record what has been written here in place of a link, or beside the links.
    pub fn collect(&self) -> Result<(), DiskError> {
        for link in self.links().filter(|link| link.depth() > 1 && self.leads_into_record(link.path())) {
            fs::remove_file(link.path()).at("remove", link.path())?;
        }
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        for entry in
            entries.filter(|entry| !is_own(entry) && entry.file_type().is_ok_and(|it| !it.is_symlink()))
        {
            let (from, to) = (entry.path(), self.record.join(entry.file_name()));
            if to.is_dir() || fs::rename(&from, &to).is_err() {
                copy_files(&from, &to)?;
                fs::remove_file(&from).or_else(|_| fs::remove_dir_all(&from)).at("remove", &from)?;
            }
        }
        Ok(())
    }

    fn links(&self) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
        WalkDir::new(&self.dir).min_depth(1).into_iter().flatten().filter(walkdir::DirEntry::path_is_symlink)
    }

    /// Whether `link` has the target that [`Self::link_each_file`] gives it, here or on another machine.
    fn leads_into_record(&self, link: &Path) -> bool {
        let name = link.strip_prefix(&self.dir).unwrap_or(link);
        let end = Path::new("evidence").join(self.record.file_name().unwrap_or_default()).join(name);
        link.read_link().is_ok_and(|target| target.ends_with(end))
    }

    /// Replaces each link to a directory by links to its files. A packager such as Hatch would follow the one and ship
    /// the record, and it does not follow the others.
    fn link_each_file(&self) -> Result<(), DiskError> {
        let record = crate::paths::resolve(&self.record);
        for link in
            Vec::from_iter(self.links().filter(|it| it.path().is_dir() && self.leads_into_record(it.path())))
        {
            fs::remove_file(link.path()).at("remove", link.path())?;
        }
        let dir = crate::paths::resolve(&self.dir);
        for file in
            WalkDir::new(&record).min_depth(2).into_iter().flatten().filter(|it| !it.file_type().is_dir())
        {
            let link = dir.join(file.path().strip_prefix(&record).unwrap_or(file.path()));
            let parent = link.parent().unwrap_or(&dir);
            if link.symlink_metadata().is_err() {
                let target = pathdiff::diff_paths(file.path(), parent).unwrap_or(file.into_path());
                fs::create_dir_all(parent).and_then(|()| symlink(target, &link)).at("create", &link)?;
            }
        }
        Ok(())
    }

    /// Removes what autopilot has put here, and leaves any file of the user's.
    pub fn remove(&self) -> Result<(), DiskError> {
        let listed = manifest::listed_files(&self.dir);
        for entry in
            WalkDir::new(&self.dir).follow_root_links(false).contents_first(true).into_iter().flatten()
        {
            let name = entry.path().strip_prefix(&self.dir).unwrap_or(entry.path()).to_string_lossy();
            if entry.file_type().is_dir() {
                // This fails if a file of the user's is left in it.
                let _ = fs::remove_dir(entry.path());
            } else if entry.path_is_symlink() || OWN_FILES.contains(&&*name) || listed.contains(&*name) {
                fs::remove_file(entry.path()).at("remove", entry.path())?;
            }
        }
        Ok(())
    }

    /// Leaves one link for each entry of the record. A link that leads nowhere would fail some test runners.
    pub fn link(&self) -> Result<(), DiskError> {
        if !self.dir.join(GITIGNORE).exists() {
            disk::replace(&self.dir.join(GITIGNORE), IGNORE_ALL)?;
        }
        // Relative, so that the links survive a move of the repository.
        let [dir, record] = [&self.dir, &self.record].map(|path| crate::paths::resolve(path));
        let way = pathdiff::diff_paths(&record, dir).unwrap_or(record);
        for link in fs::read_dir(&self.dir).at("read", &self.dir)?.flatten().map(|entry| entry.path()) {
            let name = link.file_name().unwrap_or_default();
            let is_wrong = |target: PathBuf| {
                !link.exists() || (self.record.join(name).exists() && target != way.join(name))
            };
            if link.read_link().is_ok_and(is_wrong) {
                fs::remove_file(&link).at("remove", &link)?;
            }
        }
        for entry in fs::read_dir(&self.record).at("read", &self.record)?.flatten().filter(|it| !is_own(it)) {
            let (link, target) = (self.dir.join(entry.file_name()), way.join(entry.file_name()));
            if link.symlink_metadata().is_err() {
                symlink(&target, &link).at("create", &link)?;
            }
        }
        Ok(())
    }

    /// For a run that has stopped: puts here what `git add` is to find. It finds nothing if the evidence is `on_a_branch`.
    pub fn finish(&self, commit: EvidenceCommit, on_a_branch: bool) -> Result<(), DiskError> {
        let project = self.dir.ancestors().nth(2).unwrap_or(&self.dir);
        let mut gitignore = IGNORE_ALL.to_owned();
        if commit == EvidenceCommit::All {
            for entry in
                fs::read_dir(&self.dir).into_iter().flatten().flatten().filter(|it| it.path().is_symlink())
            {
                fs::remove_file(entry.path()).at("remove", &entry.path())?;
            }
            // The project's own `*.log` must not keep a part of the evidence out of the commit.
            gitignore = if on_a_branch { gitignore } else { "!*\n".to_owned() };
        } else {
            self.link()?;
            self.link_each_file()?;
            if commit == EvidenceCommit::Summary && !on_a_branch {
                gitignore = format!(
                    "# The rest stays on this machine.\n*\n!/{SUMMARY}\n!/{CARGO_MARKER}\n!/{NPM_MARKER}\n"
                );
            }
        }
        disk::replace(&self.dir.join(GITIGNORE), gitignore)?;
        // The gate reads the summary here even if it is not to be committed.
        let commit = if commit == EvidenceCommit::None { EvidenceCommit::Summary } else { commit };
        write_for_commit(&self.record, &self.dir, project, commit)
    }
}

fn is_own(entry: &fs::DirEntry) -> bool {
    OWN_FILES.iter().any(|name| entry.file_name() == *name)
}

/// Writes into the directory `to` what a commit holds of the finished evidence in `record`.
pub fn write_for_commit(
    record: &Path,
    to: &Path,
    project: &Path,
    commit: EvidenceCommit,
) -> Result<(), DiskError> {
    if commit == EvidenceCommit::None {
        return Ok(());
    }
    for (name, text) in packager_markers(project) {
        disk::replace(&to.join(name), text)?;
    }
    if commit == EvidenceCommit::Summary {
        return copy_files(&record.join(SUMMARY), &to.join(SUMMARY));
    }
    copy_files(record, to)?;
    if !to.join(GITIGNORE).exists() {
        disk::replace(&to.join(GITIGNORE), IGNORE_ALL)?;
    }
    disk::replace(&to.join(GITATTRIBUTES), "* -text -filter -ident linguist-generated\n")?;
    manifest::write(to)
}

/// Files that keep a packager out of the directory, for each that would otherwise ship it.
fn packager_markers(project: &Path) -> Vec<(&'static str, &'static str)> {
    let read = |name| text::read(&project.join(name)).ok().filter(|text| !text.contains(EVIDENCE_DIR));
    let cargo = read("Cargo.toml").and_then(|text| text.parse::<toml::Table>().ok()?.remove("package"));
    let ships_crate =
        cargo.is_some_and(|it| it.get("include").is_none() && it.get("publish") != Some(&false.into()));
    let npm = read("package.json").and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
    let ships_package = npm
        .is_some_and(|it| it["name"].is_string() && it["files"].is_null() && it["private"] != true)
        && (!project.join(NPM_MARKER).exists() || read(NPM_MARKER).is_some());
    let markers = [
        (
            ships_crate,
            CARGO_MARKER,
            "# `cargo package` leaves out a directory that has its own manifest.\n[workspace]\n",
        ),
        (ships_package, NPM_MARKER, "*\n"),
    ];
    markers.into_iter().filter(|(is_needed, ..)| *is_needed).map(|(_, name, text)| (name, text)).collect()
}

/// `from` is a file or a directory.
fn copy_files(from: &Path, to: &Path) -> Result<(), DiskError> {
    for entry in WalkDir::new(from).follow_root_links(false) {
        let entry = entry.map_err(std::io::Error::from).at("read", from)?;
        let target = to.components().chain(entry.path().components().skip(from.components().count()));
        let target = PathBuf::from_iter(target);
        if entry.file_type().is_dir() {
            fs::create_dir_all(&target).at("create", &target)?;
        } else if entry.file_type().is_file() || entry.file_type().is_symlink() {
            disk::copy_whole(entry.path(), &target).at("write", &target)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_project_that_would_ship_its_evidence_gets_a_marker() {
        for (name, text, expected) in [
            ("Cargo.toml", "[package]\nname = 'a'", vec![CARGO_MARKER]),
            ("Cargo.toml", "[package]\nexclude = ['/e2e-evidence']", vec![]),
            ("Cargo.toml", "[package]\ninclude = ['src']", vec![]),
            ("Cargo.toml", "[package]\npublish = false", vec![]),
            ("Cargo.toml", "[workspace]", vec![]),
            ("package.json", "\u{feff}{\"name\": \"a\"}", vec![NPM_MARKER]),
            ("package.json", r#"{"name": "a", "files": ["dist"]}"#, vec![]),
            ("package.json", r#"{"name": "a", "private": true}"#, vec![]),
        ] {
            let project = tempfile::tempdir().unwrap();
            fs::write(project.path().join(name), text).unwrap();
            let names = Vec::from_iter(packager_markers(project.path()).into_iter().map(|(name, _)| name));
            assert_eq!(names, expected, "{text}");
        }
    }
}
