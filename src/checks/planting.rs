//! Puts tests that must fail into a test file, to see that a test still can.

use super::declaration::{declaration, source_name};
use super::results::{Outcome, Test};

pub struct Planted {
    pub text: String,
    /// Each of the new tests has this in its name.
    pub mark: String,
    /// As their runner will name them, as far as it takes to select them.
    pub tests: Vec<Test>,
}

/// For each way to assert that a file may use: how that shows in the file, and an assertion of that kind that is false.
const JAVASCRIPT: &[(&str, &str)] = &[
    (r"expect\(.*\.toBe\(", "expect(1).toBe(2);"),
    (r"expect\(.*\.toEqual\(", "expect(1).toEqual(2);"),
    (r"expect\(.*\.toStrictEqual\(", "expect(1).toStrictEqual(2);"),
    (r"expect\(.*\.to\.equal\(", "expect(1).to.equal(2);"),
    (r"\bassert(?:\.ok)?\(", "assert.ok(false);"),
    (r"(?:^|\s)((?:assert\.)?(?:deepStrictEqual|deepEqual|strictEqual|equal))\(", "$1(1, 2);"),
    (r"\bt\.(equal|is)\(", "arguments[0].$1(1, 2); arguments[0].end();"),
    ("", "throw new Error(\"planted\");"),
];
const PYTHON: &[(&str, &str)] = &[
    (r"self\.assertEqual", "self.assertEqual(1, 2)"),
    (r"self\.assertTrue", "self.assertTrue(False)"),
    ("", "assert 1 == 2"),
];
const RUST: &[(&str, &str)] = &[(r"assert_eq!", "assert_eq!(1, 2);"), ("", "assert!(u8::from(true) == 2);")];
const GO: &[(&str, &str)] =
    &[(r"\b(assert|require)\.Equal\(t,", "$1.Equal(t, 1, 2)"), ("", "t.Error(\"planted\")")];
const JAVA: &[(&str, &str)] =
    &[(r"\s((?:Assert\w*\.)?assertEquals)\(", "$1(1, 2);"), ("", "throw new AssertionError();")];
const RUBY: &[(&str, &str)] = &[("", "expect(1).to eq(2)")];
const PHP: &[(&str, &str)] =
    &[(r"assertEquals\(", "self::assertEquals(1, 2);"), ("", "self::assertSame(1, 2);")];
const C_SHARP: &[(&str, &str)] =
    &[(r"(Assert\.(?:Are)?Equal)\(", "$1(1, 2);"), ("", "throw new System.Exception();")];
const BATS: &[(&str, &str)] = &[("", "false")];

/// The new tests go right before `host`, which is one of the file's own, so that they are collected as it is. Their names
/// are made of `word`, which the code under test can't have known.
pub fn plant(path: &str, text: &str, host: &Test, word: &str) -> Option<Planted> {
    let found = declaration(text, &host.name)?;
    let indent = &found.head[..found.head.len() - found.head.trim_start().len()];
    let function =
        pattern!(r"^\s*(\w+)").captures(&found.head).map(|it| it[1].to_owned()).unwrap_or_default();
    let attribute = pattern!(r"\[(?:Fact|Test|TestMethod)\]").find(text).map_or("[Fact]", |it| it.as_str());
    let (assertions, prefix, form) = match path.rsplit('.').next()? {
        "py" if indent.is_empty() => (PYTHON, "test_", "def NAME():\n    BODY".to_owned()),
        "py" => (PYTHON, "test_", "def NAME(self):\n    BODY".to_owned()),
        "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx"
            if ["it", "test"].contains(&&*function) =>
        {
            (JAVASCRIPT, "", format!("{function}(\"NAME\", function () {{\n  BODY\n}});"))
        }
        "rs" => (RUST, "t_", "#[test]\nfn NAME() {\n    BODY\n}".to_owned()),
        "go" => (GO, "Test_", "func NAME(t *testing.T) {\n\tBODY\n}".to_owned()),
        "java" => (JAVA, "test", "@Test\npublic void NAME() {\n    BODY\n}".to_owned()),
        "kt" => {
            (&[("", "throw AssertionError()")][..], "test", "@Test\nfun NAME() {\n    BODY\n}".to_owned())
        }
        "rb" if function == "it" => (RUBY, "", "it \"NAME\" do\n  BODY\nend".to_owned()),
        "php" => (PHP, "test", "public function NAME(): void\n{\n    BODY\n}".to_owned()),
        "cs" => (C_SHARP, "Test", format!("{attribute}\npublic void NAME()\n{{\n    BODY\n}}")),
        "bats" => (BATS, "", "@test \"NAME\" {\n  BODY\n}".to_owned()),
        _ => return None,
    };
    let body_for = |(sign, assertion): &(&str, &str)| {
        let (mut body, used) = (String::new(), regex::Regex::new(sign).ok()?.captures(text)?);
        used.expand(assertion, &mut body);
        Some(body)
    };
    let scope = &host.name[..host.name.rfind(source_name(&host.name))?];
    let (mut tests, mut new) = (Vec::new(), String::new());
    for (number, body) in assertions.iter().filter_map(body_for).enumerate() {
        let name = format!("{prefix}{word}{number}");
        new.extend(
            form.replace("NAME", &name)
                .replace("BODY", &body)
                .lines()
                .map(|line| format!("{indent}{line}\n")),
        );
        new.push('\n');
        tests.push(Test { runner: host.runner, ..Test::new(format!("{scope}{name}"), Outcome::Failed) });
    }
    let place = text.split_inclusive('\n').take(found.line - 1).map(str::len).sum();
    Some(Planted { text: [&text[..place], &new, &text[place..]].concat(), mark: word.to_owned(), tests })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_planted_for_each_way_in_which_the_file_asserts() {
        let text = "class A(TestCase):\n    @slow\n    def test_a(self):\n        self.assertEqual(f(), 1)\n";
        let planted = plant("t.py", text, &Test::new("t.A::test_a", Outcome::Passed), "x").unwrap();
        let new = "    def test_x0(self):\n        self.assertEqual(1, 2)\n\n    def test_x1(self):\n        assert 1 == 2\n\n";
        assert_eq!(planted.text, text.replace("    @slow", &format!("{new}    @slow")));
        assert_eq!(Vec::from_iter(planted.tests.iter().map(|it| &it.name)), ["t.A::test_x0", "t.A::test_x1"]);
    }
}
