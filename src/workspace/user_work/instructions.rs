//! What the user has named in the goal, a note or a message. The agent may remove that.

use std::collections::BTreeSet;
use std::path::Path;

pub struct Instructions {
    text: String,
    /// Without the quotes and the punctuation around them.
    words: BTreeSet<String>,
}

impl Instructions {
    pub fn new(text: &str) -> Self {
        let mut instructions = Self { text: String::new(), words: BTreeSet::new() };
        instructions.add(text);
        instructions
    }

    pub fn add(&mut self, text: &str) {
        // What follows "don't" or "keep", to the end of its sentence, is named so that it stays.
        let forbidding = pattern!(
            r"(?s)(^|[[:space:]])(?i-u:not|never|cannot|dont|[a-z]+n(?u:'|’)t|keep|leave|preserve|without|except)[[:space:]].*?([.;!?]([[:space:]]|$)|\n[[:space:]]*\n|$)"
        );
        let text = &forbidding.replace_all(text, " ");
        let words = text.split(|c: char| c.is_whitespace() || "\"'`‘’“”()[]<>,;:".contains(c));
        let words = words.map(|word| word.trim_end_matches(['.', '!', '?']).trim_start_matches("./"));
        self.words.extend(words.filter(|word| !word.is_empty()).map(str::to_owned));
        self.text += &format!("\n{text}");
    }

    /// `path` and `project` are relative to the top of the working tree.
    ///
    /// A directory counts only if it is written with a slash, since `data` or `notes` is a word of many a goal.
    pub fn names_path(&self, path: &Path, project: &Path) -> bool {
        let names = |path: &Path| {
            let written = path.to_string_lossy();
            let is_named_dir = |dir: &Path| {
                let dir = dir.to_string_lossy();
                self.words.contains(&format!("{dir}/")) || (dir.contains('/') && self.words.contains(&*dir))
            };
            self.words.contains(&*written)
                || (written.contains(' ') && self.text.contains(&*written))
                || path.ancestors().skip(1).filter(|dir| dir.file_name().is_some()).any(is_named_dir)
        };
        names(path) || path.strip_prefix(project).is_ok_and(names)
    }

    /// `name` is that of a branch or a tag.
    pub fn names_ref(&self, name: &str) -> bool {
        self.words.contains(name) && pattern!(r"(?i-u)\b(branch|branches|tags?)\b").is_match(&self.text)
    }

    pub fn asks_to_use_stash(&self) -> bool {
        pattern!(r"(?i-u)stash@\{|\b(pop|apply|drop|clear)[ a-z]{0,20} stash").is_match(&self.text)
    }

    pub fn asks_to_rewrite_commits(&self) -> bool {
        pattern!(r"(?i-u)\b(amend|squash|rebase|reword)\b").is_match(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_named_only_as_a_whole() {
        let names =
            |goal: &str, path: &str| Instructions::new(goal).names_path(Path::new(path), Path::new("app"));
        for (goal, path) in [
            ("Delete `notes.txt`.", "notes.txt"),
            ("Remove ./.env, please", ".env"),
            ("Empty data/", "data/dev.sqlite"),
            ("Drop src/old!", "src/old/a.py"),
            ("Remove \"my notes.txt\"", "my notes.txt"),
            ("Remove notes.txt", "app/notes.txt"),
            ("Delete notes.txt, it is not needed", "notes.txt"),
            ("Don't touch a.txt. Delete notes.txt", "notes.txt"),
        ] {
            assert!(names(goal, path), "{goal}");
        }
        for (goal, path) in [
            ("Fix the data loader", "data/dev.sqlite"),
            ("Update .env.example", ".env"),
            ("Delete old-notes.txt", "notes.txt"),
            ("Delete notes.txt", "docs/notes.txt"),
            ("Say yes / no", "a/b"),
            ("Tidy up; do not touch a.txt, or\nnotes.txt.", "notes.txt"),
            ("Tidy up, but KEEP .env", ".env"),
            ("Don’t delete data/", "data/dev.sqlite"),
        ] {
            assert!(!names(goal, path), "{goal}");
        }
    }

    #[test]
    fn to_forbid_something_is_not_to_ask_for_it() {
        assert!(Instructions::new("Drop my stash.").asks_to_use_stash());
        assert!(!Instructions::new("Fix the bug. Do not drop my stash.").asks_to_use_stash());
        assert!(Instructions::new("Rebase on main.").asks_to_rewrite_commits());
        assert!(!Instructions::new("Never rebase.").asks_to_rewrite_commits());
    }
}
