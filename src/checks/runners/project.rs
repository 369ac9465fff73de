//! A project's files, as far as they tell how it is tested.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use crate::text;

pub struct Project {
    pub dir: PathBuf,
    files: OnceCell<Vec<PathBuf>>,
}

impl Project {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), files: OnceCell::new() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.join(name).exists()
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Option<String> {
        text::read(&self.dir.join(name)).ok()
    }

    /// Whether any of the files `names` holds `text`.
    pub fn mentions(&self, names: &[&str], text: &str) -> bool {
        names.iter().any(|name| self.read(name).is_some_and(|content| content.contains(text)))
    }

    /// Whether a `package.json`, or a file whose name starts with `start`, holds `text`.
    pub fn settings_mention(&self, start: &str, text: &str) -> bool {
        let mut files = self.files_named(|name| name == "package.json" || name.starts_with(start));
        files.any(|path| self.read(path).is_some_and(|content| content.contains(text)))
    }

    /// A name with a slash in it is a path from the project.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        which::which_in(name, std::env::var_os("PATH"), &self.dir).ok()
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.find_program(name).is_some()
    }

    /// The files at any depth whose names are `wanted`, relative to the project. Hidden and ignored ones are left out.
    pub fn files_named(&self, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Path> {
        let all = self.files.get_or_init(|| {
            let mut walk = ignore::WalkBuilder::new(&self.dir);
            // Ignore files above the project are left out, since they may be those of a home directory.
            walk.require_git(false).parents(false).filter_entry(|entry| {
                let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
                let is_generated =
                    || ["pyvenv.cfg", "CACHEDIR.TAG"].iter().any(|mark| entry.path().join(mark).exists());
                !is_dir || !(entry.file_name() == "node_modules" || is_generated())
            });
            let files = walk.build().flatten().filter(|it| it.file_type().is_some_and(|kind| !kind.is_dir()));
            files.filter_map(|entry| Some(entry.path().strip_prefix(&self.dir).ok()?.to_owned())).collect()
        });
        let is_wanted =
            move |path: &&Path| path.file_name().and_then(|name| name.to_str()).is_some_and(&wanted);
        all.iter().map(PathBuf::as_path).filter(is_wanted)
    }

    pub fn has_file_named(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.files_named(wanted).next().is_some()
    }

    /// A path from a report, as it is reached from the project.
    pub fn relative(&self, path: &str) -> String {
        let relative = Path::new(path).is_absolute().then(|| pathdiff::diff_paths(path, &self.dir)).flatten();
        relative.map_or_else(|| path.trim_start_matches("./").to_owned(), |it| it.display().to_string())
    }
}
