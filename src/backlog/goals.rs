//! Where a backlog's goals come from: a search for issues, or a folder of files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag};

use crate::error::RequestError;
use crate::facts::{RunId, is_name};
use crate::forge::{Forge, Issue};
use crate::text;

pub enum Goals {
    /// A query in GitHub's search syntax.
    Issues(String),
    /// A folder, and what it is called from the top of the repository.
    Files { dir: PathBuf, name: String },
}

#[derive(Clone)]
pub struct Goal {
    /// That of its run.
    pub id: RunId,
    pub text: Text,
}

#[derive(Clone)]
pub enum Text {
    OfIssue(Issue),
    InFile(PathBuf),
    /// It is no longer among the goals, but its pull request is still open.
    Gone,
}

impl Goals {
    /// It tells this backlog from others, and is the value of its runs' label.
    pub fn name(&self) -> String {
        match self {
            Self::Issues(query) => text::one_line(&format!("issues {query}"), 240),
            Self::Files { name, .. } => text::one_line(&format!("goals {name}"), 240),
        }
    }

    pub async fn list(&self, forge: Option<&Forge>) -> Result<Vec<Goal>, RequestError> {
        let of_issue =
            |issue: Issue| Goal { id: RunId(format!("issue-{}", issue.number)), text: Text::OfIssue(issue) };
        match (self, forge) {
            (Self::Issues(query), Some(forge)) => {
                Ok(forge.search_issues(query).await?.into_iter().map(of_issue).collect())
            }
            (Self::Issues(_), None) => unreachable!("a backlog of issues is refused without a forge"),
            (Self::Files { dir, .. }, _) => files_in(dir),
        }
    }
}

/// In the order of their names. Hidden files, an editor's backups and folders are no goals.
fn files_in(dir: &Path) -> Result<Vec<Goal>, RequestError> {
    let entries = dir.read_dir().map_err(|error| RequestError::unreadable(dir.display(), &error))?;
    let mut by_id: BTreeMap<String, Goal> = BTreeMap::new();
    for path in entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()) {
        if pattern!(r"^[.#]|~$").is_match(&path.file_name().unwrap_or_default().to_string_lossy()) {
            continue;
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let id = if is_name(&stem) {
            stem.into_owned()
        } else {
            format!("{:.64}", pattern!(r"[^A-Za-z0-9]+").replace_all(&stem, "-").trim_matches('-'))
        };
        if id.is_empty() {
            return Err(RequestError::Usage(format!(
                "no run can be named after {}\n  put some ASCII letters or digits in its name",
                path.display()
            )));
        }
        // Some file systems would take the directories of two runs for one if only their case differed.
        let goal = Goal { id: RunId(id.clone()), text: Text::InFile(path.clone()) };
        if let Some(Goal { text: Text::InFile(twin), .. }) = by_id.insert(id.to_lowercase(), goal) {
            return Err(RequestError::Usage(format!(
                "{} and {} would both be the run `{id}`\n  rename one of them",
                twin.display(),
                path.display()
            )));
        }
    }
    Ok(by_id.into_values().collect())
}

/// As `gh issue view` prints an issue, from which the commit and the pull request take `Fixes #12`.
pub fn goal_of_issue(number: u64, [title, body]: &[String; 2]) -> String {
    let body = without_comments(body);
    format!(
        "title:\t{}\nnumber:\t{number}\n--\n{}",
        text::one_line(title, 300),
        text::printable(&body).trim()
    )
    .trim()
    .to_owned()
}

/// GitHub does not show comments, so whoever labelled the issue has not read them. Those in code do show. A comment is
/// either HTML's, which may outlast the block that it starts in, or the definition of a link that leads nowhere.
fn without_comments(markdown: &str) -> String {
    let parser = Parser::new(markdown);
    let links = parser.reference_definitions().iter().filter(|(_, link)| matches!(&*link.dest, "" | "#"));
    let mut hidden = Vec::from_iter(links.map(|(_, link)| link.span.clone()));
    for (event, place) in parser.into_offset_iter() {
        if matches!(event, Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_)) {
            for start in markdown[place.clone()].match_indices("<!--").map(|(at, _)| place.start + at) {
                if hidden.last().is_none_or(|last| !last.contains(&start)) {
                    hidden.push(
                        start..markdown[start..].find("-->").map_or(markdown.len(), |at| start + at + 3),
                    );
                }
            }
        }
    }
    hidden.sort_by_key(|span| span.start);
    let (mut shown, mut done) = (String::new(), 0);
    for span in hidden {
        shown += &markdown[done..span.start.max(done)];
        done = span.end.max(done);
    }
    shown + &markdown[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issues_hidden_comments_are_left_out_and_those_in_code_stay() {
        let body = "One <!-- hidden --> two `<!-- a -->`\n\n<!--\nhidden\n\nhidden -->\n```\n<!-- b -->\n```\n<div>three<!-- hidden --></div>\n\n[//]: # (hidden)\n\n<div>\n<!--\n\nhidden\n\n-->\n\n<!-- hidden";
        let goal = goal_of_issue(1, &["A title".to_owned(), body.to_owned()]);
        assert!(!goal.contains("hidden"), "{goal}");
        assert!(
            ["One", "two", "<!-- a -->", "<!-- b -->", "three"].iter().all(|it| goal.contains(it)),
            "{goal}"
        );
    }

    #[test]
    fn each_file_names_a_run_and_two_for_one_run_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["b_2.md", "Fix the v1.2 parser.txt", ".DS_Store", "b_2.md~", "done/c.md"] {
            crate::disk::replace(&dir.path().join(name), "A goal.").unwrap();
        }
        let ids = Vec::from_iter(files_in(dir.path()).unwrap().into_iter().map(|goal| goal.id.0));
        assert_eq!(ids, ["b_2", "Fix-the-v1-2-parser"]);
        crate::disk::replace(&dir.path().join("B_2.txt"), "Another.").unwrap();
        assert!(matches!(files_in(dir.path()), Err(RequestError::Usage(_))));
    }
}
