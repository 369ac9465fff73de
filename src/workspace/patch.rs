//! Reads the hunks of a patch that git has written.

use super::git::unquoted;
use crate::facts::Hunk;

/// Each hunk has the old path of its file or, if the file is new, the new path.
pub fn hunks(patch: &str) -> Vec<Hunk> {
    let (mut hunks, mut path, mut is_in_header) = (Vec::<Hunk>::new(), None, false);
    for line in patch.lines() {
        if line.starts_with("diff ") {
            (path, is_in_header) = (None, true);
        } else if let Some(found) = pattern!(r"^@@ -(\d+)").captures(line) {
            let (path, line) = (path.clone().unwrap_or_default(), found[1].parse().unwrap_or_default());
            hunks.push(Hunk { path, line, removed: Vec::new(), added: Vec::new() });
            is_in_header = false;
        } else if is_in_header {
            path = path.or_else(|| path_in_header(line));
        } else if let Some(hunk) = hunks.last_mut() {
            hunk.removed.extend(line.strip_prefix('-').map(str::to_owned));
            hunk.added.extend(line.strip_prefix('+').map(str::to_owned));
        }
    }
    hunks
}

/// Git quotes a path that has unusual characters, and puts a tab after one that has a space.
fn path_in_header(line: &str) -> Option<String> {
    let written = line.strip_prefix("--- ").or(line.strip_prefix("+++ "))?;
    let path = unquoted(written.strip_suffix('\t').unwrap_or(written)).ok()?;
    path.strip_prefix("a/").or(path.strip_prefix("b/")).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hunk_has_the_path_of_its_own_file() {
        let file = |old: &str, new: &str| {
            format!("diff --git x y\n--- {old}\n+++ {new}\n@@ -3 +3 @@\n--- a/text\n+++ b/text\n")
        };
        let patch = [
            file("a/old.rs", "b/renamed.rs"),
            file("/dev/null", "b/added.rs"),
            file("a/deleted.rs", "/dev/null"),
            file(r#""a/caf\303\251 \"1\".rs""#, r#""b/other.rs""#),
            file("a/with space \t", "b/with space \t"),
        ];
        let hunks = hunks(&patch.concat());
        let paths = Vec::from_iter(hunks.iter().map(|hunk| hunk.path.as_str()));
        assert_eq!(paths, ["old.rs", "added.rs", "deleted.rs", "café \"1\".rs", "with space "]);
        assert!(
            hunks
                .iter()
                .all(|hunk| hunk.line == 3 && hunk.removed == ["-- a/text"] && hunk.added == ["++ b/text"])
        );
    }
}
