//! Makes well-formed XML of what test runners write: they copy messages in without escaping them, and append one
//! document to another. A file that was cut off stays unreadable.

use regex::Captures;

/// The result has an element of its own around all that was at the top.
pub(super) fn repaired(xml: &str) -> String {
    // Only the tags of JUnit count as tags, since a message may hold `<init>` or `expected <1>`.
    let token = pattern!(
        r#"(?sx) (?<kept> <!\[CDATA\[.*?\]\]> )
        | (?<dropped> <\?.*?\?> | <!--.*?--> | <!DOCTYPE[^>]*> )
        | (?<tag> </? (?: testsuites? | testcase | failure | error | skipped | disabled | propert(?:y|ies) | system-(?:out|err)
                        | (?:flaky|rerun)(?:Failure|Error) | stackTrace )
                  (?: \s+ [\w:.-]+ \s*=\s* (?: "[^"]*" | '[^']*' ) )* \s* /?> )
        | <testcase\s | [<>] | &(?: \#?\w+; )?"#
    );
    let repair = |found: &Captures<'_>| match (found.name("kept"), found.name("dropped"), found.name("tag")) {
        (Some(text), ..) => text.as_str().to_owned(),
        (_, Some(_), _) => String::new(),
        (.., Some(tag)) => format!("<{}", escaped(&tag.as_str()[1..])),
        // A case whose tag can't be read must not vanish as text.
        _ if found[0].starts_with("<testcase") => found[0].to_owned(),
        _ => escaped(&found[0]).replace('>', "&gt;"),
    };
    format!("<reports>{}</reports>", token.replace_all(xml, repair))
}

/// Escapes each `<`, and each `&` that starts no reference that XML allows.
fn escaped(text: &str) -> String {
    let escape = |found: &Captures<'_>| {
        let code = match (found.name("decimal"), found.name("hex")) {
            (Some(digits), _) => digits.as_str().parse().ok(),
            (_, Some(digits)) => u32::from_str_radix(digits.as_str(), 16).ok(),
            _ => {
                return match &found[0] {
                    "<" => "&lt;",
                    "&" => "&amp;",
                    entity => entity,
                }
                .to_owned();
            }
        };
        let is_allowed =
            |c: char| (c >= ' ' || "\t\n\r".contains(c)) && !['\u{fffe}', '\u{ffff}'].contains(&c);
        if code.and_then(char::from_u32).is_some_and(is_allowed) {
            found[0].to_owned()
        } else {
            String::new()
        }
    };
    let special = pattern!(r"<|&(?:(?:lt|gt|amp|quot|apos);|#(?<decimal>\d+);|#x(?<hex>[0-9a-fA-F]+);)?");
    special.replace_all(text, escape).into_owned()
}
