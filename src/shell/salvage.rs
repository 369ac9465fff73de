//! What can still be told of a line that the grammar gives up on. Some valid bash is among those.

use std::collections::VecDeque;

/// Here-documents trouble the grammar most, and their text is seldom a command.
pub fn without_here_documents(script: &str) -> String {
    let openings = pattern!(r#"(?:^|[^<])(<<-?\s*['"\\]?(\w+)['"]?)"#);
    let (mut kept, mut delimiters) = (Vec::new(), VecDeque::new());
    for line in script.lines() {
        if delimiters.is_empty() {
            let mut rest = line.to_owned();
            for (_, [opening, delimiter]) in
                openings.captures_iter(line).map(|found| found.extract()).take(16)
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
    let command = pattern!(r#"(?:'[^']*'|"[^"]*"|\\.|[^\n;&|()`{}])+"#);
    let is_keyword = |word: &str| ["!", "do", "elif", "else", "if", "then", "until", "while"].contains(&word);
    let words = |part: &str| {
        let words =
            shlex::split(part).unwrap_or_else(|| part.split_whitespace().map(str::to_owned).collect());
        words.into_iter().skip_while(|word| is_keyword(word) || word.contains('=')).collect()
    };
    command.find_iter(script).map(|part| words(part.as_str())).collect()
}
