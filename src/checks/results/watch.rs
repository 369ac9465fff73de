//! Tells the reports that a command writes from those that were there before it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Tests;
use super::junit::{self, Unreadable};

/// A report, or a directory of reports, that a command is about to write.
pub struct Watch {
    path: PathBuf,
    shown: PathBuf,
    before: BTreeMap<PathBuf, (i64, i64)>,
}

impl Watch {
    pub fn new(project: &Path, relative: &Path) -> Self {
        let path = project.join(relative);
        Self { before: change_times(&path), path, shown: relative.to_owned() }
    }

    /// The reports that have been written since.
    pub fn written(&self) -> Vec<PathBuf> {
        let after = change_times(&self.path).into_iter();
        after.filter(|(file, time)| self.before.get(file) != Some(time)).map(|(file, _)| file).collect()
    }

    /// Their tests. A file of another format may lie beside them.
    pub fn read(self) -> Result<Tests, String> {
        let (mut cases, mut complaint) =
            (None, format!("the command did not write {}", self.shown.display()));
        for file in self.written() {
            let inside = file.strip_prefix(&self.path).unwrap_or(&file);
            let name = PathBuf::from_iter(self.shown.components().chain(inside.components()));
            match junit::read(&file) {
                Ok(tests) => cases.get_or_insert_with(Vec::new).extend(tests),
                Err(why @ Unreadable::OtherFormat(_)) => complaint = format!("{} {why}", name.display()),
                Err(why) => return Err(format!("{} {why}", name.display())),
            }
        }
        Ok(Tests::counted("JUnit", cases.ok_or(complaint)?))
    }
}

fn change_times(path: &Path) -> BTreeMap<PathBuf, (i64, i64)> {
    let stamped = |entry: walkdir::DirEntry| {
        let is_report =
            entry.depth() == 0 || entry.path().extension().is_some_and(|it| it == "xml" || it == "trx");
        let found = entry.path().metadata().ok().filter(|found| is_report && found.is_file())?;
        Some((entry.into_path(), (found.ctime(), found.ctime_nsec())))
    };
    WalkDir::new(path).max_depth(2).into_iter().flatten().filter_map(stamped).collect()
}
