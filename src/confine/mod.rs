//! Where a command may write, and how the kernel is made to hold it to that.
//!
//! Reading and the network are not restricted.

mod caches;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(not(target_os = "linux"), test))]
mod macos;
mod refusals;
pub mod shell;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::caches::{caches, create_caches};
pub use self::refusals::refusal_message;
use crate::paths;

/// What stays out of reach even where the home directory itself is writable.
const PRIVATE_IN_HOME: &[&str] = &[
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/fish",
    ".config/opencode",
    ".gemini",
    ".profile",
    ".qwen",
    ".ssh",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];

/// Variables that move an agent CLI's settings out of the home directory.
const SETTINGS_VARIABLES: &[&str] = &["CLAUDE_CONFIG_DIR", "CODEX_HOME"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Writable,
    Protected,
}

/// Rules for paths. The rule for the longest path that holds a file decides, and a file under no rule is protected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confinement {
    /// A directory sorts before all that is in it.
    rules: BTreeMap<PathBuf, Rule>,
}

impl Confinement {
    /// Allows the temporary directories and the caches, and protects the rest of the home directory.
    pub fn usual() -> Self {
        let temporary = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
        let mut confinement = Self::default()
            .allow(
                temporary
                    .into_iter()
                    .chain([std::env::temp_dir()])
                    .chain(paths::from_variable("XDG_RUNTIME_DIR")),
            )
            .allow(caches())
            .protect(SETTINGS_VARIABLES.iter().filter_map(|name| paths::from_variable(name)))
            .protect(std::env::home_dir());
        if let Some(home) = std::env::home_dir().map(|home| paths::resolve(&home)) {
            // A link is not followed, since it may lead into a project that is the user's dotfiles.
            for name in PRIVATE_IN_HOME {
                confinement.rules.entry(home.join(name)).or_insert(Rule::Protected);
            }
        }
        confinement
    }

    pub fn allow(mut self, places: impl IntoIterator<Item = PathBuf>) -> Self {
        self.rules.extend(places.into_iter().map(|place| (paths::resolve(&place), Rule::Writable)));
        self
    }

    /// Protects places that may lie inside writable ones. A place that is itself allowed stays writable.
    pub fn protect(mut self, places: impl IntoIterator<Item = PathBuf>) -> Self {
        for place in places {
            self.rules.entry(paths::resolve(&place)).or_insert(Rule::Protected);
        }
        self
    }

    /// `path` is absolute.
    pub fn allows(&self, path: &Path) -> bool {
        let real = paths::resolve(path);
        real.ancestors().find_map(|place| self.rules.get(place)) == Some(&Rule::Writable)
    }

    /// The protected places that exist and lie directly inside a writable one, each with that one.
    pub fn protected_within_writable(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.places(Rule::Protected).filter_map(|place| {
            let (outer, rule) = place.ancestors().skip(1).find_map(|dir| self.rules.get_key_value(dir))?;
            let is_real = place.symlink_metadata().is_ok_and(|found| !found.is_symlink());
            (*rule == Rule::Writable && is_real).then_some((place, outer.as_path()))
        })
    }

    fn places(&self, wanted: Rule) -> impl Iterator<Item = &Path> {
        self.rules.iter().filter(move |(_, rule)| **rule == wanted).map(|(place, _)| place.as_path())
    }

    /// The rules as one argument or variable, for [`Self::decode`] in another process.
    pub fn encode(&self) -> OsString {
        let word = |(place, rule): (&PathBuf, &Rule)| {
            let sign = if *rule == Rule::Writable { b"+" } else { b"-" };
            [sign, place.as_os_str().as_bytes()].concat()
        };
        let words: Vec<Vec<u8>> = self.rules.iter().map(word).collect();
        // A path with a NUL in it can't be quoted. No rules at all allow nothing.
        OsString::from_vec(shlex::bytes::try_join(words.iter().map(Vec::as_slice)).unwrap_or_default())
    }

    pub fn decode(encoded: &OsStr) -> Self {
        let rule = |word: Vec<u8>| {
            let (sign, place) = word.split_first()?;
            let rule = if *sign == b'+' { Rule::Writable } else { Rule::Protected };
            Some((PathBuf::from(OsStr::from_bytes(place)), rule))
        };
        let words = shlex::bytes::split(encoded.as_bytes()).unwrap_or_default();
        Self { rules: words.into_iter().filter_map(rule).collect() }
    }

    /// A command that runs `program` under these rules.
    ///
    /// On Linux this confines the calling process too, which must not have started a thread yet.
    pub fn command(&self, program: &OsStr) -> io::Result<Command> {
        #[cfg(target_os = "linux")]
        return linux::restrict_this_process(self).map(|()| Command::new(program));
        #[cfg(not(target_os = "linux"))]
        return Ok(macos::command(self, program));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(writable: &[&str], protected: &[&str]) -> Confinement {
        Confinement::default()
            .allow(writable.iter().map(PathBuf::from))
            .protect(protected.iter().map(PathBuf::from))
    }

    #[test]
    fn the_longest_path_decides() {
        let confinement = of(&["/w", "/w/home/cache", "/both"], &["/w/home", "/both"]);
        for (path, is_allowed) in [
            ("/w/file", true),
            ("/w/home/.ssh/key", false),
            ("/w/home/cache/file", true),
            ("/w/home/cache/../file", false),
            ("/work", false),
            ("/both/file", true),
        ] {
            assert_eq!(confinement.allows(Path::new(path)), is_allowed, "{path}");
        }
    }

    #[test]
    fn a_link_leads_no_further_than_its_target_allows() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/elsewhere", dir.path().join("link")).unwrap();
        let confinement = Confinement::default().allow([dir.path().to_owned()]);
        assert!(confinement.allows(&dir.path().join("file")));
        assert!(!confinement.allows(&dir.path().join("link/file")));
    }

    #[test]
    fn any_path_reaches_another_process_unchanged() {
        let odd = PathBuf::from(OsStr::from_bytes(b"/a 'b'\n\"c\" #$d \xff"));
        let confinement = of(&["/w"], &["/w/-x"]).allow([odd]);
        assert_eq!(Confinement::decode(&confinement.encode()), confinement);
    }
}
