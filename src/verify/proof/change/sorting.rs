//! Puts each changed file on the side of the tests or of the source, and works out the two mixed trees.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{SplitChange, TestFile};
use crate::checks::sides::{self, Side};
use crate::facts::{ChangeKind, Tree};
use crate::verify::Error;
use crate::workspace::{Change, Workspace};

/// Of so many changed files of tests, the text is read.
const MOST_FILES_READ: usize = 300;

/// What to take from the other version of the tree, to make a mixed one.
#[derive(Default)]
pub(super) struct Mixture {
    pub whole_files: Vec<PathBuf>,
    pub texts: Vec<(PathBuf, String)>,
}

impl SplitChange {
    /// Gives what takes the new tree back to the old tests, and what takes the base on to the new tests.
    pub(super) async fn sort(
        &mut self,
        workspace: &Workspace,
        changes: Vec<Change>,
    ) -> Result<[Mixture; 2], Error> {
        let mut files = Vec::new();
        let mut texts_read = 0;
        for Change { kind, path } in changes {
            let (name, mut versions) = (path.display().to_string(), [None, None]);
            let tree = if kind == ChangeKind::Added { &self.tree } else { &self.base };
            if self.sides.is_in_doubt(&self.in_project(&name))
                && self.is_used_by_source(workspace, tree, &path).await?
            {
                self.sides.take_for_source(&self.in_project(&name));
            }
            let side = self.side_of(&name);
            let is_worth_reading = side == Side::Both
                || sides::is_build_file(&name)
                || (matches!(side, Side::Tests | Side::Setup) && texts_read < MOST_FILES_READ);
            for (version, tree, absent) in
                [(0, &self.base, ChangeKind::Added), (1, &self.tree, ChangeKind::Deleted)]
            {
                // A submodule has no text.
                let text = if kind != absent && is_worth_reading {
                    workspace.file_in(tree, &name).await.ok()
                } else {
                    None
                };
                versions[version] = (kind != absent).then(|| text.unwrap_or_default());
            }
            texts_read += usize::from(is_worth_reading);
            let [old, new] = versions;
            files.push((path, TestFile { path: name, moved_from: None, side, old, new }));
        }
        let texts = files.iter().flat_map(|(_, file)| file.old.iter().chain(&file.new));
        let test_modules =
            BTreeSet::from_iter(texts.flat_map(|text| sides::test_modules(text)).map(str::to_owned));

        pair_moved_files(&mut files);

        let ([mut old_tests, mut new_tests], mut locks) = (<[Mixture; 2]>::default(), Vec::new());
        let (mut needs_new_locks, mut has_new_dependencies) = (false, false);
        for (path, file) in files {
            let is_test_module =
                path.with_extension("").iter().any(|part| test_modules.contains(&*part.to_string_lossy()));
            let side = if is_test_module && file.path.ends_with(".rs") && file.moved_from.is_none() {
                Side::Tests
            } else {
                file.side
            };
            let (has_tests, has_source) = match (side, &file.old, &file.new) {
                (Side::Tests | Side::Setup, ..) => {
                    old_tests.whole_files.push(path.clone());
                    new_tests.whole_files.push(path);
                    (true, false)
                }
                (Side::Both, Some(old), Some(new)) => {
                    let [with_old, with_new] = [(new, old), (old, new)]
                        .map(|(source, tests)| self.sides.combine(&file.path, source, tests));
                    let found = (with_old != *new, with_new != *new || file.moved_from.is_some());
                    needs_new_locks |= sides::is_manifest(&file.path) && with_new != *old;
                    has_new_dependencies |= sides::is_manifest(&file.path) && found.1;
                    old_tests.texts.extend(found.0.then(|| (path.clone(), with_old)));
                    new_tests.texts.extend(
                        (with_new != *old).then(|| (file.moved_from.clone().unwrap_or(path), with_new)),
                    );
                    found
                }
                // A file of source takes its own tests along when it comes or goes.
                (Side::Both, ..) => (!sides::is_manifest(&file.path), true),
                (Side::Source, Some(old), Some(new))
                    if sides::is_build_file(&file.path) && sides::only_adds_to_build(old, new) =>
                {
                    (needs_new_locks, has_new_dependencies) = (true, true);
                    new_tests.whole_files.push(path);
                    (false, false)
                }
                (Side::Source, ..) => (false, true),
                (Side::Lock, ..) => {
                    locks.push(path);
                    (false, false)
                }
                (Side::Neither, ..) => {
                    new_tests.whole_files.push(path);
                    (false, false)
                }
            };
            let is_code =
                has_source && sides::is_code(&self.in_project(&file.path)) && !sides::is_manifest(&file.path);
            let tests_new_source =
                |new| sides::tests_use_new_source(&file.path, file.old().unwrap_or_default(), new);
            if side == Side::Both && is_code && has_tests && file.new().is_some_and(tests_new_source) {
                self.tested_new_source.push(file.path.clone());
            }
            self.code_files.extend(is_code.then(|| file.path.clone()));
            self.test_files.extend(has_tests.then_some(TestFile { side, ..file }));
        }
        // If only the tests' dependencies have changed, the lock files have changed for those alone.
        old_tests
            .whole_files
            .extend(locks.iter().filter(|_| needs_new_locks && !has_new_dependencies).cloned());
        new_tests.whole_files.extend(locks.into_iter().filter(|_| needs_new_locks));
        Ok([old_tests, new_tests])
    }

    /// Whether some file of source names the file together with its directory, as an import or a path does. Data that a
    /// test names too may be what that test expects.
    async fn is_used_by_source(
        &self,
        workspace: &Workspace,
        tree: &Tree,
        path: &Path,
    ) -> Result<bool, Error> {
        let dir = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let spellings = ["/", ".", "::", " import "].map(|between| format!("{dir}{between}{stem}"));
        let users = workspace.files_with_any_word(tree, &spellings).await?;
        let is_source = |user: &String| {
            let is_tool = pattern!(
                r"(?:^|/)(?:scripts?|tools?|hack|xtask)/|(?:^|/)(?:re)?(?:gen(?:erate)?|update|bless)[^/]*$"
            )
            .is_match(user);
            // Rust's inline tests read their data from within the source.
            matches!(self.side_of(user), Side::Source | Side::Both)
                && sides::is_code(&self.in_project(user))
                && !(sides::is_manifest(user) || is_tool)
                && (!user.ends_with(".rs") || path.extension().is_some_and(|it| it == "rs"))
        };
        let is_module = |user: &String| Path::new(user).extension() == path.extension();
        let is_named_by_test = users.iter().any(|user| self.side_of(user) == Side::Tests && !is_module(user));
        Ok(users.iter().any(is_source) && !is_named_by_test)
    }
}

/// Makes one file of a Rust file that is gone and a new one, if no other file has got any of its tests.
fn pair_moved_files(files: &mut Vec<(PathBuf, TestFile)>) {
    let is_rust_source = |file: &TestFile| file.side == Side::Both && file.path.ends_with(".rs");
    let gone = Vec::from_iter(files.extract_if(.., |(_, file)| is_rust_source(file) && file.new.is_none()));
    let mut gainers: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (place, (_, file)) in files.iter().enumerate().filter(|_| !gone.is_empty()) {
        let [old, new] = [file.old(), file.new()].map(|text| sides::test_functions(text.unwrap_or_default()));
        new.difference(&old).for_each(|&name| gainers.entry(name.to_owned()).or_default().push(place));
    }
    for (path, file) in gone {
        let own = sides::test_functions(file.old().unwrap_or_default());
        // Many modules have a test such as `it_works`, so only a name that one file alone has gained tells anything.
        let sole_gainers =
            own.into_iter().filter_map(|name| gainers.get(name)).filter(|places| places.len() == 1);
        let heirs = BTreeSet::from_iter(sole_gainers.flatten().copied());
        match Vec::from_iter(heirs)[..] {
            [heir] if is_rust_source(&files[heir].1) && files[heir].1.old.is_none() => {
                let moved = &mut files[heir].1;
                (moved.old, moved.moved_from) = (file.old, Some(path));
            }
            _ => files.push((path, file)),
        }
    }
}
