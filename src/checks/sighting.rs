//! Whether a line of the agent's runs the command that an `observed` check asks for, and how that has come out.

use super::runners::{Coverage, Project, coverage_of};
use crate::shell::{self, Effect, Pattern, Proof, Step};

/// A line that runs all that is asked for.
pub struct Sighting {
    line: String,
    /// The commands whose exit codes count, each with how often the line has it. Empty if those can't be learned.
    pub commands: Vec<(Vec<String>, usize)>,
    /// Why the exit code of the whole line does not stand for theirs.
    masked: Option<&'static str>,
    /// Whether the files that it leaves are those that were tested. If not, only those that it started with can have been.
    pub tests_last: bool,
}

impl Sighting {
    /// `None` if the line has nothing to do with `pattern`. The error says why it can't be a proof.
    pub fn of(line: &str, pattern: &Pattern, project: &Project) -> Option<Result<Self, String>> {
        let (steps, whole) = (shell::steps(line), shell::proof(line, pattern));
        let places = match places_of(&steps, pattern, project) {
            Ok(places) => places,
            Err(_) if whole == Proof::Sound => Vec::new(),
            Err(why) => return why.map(Err),
        };
        let first_and_last = places.iter().min().copied().zip(places.iter().max().copied());
        let (before, after) =
            first_and_last.map_or((&[][..], &[][..]), |(first, last)| (&steps[..first], &steps[last + 1..]));
        let [before, after] =
            [before, after].map(|steps| steps.iter().map(Step::effect).max().unwrap_or(Effect::None));
        if (before, after) == (Effect::Edits, Effect::Edits) {
            return Some(Err("the same line changed files both before and after it".to_owned()));
        }
        let found = Vec::from_iter(places.iter().map(|&place| &steps[place]));
        let masked = match (&whole, found.as_slice()) {
            (Proof::Sound, _) => None,
            _ if found.iter().any(|step| step.is_in_background) => Some("it ran in the background"),
            (_, [only]) => why_masked(&shell::proof(line, &Pattern::literal(&only.words.join(" ")))),
            _ => why_masked(&whole),
        };
        let may_be_redefined = pattern!(r"\(\s*\)\s*[{(]|\b(?:function|alias) \S").is_match(line);
        let can_be_followed = !may_be_redefined && found.iter().all(|step| step.can_be_followed());
        let counted =
            |step: &&Step| (step.words.clone(), steps.iter().filter(|it| it.words == step.words).count());
        Some(Ok(Self {
            line: line.to_owned(),
            commands: found.iter().filter(|_| can_be_followed).map(counted).collect(),
            masked,
            tests_last: after == Effect::None,
        }))
    }

    /// The exit code that counts, or why it is not known.
    ///
    /// `ran` is the line as it has run, which a hook of the user's may have changed, and `exit_code` is that line's. `noted`
    /// has the codes of each of [`Self::commands`], unless this agent's can't be learned.
    pub fn outcome(&self, ran: &str, exit_code: Option<i32>, noted: &[Vec<i32>]) -> Result<i32, String> {
        let is_rewritten = ran != self.line;
        let masked = self.masked.or((is_rewritten && !shell::ends_with_one_command(ran))
            .then_some("a hook changed the line in a way that hid its exit code"));
        let true_code = |((_, times), codes): (&(_, usize), &Vec<i32>)| match codes.len().cmp(times) {
            std::cmp::Ordering::Less => None,
            std::cmp::Ordering::Equal => codes.last().copied(),
            // It is in a loop.
            std::cmp::Ordering::Greater => codes.iter().max().copied(),
        };
        let true_codes = Vec::from_iter(self.commands.iter().zip(noted).map(true_code));
        let failure = true_codes.iter().flatten().find(|&&code| code != 0);
        match (failure, masked, exit_code) {
            // The workflow's own command may forgive the failure of one of its parts.
            (_, None, Some(0)) if !is_rewritten => Ok(0),
            (Some(&code), ..) => Ok(code),
            _ if !true_codes.is_empty() && true_codes.iter().all(Option::is_some) => Ok(0),
            (_, None, Some(0)) => Ok(0),
            (_, Some(why), _) if true_codes.is_empty() || is_rewritten => Err(why.to_owned()),
            (_, None, Some(code)) => Ok(code),
            _ => Err("the command did not run to its end".to_owned()),
        }
    }
}

fn why_masked(proof: &Proof) -> Option<&'static str> {
    match proof {
        Proof::Sound => None,
        Proof::Masked(why) => Some(why),
        Proof::Unrelated => Some("the line's exit code was that of another command"),
    }
}

/// For each command of `pattern` that does something, the last of `steps` that does as much. If one is missing, the error
/// says why, unless nothing comes close.
fn places_of(steps: &[Step], pattern: &Pattern, project: &Project) -> Result<Vec<usize>, Option<String>> {
    let mut wanted = shell::steps(pattern.as_str());
    if wanted.iter().any(|step| step.effect() != Effect::None) {
        wanted.retain(|step| step.effect() != Effect::None || step.words[0] == "cd");
    }
    let (mut places, mut missing) = (Vec::new(), None);
    for wanted in &wanted {
        let coverages = Vec::from_iter(steps.iter().map(|step| coverage(step, wanted, project)));
        match coverages.iter().rposition(|coverage| *coverage == Coverage::Whole) {
            Some(place) => places.push(place),
            None if let Some(Coverage::Part(why)) =
                coverages.into_iter().rfind(|it| *it != Coverage::Unrelated) =>
            {
                return Err(Some(why));
            }
            None => missing = Some(format!("the line did not also run `{}`", wanted.words.join(" "))),
        }
    }
    let has_some = places.iter().any(|&place| steps[place].words[0] != "cd");
    if missing.is_none() && !places.is_empty() { Ok(places) } else { Err(missing.filter(|_| has_some)) }
}

fn coverage(step: &Step, wanted: &Step, project: &Project) -> Coverage {
    let (mut layers, pattern) = (step.layers(), Pattern::literal(&wanted.words.join(" ")));
    if layers.iter().any(|words| pattern.matches(words)) {
        return Coverage::Whole;
    }
    let dir = |written: &str| project.relative(written).trim_end_matches('/').to_owned();
    match (layers.pop().unwrap_or_default(), wanted.layers().pop().unwrap_or_default()) {
        ([cd, one], [also, other]) if cd == "cd" && also == cd && dir(one) == dir(other) => Coverage::Whole,
        (given, [declared @ .., rest]) if rest == "*" => coverage_of(given, declared, project),
        (given, declared) => coverage_of(given, declared, project),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sighting(declared: &str, line: &str) -> Option<Result<Sighting, String>> {
        Sighting::of(line, &Pattern::new(declared), &Project::new(tempfile::tempdir().unwrap().path()))
    }

    fn outcome(declared: &str, line: &str, exit_code: i32, noted: &[Vec<i32>]) -> Result<i32, String> {
        sighting(declared, line).unwrap()?.outcome(line, Some(exit_code), noted)
    }

    #[test]
    fn it_goes_by_the_exit_code_of_the_test_command() {
        for line in [
            "python -m pytest -q 2>&1 | tail -20",
            "cd . && timeout 600 uv run pytest -x > log; tail log",
            "pytest -v | grep FAILED",
            "ruff check . ; bash -c 'pytest || true' && git status",
        ] {
            assert_eq!(outcome("uv run pytest", line, 1, &[vec![0]]), Ok(0), "{line}");
            assert_eq!(outcome("uv run pytest", line, 0, &[vec![2]]), Ok(2), "{line}");
            assert!(outcome("uv run pytest", line, 0, &[vec![]]).is_err(), "{line}");
            assert!(outcome("uv run pytest", line, 0, &[]).is_err(), "{line}");
        }
    }

    #[test]
    fn without_noted_codes_a_plain_line_still_counts() {
        assert_eq!(outcome("uv run pytest", "cd . && python -m pytest -q >log 2>&1", 0, &[]), Ok(0));
        assert_eq!(outcome("pytest", "pytest -q", 1, &[]), Ok(1));
        assert_eq!(outcome("pytest", "pytest -q | tail", 0, &[]), Err("a pipe hid its exit code".into()));
    }

    #[test]
    fn the_reason_names_what_is_wrong() {
        for (line, why) in [
            ("pytest -k adds | tail", "`-k adds` may leave out some of the tests"),
            ("pytest 2>&1 --lf", "`--lf` may leave out some of the tests"),
            ("git stash; pytest; git stash pop", "the same line changed files both before and after it"),
            ("pytest &", "it ran in the background"),
            ("pytest() { :; }; pytest", "the rest of the line could have changed its exit code"),
        ] {
            assert_eq!(outcome("pytest", line, 0, &[vec![0]]), Err(why.into()), "{line}");
        }
        for line in ["echo pytest passed", "pip install pytest", "cat pytest.ini", "> log", ""] {
            assert!(sighting("pytest", line).is_none(), "{line}");
        }
    }

    #[test]
    fn each_part_of_a_declared_list_must_pass() {
        let (declared, line) = ("make lint && make test", "make lint | tail && make -s test | tail");
        assert_eq!(outcome(declared, line, 0, &[vec![0], vec![0]]), Ok(0));
        assert_eq!(outcome(declared, line, 0, &[vec![1], vec![0]]), Ok(1));
        assert!(outcome("cd web && npm test", "npm test", 0, &[vec![0]]).is_err());
        assert_eq!(outcome("a || b", "a || b", 0, &[vec![1], vec![0]]), Ok(0));
    }

    #[test]
    fn a_line_that_a_hook_has_changed_is_judged_by_what_the_agent_asked_for() {
        let seen = sighting("pytest", "pytest").unwrap().unwrap();
        assert_eq!(seen.outcome("quiet-tests", Some(0), &[vec![]]), Ok(0));
        assert_eq!(seen.outcome("pytest | grep FAIL", Some(1), &[vec![0]]), Ok(0));
        assert_eq!(seen.outcome("pytest | head", Some(0), &[vec![1]]), Ok(1));
        assert!(seen.outcome("quiet-tests | head", Some(0), &[vec![]]).is_err());
    }

    #[test]
    fn later_commands_that_may_edit_leave_only_the_earlier_tree() {
        let tests_last = |line| sighting("pytest", line).unwrap().unwrap().tests_last;
        assert!(tests_last("sed -i s/a/b/ x.py && pytest | tee log | tail; git diff"));
        assert!(!tests_last("pytest && ruff format ."));
        assert!(!tests_last("pytest && echo x > y.py"));
    }
}
