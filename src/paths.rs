//! Where a path really leads, whether or not there is a file there yet.

use std::path::{Component, Path, PathBuf};

/// The kernel gives up after as many.
const MAX_LINKS: u32 = 40;

/// Takes `..` out by the text alone.
pub fn tidy(path: &Path) -> PathBuf {
    walk(PathBuf::new(), path, &mut 0)
}

/// Follows links as opening the path would, even one whose target is missing.
pub fn resolve(path: &Path) -> PathBuf {
    walk(PathBuf::new(), path, &mut MAX_LINKS.clone())
}

fn walk(mut at: PathBuf, path: &Path, links_left: &mut u32) -> PathBuf {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(at.pop()),
            Component::RootDir | Component::Prefix(_) | Component::Normal(_) => {
                at.push(part);
                if *links_left > 0
                    && let Ok(target) = at.read_link()
                {
                    *links_left -= 1;
                    at.pop();
                    at = walk(at, &target, links_left);
                }
            }
        }
    }
    at
}

/// The path in an environment variable, unless it is unset or relative.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The path in `variable` or, without one, `usual` in the home directory.
pub fn from_variable_or_home(variable: Option<&str>, usual: &str) -> Option<PathBuf> {
    variable.and_then(from_variable).or_else(|| Some(std::env::home_dir()?.join(usual)))
}

/// Where autopilot keeps what must lie outside every repository.
pub fn state_home() -> PathBuf {
    let state = from_variable_or_home(Some("XDG_STATE_HOME"), ".local/state");
    state.unwrap_or_else(std::env::temp_dir).join("autopilot")
}
