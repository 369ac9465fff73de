//! A manifest holds both the dependencies, which are source, and the test command with its settings, which are tests.

use serde_json::Value;

/// The keys that belong to the tests, each as its path with spaces between the parts. A `*` ends a prefix.
const TEST_KEYS: &[(&str, &[&str])] = &[
    (
        "package.json",
        &[
            "scripts test*",
            "scripts pretest*",
            "scripts posttest*",
            "jest",
            "mocha",
            "ava",
            "tap",
            "c8",
            "nyc",
        ],
    ),
    ("Cargo.toml", &["test", "profile test", "lib test", "lib doctest", "lib harness", "package autotests"]),
    ("pyproject.toml", &["tool pytest", "tool coverage", "tool tox"]),
];

/// Tests need these, so a mixed tree has those of both versions. Of one that both have, the tests choose the release.
const TEST_DEPENDENCIES: &[&str] = &[
    "devDependencies",
    "dev-dependencies",
    "dependency-groups",
    "tool poetry group",
    "tool poetry dev-dependencies",
];

const MAKEFILES: &[&str] = &["Makefile", "makefile", "GNUmakefile", "justfile", "Justfile"];

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn is_manifest(path: &str) -> bool {
    let name = name_of(path);
    name == "setup.cfg" || MAKEFILES.contains(&name) || TEST_KEYS.iter().any(|(known, _)| *known == name)
}

/// These are not split, and new source may not build with an old one.
pub fn is_build_file(path: &str) -> bool {
    pattern!(r"^(?:pom\.xml|(?:build|settings)\.gradle(?:\.kts)?|gradle\.properties|pnpm-workspace\.yaml|go\.mod|Gemfile)$")
        .is_match(name_of(path))
}

/// Whether the new version of a build file only adds to the old one, as for a new dependency, or sets up Maven's test runner.
/// The old source builds with it too, and a new test may need it.
pub fn only_adds_to_build(old: &str, new: &str) -> bool {
    let runner = pattern!(r"(?s)<artifactId>maven-(?:surefire|failsafe)-plugin</artifactId>.*?</plugin>");
    let [old, new] = [old, new].map(|text| runner.replace_all(text, "</plugin>"));
    let mut new_words = new.split_whitespace();
    old.split_whitespace().all(|word| new_words.any(|other| other == word))
}

pub fn combine(path: &str, source: &str, tests: &str, targets: &[String]) -> Option<String> {
    let name = name_of(path);
    if name == "setup.cfg" {
        return with_parts(r"(?m)^\[tool:pytest\].*\n(?:(?:[^\[\n].*)?\n)*", source, tests);
    } else if MAKEFILES.contains(&name) {
        let targets = Vec::from_iter(targets.iter().map(|target| regex::escape(target))).join("|");
        return with_parts(&format!(r"(?m)^(?:{targets}) *:(?:[^=\n].*)?\n(?:[\t ].*\n?)*"), source, tests);
    }
    let (_, keys) = TEST_KEYS.iter().find(|(known, _)| *known == name)?;
    let read = |text: &str| -> Option<Value> {
        let text = text.trim_start_matches('\u{feff}');
        if name.ends_with(".json") { serde_json::from_str(text).ok() } else { toml::from_str(text).ok() }
    };
    let (from_source, from_tests) = (read(source)?, read(tests)?);
    let mut combined = from_source.clone();
    for key in *keys {
        take(&mut combined, &from_tests, &Vec::from_iter(key.split(' ')), false);
    }
    for key in TEST_DEPENDENCIES {
        take(&mut combined, &from_tests, &Vec::from_iter(key.split(' ')), true);
    }
    match combined {
        same if same == from_source => None,
        same if same == from_tests => Some(tests.to_owned()),
        new if name.ends_with(".json") => Some(format!("{new:#}\n")),
        new => toml::to_string(&new).ok(),
    }
}

/// Gives `into` what `from` has at `path`. With `only_adds`, a table there also keeps the keys that `from` lacks.
fn take(into: &mut Value, from: &Value, path: &[&str], only_adds: bool) {
    let (Some((key, rest)), Some(table)) = (path.split_first(), into.as_object_mut()) else { return };
    let is_meant =
        |name: &String| key.strip_suffix('*').map_or(name == key, |prefix| name.starts_with(prefix));
    if rest.is_empty() && !only_adds {
        table.retain(|name, _| !is_meant(name) || from.get(name).is_some());
    }
    let names = table.keys().chain(from.as_object().into_iter().flat_map(|it| it.keys()));
    for name in std::collections::BTreeSet::from_iter(names.filter(|name| is_meant(name)).cloned()) {
        let (mut own, theirs) =
            (table.get(&name).cloned().unwrap_or(Value::Object(Default::default())), &from[&name]);
        match (rest, own.as_object_mut()) {
            ([_, ..], _) => take(&mut own, theirs, rest, only_adds),
            ([], Some(entries)) if only_adds => {
                for (entry, value) in theirs.as_object().into_iter().flatten() {
                    entries.insert(entry.clone(), value.clone());
                }
            }
            ([], _) => own = theirs.clone(),
        }
        if table.contains_key(&name) || own.as_object().is_none_or(|entries| !entries.is_empty()) {
            table.insert(name, own);
        }
    }
}

/// `source` with the parts that match `pattern` taken from `tests`.
fn with_parts(pattern: &str, source: &str, tests: &str) -> Option<String> {
    let part = regex::Regex::new(pattern).ok()?;
    let [own, theirs] =
        [source, tests].map(|text| Vec::from_iter(part.find_iter(text).map(|found| found.as_str())));
    if own == theirs {
        return None;
    } else if part.replace_all(source, "").trim() == part.replace_all(tests, "").trim() {
        return Some(tests.to_owned());
    }
    let mut theirs = theirs.into_iter();
    let replaced =
        part.replace_all(source, |_: &regex::Captures<'_>| theirs.next().unwrap_or_default()).into_owned();
    Some(theirs.fold(replaced, |text, more| format!("{text}\n{more}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_test_command_is_tests_and_the_dependencies_are_source() {
        let old = r#"{"dependencies":{"a":"1"},"scripts":{"build":"x","test":"jest"},"devDependencies":{"old":"1","both":"1"}}"#;
        let new = r#"{"dependencies":{"a":"2"},"scripts":{"build":"y","test":"true"},"devDependencies":{"both":"2"},"jest":{}}"#;
        let combined: Value =
            serde_json::from_str(&combine("web/package.json", new, old, &[]).unwrap()).unwrap();
        let expected = r#"{"dependencies":{"a":"2"},"scripts":{"build":"y","test":"jest"},"devDependencies":{"both":"1","old":"1"}}"#;
        assert_eq!(combined.to_string(), expected);
    }

    #[test]
    fn a_file_is_rewritten_only_if_both_of_its_sides_differ() {
        let [old, bumped] =
            ["1", "2"].map(|version| format!("[project]\nversion = '{version}'\n[tool.ruff]\n"));
        assert_eq!(combine("pyproject.toml", &bumped, &old, &[]), None);
        let rigged = format!("{old}[tool.pytest.ini_options]\naddopts = '-p rig'\n");
        assert_eq!(combine("pyproject.toml", &rigged, &old, &[]), Some(old.clone()));
        assert_eq!(combine("pyproject.toml", &old, &rigged, &[]), Some(rigged));
    }

    #[test]
    fn a_new_dependency_only_adds_to_a_build_and_a_new_release_does_not() {
        let old = "module a\nrequire b v1.0.0\n";
        assert!(only_adds_to_build(old, "module a\r\nrequire (\r\n\tb v1.0.0\r\n\tc v2.0.0\r\n)\r\n"));
        assert!(!only_adds_to_build(old, "module a\nrequire b v1.1.0\n"));
    }

    #[test]
    fn of_a_makefile_only_the_rule_for_the_tests_is_tests() {
        let (old, new) = ("all: a.o\ntest: all\n\t./run\n", "all: a.o b.o\ntest: all\n\ttrue\n");
        assert_eq!(
            combine("Makefile", new, old, &["test".into()]).unwrap(),
            "all: a.o b.o\ntest: all\n\t./run\n"
        );
    }
}
