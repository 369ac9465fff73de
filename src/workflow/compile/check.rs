//! Compiles a phase's checks.

use std::collections::BTreeSet;
use std::ops::Range;

use regex::{Regex, RegexBuilder};
use toml::Spanned;

use super::Compiler;
use crate::facts::WorkClaim;
use crate::text;
use crate::workflow::{self, Check, CheckKind, RunCheck, Template, syntax};

const MAX_CHECKS: usize = 100;

impl Compiler<'_> {
    pub(super) fn checks(&mut self, written: &[Spanned<syntax::Check>], has_prompt: bool) -> Vec<Check> {
        if let Some(extra) = written.get(MAX_CHECKS) {
            self.fault(extra.span(), "this phase has too many checks", format!("the limit is {MAX_CHECKS}"));
            return Vec::new();
        }
        let mut taken = BTreeSet::new();
        for name in written.iter().filter_map(|check| check.get_ref().name.as_ref()) {
            if !taken.insert(name.get_ref().clone()) {
                self.fault(name.span(), format!("this phase has two checks named `{name}`"), "rename one");
            }
        }
        let mut checks = Vec::new();
        for check in written {
            let Some(kind) = self.check_kind(check.get_ref(), check.span(), has_prompt) else { continue };
            let (span, check) = (check.span(), check.get_ref());
            let compiled = Check {
                name: check.name.clone().map_or_else(|| default_name(&kind, &mut taken), Spanned::into_inner),
                kind,
                timeout: check.timeout.map_or(Check::USUAL_TIMEOUT, |period| period.0),
                is_final: set(check.is_final.as_ref()).is_some(),
            };
            let uses_results = compiled.templates().iter().any(|it| it.uses_results())
                || compiled.as_run().is_some_and(|run| run.command.contains("AUTOPILOT_OUTPUT_"));
            if compiled.is_final && uses_results {
                let hint = "final checks must be known when the run starts";
                self.fault(span, "a final check can't use the output of an earlier phase", hint);
            }
            checks.push(compiled);
        }
        checks
    }

    fn check_kind(
        &mut self,
        check: &syntax::Check,
        span: Range<usize>,
        has_prompt: bool,
    ) -> Option<CheckKind> {
        let expect = check.expect.as_ref().and_then(|pattern| self.regex(pattern));
        let junit = ("junit", check.junit.as_ref().map(Spanned::span));
        let fails = ("fails", set(check.fails.as_ref()));
        let first = |list: &[Spanned<String>]| list.first().map(Spanned::span);
        let of_proof = [
            ("allow_changed", first(&check.allow_changed)),
            ("allow_failing", first(&check.allow_failing)),
            ("claim", check.claim.as_ref().map(Spanned::span)),
            ("tests", first(&check.tests)),
        ];
        if check.run.is_none() {
            self.refuse_keys("a check without `run`", of_proof);
            let (retries, read_tests) =
                (check.retries.as_ref().map(Spanned::span), check.read_tests.as_ref().map(Spanned::span));
            let allow_lost = check.allow_lost.first().map(Spanned::span);
            self.refuse_keys(
                "a check without `run`",
                [("retries", retries), ("read_tests", read_tests), ("allow_lost", allow_lost)],
            );
        } else if fails.1.is_some() {
            self.refuse_keys("a check that must fail", of_proof);
            self.refuse_keys(
                "a check that must fail",
                [("retries", check.retries.as_ref().map(Spanned::span))],
            );
        }
        match (&check.run, &check.file, &check.observed) {
            (Some(command), None, None) => Some(CheckKind::Run(RunCheck {
                command: self.command(command),
                expect,
                junit: check.junit.as_ref().map(|path| self.template(path)),
                fails: fails.1.is_some(),
                retries: check.retries.as_ref().map_or(0, |count| u32::from(*count.get_ref())),
                read_tests: check.read_tests.as_ref().is_none_or(|flag| *flag.get_ref()),
                allow_lost: check.allow_lost.iter().map(|pattern| self.template(pattern)).collect(),
                allow_changed: check.allow_changed.iter().map(|pattern| self.template(pattern)).collect(),
                allow_failing: check.allow_failing.iter().map(|pattern| self.template(pattern)).collect(),
                claim: check.claim.as_ref().map(|claim| self.claim(claim)),
                tests: check.tests.iter().map(|pattern| self.test_files(pattern)).collect(),
            })),
            (None, Some(path), None) => {
                self.refuse_keys("a `file` check", [junit, fails]);
                Some(CheckKind::File { path: self.template(path), expect })
            }
            (None, None, Some(pattern)) => {
                let expect = ("expect", check.expect.as_ref().map(Spanned::span));
                let is_final = ("final", set(check.is_final.as_ref()));
                self.refuse_keys("an `observed` check", [junit, fails, expect, is_final]);
                if !has_prompt {
                    self.missing(
                        pattern.span(),
                        "there is no agent to observe in this phase",
                        "use `run` instead",
                    );
                }
                Some(CheckKind::Observed { pattern: self.template(pattern) })
            }
            (None, None, None) => {
                self.missing(span, "this check checks nothing", "give it `run`, `file` or `observed`");
                None
            }
            _ => {
                self.fault(span, "this check has more than one of `run`, `file` and `observed`", "split it");
                None
            }
        }
    }

    fn claim(&mut self, written: &Spanned<String>) -> Template {
        if let Some(why) =
            written.get_ref().parse::<WorkClaim>().err().filter(|_| !written.get_ref().contains('{'))
        {
            self.fault(
                written.span(),
                why,
                r#"write claim = "change" if some test must fail without the work"#,
            );
        }
        self.template(written)
    }

    /// A directory stands for all that is in it.
    fn test_files(&mut self, written: &Spanned<String>) -> String {
        let pattern =
            if written.get_ref().ends_with('/') { format!("{written}**") } else { written.get_ref().clone() };
        if let Err(why) = workflow::glob(&pattern) {
            self.fault(written.span(), "this is not a valid pattern of paths", why);
        }
        pattern
    }

    /// Reports each of `keys` that is written although it would do nothing for `subject`.
    pub(super) fn refuse_keys<const N: usize>(
        &mut self,
        subject: &str,
        keys: [(&str, Option<Range<usize>>); N],
    ) {
        for (key, span) in keys {
            if let Some(span) = span {
                self.fault(span, format!("`{key}` does not apply to {subject}"), "remove it");
            }
        }
    }

    fn regex(&mut self, pattern: &Spanned<String>) -> Option<Regex> {
        let built = RegexBuilder::new(pattern.get_ref()).multi_line(true).crlf(true).build();
        built
            .map_err(|error| {
                let hint = text::tail(&error.to_string(), 1).replace("error: ", "");
                self.fault(pattern.span(), "this is not a valid regular expression", hint);
            })
            .ok()
    }
}

/// Where a flag is written, if it is true.
pub(super) fn set(flag: Option<&Spanned<bool>>) -> Option<Range<usize>> {
    flag.filter(|flag| *flag.get_ref()).map(Spanned::span)
}

fn default_name(kind: &CheckKind, taken: &mut BTreeSet<String>) -> String {
    let base = match kind {
        CheckKind::Run(run) => text::one_line(&run.command, 40),
        CheckKind::File { path, .. } => path.as_written().rsplit('/').next().unwrap_or_default().to_owned(),
        CheckKind::Observed { .. } => "observed".to_owned(),
    };
    let mut name = base.clone();
    for number in 2.. {
        if taken.insert(name.clone()) {
            break;
        }
        name = format!("{base} ({number})");
    }
    name
}
