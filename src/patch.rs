//! Reads a patch that git has written.

use crate::facts::{ChangeKind, Hunk};

pub struct FilePatch<'a> {
    pub kind: ChangeKind,
    /// The two differ only if the file was renamed.
    pub old_path: String,
    pub path: String,
    /// The old and the new one, if they differ.
    pub modes: [Option<&'a str>; 2],
    pub is_binary: bool,
    pub sections: Vec<Section<'a>>,
}

/// What follows one `@@` line.
pub struct Section<'a> {
    pub heading: &'a str,
    pub old_start: usize,
    pub new_start: usize,
    /// Each starts with a space, `+`, `-` or `\`, and keeps its carriage return.
    pub lines: Vec<&'a str>,
}

pub fn files(patch: &str) -> Vec<FilePatch<'_>> {
    let mut files = Vec::<FilePatch<'_>>::new();
    for line in patch.split_terminator('\n') {
        if let Some(paths) = line.strip_prefix("diff --git ") {
            files.push(FilePatch::named_by(paths));
        } else if let Some(file) = files.last_mut() {
            match (Section::starting_with(line), file.sections.last_mut()) {
                (Some(section), _) => file.sections.push(section),
                (None, Some(section)) => section.lines.push(line),
                (None, None) => file.read_header(line),
            }
        }
    }
    files
}

/// Each hunk has the old path of its file or, if the file is new, the new path.
pub fn hunks(patch: &str) -> Vec<Hunk> {
    let mut hunks = Vec::new();
    for FilePatch { old_path, sections, .. } in files(patch) {
        for Section { old_start, lines, .. } in sections {
            let with_sign = |sign: char| {
                let texts = lines.iter().filter_map(|line| line.strip_prefix(sign));
                texts.map(|text| text.strip_suffix('\r').unwrap_or(text).to_owned()).collect()
            };
            let (removed, added) = (with_sign('-'), with_sign('+'));
            hunks.push(Hunk { path: old_path.clone(), line: old_start, removed, added });
        }
    }
    hunks
}

impl<'a> FilePatch<'a> {
    /// `paths` is `a/NAME b/NAME`. If the two names differ, later lines of the header give each of them.
    fn named_by(paths: &str) -> Self {
        let second = readable(paths.get(paths.len() / 2 + 1..).unwrap_or_default());
        let path = second.replacen("b/", "", 1);
        let (kind, sections) = (ChangeKind::Modified, Vec::new());
        Self { kind, old_path: path.clone(), path, modes: [None, None], is_binary: false, sections }
    }

    fn read_header(&mut self, line: &'a str) {
        if let Some(path) = line.strip_prefix("rename from ") {
            self.old_path = readable(path);
        } else if let Some(path) = line.strip_prefix("rename to ") {
            self.path = readable(path);
        } else if let Some(mode) = line.strip_prefix("old mode ") {
            self.modes[0] = Some(mode);
        } else if let Some(mode) = line.strip_prefix("new mode ") {
            self.modes[1] = Some(mode);
        } else if let Some(mode) = line.strip_prefix("new file mode ") {
            (self.kind, self.modes[1]) = (ChangeKind::Added, Some(mode));
        } else if line.starts_with("deleted file mode ") {
            self.kind = ChangeKind::Deleted;
        } else if line.starts_with("Binary files ") {
            self.is_binary = true;
        }
    }
}

impl<'a> Section<'a> {
    fn starting_with(line: &'a str) -> Option<Self> {
        let (old, new) = line.strip_prefix("@@ -")?.split_once(" +")?;
        let start = |range: &str| range.split([',', ' ']).next()?.parse().ok();
        Some(Self { heading: line, old_start: start(old)?, new_start: start(new)?, lines: Vec::new() })
    }
}

/// A name that is not UTF-8 stays as git has quoted it.
fn readable(path: &str) -> String {
    unquoted(path).unwrap_or_else(|_| path.to_owned())
}

/// The path, if `line` is just how git prints one with unusual characters: `"caf\303\251.js"`. Any other line stays.
pub fn unquoted(line: &str) -> Result<String, String> {
    match gix_quote::ansi_c::undo(line.into()) {
        Ok((path, _)) if *gix_quote::ansi_c::quote(&path) == *line => {
            String::from_utf8(path.to_vec()).map_err(|_| format!("the name {line} is not UTF-8"))
        }
        _ => Ok(line.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_has_its_own_paths_and_hunks() {
        let headers = [
            "a/old.rs b/renamed.rs\nrename from old.rs\nrename to renamed.rs",
            "a/added.rs b/added.rs\nnew file mode 100644",
            "a/deleted.rs b/deleted.rs\ndeleted file mode 100644",
            r#""a/caf\303\251 \"1\".rs" "b/caf\303\251 \"1\".rs""#,
            "a/with b/space  b/with b/space ",
        ];
        let with_text =
            |header| format!("diff --git {header}\n@@ -3 +4,1 @@ a +1\n--- a/text\r\n+++ b/text\n");
        let patch = headers.map(with_text).concat();
        let (files, hunks) = (files(&patch), hunks(&patch));
        let paths = Vec::from_iter(hunks.iter().map(|hunk| hunk.path.as_str()));
        assert_eq!(paths, ["old.rs", "added.rs", "deleted.rs", "café \"1\".rs", "with b/space "]);
        assert!(
            hunks.iter().all(|it| it.line == 3 && it.removed == ["-- a/text"] && it.added == ["++ b/text"])
        );
        assert_eq!((files[0].path.as_str(), files[0].sections[0].new_start), ("renamed.rs", 4));
        assert_eq!((files[1].kind, files[2].kind), (ChangeKind::Added, ChangeKind::Deleted));
    }
}
