//! What a command line would destroy, as far as its words show. Whether any of that is the user's is decided elsewhere.

use std::path::{Path, PathBuf};

use super::commands;

#[derive(Debug, PartialEq)]
pub enum Destruction {
    /// `rm` and its like. The operands may have wildcards.
    Remove {
        operands: Vec<String>,
    },
    /// `git checkout .`, `git restore`, `git reset --hard`, `git clean` and `git rm -f`.
    Discard(Discard),
    /// A new stash entry, if there is a change to put in it. An earlier command of the line may have made one.
    Stash {
        discard: Discard,
        after_other_commands: bool,
    },
    /// An entry is applied or dropped. `None` stands for all of them.
    UseStash {
        entry: Option<usize>,
        drops: bool,
    },
    /// The current branch is moved to this revision.
    Rewind {
        to: String,
    },
    /// The ref of this full name is deleted, renamed or forced elsewhere.
    ChangeRef {
        name: String,
    },
    RemoveWorktree {
        path: String,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Discard {
    /// Empty for the whole working tree.
    pub pathspecs: Vec<String>,
    pub tracked: Reach,
    pub untracked: bool,
    pub ignored: bool,
    /// Patterns, as in `.gitignore`, of files that stay.
    pub spared: Vec<String>,
}

/// Which changes to tracked files go.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    Nothing,
    Unstaged,
    All,
}

/// Each step in order, with its directory relative to the one that the line starts in.
pub fn destructions(line: &str) -> Vec<(PathBuf, Destruction)> {
    let (mut found, mut dir) = (Vec::new(), Some(PathBuf::new()));
    let (mut after_other_commands, mut after_commit) = (false, false);
    let mut commands = commands(line).unwrap_or_default().into_iter();
    while let Some(command) = commands.next() {
        let (program, mut words) = (command.words[0].as_str(), &command.words[1..]);
        match program {
            "cd" | "pushd" => dir = entered(dir.as_deref(), words.last()),
            "rm" | "unlink" | "shred" => {
                let operands = Arguments::read(words, &[]).all_operands();
                found.extend(dir.clone().map(|dir| (dir, Destruction::Remove { operands })));
            }
            "git" => {
                let (mut dir, all_words) = (dir.clone(), words.len());
                while let Some(option) = words.first().filter(|word| word.starts_with('-')) {
                    if option == "-C" {
                        dir = entered(dir.as_deref(), words.get(1));
                    } else if option.starts_with("--git-dir") || option.starts_with("--work-tree") {
                        dir = None;
                    }
                    let takes_value =
                        ["-C", "-c", "--git-dir", "--work-tree", "--namespace"].contains(&&**option);
                    words = words.get(1 + usize::from(takes_value)..).unwrap_or_default();
                }
                // The same command comes once more, without those options.
                if words.len() < all_words {
                    commands.next();
                }
                let (Some(dir), Some((verb, words))) = (dir, words.split_first()) else { continue };
                let mut steps = of_git(verb, words, after_other_commands);
                // Where HEAD will be by then can't be told.
                steps.retain(|step| !(after_commit && matches!(step, Destruction::Rewind { .. })));
                after_commit |=
                    ["commit", "merge", "cherry-pick", "checkout", "switch"].contains(&verb.as_str());
                after_other_commands |= ["add", "apply", "mv", "rm"].contains(&verb.as_str());
                found.extend(steps.into_iter().map(|step| (dir.clone(), step)));
            }
            _ => {}
        }
        after_other_commands |= !["git", "cd"].contains(&program);
    }
    found
}

/// `None` if the directory can't be told from the words.
fn entered(from: Option<&Path>, word: Option<&String>) -> Option<PathBuf> {
    let word = word.filter(|word| !word.contains(['$', '`']) && !word.starts_with(['~', '-']))?;
    if word.starts_with('/') { Some(word.into()) } else { Some(from?.join(word)) }
}

fn of_git(verb: &str, words: &[String], after_other_commands: bool) -> Vec<Destruction> {
    let with_value: &[&str] = match verb {
        "checkout" => &["-b", "-B", "--orphan"],
        "switch" => &["-c", "-C", "--create", "--force-create"],
        "restore" => &["-s", "--source"],
        "clean" => &["-e", "--exclude"],
        "commit" | "stash" | "tag" | "update-ref" => &["-m", "--message", "-F"],
        _ => &[],
    };
    let given = Arguments::read(words, with_value);
    let tracked =
        |pathspecs, tracked| Destruction::Discard(Discard { pathspecs, tracked, ..Discard::default() });
    let change = |kind: &str, name: &String| Destruction::ChangeRef { name: format!("refs/{kind}/{name}") };
    let is_forced = given.has(&["-f", "--force", "--discard-changes"]);
    let mut steps =
        Vec::from_iter(given.values(&["-B", "-C", "--force-create"]).map(|name| change("heads", name)));
    match verb {
        "checkout" | "switch" if is_forced && given.paths.is_empty() && given.operands != ["."] => {
            steps.push(tracked(Vec::new(), Reach::All));
        }
        "checkout" if !given.all_operands().is_empty() => {
            // The first operand may be a revision. As a pathspec, that matches nothing.
            let has_source = given.operands.len() + usize::from(!given.paths.is_empty()) > 1;
            steps.push(tracked(given.all_operands(), if has_source { Reach::All } else { Reach::Unstaged }));
        }
        "restore" if !given.has(&["-S", "--staged"]) || given.has(&["-W", "--worktree"]) => {
            let has_source = given.has(&["-s", "--source", "-S", "--staged"]);
            steps.push(tracked(given.all_operands(), if has_source { Reach::All } else { Reach::Unstaged }));
        }
        "rm" if is_forced && !given.has(&["--cached"]) => {
            steps.push(tracked(given.all_operands(), Reach::All))
        }
        "reset" => {
            steps.extend(given.has(&["--hard"]).then(|| tracked(Vec::new(), Reach::All)));
            if let ([to], []) = (&given.operands[..], &given.paths[..]) {
                steps.push(Destruction::Rewind { to: to.clone() });
            }
        }
        "commit" if given.has(&["--amend"]) => steps.push(Destruction::Rewind { to: "HEAD~1".to_owned() }),
        "clean" if !given.has(&["-n", "--dry-run"]) => {
            let mut pathspecs = given.all_operands();
            pathspecs.extend(pathspecs.is_empty().then(|| ".".to_owned()));
            let (untracked, ignored) = (!given.has(&["-X"]), given.has(&["-x", "-X"]));
            let spared = given.values(&["-e", "--exclude"]).filter(|_| untracked).cloned().collect();
            let tracked = Reach::Nothing;
            steps.push(Destruction::Discard(Discard { pathspecs, tracked, untracked, ignored, spared }));
        }
        "stash" => steps.extend(of_stash(&given, after_other_commands)),
        "branch" if given.has(&["-d", "-D", "--delete", "-m", "-M", "--move"]) => {
            steps.extend(given.operands.iter().map(|name| change("heads", name)));
        }
        "tag" if given.has(&["-d", "--delete"]) => {
            steps.extend(given.operands.iter().map(|it| change("tags", it)))
        }
        "branch" if is_forced => steps.extend(given.operands.first().map(|name| change("heads", name))),
        "tag" if is_forced => steps.extend(given.operands.first().map(|name| change("tags", name))),
        "update-ref" => steps.extend(given.operands.first().map(|name| match name.as_str() {
            "refs/stash" => Destruction::UseStash { entry: None, drops: true },
            _ => Destruction::ChangeRef { name: name.clone() },
        })),
        "reflog" if given.operands.first().is_some_and(|it| it == "expire") && given.has(&["--all"]) => {
            steps.push(Destruction::UseStash { entry: None, drops: true });
        }
        "worktree"
            if let [action, path] = &given.operands[..]
                && action == "remove" =>
        {
            steps.push(Destruction::RemoveWorktree { path: path.clone() });
        }
        _ => {}
    }
    steps
}

fn of_stash(given: &Arguments, after_other_commands: bool) -> Option<Destruction> {
    let entry = |position: usize| match given.operands.get(position) {
        Some(word) => word.trim_start_matches("stash@{").trim_end_matches('}').parse().ok(),
        None => Some(0),
    };
    let pathspecs = match given.operands.first().map_or("push", String::as_str) {
        "push" => given.operands.iter().skip(1).chain(&given.paths).cloned().collect(),
        "save" => Vec::new(),
        "apply" => return Some(Destruction::UseStash { entry: Some(entry(1)?), drops: false }),
        "pop" | "drop" => return Some(Destruction::UseStash { entry: Some(entry(1)?), drops: true }),
        "branch" => return Some(Destruction::UseStash { entry: Some(entry(2)?), drops: true }),
        "clear" => return Some(Destruction::UseStash { entry: None, drops: true }),
        _ => return None,
    };
    let ignored = given.has(&["-a", "--all"]);
    let untracked = ignored || given.has(&["-u", "--include-untracked"]);
    let discard = Discard { pathspecs, tracked: Reach::All, untracked, ignored, spared: Vec::new() };
    Some(Destruction::Stash { discard, after_other_commands })
}

#[derive(Default)]
struct Arguments {
    /// Each by itself, as `-f` and `-d` for `-fd`, with its value if it takes one.
    options: Vec<(String, Option<String>)>,
    operands: Vec<String>,
    /// The operands after `--`.
    paths: Vec<String>,
}

impl Arguments {
    fn read(words: &[String], with_value: &[&str]) -> Self {
        let (mut given, mut words) = (Self::default(), words.iter().cloned());
        while let Some(word) = words.next() {
            if word == "--" {
                given.paths.extend(words.by_ref());
            } else if let Some((name, value)) = word.split_once('=').filter(|_| word.starts_with("--")) {
                given.options.push((name.to_owned(), Some(value.to_owned())));
            } else if word.starts_with("--") {
                let value = with_value.contains(&word.as_str()).then(|| words.next()).flatten();
                given.options.push((word, value));
            } else if let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                for (at, letter) in letters.char_indices() {
                    let (name, rest) = (format!("-{letter}"), &letters[at + letter.len_utf8()..]);
                    if with_value.contains(&name.as_str()) {
                        given
                            .options
                            .push((name, if rest.is_empty() { words.next() } else { Some(rest.to_owned()) }));
                        break;
                    }
                    given.options.push((name, None));
                }
            } else {
                given.operands.push(word);
            }
        }
        given
    }

    fn has(&self, names: &[&str]) -> bool {
        self.options.iter().any(|(name, _)| names.contains(&name.as_str()))
    }

    fn values<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a String> {
        self.options
            .iter()
            .filter(|(name, _)| names.contains(&name.as_str()))
            .filter_map(|(_, value)| value.as_ref())
    }

    fn all_operands(&self) -> Vec<String> {
        [&self.operands[..], &self.paths[..]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step in a few words.
    fn steps(line: &str) -> Vec<String> {
        let discard = |Discard { pathspecs, tracked, untracked, ignored, spared }: &Discard| {
            let kinds = [(*untracked, " untracked"), (*ignored, " ignored")]
                .map(|(is, word)| if is { word } else { "" });
            format!(
                "{tracked:?}{} [{}]",
                kinds.concat(),
                [pathspecs.join(" "), spared.join(" ")].join(" -").trim_end_matches(" -")
            )
        };
        let in_words = |(dir, step): (PathBuf, Destruction)| {
            let words = match step {
                Destruction::Remove { operands } => format!("remove {}", operands.join(" ")),
                Destruction::Discard(it) => format!("discard {}", discard(&it)),
                Destruction::Stash { discard: it, after_other_commands } => {
                    format!("stash {} {after_other_commands}", discard(&it))
                }
                Destruction::UseStash { entry, drops } => format!("use {entry:?} {drops}"),
                Destruction::Rewind { to } => format!("rewind {to}"),
                Destruction::ChangeRef { name } => format!("change {name}"),
                Destruction::RemoveWorktree { path } => format!("worktree {path}"),
            };
            format!("{} {words}", dir.display()).trim_start().to_owned()
        };
        destructions(line).into_iter().map(in_words).collect()
    }

    #[test]
    fn what_destroys_is_found_with_its_reach() {
        for (line, expected) in [
            (
                "git checkout . && git clean -fd",
                &["discard Unstaged [.]", "discard Nothing untracked [.]"][..],
            ),
            ("git checkout HEAD -- a b", &["discard All [HEAD a b]"]),
            ("git checkout -f main", &["discard All []"]),
            ("git restore -SW a", &["discard All [a]"]),
            ("git reset --hard HEAD~1", &["discard All []", "rewind HEAD~1"]),
            ("git clean -fdX", &["discard Nothing ignored [.]"]),
            ("git clean -xfe .env", &["discard Nothing untracked ignored [. -.env]"]),
            ("git stash -u -m 'a b'; git stash pop", &["stash All untracked [] false", "use Some(0) true"]),
            ("make; git stash push -- a", &["stash All [a] true"]),
            ("git stash apply 'stash@{2}'; git stash clear", &["use Some(2) false", "use None true"]),
            (
                "git branch -D a; git switch -C b; git tag -d c",
                &["change refs/heads/a", "change refs/heads/b", "change refs/tags/c"],
            ),
            ("git commit --amend -m x", &["rewind HEAD~1"]),
            ("git worktree remove --force ../other", &["worktree ../other"]),
            ("cd a && sudo rm -rf -- b 'c d'", &["a remove b c d"]),
            ("cd a; git -c x=y -C b restore .", &["a/b discard Unstaged [.]"]),
            ("sh -c 'git rm -rf src'", &["discard All [src]"]),
        ] {
            assert_eq!(steps(line), expected, "{line}");
        }
    }

    #[test]
    fn what_destroys_nothing_or_cannot_be_told_is_left() {
        for line in [
            "git status; git stash list; git stash show -p; git clean -nd; git restore --staged a",
            "git checkout -b new; git switch main; git branch new; git rm --cached a; git reset; git reset -- a",
            "echo 'git reset --hard'",
            "git commit -m x && git reset --soft HEAD~1",
            "cd \"$(mktemp -d)\" && git clean -fdx && rm -r a",
        ] {
            assert_eq!(steps(line), [] as [&str; 0], "{line}");
        }
    }
}
