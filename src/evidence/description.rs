//! What a change is called and how it is explained, for its commit and its pull request.

use serde_json::Value;

use super::{PhaseReport, PhaseStatus, Report};
use crate::engine::Outline;
use crate::text;
use crate::workflow::Delivery;

const LINE_WIDTH: usize = 72;
/// An agent chooses its own subject, so that is cut only if it is a whole paragraph.
const LONGEST_OWN_SUBJECT: usize = 120;
const BODY_CHARACTERS: usize = 4000;
/// A last message such as "Done." explains nothing.
const FEWEST_WORDS: usize = 4;

#[derive(Debug, Default, PartialEq)]
pub struct Description {
    pub subject: String,
    pub body: String,
    /// The number of the issue that the goal was taken from.
    pub issue: Option<u64>,
}

/// The commit message that an agent has written into `message`, if it has.
pub(super) fn commit_message_in(message: &str) -> Option<&str> {
    // A sentence that only mentions the tag has a space or a backtick after it.
    let opening = pattern!(r"<commit_message>(?:[ \t]*\r?\n|[^\s`])").find_iter(message).last()?;
    let (block, _) = message[opening.start() + "<commit_message>".len()..].split_once("</commit_message>")?;
    let fenced =
        pattern!(r"(?s)\A\s*```[\w-]*\s*\n(.*)```\s*\z").captures(block).and_then(|found| found.get(1));
    Some(fenced.map_or(block, |inner| inner.as_str()).trim()).filter(|text| !text.is_empty())
}

impl Description {
    /// The agent's own commit message, else what the phases have said of the work, else the goal.
    pub fn of(report: &Report) -> Self {
        let (goal, own) = (Self::of_goal(&report.goal), Self::by_author(report));
        let subject = [own.subject, goal.subject].into_iter().find(|subject| !subject.is_empty());
        let subject = subject.unwrap_or_else(|| {
            let paths = Vec::from_iter(report.changes.iter().map(|change| &change.path));
            let what = if paths.is_empty() { "no file".to_owned() } else { text::some_of(&paths, 2) };
            text::one_line(&format!("{}: change {what}", report.workflow), LINE_WIDTH)
        });
        let body = if own.body.is_empty() && report.commit_message.is_none() { goal.body } else { own.body };
        Self { subject, body, issue: goal.issue }.shortened()
    }

    /// Only what the agent has said of its work, in full. Either part may be empty.
    pub(super) fn by_author(report: &Report) -> Self {
        if let Some(message) = &report.commit_message {
            return Self::with_subject_of(LONGEST_OWN_SUBJECT, message);
        }
        let own_phases = || report.all_phases().filter(|phase| phase.name.first_item().is_none());
        let title = own_phases().filter_map(|phase| phase.outputs.get("title")?.as_str()).last();
        let subject = Self::of_text(title.unwrap_or_default()).subject;
        Self { subject, body: authors_words(own_phases()).unwrap_or_default(), issue: None }
    }

    fn shortened(self) -> Self {
        Self { body: text::clip(&self.body, BODY_CHARACTERS), ..self }
    }

    /// For the run's next commit. That of a follow-up says only what is new since the last one.
    pub fn of_next_commit(report: &Report) -> Self {
        match report.follow_ups.last().filter(|_| report.commit.is_some()) {
            Some(follow_up) => {
                Self::with_subject_of(LONGEST_OWN_SUBJECT, &follow_up.commit_message).shortened()
            }
            None => Self::of(report),
        }
    }

    /// The same in the form that the workflow asks for.
    pub fn in_form_of(self, delivery: &Delivery, report: &Report) -> Result<Self, minijinja::Error> {
        let message =
            delivery.message((&report.run_id, &report.inputs), (&self.subject, &self.body, self.issue))?;
        Ok(match message.filter(|message| !message.is_empty()) {
            Some(message) => {
                Self { issue: self.issue, ..Self::with_subject_of(usize::MAX, &message) }.shortened()
            }
            None => self,
        })
    }

    /// A goal may be an issue as `gh issue view` or `glab issue view` prints it, or a page with front matter.
    pub fn of_goal(goal: &str) -> Self {
        let goal = goal.trim();
        if let Ok(issue @ Value::Object(_)) = serde_json::from_str(goal)
            && let Some(title) = issue["title"].as_str()
        {
            let text = format!("{title}\n\n{}", issue["body"].as_str().unwrap_or_default());
            return Self { issue: issue["number"].as_u64(), ..Self::of_text(&text) };
        }
        let header = pattern!(r"\A(?:---\n)?((?:[\w-]+:.*\n(?:[ \t].*\n)*)+)---?(?:\n|\z)").captures(goal);
        let Some((whole, [fields])) = header.map(|found| found.extract()) else { return Self::of_text(goal) };
        let field = |name: &str| {
            let mut values = fields.lines().filter_map(|line| line.split_once(':'));
            values.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
        };
        let title = field("title").unwrap_or_default();
        let title = title.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(title);
        let text = format!("{title}\n\n{}", &goal[whole.len()..]);
        Self { issue: field("number").and_then(|number| number.parse().ok()), ..Self::of_text(&text) }
    }

    fn of_text(text: &str) -> Self {
        Self::with_subject_of(LINE_WIDTH, text)
    }

    /// The first line is the subject. If that is too long, its first sentence is, and the body has it all.
    fn with_subject_of(most_characters: usize, text: &str) -> Self {
        let text = text::printable(text);
        let (first, rest) = text.trim().split_once('\n').unwrap_or((text.trim(), ""));
        let line = text::one_line(&pattern!(r"^#+\s+").replace(first, ""), usize::MAX);
        let (subject, body) = if line.chars().count() <= most_characters {
            (line, rest)
        } else {
            let sentence = line.split(". ").next().unwrap_or_default().trim_end_matches('.');
            let lines = textwrap::wrap(sentence, LINE_WIDTH - 1);
            (lines[0].to_string() + if lines.len() > 1 { "…" } else { "" }, text.trim())
        };
        Self { subject, body: body.trim().to_owned(), issue: None }
    }

    /// The last trailer names the tree, by which a run later knows the commit for its own.
    pub fn commit_message(&self, report: &Report, verified: bool) -> String {
        let wrap = |line: &str| {
            let indent = if line.starts_with("- ") { "  " } else { "" };
            let options = textwrap::Options::new(LINE_WIDTH).subsequent_indent(indent).break_words(false);
            let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
            if line.starts_with([' ', '\t']) {
                line.trim_end().to_owned()
            } else {
                textwrap::fill(line, options)
            }
        };
        let (prose, own_trailers) = split_off_trailers(&self.body);
        let body = Vec::from_iter(prose.lines().map(wrap)).join("\n");
        let key = if verified { "Verified-tree" } else { "Unverified-tree" };
        let proof = report
            .proof
            .as_ref()
            .map(|it| format!("\nProof: {}", text::one_line(&it.headline, 300)))
            .unwrap_or_default();
        let trailers =
            format!("{own_trailers}{proof}\nAutopilot-run: {}\n{key}: {}\n", report.run_id, report.tree);
        let trailers = trailers.trim_start().to_owned();
        let mut parts = vec![self.subject.clone(), body, self.closing_line().unwrap_or_default(), trailers];
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n")
    }

    /// The line that makes a forge close the issue, unless the body has one.
    pub(super) fn closing_line(&self) -> Option<String> {
        let line = format!("Fixes #{}", self.issue?);
        (!self.body.lines().any(|written| written.trim_end_matches('.') == line)).then_some(line)
    }
}

/// The body without its last paragraph, and that paragraph, if it has only lines such as `Signed-off-by: …`.
fn split_off_trailers(body: &str) -> (&str, &str) {
    let (prose, last) = body.rsplit_once("\n\n").unwrap_or(("", body));
    let is_trailer =
        |line: &str| pattern!(r"^(?:\w+(?:-\w+)+|Fixes|Closes|Refs|Link|Bug): \S").is_match(line);
    if last.lines().all(is_trailer) { (prose.trim_end(), last) } else { (body, "") }
}

/// What the last phase that was free to change the work said when it first passed, without the lines that are meant for
/// autopilot. Its later attempts speak only of what they have fixed.
fn authors_words<'a>(phases: impl Iterator<Item = &'a PhaseReport>) -> Option<String> {
    let writers = phases.filter(|phase| !phase.traits.iter().any(|word| word == Outline::READ_ONLY));
    let first_to_pass = |phase: &'a PhaseReport| {
        let spoken = || phase.history.iter().filter(|attempt| attempt.said.is_some());
        spoken().find(|attempt| attempt.status == PhaseStatus::Passed).or(spoken().next_back())
    };
    let said = &writers.filter_map(first_to_pass).max_by_key(|attempt| attempt.started_at)?.said_in_full;
    let for_autopilot = pattern!(r"(?m)^[*_`\s]*(?:VERDICT|OUTPUTS|EXPLAIN)[*_]*:.*$");
    let words = text::printable(for_autopilot.replace_all(said, "").trim());
    (words.split_whitespace().count() >= FEWEST_WORDS).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_gives_its_title_however_it_was_printed() {
        for (goal, body, issue) in [
            (
                "title:\tMend add\nstate:\tOPEN\nlabels:\t\nnumber:\t12\n--\nIt subtracts.\n",
                "It subtracts.",
                Some(12),
            ),
            ("title:\tMend add\nnumber:\t12\n--", "", Some(12)),
            (r#"{"title": "Mend add", "body": "It subtracts.", "number": 12}"#, "It subtracts.", Some(12)),
            ("---\nTitle: \"Mend add\"\ntags:\n  - bug\n---\nIt subtracts.", "It subtracts.", None),
            ("---\ntags: bug\n---\n# Mend add\nIt subtracts.", "It subtracts.", None),
            ("\n\n## Mend  add\n\nIt subtracts.", "It subtracts.", None),
        ] {
            let expected = Description { subject: "Mend add".into(), body: body.into(), issue };
            assert_eq!(Description::of_goal(goal), expected, "{goal:?}");
        }
        assert_eq!(Description::of_goal("fix: the sum\nIt subtracts.").subject, "fix: the sum");
    }

    #[test]
    fn a_long_first_line_gives_a_short_subject_and_loses_nothing() {
        let rest = "and so on ".repeat(10);
        for (goal, end) in
            [(format!("Mend add. It subtracts {rest}"), "Mend add"), (format!("Mend add {rest}"), " on…")]
        {
            let Description { subject, body, .. } = Description::of_goal(&goal);
            assert!(subject.ends_with(end) && subject.chars().count() <= LINE_WIDTH, "{subject}");
            assert_eq!(body, goal.trim());
        }
    }

    #[test]
    fn the_last_whole_block_is_the_commit_message() {
        let said = "Use <commit_message> tags.\n<commit_message>\nMend add\n\nWhy.\n</commit_message>\nVERDICT: PASS";
        assert_eq!(commit_message_in(said), Some("Mend add\n\nWhy."));
        assert_eq!(
            commit_message_in("<commit_message>\n```text\nMend add\n```\n</commit_message>"),
            Some("Mend add")
        );
        for none in [
            "<commit_message>cut off",
            "I will end with `<commit_message>` and `</commit_message>`.",
            "It goes between <commit_message> and </commit_message>.",
        ] {
            assert_eq!(commit_message_in(none), None, "{none}");
        }
    }
}
