//! A new worktree has what the tests need, and a run that can't start its tests stops before the first token.

use serde_json::json;

use crate::site::{PAUSE, Site, one_phase, shell_agent};

fn commit(site: &Site) {
    site.sh("git add -A; git commit -qm more");
}

#[test]
fn listed_ignored_files_are_there_and_are_never_committed() {
    let line = "git add -f .env; : > .gitignore; echo more >> local/a/settings";
    for (flag, key) in [("--worktree", ""), ("", "worktree = true")] {
        let site = Site::new(&shell_agent("", line, key));
        site.write(".gitignore", ".env\nlocal/\nunlisted\n");
        site.write(".worktreeinclude", "\u{feff}.env\r\n# settings\r\n\r\nlocal/\r\nnotes\r\n");
        site.write("test.sh", "grep -q blue .env && test -e local/a/settings");
        commit(&site);
        for path in [".env", "local/a/settings", "unlisted"] {
            site.write(path, "blue\n");
        }
        site.autopilot(&format!("run --run-id r1 {flag}")).exits(0);
        assert_eq!(site.read("local/a/settings"), "blue\n");
        if key.is_empty() {
            assert_eq!(site.sh("git diff --name-only main autopilot/r1 -- . ':!e2e-evidence'"), ".gitignore");
            assert_eq!(site.sh(&format!("ls {}/unlisted || true", site.worktrees()[0])), "");
        }
    }
}

#[test]
fn submodules_come_from_the_checkout() {
    for (flag, key) in [("--worktree", ""), ("", "worktree = true")] {
        let site = Site::new(&shell_agent("", "touch new", key));
        site.sh("git init -q ../data; cd ../data; echo 1 > cases; git add -A; git commit -qm cases");
        site.sh("git -c protocol.file.allow=always submodule -q add $SITE/data data; rm -rf $SITE/data");
        site.write("test.sh", "test -e data/cases");
        commit(&site);
        site.autopilot(&format!("run --run-id r1 {flag}")).exits(0).says("passed, verified");
    }
}

fn with_dependency(programs: &[&str], install: &str) -> Site {
    let site = Site::new(&shell_agent("", "touch new", ""))
        .with_tools(programs)
        .env("npm_config_update_notifier", "false");
    site.write("../package/package.json", r#"{ "name": "dep", "version": "1.0.0" }"#);
    site.write("../package/index.js", "");
    let prepare = "git config core.hooksPath .githooks; touch $(git rev-parse --git-path hooks)/post-merge";
    let manifest = json!({ "name": "app", "dependencies": { "dep": "file:dep.tgz" }, "scripts": { "prepare": prepare } });
    site.write("package.json", manifest.to_string());
    site.write(".gitignore", "node_modules\n");
    site.write("test.sh", "node -e 'require(\"dep\")'");
    site.sh(&format!("tar czf dep.tgz -C .. package; npm_config_ignore_scripts=true {install}"));
    commit(&site);
    site
}

#[test]
fn node_dependencies_are_installed_as_the_lock_file_says() {
    for (program, install) in
        [("npm", "npm install --offline --no-audit"), ("pnpm", "pnpm install --offline"), ("npm", "true")]
    {
        let site = with_dependency(&["node", program], install);
        site.autopilot("run --run-id r1 --worktree").exits(0).says("passed, verified");
        assert_eq!(site.sh("git diff --name-only main autopilot/r1 -- . ':!e2e-evidence'"), "new");
        assert!(!site.read(".git/config").contains("hooksPath") && !site.has(".git/hooks/post-merge"));
    }
}

#[test]
fn python_dependencies_are_installed_as_the_lock_file_says() {
    for (program, lock) in [("uv", "uv lock --offline"), ("poetry", "poetry lock")] {
        let site = Site::new(&shell_agent("", "touch new", "")).with_tools(&[program]);
        let wheel = "dep-1.0-py3-none-any.whl";
        site.write("../wheel/dep.py", "");
        site.write("../wheel/dep-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n");
        site.write(
            "../wheel/dep-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        site.write("../wheel/dep-1.0.dist-info/RECORD", "dep.py,,\n");
        let manifest = format!(
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['dep']\n\
             [tool.uv]\nsources.dep.path = '{wheel}'\n[tool.poetry]\npackage-mode = false\ndependencies.dep.path = '{wheel}'\n"
        );
        site.write("pyproject.toml", manifest);
        site.write("test.sh", ".venv/bin/python -c 'import dep'");
        site.sh(&format!("(cd ../wheel; python3 -m zipfile -c ../project/{wheel} *); {lock}"));
        commit(&site);
        site.sh(
            "python3 -m venv --without-pip $SITE/active; VIRTUAL_ENV=$SITE/active $AUTOPILOT run --worktree",
        );
        assert_eq!(site.sh("find $SITE/active -name 'dep*'"), "");
    }
}

#[test]
fn a_detected_setup_that_fails_says_how_to_choose_another() {
    let site = with_dependency(&["node", "npm"], "echo '{' > package-lock.json");
    site.autopilot("run --worktree").exits(3).says("npm ci").says("setup = \"true\"");
}

#[test]
fn a_missing_program_stops_the_run_before_the_first_token() {
    for command in ["parrot test", "cd . && CI=1 timeout 60 parrot test | tail"] {
        let site = Site::new(&one_phase("", "").replace("sh test.sh", command));
        site.run().exits(3).says("`parrot`");
    }
    for command in ["sh test.sh", "make test"] {
        let site = Site::new(&one_phase("", "").replace("sh test.sh", command));
        site.write("test.sh", "parrot test");
        site.write("Makefile", "test:\n\tparrot test\n");
        site.run().exits(7).says("`parrot`");
        assert_eq!(json!([site.status()["reason"], site.requests().len()]), json!(["MISSING_PROGRAM", 0]));
        site.program("parrot", "#!/bin/sh");
        site.autopilot("resume r1").exits(0);
    }
}

#[test]
fn what_only_a_first_run_of_the_tests_leaves_is_not_committed() {
    let site = Site::new(&shell_agent("", "touch new", ""));
    site.write("test.sh", "test -e $SITE/warm || touch $SITE/warm build.log");
    commit(&site);
    site.autopilot("run --run-id r1 --worktree").exits(0);
    assert_eq!(site.sh("git diff --name-only main autopilot/r1 -- . ':!e2e-evidence'"), "new");
}

#[test]
fn a_file_that_someone_else_creates_during_a_check_is_part_of_the_tree() {
    // The one is created while the baseline is taken, and the other during the phase's checks.
    for when in ["true", "test -e new"] {
        let site = Site::new(&shell_agent("", "touch new", ""));
        site.write("test.sh", format!("date +%N > report; touch run-$$.log; if {when}; then {PAUSE}; fi; test -e helper || ! test -e new"));
        commit(&site);
        site.meanwhile("run --run-id r1", "touch helper").exits(0).says("passed, verified");
        let tree = site.report()["tree"].as_str().unwrap().to_owned();
        assert_eq!(site.sh(&format!("git diff --name-only HEAD {tree}")), "helper\nnew");
    }
}
