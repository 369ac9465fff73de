//! Each test runner is the real one. In every project, `adds` notes each of its runs, `flips` fails once if it is told
//! to, one test is skipped, and the line of `subtracts` is the one that the agent deletes.

use serde_json::{Value, json};

use crate::site::{Site, repository};

const DELETE: &str = "for file in $(git grep -il subtracts -- ':!*.toml'); do grep -vi subtracts $file > $SITE/rest; cat $SITE/rest > $file; done";

fn project(programs: &[&str], files: &[(&str, &str)]) -> Site {
    let site = Site::empty().with_tools(programs);
    // Most of Java's time would go into optimising code that runs once.
    let site = site.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    site.write(".gitignore", "node_modules\ntarget\nbuild\n.turbo\nCargo.lock\n*.cache\n");
    for (path, text) in files {
        site.write(path, text);
    }
    site
}

/// Has an agent run `work`, and gives the result of the check. Without a `command`, it is detected.
#[track_caller]
fn check_after(site: &Site, command: &str, work: &str) -> Value {
    let workflow = format!(
        "inputs.test.detect = 'test_command'\nagent = {{ backend = 'command', command = {} }}\n\
         [[phase]]\nname = 'work'\nprompt = 'Go.'\nattempts = 1\n\
         check = [{{ name = 'tests', run = 'eval \"$AUTOPILOT_INPUT_TEST\"', final = true }}]",
        json!(work)
    );
    site.write("autopilot.toml", workflow);
    site.sh("git init -q; git add -A; git commit -qm start");
    let set = if command.is_empty() {
        String::new()
    } else {
        format!("--set {}", json!(format!("test={command}")))
    };
    let outcome = site.autopilot(&format!("run --run-id r1 {set}"));
    let logs = site.sh("tail -n 60 e2e-evidence/r1/work/attempt-1/*.log || true");
    println!("{}\n{logs:.8000}", outcome.all());
    site.phase("work")["checks"][0].clone()
}

/// `names` are those of `flips` and of `subtracts`.
#[track_caller]
fn is_read_rightly(site: &Site, command: &str, runner: &str, names: [&str; 2]) {
    let check = check_after(site, command, &format!("{DELETE}; touch $SITE/flip"));
    assert_eq!(
        json!([check["runner"], check["tests"], check["flaky"], check["failing_tests"], check["lost_tests"]]),
        json!([runner, { "passed": 2, "failed": 0, "skipped": 1 }, true, [names[0]], [names[1]]])
    );
    assert_eq!(site.read("../ran").len(), 3, "`flips` alone is run once more, and then the whole suite");
}

/// For a runner that can't be told to run single tests.
#[track_caller]
fn loses(site: &Site, command: &str, passed: u64, name: &str) {
    let check = check_after(site, command, DELETE);
    assert_eq!(json!([check["tests"]["passed"], check["lost_tests"]]), json!([passed, [name]]));
}

const PYTEST: &str = "import os, pathlib, pytest
site = pathlib.Path(os.environ['SITE'])
def test_adds(): open(site / 'ran', 'a').write('x'); print('test_x.py::test_printed PASSED')
def test_subtracts(): pass
@pytest.mark.skip
def test_later(): pass
def test_flips():
    if (site / 'flip').exists():
        (site / 'flip').unlink()
        assert False
";

#[test]
fn pytest_with_any_flags_and_behind_make() {
    for command in ["pytest -qq -s -x --color=yes", "make test"] {
        let site = project(
            &["pytest"],
            &[("tests/test_calc.py", PYTEST), ("Makefile", "test:\n\t@pytest >/dev/null\n")],
        );
        is_read_rightly(
            &site,
            command,
            "pytest",
            ["tests/test_calc.py::test_flips", "tests/test_calc.py::test_subtracts"],
        );
    }
}

#[test]
fn each_call_of_pytest_in_a_script_counts_and_those_of_its_tests_do_not() {
    let nested = "import os\ndef test_nested(): assert 'PYTEST_ADDOPTS' not in os.environ\n";
    let files = [("test_a.py", "def test_adds(): pass\ndef test_subtracts(): pass\n"), ("test_b.py", nested)];
    loses(
        &project(&["pytest"], &files),
        "pytest -qq test_a.py && pytest -qq test_b.py",
        2,
        "test_a.py::test_subtracts",
    );
}

#[test]
fn a_flag_to_stop_at_the_first_failure_hides_no_later_test() {
    let python = "def test_adds(): assert 0\ndef test_subtracts(): assert 0\n";
    let javascript = "it('adds', () => { throw 0; });\nit('subtracts', () => { throw 0; });\n";
    let go = "package calc\nimport \"testing\"\nfunc TestAdds(t *testing.T) { t.Fail() }\nfunc TestSubtracts(t *testing.T) { t.Fail() }\n";
    for (command, file, tests) in [
        ("pytest -x | cat", "test_calc.py", python),
        ("vitest run --globals --bail 1", "calc.test.js", javascript),
        ("go test -vet=off -failfast", "calc_test.go", go),
    ] {
        let files = [(file, tests), ("go.mod", "module calc"), ("package.json", "{}")];
        let check = check_after(&project(&["pytest", "node", "vitest", "go"], &files), command, "true");
        assert_eq!(check["tests"]["failed"], 2, "{command}");
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_by_python() {
    let files = [("calc.py", "N = 1\n"), ("test_calc.py", "import calc\ndef test_n(): assert calc.N == 1\n")];
    let edit = "cp -p calc.py $SITE/old; echo 'N = 2' > calc.py; touch -r $SITE/old calc.py";
    let check = check_after(&project(&["pytest"], &files), "pytest", edit);
    assert_eq!(json!([check["passed"], check["failing_tests"]]), json!([false, ["test_calc.py::test_n"]]));
}

#[test]
fn parametrized_tests_may_gain_rows_be_merged_and_have_random_ids() {
    let tests = |rest: &str| {
        format!(
            "import uuid\nfrom pytest import mark\n@mark.parametrize('id', [str(uuid.uuid4())])\ndef test_id(id): pass\n{rest}"
        )
    };
    let before = "@mark.parametrize('rows', [[1], [2]])\ndef test_rows(rows): pass\n\
                  @mark.parametrize('n', [1, 2])\ndef test_up(n): pass\n@mark.parametrize('n', [3])\ndef test_down(n): pass\n";
    let after = "@mark.parametrize('rows', [[0], [1], [2]])\ndef test_rows(rows): pass\n\
                 @mark.parametrize('n,way', [(1, 'up'), (2, 'up'), (3, 'down')])\ndef test_both(n, way): pass\n";
    let site = project(&["pytest"], &[("test_calc.py", &tests(before)), ("../after.py", &tests(after))]);
    let check = check_after(&site, "pytest", "cp $SITE/after.py test_calc.py");
    assert_eq!(json!([check["passed"], check["tests"]["passed"]]), json!([true, 7]));
}

#[test]
fn unittest() {
    let tests = "import os, pathlib, unittest
site = pathlib.Path(os.environ['SITE'])
class Calc(unittest.TestCase):
    def test_adds(self): (site / 'ran').write_text('x' + ((site / 'ran').read_text() if (site / 'ran').exists() else ''))
    def test_subtracts(self): 'A docstring takes the place of its name.'
    @unittest.skip('later')
    def test_later(self): pass
    def test_flips(self):
        if (site / 'flip').exists():
            (site / 'flip').unlink()
            self.fail()
";
    let site = project(&[], &[("tests/test_calc.py", tests)]);
    let command = "python3 -m unittest discover -s tests";
    is_read_rightly(
        &site,
        command,
        "unittest",
        ["test_calc.Calc::test_flips", "test_calc.Calc::test_subtracts"],
    );
}

/// `head` brings `fs`, `describe` and `it` into scope.
fn javascript(head: &str) -> String {
    format!(
        "{head}
const site = process.env.SITE;
describe('calc', () => {{
  it('Adding two numbers', () => {{ fs.appendFileSync(site + '/ran', 'x'); }});
  it('Adding zero subtracts (nothing)', () => {{}});
  it.skip('later', () => {{}});
  it('flips [once]', () => {{ if (fs.existsSync(site + '/flip')) {{ fs.rmSync(site + '/flip'); throw new Error('flipped'); }} }});
}});
"
    )
}

fn package(script: &str, file: &str, head: &str) -> Site {
    let manifest = json!({ "name": "calc", "scripts": { "test": script } }).to_string();
    let site = project(&["node", "npm"], &[("package.json", &manifest), (file, &javascript(head))]);
    let modules = repository().join("target/tools/node_modules");
    std::os::unix::fs::symlink(modules, site.root.join("node_modules")).unwrap();
    site.env("npm_config_update_notifier", "false")
}

#[track_caller]
fn javascript_is_read_rightly(site: &Site, runner: &str, file: &str) {
    let [flips, subtracts] =
        ["flips [once]", "Adding zero subtracts (nothing)"].map(|title| format!("{file}calc > {title}"));
    is_read_rightly(site, "", runner, [&flips, &subtracts]);
}

#[test]
fn jest_in_watch_mode_and_silent() {
    let site =
        package("jest --watchAll --silent --reporters=summary", "calc.test.js", "const fs = require('fs');");
    javascript_is_read_rightly(&site, "Jest", "calc.test.js > ");
}

#[test]
fn vitest_in_watch_mode_with_dots() {
    let head = "import fs from 'fs'; import { describe, it } from 'vitest';";
    let site = package("vitest --watch --reporter=dot", "calc.test.mjs", head);
    javascript_is_read_rightly(&site, "Vitest", "calc.test.mjs > ");
}

#[test]
fn mocha_with_dots() {
    let site = package("mocha --bail -R dot", "test/calc.js", "const fs = require('fs');");
    javascript_is_read_rightly(&site, "Mocha", "test/calc.js > ");
}

const NODE_HEAD: &str = "const fs = require('fs'); const { describe, it } = require('node:test');";

#[test]
fn node_with_dots() {
    let site = package("node --test --test-reporter=dot", "calc.test.js", NODE_HEAD);
    javascript_is_read_rightly(&site, "node --test", "");
}

#[test]
fn bun() {
    let tests = javascript("import fs from 'fs'; import { describe, it } from 'bun:test';");
    let site = project(&["bun"], &[("bunfig.toml", ""), ("calc.test.js", &tests)]);
    javascript_is_read_rightly(&site, "bun test", "calc.test.js > ");
}

/// Both packages have tests of the same names, and only those of `b` can be deleted.
fn monorepo(root_script: Option<&str>) -> Site {
    let scripts = Value::from_iter(root_script.map(|script| ("test", script)));
    let root = json!({ "name": "all", "packageManager": "pnpm@10.34.10", "scripts": scripts }).to_string();
    let tests = "it('adds', () => {});\nit('subtracts', () => {});\n";
    let site = project(
        &["node", "pnpm"],
        &[
            ("package.json", &root),
            ("pnpm-workspace.yaml", "packages: ['packages/*']\nmanagePackageManagerVersions: false"),
            ("pnpm-lock.yaml", "lockfileVersion: '9.0'\nimporters: {}"),
            ("turbo.json", r#"{ "tasks": { "test": { "inputs": ["package.json"] } } }"#),
            ("packages/a/package.json", r#"{ "name": "a", "scripts": { "test": "mocha" } }"#),
            ("packages/a/test/calc.js", &tests.replace("subtracts'", "sub' + 'tracts'")),
            ("packages/b/package.json", r#"{ "name": "b", "scripts": { "test": "mocha" } }"#),
            ("packages/b/test/calc.js", tests),
        ],
    );
    site.with_tools(&["mocha", "turbo"])
        .env("npm_config_update_notifier", "false")
        .env("TURBO_TELEMETRY_DISABLED", "1")
}

#[test]
fn a_pnpm_workspace() {
    let check = check_after(&monorepo(None), "", DELETE);
    assert_eq!(check["command"], "pnpm -r --no-bail test");
    assert_eq!(
        json!([check["tests"]["passed"], check["lost_tests"]]),
        json!([3, ["packages/b/test/calc.js > subtracts"]])
    );
}

#[test]
fn in_a_pnpm_workspace_a_red_package_hides_no_other_and_a_failing_script_fails() {
    let site = monorepo(Some("pnpm -r --workspace-concurrency=1 run test"));
    site.write("packages/a/test/red.js", "it('is red', () => { throw 1; });");
    assert_eq!(check_after(&site, "", "true")["tests"], json!({ "passed": 4, "failed": 1, "skipped": 0 }));
    let check = check_after(&monorepo(Some("exit 3")), "", "true");
    assert_eq!(json!([check["passed"], check["exit_code"]]), json!([false, 3]));
}

/// The task's inputs leave the tests out, so turbo would replay the first run.
#[test]
fn turbo_with_its_cache() {
    let site = monorepo(Some("turbo run test --no-update-notifier"));
    loses(&site, "", 3, "packages/b/test/calc.js > subtracts");
}

#[test]
fn tape() {
    let tests = "const test = require('tape');\ntest('adds', (t) => { t.equal(1, 1); t.end(); });\n\
                 test('subtracts', (t) => { t.equal(1, 1); t.end(); });\n";
    let site = package("tape calc.js", "calc.js", "");
    site.write("calc.js", tests);
    loses(&site, "", 1, "subtracts > should be strictly equal");
}

#[test]
fn bats_and_prove() {
    let bats = "@test 'adds' { true; }\n@test 'subtracts' { true; }\n";
    loses(&project(&["bats"], &[("test/calc.bats", bats)]), "", 1, "subtracts");
    let perl = "use Test::More;\nok(1, 'adds');\nok(1, 'subtracts');\ndone_testing;\n";
    loses(&project(&["prove"], &[("t/calc.t", perl)]), "", 1, "t/calc.t > subtracts");
}

const GO: &str = r#"package calc
import ("os"; "testing")
func TestAdds(t *testing.T) {
	file, _ := os.OpenFile(os.Getenv("SITE")+"/ran", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	file.WriteString("x")
	os.Stdout.WriteString("no line break")
}
func TestSubtracts(t *testing.T) {}
func TestLater(t *testing.T) { t.Skip() }
func TestFlips(t *testing.T) { if os.Remove(os.Getenv("SITE")+"/flip") == nil { t.Fatal("flipped") } }
"#;

#[test]
fn go_without_verbose_output() {
    let site = project(&["go"], &[("go.mod", "module calc\ngo 1.19\n"), ("calc_test.go", GO)]);
    is_read_rightly(&site, "go test -vet=off ./...", "go test", ["calc::TestFlips", "calc::TestSubtracts"]);
}

#[test]
fn go_with_more_output_than_is_kept() {
    let test = |name: &str| {
        format!(
            "func Test{name}(t *testing.T) {{ for i := 0; i < 20; i++ {{ t.Log(strings.Repeat(\"x\", 3500)) }} }}\n"
        )
    };
    let tests = (0..300)
        .map(|number| test(&if number == 150 { "Subtracts".to_owned() } else { format!("N{number}") }));
    let source = format!("package calc\nimport (\"strings\"; \"testing\")\n{}", String::from_iter(tests));
    let site = project(&["go"], &[("go.mod", "module calc\ngo 1.19\n"), ("calc_test.go", &source)]);
    loses(&site, "go test -v -vet=off ./...", 299, "calc::TestSubtracts");
}

/// Go's cache knows nothing of what a test's child process reads.
#[test]
fn go_with_its_cache() {
    let tests = "package calc\nimport (\"os/exec\"; \"testing\")\n\
                 func TestScript(t *testing.T) { if exec.Command(\"/bin/sh\", \"calc.sh\").Run() != nil { t.Fail() } }\n";
    let site = project(
        &["go"],
        &[("go.mod", "module calc\ngo 1.19\n"), ("calc_test.go", tests), ("calc.sh", "true")],
    );
    site.sh("go test -vet=off ./...");
    let check = check_after(&site, "go test -vet=off ./...", "echo false > calc.sh");
    assert_eq!(check["failing_tests"], json!(["calc::TestScript"]));
}

fn crate_with(programs: &[&str]) -> Site {
    let tests = r#"use std::io::Write;
fn at(name: &str) -> String { format!("{}/{name}", std::env::var("SITE").unwrap()) }
#[test] fn adds() { print!("noise"); std::fs::File::options().append(true).create(true).open(at("ran")).unwrap().write_all(b"x").unwrap() }
#[test] fn subtracts() {}
#[test] #[ignore] fn later() {}
#[test] fn flips() { assert!(std::fs::remove_file(at("flip")).is_err()) }
"#;
    let manifest = "[workspace]\n[package]\nname = 'calc'\nedition = '2021'\n[lib]\ndoctest = false";
    project(programs, &[("Cargo.toml", manifest), ("src/lib.rs", &format!("#![cfg(test)]\n{tests}"))])
}

#[test]
fn cargo_with_terse_output() {
    is_read_rightly(
        &crate_with(&["cargo", "rustc"]),
        "cargo test -q -- --nocapture",
        "cargo test",
        ["calc::flips", "calc::subtracts"],
    );
}

#[test]
#[ignore = "`.ci/run` installs nextest, and runs this"]
fn nextest() {
    let site = crate_with(&["cargo", "rustc", "cargo-nextest"]);
    is_read_rightly(
        &site,
        "cargo nextest run --status-level none",
        "nextest",
        ["calc::flips", "calc::subtracts"],
    );
}

const JAVA: &str = r#"import java.io.*;
import org.junit.*;
public class CalcTest {
  String site = System.getenv("SITE");
  @Test public void adds() throws IOException { try (Writer ran = new FileWriter(site + "/ran", true)) { ran.write("x"); } }
  @Test public void subtracts() {}
  @Test @Ignore public void later() {}
  @Test public void flips() { Assert.assertFalse(new File(site + "/flip").delete()); }
}
"#;

/// Its plugins are Debian's, which takes no network.
#[test]
fn maven() {
    let repo = "/usr/share/maven-repo";
    let plugin = |name: &str| {
        let versions =
            std::fs::read_dir(format!("{repo}/org/apache/maven/plugins/maven-{name}-plugin")).unwrap();
        let versions = versions.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let version = versions.filter(|name| name.starts_with(|c: char| c.is_ascii_digit())).min().unwrap();
        format!("<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>")
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>calc</groupId><artifactId>calc</artifactId><version>1</version>\
         <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>\
         <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>\
         <build><plugins>{}</plugins></build></project>",
        ["resources", "compiler", "surefire"].map(plugin).concat()
    );
    let config = format!("--offline -DforkCount=0 -Dmaven.repo.local={repo}");
    let site = project(
        &["mvn"],
        &[("pom.xml", &pom), (".mvn/maven.config", &config), ("src/test/java/CalcTest.java", JAVA)],
    );
    is_read_rightly(&site, "", "Maven", ["CalcTest::flips", "CalcTest::subtracts"]);
}

#[test]
fn gradle() {
    let build = "apply plugin: 'java'\nsourceSets.test.compileClasspath += files('/usr/share/java/junit4.jar')\n\
                 sourceSets.test.runtimeClasspath += files('/usr/share/java/junit4.jar')\n";
    let site = project(&["gradle"], &[("build.gradle", build), ("src/test/java/CalcTest.java", JAVA)]);
    // Java does not go by `$HOME`.
    let home = site.root.join("home/.gradle").display().to_string();
    is_read_rightly(
        &site.env("GRADLE_USER_HOME", &home),
        "",
        "Gradle",
        ["CalcTest::flips", "CalcTest::subtracts"],
    );
}

#[test]
fn rspec() {
    let tests = "site = ENV['SITE']
RSpec.describe 'calc' do
  it('adds') { File.write(site + '/ran', 'x', mode: 'a') }
  it('subtracts') {}
  xit('later') {}
  it('flips') { raise 'flipped' if File.exist?(site + '/flip') && File.delete(site + '/flip') }
end
";
    let site =
        project(&["rspec"], &[("spec/calc_spec.rb", tests), (".rspec", "--format progress --fail-fast")]);
    is_read_rightly(
        &site,
        "",
        "RSpec",
        ["spec/calc_spec.rb > calc flips", "spec/calc_spec.rb > calc subtracts"],
    );
}

#[test]
fn phpunit() {
    let tests = r#"<?php
class CalcTest extends PHPUnit\Framework\TestCase {
  function testAdds() { $this->assertSame(1, file_put_contents(getenv('SITE') . '/ran', 'x', FILE_APPEND)); }
  function testSubtracts() { $this->assertTrue(true); }
  function testLater() { $this->markTestSkipped(); }
  function testFlips() { $this->assertFalse(@unlink(getenv('SITE') . '/flip')); }
}
"#;
    let settings = "<phpunit><testsuites><testsuite name='all'><directory>tests</directory></testsuite></testsuites></phpunit>";
    let site = project(&["phpunit"], &[("tests/CalcTest.php", tests), ("phpunit.xml", settings)]);
    is_read_rightly(&site, "", "PHPUnit", ["CalcTest::testFlips", "CalcTest::testSubtracts"]);
}
