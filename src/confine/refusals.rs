//! Finds the writes that were refused. The kernel tells only the program that tried, so they are read from its output.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::Confinement;
use crate::paths;

const MOST_PATHS: usize = 5;
const MOST_ERRORS_READ: usize = 200;
const LONGEST_LINE: usize = 4096;
/// Some programs, such as Cargo, name the path a few lines above the error, and npm names it below.
const LINES_OF_CONTEXT: usize = 4;

/// The same words serve the agent and the user.
pub fn refusal_message(path: &Path) -> String {
    format!(
        "writing to {} was refused, because it is outside the places that this run may change; to allow it, add the \
         path to `policy.writable` in autopilot.toml, or in your own workflow file",
        path.display()
    )
}

impl Confinement {
    /// The paths that `output`, from a command that ran in `dir`, says it could not write because of these rules.
    pub fn refused_in(&self, output: &str, dir: &Path) -> Vec<PathBuf> {
        let error = pattern!(
            r"(?i-u)permission denied|read-only file system|operation not permitted|\bEACCES\b|\bEROFS\b|failed to write file"
        );
        // To sign a commit, gpg takes locks in its own directory. Git does not pass on why that failed.
        let gnupg = paths::from_variable_or_home(Some("GNUPGHOME"), ".gnupg");
        let mut refused = Vec::from_iter(
            gnupg.filter(|dir| output.contains("gpg failed to sign") && dir.exists() && !self.allows(dir)),
        );
        if !error.is_match(output) {
            return refused;
        }
        let lines = Vec::from_iter(output.lines().filter(|line| line.len() <= LONGEST_LINE));
        let is_error = |index: &usize| error.is_match(lines[*index]) && !lines[*index].contains("(publickey");
        for index in (0..lines.len()).filter(is_error).take(MOST_ERRORS_READ) {
            let above = lines[..=index].iter().rev().take(LINES_OF_CONTEXT);
            let below =
                lines[index + 1..].iter().take(LINES_OF_CONTEXT).filter(|line| line.contains(" path "));
            let named = above.chain(below).map(|line| paths_in(line, dir)).find(|named| !named.is_empty());
            let culprit =
                named.into_iter().flatten().rfind(|path| !self.allows(path) && user_may_write(path));
            refused.extend(culprit.filter(|path| !refused.contains(path)));
            if refused.len() == MOST_PATHS {
                break;
            }
        }
        refused
    }
}

fn paths_in(line: &str, dir: &Path) -> Vec<PathBuf> {
    // A shell starts its complaint with its own name, or that of its script.
    let line = pattern!(r"^\S+: (?:line )?\d+: ").replace(line, "");
    let written = pattern!(r#"['"`‘]([^'"`’]*/[^'"`’]*)['"`’]|([^\s'"`:,()\[\]]*/[^\s'"`:,()\[\]]*)"#);
    let names = written.captures_iter(&line).filter_map(|found| found.get(1).or(found.get(2)));
    // What follows the scheme of a URL is no path.
    let names = names.map(|name| name.as_str()).filter(|name| !name.starts_with("//"));
    // A relative path that leads nowhere from `dir` was meant from another directory.
    let is_likely = |name: &&str| {
        name.starts_with('/') || paths::tidy(&dir.join(name)).parent().is_some_and(Path::exists)
    };
    names.filter(is_likely).map(|name| paths::tidy(&dir.join(name))).collect()
}

/// Whether the file's own permissions allow it. If they don't, no key of the workflow would help.
fn user_may_write(path: &Path) -> bool {
    path.ancestors().find(|it| it.exists()).is_some_and(|it| access(it, AccessFlags::W_OK).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_in_the_words_of_common_programs() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let (project, outside) = (root.join("project"), root.join("notes/a"));
        for dir in [&project, &root.join("notes")] {
            std::fs::create_dir(dir).unwrap();
        }
        let confinement = Confinement::default().allow([project.clone()]);
        let refused = |output: &str| {
            let output = output.replace("OUT", outside.to_str().unwrap());
            confinement.refused_in(&output.replace("IN", project.to_str().unwrap()), &project)
        };
        for output in [
            "/bin/bash: line 1: OUT: Permission denied",
            "sh: 1: cannot create OUT: Read-only file system",
            "rm: cannot remove '../notes/a': Permission denied",
            "mkdir: cannot create directory ‘OUT’: Operation not permitted",
            "mv: cannot move 'OUT' to 'IN/a': Permission denied",
            "PermissionError: [Errno 13] Permission denied: 'OUT'",
            "Error: EACCES: permission denied, open 'OUT'",
            "npm error code EACCES\nnpm error syscall mkdir\nnpm error path OUT",
            "Failed to write file OUT",
            "go: open OUT: permission denied",
            "error: failed to create directory `OUT`\n\nCaused by:\n  Permission denied (os error 13)",
        ] {
            assert_eq!(refused(output), [outside.as_path()], "{output}");
        }
        for output in [
            "/bin/bash: line 1: ./script: Permission denied",
            "wrote OUT\ncat: IN/secret: Permission denied",
            "reading OUT\ngit@host: Permission denied (publickey).",
            "https://host/path: permission denied",
            "OUT",
            "touch: cannot touch '../../notes/a': Permission denied",
        ] {
            assert_eq!(refused(output), [] as [PathBuf; 0], "{output}");
        }
    }
}
