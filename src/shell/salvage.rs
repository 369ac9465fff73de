//! What can still be told of a line that the grammar gives up on. Some valid bash is among those.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::Regex;

/// Here-documents trouble the grammar most, and their text is seldom a command.
pub fn without_here_documents(script: &str) -> String {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?:^|[^<])(<<-?\s*['"\\]?(\w+)['"]?)"#).expect("a fixed pattern"));
    let (mut kept, mut delimiters) = (Vec::new(), VecDeque::new());
    for line in script.lines() {
        if delimiters.is_empty() {
            let mut rest = line.to_owned();
            for (_, [opening, delimiter]) in OPENING.captures_iter(line).map(|found| found.extract()).take(16)
            {
                rest = rest.replacen(opening, "", 1);
                delimiters.push_back(delimiter);
            }
            kept.push(rest);
        } else {
            delimiters.pop_front_if(|delimiter| *delimiter == line.trim());
        }
    }
    kept.join("\n")
}

/// The words after each operator that is not in quotes.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    static COMMAND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?:'[^']*'|"[^"]*"|\\.|[^\n;&|()`{}])+"#).expect("a fixed pattern"));
    let is_keyword = |word: &str| ["!", "do", "elif", "else", "if", "then", "until", "while"].contains(&word);
    let words = |part: &str| {
        let words =
            shlex::split(part).unwrap_or_else(|| part.split_whitespace().map(str::to_owned).collect());
        words.into_iter().skip_while(|word| is_keyword(word) || word.contains('=')).collect()
    };
    COMMAND.find_iter(script).map(|part| words(part.as_str())).collect()
}
