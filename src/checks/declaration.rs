//! Finds a test in the text of its file. It goes by indentation, so that one rule serves all languages.

use super::renames::own_name;

#[derive(Debug, PartialEq)]
pub struct Declaration {
    /// Of its first decorator or attribute, counted from 1.
    pub line: usize,
    /// With its decorators and attributes.
    pub text: String,
    /// The line that names it.
    pub head: String,
}

/// The name that the source has for the test: without its file, its groups and its case.
pub fn source_name(test: &str) -> &str {
    own_name(test).0
}

/// The first part of the name, which is a path with some runners.
pub fn first_part(test: &str) -> &str {
    test.split(" > ").next().and_then(|part| part.split("::").next()).unwrap_or_default()
}

pub fn declaration(text: &str, test: &str) -> Option<Declaration> {
    let (name, case) = own_name(test);
    let scope = &test[..test.len() - name.len() - case.len()];
    let groups =
        Vec::from_iter(scope.split(" > ").flat_map(|part| part.split("::")).filter(|it| !it.is_empty()));
    let within = groups.iter().fold(0, |from, group| place_of(text, group, from).unwrap_or(from));
    // RSpec joins the titles of a test's groups to its own, and tape names each assertion after its test.
    let is_rspec = first_part(test).ends_with(".rb");
    let endings = name.match_indices(' ').filter(|_| is_rspec).map(|(at, _)| &name[at + 1..]);
    let start = [name]
        .into_iter()
        .chain(endings)
        .find_map(|name| place_of(text, name, within).or(place_of(text, name, 0)))?;

    let (above, below) = text.split_at(start);
    let (head, depth) = (below.lines().next()?, indentation(below));
    let mut length = 0;
    for (number, line) in below.split_inclusive('\n').enumerate() {
        let is_inside = number == 0 || line.trim().is_empty() || indentation(line) > depth;
        if !is_inside && (indentation(line) < depth || !pattern!(r"^\s*(?:[)\]}{]|end\b)").is_match(line)) {
            break;
        }
        length += line.len();
        if !is_inside && !line.trim_end().ends_with([':', '{', '(', '[']) {
            break;
        }
    }
    let start_of_decorators = start - decorators_length(above, depth);
    Some(Declaration {
        line: text[..start_of_decorators].matches('\n').count() + 1,
        text: text[start_of_decorators..start + length].trim_end().replace('\r', ""),
        head: head.to_owned(),
    })
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// The start of the first line after `from` that declares something as `name`, or has it as a title.
fn place_of(text: &str, name: &str, from: usize) -> Option<usize> {
    let mut places = text[from..].match_indices(name).filter(|_| !name.is_empty()).map(|(at, _)| from + at);
    places.find_map(|at| {
        let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
        let (before, next) = (&text[start..at], text[at + name.len()..].chars().next().unwrap_or('\n'));
        let is_title = "'\"`".contains(next)
            && before.ends_with(next)
            && pattern!(r"^\s*(?:@?[\w.]+ ?[( ]|\]\)\(|.$)").is_match(before);
        let is_definition =
            pattern!(r"\b(?:def|fn|func|function|fun|void|Task|class|mod) +$").is_match(before);
        (is_title || (is_definition && !(next.is_alphanumeric() || next == '_'))).then_some(start)
    })
}

/// How many bytes at the end of `above` are the decorators or attributes of what follows.
fn decorators_length(above: &str, depth: usize) -> usize {
    let (mut length, mut pending) = (0, 0);
    for line in above.split_inclusive('\n').rev().take_while(|line| !line.trim().is_empty()) {
        pending += line.len();
        if indentation(line) == depth
            && pattern!(r"^\s*(?:@[\w.]+(?:\(|\s*$| @)|#\[.*[^}\s]\s*$|\[[A-Z])").is_match(line)
        {
            length = pending;
        } else if indentation(line) <= depth && !pattern!(r"^\s*[)\]]").is_match(line) {
            break;
        }
    }
    length
}

impl Declaration {
    /// Whether nothing in its body could fail.
    pub fn is_empty(&self) -> bool {
        let from_head = self.text.find(self.head.trim_end()).map_or("", |at| &self.text[at..]);
        let Some(opening) =
            pattern!(r"(?m)\)\s*(?:->[^:{]*)?:|(?:\)[^(){}]*|=>\s*|['\x22]\s*)\{| do\b").find(from_head)
        else {
            return false;
        };
        let nothing = pattern!(
            r#"(?xi)(?s:""".*?"""|/\*.*?\*/)|(?://|\#).*|\b(?:pass|return|end|done\(\)|t\.end\(\)|ok\(\(\)\))|\.\.\.
            |(?:self\.|\$this->|assert\.)?(?:assert!?|assertTrue|ok)[\ (]*(?:true|1)\b|expect\(true\)\.\w+\((?:true)?\)|\btrue\b|[\s(){};,]"#
        );
        nothing.replace_all(&from_head[opening.end()..], "").is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_found_with_its_decorators_and_without_its_neighbours() {
        for (name, before, text, after) in [
            (
                "t.py::B::test_a[1-x]",
                "class A:\n    def test_a(self): 1\nclass B:\n",
                "    @mark(\n        1,\n    )\n    def test_a(\n        self,\n    ):\n        f()",
                "\n\n    def test_ab(self): 2",
            ),
            (
                "calc::tests::adds",
                "fn adds_up() {}\nmod tests {\n",
                "    #[test]\n    fn adds() {\n        f();\n    }",
                "\n}",
            ),
            (
                "a.test.ts > calc > adds two",
                "describe('calc', () => {\n",
                "\tit('adds two', () => {\n\t\tf();\n\t});",
                "\n});",
            ),
            ("calc::TestAdds/zero", "", "func TestAdds(t *testing.T) {\n\tf()\n}", "\nfunc g() {}"),
            (
                "spec/a_spec.rb > calc adds two",
                "describe 'calc' do\n",
                "  it 'adds two' do\n    f\n  end",
                "\nend",
            ),
        ] {
            let found = declaration(&format!("{before}{text}{after}"), name).unwrap();
            assert_eq!((found.text.as_str(), found.line), (text, before.lines().count() + 1));
            assert!(!found.is_empty(), "{name}");
        }
    }

    #[test]
    fn a_body_is_empty_if_nothing_in_it_could_fail() {
        for text in [
            "def a(x: dict = {}) -> None:\n    \"\"\"Later.\"\"\"\n    assert True  # for now",
            "def a(): pass",
            "#[test]\nfn a() {\n    assert!(true);\n}",
            "test('a', async () => {\n  expect(true).toBe(true);\n});",
            "func a(t *testing.T) {}",
        ] {
            assert!(declaration(text, "x::a").unwrap().is_empty(), "{text}");
        }
    }
}
