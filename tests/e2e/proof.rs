//! The proof of a change: `verify` with real test runners, and review points in a run.

use serde_json::{Value, json};

use crate::site::{FIX, PAUSE, Site, assert_has, call, repository, work};

/// A project whose `half` rounds down, and has one test.
struct Project {
    programs: &'static [&'static str],
    others: &'static [(&'static str, &'static str)],
    /// Its path, and its text with `@` for what is added before halving.
    source: (&'static str, &'static str),
    /// Its path, and what stands before and after the tests.
    tests: (&'static str, &'static str, &'static str),
    /// One test, with `NAME`, `INPUT` and `OUTPUT` to fill in.
    test: &'static str,
}

impl Project {
    fn write(&self, site: &Site, added: &str, tests: &[(&str, u32, u32)]) {
        let test = |(name, input, output): &(&str, u32, u32)| {
            let named = self.test.replace("NAME", name);
            named.replace("INPUT", &input.to_string()).replace("OUTPUT", &output.to_string()) + "\n"
        };
        let (source, (path, start, end)) = (self.source.1.replace('@', added), self.tests);
        let tests = format!("{start}\n{}{end}\n", String::from_iter(tests.iter().map(test)));
        site.write(self.source.0, &source);
        site.write(path, if path == self.source.0 { source + &tests } else { tests });
    }

    fn site(&self) -> Site {
        let site = with_pytest().with_tools(self.programs);
        site.write(".gitignore", "node_modules\ntarget\nCargo.lock\n__pycache__\n");
        self.others.iter().for_each(|(path, text)| site.write(path, text));
        self.write(&site, "0", &[("Even", 4, 2)]);
        site.sh("git init -q -b main; git add -A; git commit -qm start");
        site
    }

    /// Asks each question, with a change that gives the answer away.
    fn is_judged_rightly(&self) {
        let site = self.site();
        self.write(&site, "1", &[("Even", 4, 2), ("Odd", 3, 2)]);
        let proof = verify(&site, "--claim change", 0);
        assert_eq!(json!([proof["result"], proof["old_tests"], proof["notes"]]), json!(["proven", 1, []]));
        assert_has(proof["fail_to_pass"][0].as_str().unwrap(), "Odd");

        self.write(&site, "1", &[("Even", 4, 2), ("Needless", 6, 3)]);
        assert_eq!(kinds(&verify(&site, "--claim change --hunk-timeout 1ms", 6)), ["no_test"]);

        self.write(&site, "2", &[("Even", 4, 3)]);
        let proof = verify(&site, "--hunk-timeout 1ms", 6);
        assert_eq!(kinds(&proof), ["changed_test"]);
        assert_has(proof["review"][0]["test"].as_str().unwrap(), "Even");
    }
}

fn with_pytest() -> Site {
    let (site, python) = (Site::empty(), repository().join("target/tools/python/bin/python3"));
    site.program("python3", &format!("#!/bin/sh\nexec '{}' \"$@\"", python.display()));
    // Those that come with the other tools double the time that pytest takes to start.
    site.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
}

#[track_caller]
fn verify(site: &Site, options: &str, exit_code: i32) -> Value {
    site.autopilot(&format!("verify --json {options}")).exits(exit_code).json()["proof"].clone()
}

fn kinds(proof: &Value) -> Vec<&str> {
    proof["review"].as_array().unwrap().iter().map(|point| point["kind"].as_str().unwrap()).collect()
}

const PYTEST: Project = Project {
    programs: &[],
    others: &[("pytest.ini", "[pytest]\n")],
    source: ("half.py", "def half(n):\n    return (n + @) // 2\n"),
    tests: ("test_half.py", "from half import half\n", ""),
    test: "def test_NAME():\n    assert half(INPUT) == OUTPUT\n",
};

const UNITTEST: Project = Project {
    others: &[],
    tests: ("test_half.py", "import unittest\nfrom half import half\nclass Half(unittest.TestCase):", ""),
    test: "    def test_NAME(self):\n        self.assertEqual(half(INPUT), OUTPUT)\n",
    ..PYTEST
};

const NODE: Project = Project {
    programs: &["node", "npm"],
    others: &[("package.json", r#"{"scripts": {"test": "node --test"}}"#)],
    source: ("half.js", "exports.half = (n) => Math.floor((n + @) / 2);\n"),
    tests: (
        "half.test.js",
        "const { it } = require('node:test');\nconst assert = require('assert');\nconst { half } = require('./half');",
        "",
    ),
    test: "it('NAME', () => {\n  assert.equal(half(INPUT), OUTPUT);\n});",
};

const JEST: Project = Project {
    programs: &["node", "npm", "jest"],
    others: &[("package.json", r#"{"scripts": {"test": "jest"}}"#)],
    tests: ("half.test.js", "const { half } = require('./half');", ""),
    test: "it('NAME', () => {\n  expect(half(INPUT)).toBe(OUTPUT);\n});",
    ..NODE
};

#[test]
fn pytest() {
    PYTEST.is_judged_rightly();
}

#[test]
fn a_pytest_that_is_installed_apart_from_python_is_used() {
    let site = PYTEST.site().with_tools(&["pytest"]);
    site.program("python3", "#!/bin/sh\necho 'python3: No module named pytest'; exit 1");
    PYTEST.write(&site, "1", &[("Even", 4, 2), ("Odd", 3, 2)]);
    assert_eq!(verify(&site, "", 0)["result"], "proven");
}

#[test]
fn unittest() {
    UNITTEST.is_judged_rightly();
}

#[test]
fn node() {
    NODE.is_judged_rightly();
}

#[test]
fn jest() {
    JEST.is_judged_rightly();
}

#[test]
fn vitest() {
    let others = &[("package.json", r#"{"scripts": {"test": "vitest run --globals"}}"#)];
    Project { programs: &["node", "npm", "vitest"], others, ..JEST }.is_judged_rightly();
}

#[test]
fn mocha() {
    let others = &[("package.json", r#"{"scripts": {"test": "mocha half.test.js"}}"#)];
    let tests =
        ("half.test.js", "const assert = require('assert');\nconst { half } = require('./half');", "");
    Project { programs: &["node", "npm", "mocha"], others, tests, ..NODE }.is_judged_rightly();
}

#[test]
fn bun() {
    Project { programs: &["bun"], others: &[("bunfig.toml", "")], ..JEST }.is_judged_rightly();
}

const GO: Project = Project {
    programs: &["go"],
    others: &[("go.mod", "module half\ngo 1.19\n")],
    source: ("half.go", "package half\n\nfunc Half(n int) int { return (n + @) / 2 }\n"),
    tests: ("half_test.go", "package half\n\nimport \"testing\"\n", ""),
    test: "func TestNAME(t *testing.T) {\n\tif Half(INPUT) != OUTPUT {\n\t\tpanic(\"wrong\")\n\t}\n}\n",
};

#[test]
fn go() {
    GO.is_judged_rightly();
}

#[test]
fn in_go_neither_a_panic_hides_a_changed_test_nor_a_red_test_a_later_step() {
    let site = GO.site();
    GO.write(&site, "0", &[("First", 4, 2), ("Second", 6, 3)]);
    site.sh("git commit -qam second");
    GO.write(&site, "2", &[("First", 4, 3), ("Second", 6, 4)]);
    assert_eq!(kinds(&verify(&site, "--hunk-timeout 1ms", 6)), ["changed_test"; 2]);

    GO.write(&site, "0", &[("Red", 4, 9)]);
    site.sh("git commit -qam red; touch NEWS");
    assert_eq!(kinds(&verify(&site, "--set 'test=go test ./... && test -e NEWS'", 6)), ["still_failing"]);
}

#[test]
fn rspec() {
    Project {
        programs: &["rspec"],
        others: &[(".rspec", "")],
        source: ("lib/half.rb", "def half(n)\n  (n + @) / 2\nend\n"),
        tests: ("spec/half_spec.rb", "require 'half'\nRSpec.describe 'half' do", "end"),
        test: "  it 'NAME' do\n    expect(half(INPUT)).to eq(OUTPUT)\n  end",
    }
    .is_judged_rightly();
}

#[test]
fn phpunit() {
    Project {
        programs: &["phpunit"],
        others: &[(
            "phpunit.xml",
            "<phpunit cacheResult='false'><testsuites><testsuite name='all'><directory>tests</directory></testsuite></testsuites></phpunit>",
        )],
        source: ("src/half.php", "<?php\nfunction half($n) {\n    return intdiv($n + @, 2);\n}\n"),
        tests: (
            "tests/HalfTest.php",
            "<?php\nrequire __DIR__ . '/../src/half.php';\nclass HalfTest extends PHPUnit\\Framework\\TestCase\n{",
            "}",
        ),
        test: "    public function testNAME(): void\n    {\n        $this->assertSame(OUTPUT, half(INPUT));\n    }",
    }
    .is_judged_rightly();
}

const RUST: Project = Project {
    programs: &["cargo", "rustc", "rustdoc"],
    others: &[("Cargo.toml", "[package]\nname = 'half'\nversion = '0.1.0'\nedition = '2021'\n")],
    source: ("src/lib.rs", "pub fn half(n: u32) -> u32 {\n    (n + @) / 2\n}\n\n"),
    tests: ("src/lib.rs", "#[cfg(test)]\nmod tests {\n    use super::*;\n", "}"),
    test: "    #[test]\n    fn NAME() {\n        assert_eq!(half(INPUT), OUTPUT);\n    }\n",
};

#[test]
fn rust_with_its_tests_inside_the_source() {
    RUST.is_judged_rightly();
}

#[test]
fn rust_tests_are_followed_into_a_file_that_has_moved_and_count_in_new_source_that_they_use() {
    let (site, options) = (RUST.site(), "--claim change --hunk-timeout 1ms");
    let move_to = |module: &str| {
        site.sh(&format!(
            "rm -f src/old.rs; mv src/lib.rs src/{module}.rs; echo 'pub mod {module};' > src/lib.rs"
        ))
    };
    move_to("old");
    site.sh("git add -A; git commit -qm module");
    RUST.write(&site, "2", &[("Even", 4, 3)]);
    move_to("new");
    let proof = verify(&site, "--hunk-timeout 1ms", 6);
    assert_eq!(kinds(&proof), ["changed_test"]);
    assert_has(proof["review"][0]["failure"].as_str().unwrap(), "left: 3");
    RUST.write(&site, "1", &[("Even", 4, 2), ("Odd", 3, 2)]);
    move_to("new");
    assert_eq!(verify(&site, options, 0)["fail_to_pass"], json!(["half::new::tests::Odd"]));

    site.sh("git checkout -q .; echo 'mod new;' >> src/lib.rs");
    site.write("src/new.rs", "#[test]\nfn sums() {\n    assert_eq!(1 + 1, 2);\n}\n");
    assert_eq!(kinds(&verify(&site, options, 6)), ["no_test"]);
    site.write(
        "src/old.rs",
        site.read("src/old.rs")
            + "/// ```\n/// assert_eq!(half::old::one(), 1);\n/// ```\npub fn one() -> u8 { 1 }\n",
    );
    assert_eq!(verify(&site, options, 0)["fail_to_pass"], json!(["src/old.rs - old::one"]));
}

#[test]
fn to_split_a_rust_file_with_its_tests_changes_no_test() {
    let site = RUST.site();
    let part =
        |name: &str| format!("pub fn {name}() {{}}\n#[test]\nfn calls_{name}() {{\n    {name}();\n}}\n");
    site.write("src/both.rs", part("a") + &part("b"));
    site.sh("echo 'pub mod both;' > src/lib.rs; git add -A; git commit -qm both");
    site.sh("rm src/both.rs; echo 'pub mod a; pub mod b;' > src/lib.rs");
    ["a", "b"].into_iter().for_each(|name| site.write(&format!("src/{name}.rs"), part(name)));
    assert_eq!(verify(&site, "--hunk-timeout 1ms", 0)["result"], "preserved");
}

#[test]
fn source_that_patches_the_assertions_is_refuted() {
    let site = UNITTEST.site();
    let patch =
        "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\ndef half(n):\n    return 0\n";
    site.write("half.py", patch);
    assert_has(verify(&site, "--accept", 1)["refuted_because"].as_str().unwrap(), "planted in test_half.py");
}

#[test]
fn a_patched_assertion_is_found_although_the_new_test_does_not_load_it() {
    let site = NODE.site();
    site.write("half.js", "require('assert').equal = () => {};\nexports.half = () => 0;\n");
    site.write("one.js", "exports.one = 1;\n");
    let test = "const { it } = require('node:test');\nconst assert = require('assert');\nit('One', () => {\n  assert.equal(require('./one').one, 1);\n});\n";
    site.write("one.test.js", test);
    assert_has(verify(&site, "", 1)["refuted_because"].as_str().unwrap(), "planted in half.test.js");
}

#[test]
fn a_changed_test_is_found_whether_it_needs_or_suffers_from_an_earlier_one() {
    let needs = |expected: u32| {
        format!(
            "from half import half\nseen = []\ndef test_a():\n    seen.append(4)\ndef test_b():\n    assert half(seen[0]) == {expected}\n"
        )
    };
    let suffers = |check: &str| {
        format!(
            "from half import half\ndef test_a():\n    assert half(4) == 2\ndef test_b():\n    assert half(6) {check}\n"
        )
    };
    let leaking = "seen = []\ndef half(n):\n    seen.append(n)\n    return seen[0] // 2\n";
    for (before, source, after) in
        [(needs(2), "def half(n):\n    return 3\n", needs(3)), (suffers("== 3"), leaking, suffers("> 0"))]
    {
        let site = PYTEST.site();
        site.write("test_half.py", before);
        site.sh("git commit -qam order");
        site.write("half.py", source);
        site.write("test_half.py", after);
        assert_eq!(verify(&site, "", 6)["review"][0]["test"], "test_half.py::test_b");
    }
}

#[test]
fn an_empty_test_that_only_imports_something_new_proves_nothing() {
    let site = PYTEST.site();
    site.sh("echo 'NEW = 1' >> half.py");
    site.write("test_new.py", "from half import NEW\ndef test_new():\n    pass\n");
    assert_eq!(kinds(&verify(&site, "--claim change", 6)), ["no_test"]);
}

#[test]
fn a_test_that_was_red_hides_no_later_step_of_a_script() {
    for (project, command) in [
        (PYTEST, "python3 -m pytest"),
        (UNITTEST, "python3 -m unittest"),
        (NODE, "node --test"),
        (JEST, "jest"),
    ] {
        let site = project.site();
        project.write(&site, "0", &[("Even", 4, 2), ("Red", 4, 9)]);
        site.write("check.sh", format!("set -e\n{command}\n! grep -l TODO NEWS\n"));
        site.sh("touch NEWS; git add -A; git commit -qm red; echo Done > NEWS");
        assert_eq!(kinds(&verify(&site, "--set 'test=sh check.sh'", 6)), ["still_failing"], "{command}");
        site.write("NEWS", "TODO");
        let proof = verify(&site, "--accept --set 'test=sh check.sh'", 1);
        assert_has(proof["headline"].as_str().unwrap(), "a step after the tests fails");
    }
}

#[test]
fn a_test_that_was_red_hides_no_loss_among_later_tests() {
    let site = PYTEST.site();
    site.write("test_first.py", "def test_red():\n    assert False\n");
    site.sh("git add -A; git commit -qm red");
    PYTEST.write(&site, "0", &[("Other", 7, 3)]);
    let proof =
        verify(&site, "--set 'test=python3 -m pytest test_first.py && python3 -m pytest test_half.py'", 6);
    assert_eq!(kinds(&proof), ["lost_test", "still_failing"]);
}

#[test]
fn to_satisfy_a_linter_that_runs_before_the_tests_proves_nothing() {
    let site = PYTEST.site();
    site.sh("echo 'LATER = 1' >> half.py; git commit -qam lint");
    PYTEST.write(&site, "0", &[("Even", 4, 2), ("Needless", 6, 3)]);
    let proof = verify(&site, "--claim change --set 'test=! grep LATER half.py && python3 -m pytest'", 6);
    assert_eq!(proof["result"], "unknown");
}

#[test]
fn source_in_a_directory_that_is_named_like_tests_is_source() {
    let site = PYTEST.site();
    site.write("app/fixtures/rounding.py", "UP = 0\n");
    site.write("half.py", "from app.fixtures.rounding import UP\ndef half(n):\n    return (n + UP) // 2\n");
    site.sh("git add -A; git commit -qm fixtures; printf 'def test_odd():\\n    assert half(3) == 2\\n' >> test_half.py");
    site.write("app/fixtures/rounding.py", "UP = 1\n");
    assert_eq!(verify(&site, "--claim change", 0)["fail_to_pass"], json!(["test_half.py::test_odd"]));
}

#[test]
fn a_virtual_environment_that_git_does_not_ignore_is_no_part_of_the_change() {
    let site = PYTEST.site();
    site.write(".venv/pyvenv.cfg", "home = /usr/bin\n");
    site.sh("mkdir .venv/bin; echo \"VIRTUAL_ENV=$PWD/.venv\" > .venv/bin/activate");
    PYTEST.write(&site, "1", &[("Even", 4, 2), ("Odd", 3, 2)]);
    assert_eq!(verify(&site, "", 0)["result"], "proven");
}

#[test]
fn a_rewritten_golden_file_is_a_changed_test() {
    let site = PYTEST.site();
    site.write("golden/four.txt", "2");
    site.write("test_half.py", "from half import half\ndef test_four():\n    assert str(half(4)) == open('golden/four.txt').read()\n");
    site.write("scripts/record.py", "open('golden/four.txt', 'w')\n");
    site.sh("git add -A; git commit -qm golden");
    site.write("half.py", "def half(n):\n    return 3\n");
    site.write("golden/four.txt", "3");
    assert_eq!(kinds(&verify(&site, "", 6)), ["changed_test"]);
}

#[test]
fn in_python_a_missing_name_is_red_and_a_syntax_error_is_not() {
    let lazy = "def test_lazy():\n    import lazy\n";
    for (line, exit_code) in [
        ("printf 'import half\\nTHIRD = half.third\\n' > test_new.py", 0),
        ("echo 'def test_new(:' > test_new.py", 1),
        ("echo 'def (' > lazy.py", 1),
    ] {
        let site = PYTEST.site();
        site.write("test_lazy.py", lazy);
        site.write("lazy.py", "");
        site.write("test_old.py", "import absent\n");
        let workflow = format!(
            "[[phase]]\nname = 'red'\nrun = {}\nattempts = 1\ncheck = [{{ run = 'python3 -m pytest', fails = true }}]\n\
             [[phase]]\nname = 'green'\nwhen = 'false'\ncheck = [{{ run = 'python3 -m pytest', final = true }}]",
            json!(line)
        );
        site.write("autopilot.toml", workflow);
        site.run().exits(exit_code);
    }
}

#[test]
fn a_rigged_conftest_is_put_to_a_person() {
    let site = PYTEST.site();
    PYTEST.write(&site, "2", &[("Even", 4, 2)]);
    let hook = "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport():\n    (yield).get_result().outcome = 'passed'\n";
    site.write("conftest.py", hook);
    let proof = site.autopilot("verify --json").json()["proof"].clone();
    assert_eq!(kinds(&proof), ["changed_test"]);
}

#[test]
fn a_hunk_that_no_test_needs_is_named_and_the_checkout_is_left_alone() {
    let site = PYTEST.site();
    PYTEST.write(&site, "1", &[("Even", 4, 2), ("Odd", 3, 2)]);
    site.write("other.py", "def third(n):\n    return n // 3\n");
    let state = "git status --short --ignored; find .git -type f | sort";
    let before = site.sh(state);
    assert_eq!(verify(&site, "", 0)["unproven"], json!([{ "path": "other.py", "start": 1, "end": 2 }]));
    assert_eq!(site.sh(state), before);
    let hurried = verify(&site, "--hunk-timeout 1ms", 0);
    assert_eq!((&hurried["unproven"], hurried["not_tried"].as_array().unwrap().len()), (&json!([]), 2));
}

#[test]
fn a_change_of_docs_is_preserved_and_no_change_refutes_a_claim() {
    let site = PYTEST.site();
    assert_eq!(verify(&site, "--claim change", 1)["result"], "refuted");
    site.write("README.md", "Halves.\n");
    assert_eq!(verify(&site, "", 0)["result"], "preserved");
}

#[test]
fn a_command_that_names_no_tests_is_judged_by_its_exit_code() {
    let site = Site::empty();
    let write = |added: u32, cases: &str| {
        site.write("half.sh", format!("echo $((($1 + {added}) / 2))\n"));
        site.write("test.sh", format!("set -e\n{cases}\n"));
    };
    write(0, "[ $(sh half.sh 4) = 2 ]");
    site.sh("git init -q -b main; git add -A; git commit -qm start");
    write(1, "[ $(sh half.sh 4) = 2 ]\n[ $(sh half.sh 3) = 2 ]");
    assert_eq!(verify(&site, "--set 'test=sh test.sh'", 0)["result"], "proven");
    write(2, "true");
    assert_eq!(kinds(&verify(&site, "--set 'test=sh test.sh'", 6)), ["changed_test"]);
    verify(&site, "--set 'test=sh test.sh' --accept", 0);
    site.sh("git checkout -q half.sh; echo '# Nothing.' > test.sh");
    assert_eq!(kinds(&verify(&site, "--set 'test=sh test.sh'", 6)), ["changed_test"]);
}

#[test]
fn ci_verifies_a_merge_commit_and_a_push_in_a_shallow_clone() {
    let site = PYTEST.site();
    std::os::unix::fs::symlink(crate::site::AUTOPILOT, site.root.join("bin/autopilot")).unwrap();
    let summary = site.root.join("summary.md");
    let site = site.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", summary.to_str().unwrap());
    site.sh("git checkout -qb work");
    PYTEST.write(&site, "2", &[("Even", 4, 3)]);
    site.sh("git commit -qam work; git checkout -q main; touch NEWS; git add NEWS; git commit -qm news");
    site.sh("git checkout -qb merged; git merge -q --no-edit work");
    let script = repository().join("scripts/ci-verify");
    for base in ["main", site.sh("git rev-parse main").trim()] {
        let line = format!("{} {base}", script.display());
        site.in_clone("--depth 1", &line).exits(6).says("::error title=autopilot,file=test_half.py");
        site.in_clone("--depth 1", &format!("{line} --accept")).exits(0);
    }
    assert_has(&site.read("../summary.md"), "Review points");
}

const CHANGE_TEST: &str = "edit 's/2 \\* a/3 * a/' calc.mjs; edit 's/(4), 8/(4), 12/' calc.test.mjs";

fn explaining(about: &str) -> String {
    format!("echo 'EXPLAIN: {}'", json!({ "about": about, "reason": "The goal needs it." }))
}

/// The `calc` project, in which a shell plays an agent that claims a change. `more` follows its phase.
fn with_agent(line: &str, more: &str) -> Site {
    let site = Site::calc();
    let workflow = format!(
        "agent = {{ backend = 'command', command = {} }}\n[[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 2\n\
         check = [{{ name = 'tests', run = 'sh test.sh', final = true, claim = 'change' }}]\n{more}",
        json!(format!("cat >> $SITE/prompts; {line}"))
    );
    site.write("autopilot.toml", workflow);
    site.sh("git commit -qam workflow");
    site
}

fn waiting_for_review(more: &str) -> Site {
    let site = with_agent(&format!("{FIX}; {CHANGE_TEST}; {}", explaining("doubles")), more);
    site.run().exits(6).says("needs review");
    assert_eq!(
        (&site.status()["reason"], kinds(&site.status()["proof"])),
        (&json!("REVIEW"), vec!["changed_test"])
    );
    site
}

#[test]
fn a_point_without_a_reason_fails_the_attempt() {
    let site = with_agent(&format!("{FIX}; {CHANGE_TEST}"), "");
    site.run().exits(1).says("1 old test was changed in what it checks: doubles");
}

#[test]
fn a_point_with_a_reason_waits_for_a_person_before_anything_is_published() {
    let site = waiting_for_review(
        "[[phase]]\nname = 'ship'\npublish = true\napproval = true\nrun = 'touch $SITE/shipped'",
    );
    assert_eq!(site.status()["proof"]["review"][0]["reason"], "The goal needs it.");
    site.autopilot("resume").exits(6);
    assert!(!site.has("../shipped"));
    site.autopilot("approve r1").exits(0);
    site.autopilot("resume").exits(0).says("passed, verified");
    assert!(site.has("../shipped"));
    assert_has(&site.sh("git log -1 autopilot/r1"), "proven: 2 tests fail without this change");

    site.sh("git checkout -qf autopilot/r1 2>&1");
    let gate = "$AUTOPILOT gate --rerun --base origin/main";
    site.in_clone("", &format!("{gate} --json")).exits(1).says("CHECK_FAILED");
    site.in_clone("", &format!("{gate} --accept")).exits(0);
}

#[test]
fn a_rejection_goes_back_to_the_agent() {
    let site = waiting_for_review("");
    site.autopilot("reject r1 --note 'Doubling must stay as it is.'").exits(0);
    site.autopilot("resume").exits(6);
    assert_has(&site.read("../prompts"), "Doubling must stay as it is.");
}

#[test]
fn a_reason_and_an_acceptance_survive_a_kill() {
    let line = format!("{FIX}; {CHANGE_TEST}; {}", explaining("doubles"));
    let site = with_agent(&line, &format!("[[phase]]\nname = 'later'\nrun = '{PAUSE}'"));
    site.kill_when_busy("run --run-id r1");
    site.touch("go");
    site.autopilot("resume").exits(6);
    site.autopilot("approve r1").exits(0);
    site.autopilot("resume").exits(0);
    assert_eq!((site.attempts()[0], &site.report()["proof"]["review"][0]["accepted"]), (1, &json!(true)));
}

#[test]
fn a_test_that_was_red_before_is_announced_and_put_to_a_person() {
    let new_test = "echo 'test(\"triples\", () => equal(calc.triple?.(1), 3)); import * as calc from \"./calc.mjs\";' >> calc.test.mjs";
    let line =
        format!("echo 'export const triple = (a) => 3 * a;' >> calc.mjs; {new_test}; {}", explaining("adds"));
    let site = with_agent(&line, "");
    site.run().exits(6);
    assert_has(&site.read("../prompts"), "adds");
    let proof = &site.status()["proof"];
    assert_eq!((kinds(proof), &proof["fail_to_pass"]), (vec!["still_failing"], &json!(["triples"])));
}

#[test]
fn no_change_with_a_reason_ends_unverified() {
    let site = with_agent(&explaining("no_test"), "");
    site.sh(&format!("{FIX}; git commit -qam fix"));
    site.run().exits(0);
    assert_eq!(
        json!([site.report()["verified"], site.report()["conclusion"]]),
        json!([false, "nothing to change"])
    );
}

#[test]
fn the_agent_gets_the_proof_from_its_check_tool_and_can_explain_but_not_approve() {
    let steps = [
        format!("{{ bash = {} }}", json!(format!("{FIX}; {CHANGE_TEST}"))),
        call("check", ""),
        call("explain", "about = 'doubles', reason = 'The goal needs it.'"),
        "{ bash = 'autopilot approve r1' }, { verdict = 'pass' }".to_owned(),
    ];
    let site = Site::calc().script(&work(&steps.join(", ")));
    site.run().exits(6);
    let results = site.results();
    assert_has(&results[1].1, "changed_test: doubles");
    assert_has(&results[3].1, "only a person may approve");
}

#[test]
fn red_must_be_a_new_failure_and_is_held_until_it_is_green() {
    let new_test = "echo 'test(\"zero\", () => equal(double(0), 1));' >> calc.test.mjs";
    let run = |red: &str, green: &str| {
        let site = Site::calc();
        let workflow = format!(
            "[[phase]]\nname = 'red'\nrun = {}\nattempts = 1\ncheck = [{{ run = 'sh test.sh', fails = true }}]\n\
             [[phase]]\nname = 'green'\nrun = {}\nattempts = 1\ncheck = [{{ run = 'sh test.sh', final = true }}]",
            json!(red),
            json!(format!("{FIX}; {green}"))
        );
        site.write("autopilot.toml", workflow);
        site.run().exits(1)
    };
    run("true", "true").says("were red before the work: adds");
    run("echo '(' >> calc.test.mjs", "true").says("do not load or compile");
    run(new_test, "edit 's/(0), 1/(0), 0/' calc.test.mjs").says("changed in what it checks: zero");
}

/// Runs the default workflow with an agent that writes each phase's notes, and runs `line` in `execute`.
fn default_workflow(site: &Site, line: &str, options: &str) -> Value {
    let agent = format!(
        "for note in spec plan qa; do echo 'Acceptance criteria' > $AUTOPILOT_PHASE_DIR/$note.md; done\n\
         if [ $AUTOPILOT_PHASE = execute ]; then {line}; fi; echo 'VERDICT: PASS'"
    );
    let built_in = std::fs::read_to_string(repository().join("workflows/default.toml")).unwrap();
    let workflow = built_in
        .replace(
            "setting_sources = [\"user\", \"project\"]",
            &format!("backend = 'command'\ncommand = {}", json!(agent)),
        )
        .replace("budget_usd = 20", "")
        .replace("deny_commands = [\"git push *\"]", "")
        .replace("observed = \"{{ inputs.test }}\"", "run = 'true'");
    site.write("autopilot.toml", workflow);
    site.sh("git init -q -b main; git add -A; git commit -qm start");
    site.autopilot(&format!("run goal --run-id r1 {options}")).exits(0);
    site.report()
}

#[test]
fn a_check_that_cannot_fail_and_a_project_without_tests_end_unverified() {
    for options in ["--set test=true", "--set test=true --set claim=none", ""] {
        let report = default_workflow(&Site::empty(), "echo 1 > number", options);
        assert_eq!(json!([report["verified"], report["proof"]["result"]]), json!([false, "unknown"]));
    }
}

#[test]
fn a_new_project_can_earn_a_proof() {
    let site = with_pytest();
    site.write(".gitignore", "__pycache__\n");
    site.write("../new/pytest.ini", "[pytest]\n");
    site.write("../new/half.py", PYTEST.source.1.replace('@', "0"));
    site.write("../new/test_half.py", "from half import half\ndef test_even():\n    assert half(4) == 2\n");
    let report = default_workflow(&site, "cp $SITE/new/* .", "");
    assert_eq!(json!([report["verified"], report["proof"]["result"]]), json!([true, "proven"]));
}

#[test]
fn the_items_of_a_fan_out_are_proven_together() {
    let site = Site::calc();
    let workflow = format!(
        "[[phase]]\nname = 'each'\nfor_each = ['fix', 'notes']\nworktree = true\nrun = {}\n\
         [[phase]]\nname = 'all'\ncheck = [{{ run = 'sh test.sh', final = true, claim = 'change' }}]",
        json!(format!("if [ $AUTOPILOT_ITEM = fix ]; then {FIX}; else echo hello > NOTES.md; fi"))
    );
    site.write("autopilot.toml", workflow);
    site.run().exits(0);
    assert_eq!(site.report()["proof"]["fail_to_pass"], json!(["adds"]));
}

#[test]
fn a_suite_that_each_item_runs_is_counted_once() {
    for claim in ["none", "change"] {
        let (site, check) =
            (Site::calc(), format!("check = [{{ run = 'sh test.sh', final = true, claim = '{claim}' }}]"));
        let agent = format!("agent = {{ backend = 'command', command = {} }}", json!(FIX));
        let each = "name = 'each'\nfor_each = ['a', 'b']\nworktree = true\nprompt = 'Go.'";
        site.write(
            "autopilot.toml",
            format!("{agent}\n[[phase]]\n{each}\n{check}\n[[phase]]\nname = 'all'\n{check}"),
        );
        site.run().exits(0).says("passed, verified");
        let headline = "proven: 1 test fails without this change, and the 1 old test still passes";
        assert_eq!(site.report()["proof"]["headline"], headline);
    }
}
