//! A change, split into its tests and its source.

mod sorting;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::checks::sides::{self, Side, Sides};
use crate::checks::{Declaration, Test, declaration, first_part, source_name};
use crate::environment::Environment;
use crate::facts::{Digest, Hunk, PointKind, ReviewPoint, Tree};
use crate::verify::{Error, PlannedCheck};
use crate::workspace::Workspace;
use crate::{text, workflow};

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
