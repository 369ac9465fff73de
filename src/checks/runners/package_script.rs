//! The `test` script of a `package.json`, which starts some other runner, perhaps through turbo or nx.

use super::invocation::NodeProgram;
use super::syntax::without_launchers;
use super::{ALL, Invocation, Project, TestRunner, commands_if};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "package script"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let is_pnpm = project.has("pnpm-lock.yaml");
        // What `npm init` writes always fails.
        if script(project, "test").is_some_and(|script| !script.contains("no test specified")) {
            return commands_if([
                (is_pnpm, "pnpm test"),
                (project.has("yarn.lock"), "yarn test"),
                (project.has("bun.lock") || project.has("bun.lockb"), "bun run test"),
                (true, "npm test"),
            ]);
        }
        let has_tested_packages = || {
            let mut manifests = project.files_named(|name| name == "package.json");
            manifests.any(|path| path.components().count() > 1 && script_in(project, path, "test").is_some())
        };
        let is_pnpm_workspace = is_pnpm && project.has("pnpm-workspace.yaml");
        let is_npm_workspace = project.mentions(&["package.json"], "\"workspaces\"");
        if !((is_pnpm_workspace || is_npm_workspace) && has_tested_packages()) {
            return Vec::new();
        }
        commands_if([
            (is_pnpm_workspace, "pnpm -r --no-bail test"),
            (is_npm_workspace, "npm test --workspaces --if-present"),
        ])
    }

    fn bypass_caches(&self, invocation: &mut Invocation<'_>) {
        for (name, value) in [("TURBO_FORCE", "true"), ("NX_SKIP_NX_CACHE", "true"), ("NX_DAEMON", "false")] {
            invocation.set(name, value);
        }
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        // Or one red package would hide the tests of all later ones from the baseline. The flag must go to no other call,
        // since pnpm then exits 0 although its one script has failed. What follows the script's name is for the script.
        if invocation.project.has("pnpm-workspace.yaml") {
            let script = r#"is_recursive=
                for word in "$@"; do
                    case $word in
                        -r | --recursive | -F | --filter | --filter=*) is_recursive=yes ;;
                        test | test:*) [ -z "$is_recursive" ] || args=(--no-bail "${args[@]}"); break ;;
                        run | -* | *[/@*]*) ;;
                        *) [ -n "$is_recursive" ] || break ;;
                    esac
                done"#;
            invocation.wrap("pnpm", script);
        }
        invocation.add_node_program(NodeProgram {
            path: r"/turbo/bin/turbo$",
            is_launcher: true,
            add: vec![(
                "--continue.*|-h|--help|--version|prune|ls|query|gen|watch|daemon",
                vec!["--continue".to_owned()],
            )],
            ..NodeProgram::default()
        });
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["package.json", "pnpm-workspace.yaml", "turbo.json", "nx.json"]
    }
}

pub fn script(project: &Project, name: &str) -> Option<String> {
    script_in(project, "package.json".as_ref(), name)
}

fn script_in(project: &Project, manifest: &std::path::Path, name: &str) -> Option<String> {
    let package: serde_json::Value = serde_json::from_str(&project.read(manifest)?).ok()?;
    Some(package["scripts"][name].as_str()?.to_owned())
}

/// `words` without launchers. If they run a script, the command in it that runs the tests takes the place of its name.
pub(super) fn resolved(words: &[String], project: &Project) -> Vec<String> {
    let words = without_launchers(words);
    let is_noise = |word: &&str| ["--", "-s", "--silent"].contains(word);
    let plain = Vec::from_iter(words.iter().map(String::as_str).filter(|word| !is_noise(word)));
    let (name, arguments) = match plain[..] {
        ["npm" | "pnpm" | "yarn" | "bun", "run" | "run-script", name, ..] => (name, &plain[3..]),
        ["npm" | "pnpm", "t", ..] => ("test", &plain[2..]),
        ["npm", name @ "test", ..] | ["pnpm" | "yarn", name, ..] if !name.starts_with('-') => {
            (name, &plain[2..])
        }
        _ => return words,
    };
    let command = match script(project, name) {
        Some(script) => {
            let parts = Vec::from_iter(script.split("&&").map(|part| shlex::split(part).unwrap_or_default()));
            let is_runner = |part: &&Vec<String>| {
                ALL.iter().filter_map(|it| it.syntax()).any(|it| it.arguments(part).is_some())
            };
            match Vec::from_iter(parts.iter().filter(is_runner))[..] {
                _ if parts.len() == 1 => parts[0].clone(),
                [only] if arguments.is_empty() || parts.last() == Some(only) => only.clone(),
                _ => vec![format!("the script {name}")],
            }
        }
        // pnpm and yarn also start a package's program by its name.
        None => vec![name.to_owned()],
    };
    without_launchers(&Vec::from_iter(
        command.into_iter().chain(arguments.iter().map(|&word| word.to_owned())),
    ))
}
