//! The manual says what is so.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use regex::Regex;

use crate::site::{Site, assert_has, fixture, repository, task, turn};

fn pages() -> Vec<(PathBuf, String)> {
    let paths =
        walkdir::WalkDir::new(repository().join("docs")).into_iter().flatten().map(|it| it.into_path());
    let paths = paths
        .chain(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)))
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let within = |(_, text): (_, String)| {
        Vec::from_iter(
            text.split(&format!("```{language}\n"))
                .skip(1)
                .map(|rest| rest.split("```").next().unwrap().to_owned()),
        )
    };
    pages().into_iter().flat_map(within).collect()
}

/// Runs the one shell example that has `words`, and gives all that it prints.
#[track_caller]
fn follow(site: &Site, words: &str, edit: impl Fn(&str) -> String) -> String {
    let found = Vec::from_iter(blocks("sh").into_iter().filter(|block| block.contains(words)));
    assert_eq!(found.len(), 1, "{found:?}");
    site.program("autopilot", &format!("#!/bin/sh\nexec '{}' \"$@\"", crate::site::AUTOPILOT));
    site.spawn_sh(&edit(&found[0])).wait().exits(0).all()
}

fn leap() -> Site {
    let site = Site::new("").script(&fixture("scripts/leap.toml").replace("\"sh test.sh\"", "\"make test\""));
    site.write("Makefile", "test:\n\tsh test.sh\n");
    site.sh("git add -A; git commit -qm make");
    site
}

#[test]
fn a_first_run_goes_from_start_to_merge() {
    assert_has(&follow(&leap(), "git add -A && git commit", str::to_owned), "gate passed");
}

#[test]
fn the_smoke_test_passes() {
    let site = Site::empty().script(&task("{ bash = 'echo ok > smoke' }"));
    assert_has(&follow(&site, "a file named smoke", str::to_owned), "passed, verified");
}

#[test]
fn a_bug_is_fixed_overnight_and_its_pull_request_is_verified() {
    let site = leap();
    site.sh("git update-ref refs/remotes/origin/main HEAD");
    let overnight = |block: &str| block.replace("autopilot list", "autopilot logs --follow; autopilot list");
    assert_has(&follow(&site, "autopilot land leap", overnight), "leap.sh");
    assert_has(&follow(&site, "autopilot verify --base origin/main\n", str::to_owned), "proven");
}

#[test]
fn files_are_migrated_after_a_pilot() {
    let mend = "{ bash = 'echo date-fns > {{ item }}' }";
    let recipe = turn("plan", 1, "{ write = { path = '{{ phase.dir }}/recipe.md', content = 'Swap it.' } }");
    let site = leap().script(&(recipe + &turn("migrate", 1, mend)));
    site.sh(
        "mkdir src; for n in 1 2 3 4 5; do echo moment > src/$n.js; done; git add -A; git commit -qm more",
    );
    assert_has(&follow(&site, "--workflow migrate --limit 3", str::to_owned), "3 passed, 2 skipped");
    assert_eq!(site.sh("cat src/* | uniq"), "date-fns");
}

#[test]
fn each_command_line_parses() {
    let (site, mut count) = (Site::empty(), 0);
    for line in blocks("sh").concat().replace("\\\n", "").lines() {
        let Some((_, rest)) = line
            .split_once("autopilot ")
            .filter(|(before, _)| !before.contains('#') && !before.ends_with("add "))
        else {
            continue;
        };
        let words = shlex::split(rest.trim_end_matches(')')).unwrap();
        let words = words.iter().map(String::as_str).take_while(|word| !["&&", "|", ">", ";"].contains(word));
        // Arguments are read in order, so this is reached only if all before it are known.
        site.autopilot(&format!("{} --help", shlex::try_join(words).unwrap())).exits(0);
        count += 1;
    }
    assert!(count > 30, "{count}");
}

#[test]
fn each_workflow_is_valid() {
    let (site, workflows) =
        (Site::empty(), Vec::from_iter(blocks("toml").into_iter().filter(|it| it.contains("[[phase]]"))));
    assert!(!workflows.is_empty());
    for workflow in workflows {
        site.write("autopilot.toml", workflow);
        site.autopilot("lint").exits(0);
    }
}

#[test]
fn each_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let slug = |heading: &str| {
        heading
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
            .trim()
            .replace(' ', "-")
    };
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name("").join(&found[1]) };
            let has = |anchor: regex::Match<'_>| {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|it| it.starts_with('#') && slug(it) == anchor.as_str())
            };
            assert!(target.exists() && found.get(2).is_none_or(has), "{}: {}", page.display(), &found[0]);
        }
    }
}

#[test]
fn imports_go_only_where_the_architecture_says() {
    let text = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let names = |cell: &str| {
        Vec::from_iter(cell.split([' ', ',', '`']).filter(|it| !it.is_empty()).map(str::to_owned))
    };
    let (mut allowed, mut base) = (BTreeMap::<String, BTreeSet<String>>::new(), None);
    for row in text.lines().filter(|line| line.starts_with("| `")).map(|line| Vec::from_iter(line.split('|')))
    {
        let mut reached = BTreeSet::from_iter(base.get_or_insert(names(row[1])).clone());
        names(row[3]).iter().for_each(|name| reached.extend(allowed[name].iter().chain([name]).cloned()));
        allowed.extend(names(row[1]).into_iter().map(|name| (name, reached.clone())));
    }
    let import = Regex::new(r"crate::(?:(\w+)|\{([\w, ]+)\})").unwrap();
    for file in walkdir::WalkDir::new(repository().join("src")).into_iter().flatten() {
        let path = file.path().strip_prefix(repository().join("src")).unwrap().to_str().unwrap();
        let module = path.split(['/', '.']).next().unwrap();
        if path.ends_with(".rs") && !path.contains("tests") && !["lib", "main"].contains(&module) {
            let source = std::fs::read_to_string(file.path()).unwrap();
            let used = import.captures_iter(source.split("#[cfg(test)]\nmod tests {").next().unwrap());
            for name in used.flat_map(|it| names(it.get(1).or(it.get(2)).unwrap().as_str())) {
                assert!(
                    name == module || name.starts_with(char::is_uppercase) || allowed[module].contains(&name),
                    "{path} imports {name}"
                );
            }
        }
    }
}

#[test]
fn the_runners_parts_import_only_those_before_them() {
    let parts = ["context", "jobs", "preflight", "dispatcher", "start"];
    let import = Regex::new(r"(crate::runner|(?:super::)*super)::(?:\{\s*)?(\w+)").unwrap();
    for (place, part) in parts.iter().enumerate() {
        let dir = repository().join("src/runner").join(part);
        for file in walkdir::WalkDir::new(dir).into_iter().flatten().filter(|it| it.file_type().is_file()) {
            let source = std::fs::read_to_string(file.path()).unwrap();
            let depth = file.depth() + usize::from(file.file_name() != "mod.rs");
            for (_, [start, name]) in import.captures_iter(&source).map(|found| found.extract()) {
                let reaches_the_top = start == "crate::runner" || start.matches("super").count() == depth;
                assert!(
                    !reaches_the_top || parts[..=place].contains(&name),
                    "{} imports {name}",
                    file.path().display()
                );
            }
        }
    }
}

#[test]
fn the_guides_own_workflow_passes_its_rehearsal() {
    let guide = std::fs::read_to_string(repository().join("docs/guide/6-workflows.md")).unwrap();
    let block =
        |words: &str| blocks("toml").into_iter().find(|it| guide.contains(it) && it.contains(words)).unwrap();
    let site = Site::of("demo", &block("[[phase]]"));
    site.write("script.toml", block("[[turn]]"));
    assert_has(&follow(&site, "\"1900 is not a leap year\" --rehearse", str::to_owned), "proven");
}
