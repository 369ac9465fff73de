//! Where package managers, build tools and headless browsers write outside a project.
//!
//! Where a tool keeps its caches apart from its settings and credentials, only the caches are listed.

use std::path::{Path, PathBuf};

use crate::paths;

/// A directory that tools keep their caches under.
struct Base {
    /// The variable that moves it.
    variable: Option<&'static str>,
    /// Where it is otherwise, relative to the home directory.
    usual: &'static str,
    /// The caches in it. An empty name stands for all of it.
    caches: &'static [&'static str],
    /// Programs, or files of a project, that show the tool to be in use.
    signs: &'static [&'static str],
}

const fn base(
    variable: Option<&'static str>,
    usual: &'static str,
    caches: &'static [&'static str],
    signs: &'static [&'static str],
) -> Base {
    Base { variable, usual, caches, signs }
}

const PNPM_HOME: &str = if cfg!(target_os = "macos") { "Library/pnpm" } else { ".local/share/pnpm" };
const PNPM: &[&str] = &["pnpm", "pnpm-lock.yaml"];
const CHROME_FOR_TESTING: &[&str] =
    &["google-chrome-for-testing-headless", "google-chrome-for-testing/Crash Reports"];
const GRADLE: &[&str] = &[
    ".tmp",
    "android",
    "caches",
    "daemon",
    "jdks",
    "kotlin-profile",
    "native",
    "notifications",
    "workers",
    "wrapper",
];
const CARGO_FILES: &[&str] = &[".global-cache", ".package-cache", ".package-cache-mutate"];

const BASES: &[Base] = &[
    base(Some("XDG_CACHE_HOME"), ".cache", &[""], &["sh"]),
    base(None, "Library/Caches", &[""], &[]),
    base(Some("CARGO_HOME"), ".cargo", &["registry", "git"], &["cargo"]),
    base(Some("CARGO_HOME"), ".cargo", CARGO_FILES, &[]),
    base(Some("RUSTUP_HOME"), ".rustup", &["downloads", "tmp", "toolchains", "update-hashes"], &["rustup"]),
    base(Some("npm_config_cache"), ".npm", &[""], &["npm"]),
    // pnpm takes another store unless it can write beside this one.
    base(Some("PNPM_HOME"), PNPM_HOME, &[""], PNPM),
    base(Some("XDG_DATA_HOME"), ".local/share", &["pnpm"], &[]),
    base(Some("XDG_STATE_HOME"), ".local/state", &["pnpm"], PNPM),
    base(None, ".pnpm-store", &[""], &[]),
    base(None, ".yarn", &["berry"], &["yarn", ".yarnrc.yml"]),
    base(Some("BUN_INSTALL"), ".bun", &["install/cache"], &["bun"]),
    // `uvx` writes among the installed tools, even when it installs none.
    base(Some("XDG_DATA_HOME"), ".local/share", &["uv/python", "uv/tools"], &["uv"]),
    base(Some("XDG_DATA_HOME"), ".local/share", &["virtualenv", "virtualenvs", "hatch/env"], &[]),
    base(None, ".conda", &["pkgs"], &[]),
    base(Some("GOPATH"), "go", &["pkg"], &["go"]),
    base(None, ".m2", &["repository", "wrapper"], &["mvn", "mvnw"]),
    base(Some("GRADLE_USER_HOME"), ".gradle", GRADLE, &["gradle", "gradlew"]),
    base(None, ".ivy2", &[""], &["sbt"]),
    base(None, ".nuget", &["packages"], &["dotnet"]),
    base(None, ".bundle", &["cache"], &["Gemfile"]),
    base(None, ".composer", &["cache"], &[]),
    base(None, ".ccache", &[""], &[]),
    base(
        Some("XDG_CONFIG_HOME"),
        ".config",
        &["chromium-headless", "chromium/Crash Reports"],
        &["chromium", "chromium-browser"],
    ),
    base(
        Some("XDG_CONFIG_HOME"),
        ".config",
        &["google-chrome-headless", "google-chrome/Crash Reports"],
        &["google-chrome"],
    ),
    base(
        Some("XDG_CONFIG_HOME"),
        ".config",
        CHROME_FOR_TESTING,
        &["playwright.config.js", "playwright.config.ts"],
    ),
];

/// Variables that name an active environment. It is never created.
const ENVIRONMENTS: [&str; 2] = ["CONDA_PREFIX", "VIRTUAL_ENV"];

/// Variables that name a cache or a build directory.
const VARIABLES: &[&str] = &[
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_TARGET_DIR",
    "CCACHE_DIR",
    "CLAUDE_CODE_TMPDIR",
    "COREPACK_HOME",
    "DENO_DIR",
    "GOCACHE",
    "GOMODCACHE",
    "GOTMPDIR",
    "NPM_CONFIG_CACHE",
    "NUGET_PACKAGES",
    "PIP_CACHE_DIR",
    "PLAYWRIGHT_BROWSERS_PATH",
    "POETRY_CACHE_DIR",
    "PRE_COMMIT_HOME",
    "PYTHONPYCACHEPREFIX",
    "SCCACHE_DIR",
    "UV_CACHE_DIR",
    "UV_PROJECT_ENVIRONMENT",
    "UV_PYTHON_INSTALL_DIR",
    "UV_TOOL_DIR",
    "YARN_CACHE_FOLDER",
    "npm_config_store_dir",
];

impl Base {
    fn places(&self) -> impl Iterator<Item = PathBuf> {
        let dir = paths::from_variable_or_home(self.variable, self.usual);
        self.caches.iter().filter_map(move |cache| Some(dir.as_ref()?.join(cache)))
    }
}

fn named_by_variables() -> impl Iterator<Item = PathBuf> {
    VARIABLES.iter().filter_map(|name| paths::from_variable(name))
}

pub fn caches() -> impl Iterator<Item = PathBuf> {
    BASES
        .iter()
        .flat_map(Base::places)
        .chain(named_by_variables())
        .chain(ENVIRONMENTS.into_iter().filter_map(paths::from_variable))
}

/// Creates the missing caches of the tools that are in use. A confined tool could not create its own.
pub fn create_caches(project: &Path) {
    let is_in_use =
        |base: &Base| base.signs.iter().any(|sign| project.join(sign).exists() || which::which(sign).is_ok());
    let lacking = BASES.iter().filter(|base| base.places().any(|place| !place.exists()) && is_in_use(base));
    for place in lacking.flat_map(Base::places).chain(named_by_variables()) {
        // If this fails, the tool itself could not have made the directory either.
        let _ = std::fs::create_dir_all(place);
    }
}
