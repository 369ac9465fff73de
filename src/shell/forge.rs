//! What a command line that has succeeded says of the branch and the pull request that the work is on.

use super::{Pattern, Proof, commands, proof};

#[derive(Debug, Default, PartialEq)]
pub struct GitActions {
    /// The last that it asks to make, as it is written.
    pub branch: Option<String>,
    /// Whether its exit code speaks for that.
    pub has_branched: bool,
    pub pull_request: Option<String>,
    /// With the number of the pull request, if it names one.
    pub merged: Option<Option<String>>,
}

pub fn moves(line: &str, output: &str) -> GitActions {
    let mut moves = GitActions::default();
    let is_worth_parsing = pattern!(r"\b(checkout|switch|pr)\b").is_match(line);
    let is_sound = |pattern: &str| proof(line, &Pattern::new(pattern)) == Proof::Sound;
    for command in is_worth_parsing.then(|| commands(line)).flatten().unwrap_or_default() {
        let words = Vec::from_iter(command.words.iter().map(String::as_str));
        match words.as_slice() {
            ["git", verb @ ("checkout" | "switch"), rest @ ..] => {
                let (flag, rest) =
                    (pattern!(r"(?:^| )(?:-[bBcC] ?|--(?:force-)?create[ =])(\S+)"), rest.join(" "));
                if let Some(found) = flag.captures(&rest) {
                    (moves.branch, moves.has_branched) =
                        (Some(found[1].to_owned()), is_sound(&format!("git {verb} *")));
                }
            }
            ["gh", "pr", "create", ..] => {
                let address = pattern!(r"https?://[!-~]+/pull/[0-9]+").find_iter(output).last();
                moves.pull_request = address.map(|found| found.as_str().to_owned());
            }
            ["gh", "pr", "merge", rest @ ..] if !rest.iter().any(|word| word.ends_with("-auto")) => {
                let number =
                    rest.iter().find_map(|word| pattern!(r"^(?:#|\S+/pull/)?([0-9]+)$").captures(word));
                moves.merged = is_sound("gh pr merge *").then(|| number.map(|found| found[1].to_owned()));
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
        assert_eq!(
            lines.map(|line| moves(line, "").merged),
            [Some(None), Some(Some("7".into())), None, None]
        );
    }
}
