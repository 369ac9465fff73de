//! Tests that lie inside source files: Rust's test items and doc tests, and Python's doctests.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tree_sitter::{Language, Node, Parser};

/// A larger file is not split.
const MAX_BYTES: usize = 4 << 20;
const MAX_NESTING: usize = 32;
/// How many items before a call of a macro its definition is looked for.
const MAX_LOOK_BACK: usize = 200;

/// A place for tests in a file, by a key that is the same in every version of it.
type Slots = BTreeMap<String, Slot>;

struct Slot {
    /// Where what it holds is. One that holds nothing has one empty range, at the place for it.
    ranges: Vec<Range<usize>>,
    /// Whether that is tests. A comment without an example is source.
    has_tests: bool,
}

pub fn may_hold_tests(path: &str) -> bool {
    path.ends_with(".rs") || path.ends_with(".py")
}

/// The names of the modules in other files that a Rust file declares only for its tests.
pub fn test_modules(source: &str) -> impl Iterator<Item = &str> {
    let declarations =
        pattern!(r"#\[cfg\(test\)\]\s*(?:#\[.*\]\s*)*(?:pub(?:\(\w+\))? )?mod (\w+);").captures_iter(source);
    declarations.filter_map(|found| Some(found.get(1)?.as_str()))
}

pub fn combine(path: &str, source: &str, tests: &str) -> Option<String> {
    let is_rust = path.ends_with(".rs");
    let mentions_tests = |text: &&str| {
        if is_rust { text.contains("test") || text.contains("```") } else { text.contains(">>>") }
    };
    if ![source, tests].iter().any(mentions_tests) {
        return None;
    }
    let (own, theirs) = (slots(source, is_rust)?, slots(tests, is_rust)?);
    let content =
        |slot: &Slot, text: &str| String::from_iter(slot.ranges.iter().map(|range| &text[range.clone()]));
    let mut edits = Vec::new();
    for (key, slot) in &own {
        // An example can't be taken over from an item that the other version does not have, nor be kept.
        let (wanted, has_tests) =
            theirs.get(key).map_or((String::new(), false), |it| (content(it, tests), it.has_tests));
        let wanted = if !is_rust && !theirs.contains_key(key) { "''".to_owned() } else { wanted };
        if (slot.has_tests || has_tests) && wanted != content(slot, source) {
            edits.extend(
                slot.ranges.iter().cloned().zip([wanted].into_iter().chain(std::iter::repeat(String::new()))),
            );
        }
    }
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut combined, mut copied) = (String::new(), 0);
    for (range, text) in &edits {
        combined += source.get(copied..range.start)?;
        combined += text;
        copied = range.end;
    }
    combined += &source[copied..];
    let without_tests = |text: &str, slots: &Slots| {
        let is_tests = |(key, _): &(&String, &Slot)| {
            [&own, &theirs].iter().any(|all| all.get(*key).is_some_and(|it| it.has_tests))
        };
        let mut bytes = text.as_bytes().to_vec();
        for range in slots.iter().filter(is_tests).flat_map(|(_, slot)| &slot.ranges) {
            bytes[range.clone()].fill(b' ');
        }
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        bytes
    };
    let has_same_source =
        !edits.is_empty() && is_rust && without_tests(source, &own) == without_tests(tests, &theirs);
    Some(if has_same_source { tests.to_owned() } else { combined })
}

/// Whether the tests inside `new` name something that its source declares, and `old` did not.
pub fn tests_use_new_source(path: &str, old: &str, new: &str) -> bool {
    let [(old_source, _), (source, tests)] = [old, new].map(|text| split(text, path.ends_with(".rs")));
    let declared = |source| {
        let declaration = pattern!(
            r"(?m)^[ \t]*(?:\w+(?:\([\w: ]+\))? )*(?:fn|struct|enum|union|trait|type|const|static|macro_rules!|def|class|impl\b.* for) +(\w+)"
        );
        BTreeSet::from_iter(
            declaration.captures_iter(source).filter_map(|found| Some(found.get(1)?.as_str())),
        )
    };
    let new_names = &declared(&source) - &declared(&old_source);
    pattern!(r"\w+").find_iter(&tests).any(|word| new_names.contains(word.as_str()))
}

/// The names of the test functions in a Rust file.
pub fn test_functions(text: &str) -> BTreeSet<&str> {
    let function = pattern!(r"#\[(?:\w+::)*\w*test\w*\b.*\s*(?:#\[.*\s*)*(?:\w+ )*fn (\w+)");
    function.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect()
}

/// A file's source, and its tests.
fn split(text: &str, is_rust: bool) -> (String, String) {
    let slots = slots(text, is_rust).unwrap_or_default().into_values();
    let mut ranges = Vec::from_iter(slots.filter(|slot| slot.has_tests).flat_map(|slot| slot.ranges));
    ranges.sort_by_key(|range| range.start);
    let (mut source, mut tests, mut copied) = (String::new(), String::new(), 0);
    for range in ranges {
        source += text.get(copied..range.start).unwrap_or_default();
        tests += &text[range.clone()];
        copied = range.end;
    }
    (source + &text[copied..], tests)
}

fn slots(text: &str, is_rust: bool) -> Option<Slots> {
    let language: Language =
        if is_rust { tree_sitter_rust::LANGUAGE } else { tree_sitter_python::LANGUAGE }.into();
    let mut parser = Parser::new();
    parser.set_language(&language).ok()?;
    let tree = parser.parse(Some(text).filter(|text| text.len() <= MAX_BYTES)?, None)?;
    let mut slots = Slots::new();
    if is_rust {
        rust_slots(tree.root_node(), text, &[], &mut slots);
    } else {
        python_slots(tree.root_node(), text, &[], &mut slots);
    }
    Some(slots)
}

fn add(slots: &mut Slots, scope: &[String], what: &str, slot: Slot) {
    let mut key = format!("{} {what}", scope.join(" "));
    // Items for several platforms may share a name.
    while slots.contains_key(&key) {
        key.push('+');
    }
    slots.insert(key, slot);
}

/// `body` is a file, or what is between the braces of a module, an `impl` or a trait.
fn rust_slots(body: Node<'_>, text: &str, scope: &[String], slots: &mut Slots) {
    let (mut test_items, mut inner_docs) = (Vec::new(), Vec::new());
    // What has come since the last item: where it starts, its doc comments, and whether an attribute marks a test.
    let (mut start, mut docs, mut is_test) = (None, Vec::new(), false);
    let to_line_end =
        |end: usize| end + pattern!(r"^[ \t]*\r?\n").find(&text[end..]).map_or(0, |rest| rest.end());
    let from_line_start = |start: usize| text[..start].trim_end_matches([' ', '\t']).len();
    for node in body.named_children(&mut body.walk()) {
        let written = &text[node.byte_range()];
        match node.kind() {
            "line_comment" if written.starts_with("//!") => inner_docs.push(node.byte_range()),
            "line_comment" if written.starts_with("///") => {
                docs.push(from_line_start(node.start_byte())..node.end_byte())
            }
            "inner_attribute_item" if written.contains("cfg(test)") && scope.is_empty() => {
                *slots = Slots::from([(
                    " tests".to_owned(),
                    Slot { ranges: std::iter::once(0..text.len()).collect(), has_tests: true },
                )]);
                return;
            }
            "line_comment" | "block_comment" | "inner_attribute_item" => continue,
            "attribute_item" => {
                is_test |= pattern!(
                    r"^#\[\s*(?:cfg\((?:all\()?test\b|(?:\w+::)*(?:test|rstest|test_case|quickcheck)\b)"
                )
                .is_match(written);
            }
            _ => {
                let start = from_line_start(start.take().unwrap_or(node.start_byte()));
                let docs = std::mem::take(&mut docs);
                if std::mem::take(&mut is_test) || makes_tests(node, text) {
                    test_items.push(start..to_line_end(node.end_byte()));
                    continue;
                }
                let parts =
                    ["trait", "type", "name"].into_iter().filter_map(|field| node.child_by_field_name(field));
                let name = String::from_iter(parts.map(|part| &text[part.byte_range()]));
                // To rename a type's parameter must not make another item of it.
                let name = pattern!(r"\b[A-Z]\d?\b|'\w+").replace_all(&name, "_");
                let scope = [scope, &[format!("{}:{name}", node.kind())]].concat();
                add(slots, &scope, "docs", doc_slot(docs, start, text));
                let has_items = ["mod_item", "impl_item", "trait_item"].contains(&node.kind())
                    && scope.len() < MAX_NESTING;
                if let Some(body) = node.child_by_field_name("body").filter(|_| has_items) {
                    rust_slots(body, text, &scope, slots);
                }
                continue;
            }
        }
        if !written.starts_with("//!") {
            start.get_or_insert(node.start_byte());
        }
    }
    let (start, end) =
        if scope.is_empty() { (0, text.len()) } else { (body.start_byte() + 1, body.end_byte() - 1) };
    add(slots, scope, "inner docs", doc_slot(inner_docs, start, text));
    let has_tests = !test_items.is_empty();
    add(
        slots,
        scope,
        "tests",
        Slot { ranges: if has_tests { test_items } else { std::iter::once(end..end).collect() }, has_tests },
    );
}

/// Whether `item` is a macro of this file that writes test functions, a call of such a macro, or a call with those in it.
fn makes_tests(item: Node<'_>, text: &str) -> bool {
    let has_test =
        |node: Node<'_>| pattern!(r"(?m)^\s*#\[(?:\w+::)*test\]").is_match(&text[node.byte_range()]);
    let call = if item.kind() == "expression_statement" { item.named_child(0).unwrap_or(item) } else { item };
    let name_of =
        |node: Node<'_>, field| node.child_by_field_name(field).map(|name| &text[name.byte_range()]);
    // A macro that other crates can call, or that also declares source, is source.
    let writes_only_tests = |node: Node<'_>| {
        let is_exported =
            node.prev_named_sibling().is_some_and(|it| text[it.byte_range()].contains("macro_export"));
        has_test(node)
            && !is_exported
            && !pattern!(r"(?m)^\s*(?:pub|impl|struct|enum)\b").is_match(&text[node.byte_range()])
    };
    match call.kind() {
        "macro_definition" => writes_only_tests(call),
        "macro_invocation" => {
            let mut earlier = std::iter::successors(item.prev_named_sibling(), Node::prev_named_sibling)
                .take(MAX_LOOK_BACK);
            let defines_it = |node: &Node<'_>| {
                node.kind() == "macro_definition" && name_of(*node, "name") == name_of(call, "macro")
            };
            writes_only_tests(call) || earlier.find(defines_it).is_some_and(writes_only_tests)
        }
        _ => false,
    }
}

fn doc_slot(lines: Vec<Range<usize>>, place: usize, text: &str) -> Slot {
    let has_tests = lines.iter().any(|line| text[line.clone()].contains("```"));
    Slot { ranges: if lines.is_empty() { std::iter::once(place..place).collect() } else { lines }, has_tests }
}

/// `body` is a module, or the block of a class or a function.
fn python_slots(body: Node<'_>, text: &str, scope: &[String], slots: &mut Slots) {
    let statements =
        Vec::from_iter(body.named_children(&mut body.walk()).filter(|node| node.kind() != "comment"));
    let is_string = |node: &&Node<'_>| {
        node.kind() == "string"
            || (node.named_child(0))
                .is_some_and(|it| it.kind() == "string" && node.kind() == "expression_statement")
    };
    if let Some(docstring) = statements.first().filter(is_string) {
        let has_tests = text[docstring.byte_range()].contains(">>>");
        add(slots, scope, "docs", Slot { ranges: vec![docstring.byte_range()], has_tests });
    }
    for statement in statements.into_iter().filter(|_| scope.len() < MAX_NESTING) {
        let definition = statement.child_by_field_name("definition").unwrap_or(statement);
        if let Some((name, body)) =
            definition.child_by_field_name("name").zip(definition.child_by_field_name("body"))
        {
            python_slots(body, text, &[scope, &[text[name.byte_range()].to_owned()]].concat(), slots);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rust(source: u8, tests: u8) -> String {
        format!(
            "//! ```\n//! a({tests})\n//! ```\nuse a;\n\n/// Prose {source}.\nfn plain() {{ \"#[test]\"; }}\n\n#[cfg(test)]\nmod tests {{\n    // {tests}\n}}\n\n\
             impl A {{\n    /// ```\n    /// b({tests})\n    /// ```\n    #[inline]\n    fn b() {{ {source} }}\n}}\n\n\
             mod inner {{\n    const N: u8 = {source};\n    #[tokio::test]\n    async fn t() {{ {tests} }}\n}}\n"
        )
    }

    #[test]
    fn rust_has_its_tests_in_items_and_in_examples_wherever_those_are() {
        assert_eq!(combine("a.rs", &rust(1, 1), &rust(2, 2)).unwrap(), rust(1, 2));
    }

    #[test]
    fn a_module_of_tests_can_come_and_go() {
        let (without, with) = ("fn a() { 1 }\n", "fn a() { 2 }\n\n#[cfg(test)]\nmod tests {}\n");
        assert_eq!(combine("a.rs", without, with).unwrap(), "fn a() { 1 }\n#[cfg(test)]\nmod tests {}\n");
        assert_eq!(combine("a.rs", with, without).unwrap(), "fn a() { 2 }\n\n");
        assert_eq!(combine("a.rs", &with.replace('2', "1"), without).unwrap(), without);
    }

    #[test]
    fn a_macro_that_writes_tests_is_tests_and_a_renamed_parameter_keeps_its_example() {
        let rust = |parameter, tests| {
            format!(
                "impl<{parameter}> A<{parameter}> {{\n    /// ```\n    /// b({tests})\n    /// ```\n    fn b() {{}}\n}}\n\
                 macro_rules! case {{ ($n:expr) => {{\n    #[test]\n    fn t() {{ {tests} }}\n}} }}\ncase!({tests});\n"
            )
        };
        assert_eq!(combine("a.rs", &rust("T", 1), &rust("U", 2)).unwrap(), rust("T", 2));
    }

    #[test]
    fn new_tests_inside_new_source_have_to_name_it() {
        let with_test = |body| format!("pub fn a() {{}}\npub fn b() {{}}\n#[test]\nfn t() {{ {body} }}\n");
        let uses = |body| tests_use_new_source("a.rs", "pub fn a() {}", &with_test(body));
        assert_eq!(["b()", "a()", "assert_eq!(1 + 1, 2)"].map(uses), [true, false, false]);
    }

    #[test]
    fn python_has_its_tests_in_docstrings() {
        let python = |source, tests| {
            format!(
                "'''Prose {source}.'''\nclass A:\n    @cached\n    def b(self):\n        '''\n        >>> b()\n        {tests}\n        '''\n        return {source}\n"
            )
        };
        assert_eq!(combine("a.py", &python(1, 1), &python(2, 2)).unwrap(), python(1, 2));
    }
}
