//! A change, split into its tests and its source.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::checks::sides::{self, Side, Sides};
use crate::checks::{Declaration, Test, declaration, first_part, source_name};
use crate::environment::Environment;
use crate::facts::{ChangeKind, Digest, Hunk, PointKind, ReviewPoint, Tree};
use crate::verify::{Error, PlannedCheck};
use crate::workspace::{Change, Workspace};
use crate::{text, workflow};

/// Of so many changed files of tests, the text is read.
const MOST_FILES_READ: usize = 300;
const SHOWN_CHARACTERS: usize = 3000;

pub struct SplitChange {
    pub base: Tree,
    pub tree: Tree,
    /// The new source with the base's tests.
    pub with_old_tests: Tree,
    /// The base's source with the new tests.
    pub with_old_source: Tree,
    /// The files whose tests have changed.
    pub test_files: Vec<TestFile>,
    /// The changed files of source that are code.
    pub code_files: Vec<String>,
    /// From `with_old_tests` to `tree`.
    pub test_hunks: Vec<Hunk>,
    pub sides: Sides,
    /// The files whose own tests name something that is new in them.
    tested_new_source: Vec<String>,
    project: PathBuf,
}

pub struct TestFile {
    /// Relative to the top of the working tree.
    pub path: String,
    /// Where `old` was, if it is a file of source that has been moved together with its tests.
    pub moved_from: Option<PathBuf>,
    pub side: Side,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// What to take from the other version of the tree, to make a mixed one.
#[derive(Default)]
struct Mixture {
    whole_files: Vec<PathBuf>,
    texts: Vec<(PathBuf, String)>,
}

impl SplitChange {
    pub async fn new(
        environment: &Environment,
        planned: &PlannedCheck,
        base: &Tree,
        tree: &Tree,
    ) -> Result<Self, Error> {
        let (workspace, run) = (&planned.phase.workspace, planned.check().as_run());
        let command = run.map(|run| environment.checker(&planned.phase).as_typed(&run.command).to_owned());
        let declared =
            run.iter().flat_map(|run| &run.tests).filter_map(|pattern| workflow::glob(pattern).ok());
        let mut change = Self {
            base: base.clone(),
            tree: tree.clone(),
            with_old_tests: tree.clone(),
            with_old_source: base.clone(),
            test_files: Vec::new(),
            code_files: Vec::new(),
            test_hunks: Vec::new(),
            tested_new_source: Vec::new(),
            sides: Sides::new(&command.unwrap_or_default(), declared.collect()),
            project: workspace.relative_project().to_owned(),
        };
        let [old_tests, new_tests] = change.sort(workspace, workspace.changes(base, tree).await?).await?;
        change.with_old_tests =
            workspace.mixed_tree(tree, (base, &old_tests.whole_files), &old_tests.texts).await?;
        change.with_old_source =
            workspace.mixed_tree(base, (tree, &new_tests.whole_files), &new_tests.texts).await?;
        change.test_hunks = workspace.hunks(&change.with_old_tests, tree).await?;
        Ok(change)
    }

    /// Gives what takes the new tree back to the old tests, and what takes the base on to the new tests.
    async fn sort(&mut self, workspace: &Workspace, changes: Vec<Change>) -> Result<[Mixture; 2], Error> {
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

    fn in_project(&self, path: &str) -> String {
        Path::new(path)
            .strip_prefix(&self.project)
            .map_or(path.to_owned(), |inside| inside.display().to_string())
    }

    pub fn side_of(&self, path: &str) -> Side {
        self.sides.of(&self.in_project(path))
    }

    pub fn has_new_source(&self) -> bool {
        self.with_old_source != self.tree
    }

    pub fn has_new_tests(&self) -> bool {
        self.with_old_tests != self.tree
    }

    /// The changed file that has the test, going by its old or its new text.
    pub fn file_of(
        &self,
        test: &str,
        text_of: fn(&TestFile) -> Option<&str>,
    ) -> Option<(&TestFile, Option<Declaration>)> {
        let mut files = self.test_files.iter().filter_map(|file| Some((file, text_of(file)?)));
        if let Some(path) = path_in(test) {
            return files
                .find(|(file, _)| is_path(&file.path, path))
                .map(|(file, text)| (file, declaration(text, test)));
        }
        let has_name = |(_, text): &(_, &str)| text.contains(source_name(test));
        let found =
            files.filter(has_name).filter_map(|(file, text)| Some((file, Some(declaration(text, test)?))));
        // Several files may have a test of that name, and a runner's names often hold that of the file.
        found.min_by_key(|(file, _)| {
            !Path::new(&file.path).file_stem().is_some_and(|it| test.contains(&*it.to_string_lossy()))
        })
    }

    /// Whether the test is in a changed file that did not have it before.
    pub fn is_new_test(&self, test: &str) -> bool {
        self.file_of(test, TestFile::new).is_some()
            && self.file_of(test, TestFile::old).is_none_or(|(_, declaration)| declaration.is_none())
    }

    /// Whether the test was inside a file of source that is gone, so that no mixed tree has it as it was.
    pub fn has_lost_its_source_file(&self, test: &str) -> bool {
        self.file_of(test, TestFile::old)
            .is_some_and(|(file, _)| file.side == Side::Both && file.new.is_none())
    }

    /// Whether the test is inside source that the base lacks, and so can't be taken there, and has to do with that source.
    pub fn comes_with_new_source(&self, test: &str) -> bool {
        // Cargo names an example after its file and its item.
        let of_example = test.split_once(" - ").map(|(path, _)| path);
        let of_function = self.file_of(test, TestFile::new).map(|(file, _)| file.path.as_str());
        of_example
            .into_iter()
            .chain(of_function)
            .any(|path| self.tested_new_source.iter().any(|it| is_path(it, path)))
    }

    /// The test as it was and as it is, if its own text has changed.
    pub fn edit_of(&self, test: &str) -> Option<[Declaration; 2]> {
        let [before, after] = [TestFile::old, TestFile::new].map(|text_of| self.file_of(test, text_of)?.1);
        let (before, after) = before.zip(after)?;
        (!before.text.split_whitespace().eq(after.text.split_whitespace())).then_some([before, after])
    }

    /// `test` is the name of a test, or the path of a file.
    pub fn point(&self, kind: PointKind, test: &str, failure: Option<String>) -> ReviewPoint {
        let [old, new] = [TestFile::old, TestFile::new].map(|text_of| self.file_of(test, text_of));
        let file = new
            .iter()
            .chain(&old)
            .map(|(file, _)| *file)
            .chain(self.test_files.iter().filter(|it| it.path == test))
            .next();
        let [before, after] = [old, new].map(|found| found?.1);
        let line = after.as_ref().map(|found| found.line);
        let [mut before, mut after] = [before, after].map(|found| found.map(|it| it.text));
        if before == after {
            // What has changed is not in the test itself, but in its table, its snapshot or its set-up.
            let is_about_it = |hunk: &&Hunk| file.is_some_and(|file| hunk.path == file.path);
            let mut hunks = Vec::from_iter(self.test_hunks.iter().filter(is_about_it));
            if file.is_none_or(|file| file.path != test) && kind == PointKind::ChangedTest {
                let is_shared = |hunk: &&Hunk| {
                    !is_about_it(hunk)
                        && (!sides::is_named_as_test(&hunk.path) || hunk.path.ends_with(".snap"))
                };
                hunks.extend(self.test_hunks.iter().filter(is_shared));
            }
            hunks.sort_by_key(|hunk| hunk.removed.is_empty());
            let side = |lines: fn(&Hunk) -> &Vec<String>| {
                let parts = hunks.iter().filter(|hunk| !lines(hunk).is_empty());
                let parts =
                    Vec::from_iter(parts.map(|hunk| {
                        format!("({}:{})\n{}", hunk.path, hunk.line.max(1), lines(hunk).join("\n"))
                    }));
                (!parts.is_empty()).then(|| parts.join("\n"))
            };
            (before, after) = (side(|hunk| &hunk.removed), side(|hunk| &hunk.added));
        }
        let id = Digest::of(serde_json::json!([kind, test, before, after]).to_string());
        let [before, after, failure] = [before, after, failure]
            .map(|text| text.map(|it| text::clip(&text::printable(&it), SHOWN_CHARACTERS)));
        let path = file
            .map(|file| file.path.clone())
            .or_else(|| Some(self.project.join(path_in(test)?).display().to_string()));
        ReviewPoint {
            kind,
            test: Some(test.to_owned()),
            reason: None,
            accepted: false,
            path,
            line,
            before,
            after,
            failure,
            id,
        }
    }

    /// Those of `tests` that the changes to the tests can bear on. `None` if that may be any of them.
    pub async fn within_reach<'a>(
        &self,
        workspace: &Workspace,
        tests: impl Iterator<Item = &'a Test> + Clone,
    ) -> Result<Option<Vec<&'a Test>>, Error> {
        let has_paths = tests.clone().all(|test| path_in(&test.name).is_some());
        let stays_in_file =
            |hunk: &Hunk| hunk.removed.iter().chain(&hunk.added).all(|line| has_no_effect_on_import(line));
        let only_adds_tests = |hunk: &Hunk| hunk.removed.is_empty() && starts_a_test(&hunk.added);
        if !self
            .test_hunks
            .iter()
            .all(|hunk| if has_paths { stays_in_file(hunk) } else { only_adds_tests(hunk) })
        {
            return Ok(None);
        }
        let (mut found, mut with_tests) = (Vec::new(), BTreeSet::new());
        for test in tests {
            let file =
                self.file_of(&test.name, TestFile::new).or_else(|| self.file_of(&test.name, TestFile::old));
            found.extend(file.as_ref().map(|_| test));
            with_tests.extend(file.map(|(file, _)| &file.path));
        }
        for file in &self.test_files {
            let is_new_source = file.side == Side::Both && file.old.is_none();
            if !with_tests.contains(&file.path) && !is_new_source {
                return Ok(None);
            }
            let stem = Path::new(&file.path).file_stem().unwrap_or_default().to_string_lossy();
            let is_other_test = |path: &String| {
                *path != file.path && self.side_of(path) == Side::Tests && !path.ends_with(".snap")
            };
            if has_paths && workspace.files_with_word(&self.tree, &stem).await?.iter().any(is_other_test) {
                return Ok(None);
            }
        }
        Ok(Some(found))
    }
}

impl TestFile {
    pub fn old(&self) -> Option<&str> {
        self.old.as_deref()
    }

    #[expect(
        clippy::new_ret_no_self,
        clippy::wrong_self_convention,
        reason = "it is the counterpart of `old`"
    )]
    pub fn new(&self) -> Option<&str> {
        self.new.as_deref()
    }
}

/// Makes one file of a Rust file that is gone and the new one that has most of its tests.
fn pair_moved_files(files: &mut Vec<(PathBuf, TestFile)>) {
    let is_rust_source = |file: &TestFile| file.side == Side::Both && file.path.ends_with(".rs");
    let gone = Vec::from_iter(files.extract_if(.., |(_, file)| is_rust_source(file) && file.new.is_none()));
    let functions = |text: Option<&str>| {
        BTreeSet::from_iter(sides::test_functions(text.unwrap_or_default()).into_iter().map(str::to_owned))
    };
    let added = files.iter().enumerate().filter(|(_, (_, file))| is_rust_source(file) && file.old.is_none());
    let mut added = Vec::from_iter(added.map(|(place, (_, file))| (place, functions(file.new()))));
    for (path, file) in gone {
        let own = functions(file.old());
        let shared = added.iter().map(|(_, theirs)| own.intersection(theirs).count()).enumerate();
        match shared.max_by_key(|&(_, count)| count).filter(|&(_, count)| count > 0) {
            Some((best, _)) => {
                let moved = &mut files[added.swap_remove(best).0].1;
                (moved.old, moved.moved_from) = (file.old, Some(path));
            }
            None => files.push((path, file)),
        }
    }
}

/// The file that a test's name begins with, as it does with some runners.
pub fn path_in(test: &str) -> Option<&str> {
    Some(first_part(test)).filter(|part| pattern!(r"^\S+\.(?:py|[cm]?[jt]sx?|rb|t)$").is_match(part))
}

/// A runner's paths may start in any directory of the project.
pub fn is_path(full: &str, ending: &str) -> bool {
    Path::new(full).ends_with(ending)
}

/// Whether a line of a test file does nothing when the file is loaded, but define or import something.
fn has_no_effect_on_import(line: &str) -> bool {
    pattern!(r"^(?:$|[\s@#)\]}'\x22]|//|/\*|(?:async |export )?(?:def|class|function|import|from|const|let|type|describe|it|test)\b|\w+(?:: .*)? = )")
        .is_match(line)
}

fn starts_a_test(lines: &[String]) -> bool {
    let first = lines.iter().find(|line| !pattern!(r"^\s*(?:$|//|# )").is_match(line));
    first.is_none_or(|line| {
        pattern!(r"^\s*(?:#\[test\]|@Test\b|func Test|def test|(?:it|test|describe)\(|use )").is_match(line)
    })
}
