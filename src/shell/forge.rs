//! What a command line that has succeeded says of the branch and the pull request that the work is on.

use super::{Pattern, Proof, commands, proof};

#[derive(Debug, Default, PartialEq)]
pub struct Moves {
    /// The last that it asks to make. Its exit code need not speak for that.
    pub branch: Option<String>,
    pub pull_request: Option<String>,
    pub has_merged: bool,
}

pub fn moves(line: &str, output: &str) -> Moves {
    let mut moves = Moves::default();
    let is_worth_parsing = pattern!(r"\b(checkout|switch|pr)\b").is_match(line);
    for command in is_worth_parsing.then(|| commands(line)).flatten().unwrap_or_default() {
        let words = Vec::from_iter(command.words.iter().map(String::as_str));
        let after = |flags: &[&str]| {
            words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1].to_owned())
        };
        match words.as_slice() {
            ["git", "checkout", ..] => moves.branch = after(&["-b", "-B"]).or(moves.branch),
            ["git", "switch", ..] => {
                moves.branch = after(&["-c", "-C", "--create", "--force-create"]).or(moves.branch)
            }
            ["gh", "pr", "create", ..] => {
                let address = pattern!(r"(?m)^https?://[!-~]+/pull/[0-9]+$").find_iter(output).last();
                moves.pull_request = address.map(|found| found.as_str().to_owned());
            }
            ["gh", "pr", "merge", rest @ ..] if !rest.iter().any(|word| word.ends_with("-auto")) => {
                moves.has_merged = proof(line, &Pattern::new("gh pr merge *")) == Proof::Sound;
            }
            _ => {}
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_count_and_only_what_they_have_done() {
        let branch = |line| moves(line, "").branch;
        assert_eq!(
            ["git checkout -q -b a", "cd x && git switch --create 'a' main"].map(branch),
            [Some("a".to_owned()), Some("a".to_owned())]
        );
        assert_eq!(["echo git checkout -b a", "git checkout main"].map(branch), [None, None]);
        let url = "https://forge.test/o/r/pull/7";
        assert_eq!(
            ["gh pr create --fill", "gh pr view"].map(|line| moves(line, url).pull_request),
            [Some(url.to_owned()), None]
        );
        let lines = ["gh pr merge", "gh pr merge 7 --squash", "gh pr merge --auto", "gh pr merge || true"];
        assert_eq!(lines.map(|line| moves(line, "").has_merged), [true, true, false, false]);
    }
}
