//! Turns the written form into a [`Workflow`], and goes on after a fault so that all are found together.

mod agent;
mod check;
mod phase;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use globset::{GlobBuilder, GlobSet};
use toml::Spanned;

use super::{
    DefaultDenial, Input, Inputs, Limits, Policy, Source, Template, Workflow, input_variable, syntax,
};
use crate::document::{Diagnostic, Diagnostics, Document, Period, Reading};
use crate::text;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

struct Compiler {
    document: Document,
    source: Source,
    faults: Vec<Diagnostic>,
    /// Whether every value was read. If not, a key that seems to be missing has been reported already.
    whole: bool,
    /// A value for each input, to try templates with.
    sample_inputs: Inputs,
}

impl Workflow {
    pub fn compile(source: Source) -> Result<Self, Diagnostics> {
        let document = Document::new(&source.name, &source.text);
        let mut faults = Vec::new();
        let Some(Reading { value: file, whole }) = document.read::<syntax::File>(&mut faults) else {
            return Err(faults.into());
        };
        let mut compiler = Compiler { document, source, faults, whole, sample_inputs: Inputs::new() };
        let inputs = compiler.inputs(&file.inputs);
        let policy = compiler.policy(&file.policy);
        let phases = compiler.phases(&file);
        let Compiler { source, faults, .. } = compiler;
        if !faults.is_empty() {
            return Err(faults.into());
        }
        let stem = || Path::new(&source.name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name: file.name.unwrap_or_else(stem),
            description: file.description,
            inputs,
            limits: limits(&file.limits),
            policy,
            preconditions: file.preconditions,
            transcript: file.evidence.transcript,
            phases,
            source,
        })
    }
}

fn limits(written: &syntax::Limits) -> Limits {
    let or = |period: Option<Period>, default| period.map_or(default, |period| period.0);
    Limits {
        stall_after: written.stall_after.map_or(3, NonZeroU32::get),
        budget: written.budget_usd.map(|budget| budget.0),
        timeout: or(written.timeout, 8 * HOUR),
        idle_timeout: or(written.idle_timeout, 10 * MINUTE),
        startup_timeout: or(written.startup_timeout, MINUTE),
        max_wait: or(written.max_wait, 6 * HOUR),
        backoff: or(written.backoff, Duration::from_secs(1)),
        breaker_after: written.breaker_after.map_or(5, NonZeroU32::get),
        probe_after: or(written.probe_after, MINUTE),
    }
}

impl Compiler {
    fn fault(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        self.faults.push(self.document.fault(span, message, hint));
    }

    fn missing(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        if self.whole {
            self.fault(span, message, hint);
        }
    }

    fn inputs(&mut self, written: &BTreeMap<Spanned<String>, Input>) -> BTreeMap<String, Input> {
        let mut variables = BTreeMap::new();
        for (key, input) in written {
            let name = key.get_ref();
            let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_word {
                let hint = "it becomes a variable: use letters, digits and `_`, starting with a letter";
                self.fault(key.span(), format!("`{name}` can't name an input"), hint);
            } else if let Some(twin) = variables.insert(input_variable(name), name) {
                self.fault(
                    key.span(),
                    format!("inputs `{twin}` and `{name}` differ only in case"),
                    "rename one",
                );
            }
            self.sample_inputs.insert(name.clone(), input.default.clone().unwrap_or_else(|| "1".into()));
        }
        written.iter().map(|(name, input)| (name.get_ref().clone(), input.clone())).collect()
    }

    fn policy(&mut self, written: &syntax::Policy) -> Policy {
        use DefaultDenial::{ForcePush, PipeToShell, RemoveRoot, Sudo};
        let mut read_only = GlobSet::builder();
        for pattern in &written.read_only {
            let path = pattern.get_ref().trim_start_matches("./").trim_end_matches('/');
            if path.starts_with(['/', '~']) || path.split('/').any(|part| part == "..") {
                self.fault(
                    pattern.span(),
                    "a read-only path must lie in the project",
                    "make it relative to the project",
                );
                continue;
            }
            // To name a directory is to name all that is in it.
            for glob in [path.to_owned(), format!("{}/**", path.trim_end_matches("/**"))] {
                match GlobBuilder::new(&glob).literal_separator(true).build() {
                    Ok(glob) => drop(read_only.add(glob)),
                    Err(error) => {
                        self.fault(pattern.span(), "this is not a valid glob", error.kind().to_string())
                    }
                }
            }
        }
        let read_only = read_only.build().unwrap_or_else(|error| {
            self.fault(0..0, "`read_only` is too large", error.to_string());
            GlobSet::empty()
        });
        Policy {
            read_only,
            read_only_globs: written.read_only.iter().map(|glob| glob.get_ref().clone()).collect(),
            deny_commands: written.deny_commands.clone(),
            default_denials: written.default_denials.clone().unwrap_or(vec![
                Sudo,
                RemoveRoot,
                ForcePush,
                PipeToShell,
            ]),
            secrets: written.secrets.clone(),
            permissions: written.permissions,
            confine: written.confine,
            sandbox: written.sandbox,
        }
    }

    fn template(&mut self, text: &Spanned<String>) -> Template {
        Template::compile(
            text.get_ref(),
            (&self.document, text.span()),
            &self.sample_inputs,
            &mut self.faults,
        )
    }

    /// A command, which reaches the shell exactly as it is written.
    fn command(&mut self, text: &Spanned<String>) -> String {
        let command = text.get_ref().trim();
        // Braces alone are no fault: `docker ps --format '{{.ID}}'` is a fine command.
        let ours = command.split("{{").skip(1).filter_map(|rest| rest.split("}}").next()).find_map(|name| {
            let variable = match name.trim() {
                "goal" => "AUTOPILOT_GOAL_FILE".to_owned(),
                "run.id" => "AUTOPILOT_RUN_ID".to_owned(),
                "run.dir" | "phase.dir" => "AUTOPILOT_PHASE_DIR".to_owned(),
                "phase.name" => "AUTOPILOT_PHASE".to_owned(),
                other => input_variable(other.strip_prefix("inputs.")?),
            };
            Some(format!("in place of `{{{{{name}}}}}`, use \"${variable}\""))
        });
        if let Some(hint) = ours {
            self.fault(text.span(), "a command is never a template", hint);
        } else if command.is_empty() {
            self.fault(text.span(), "this command is empty", "it would always succeed");
        }
        command.to_owned()
    }

    /// The file that `name` points to, relative to the workflow.
    fn file(&mut self, name: &Spanned<String>) -> Option<Document> {
        let path = name.get_ref();
        let shown = Path::new(&self.source.name).with_file_name(path);
        let error = match self.source.file(path) {
            Ok(text) => return Some(Document::new(&shown.to_string_lossy(), text)),
            Err(error) => error,
        };
        let hint = match error.kind() {
            std::io::ErrorKind::NotFound => self.file_like(path).map_or_else(
                || "there is no such file; the path is relative to the workflow".to_owned(),
                |near| format!("did you mean `{near}`?"),
            ),
            _ => error.to_string(),
        };
        self.fault(name.span(), format!("cannot read `{path}`"), hint);
        None
    }

    fn file_like(&self, path: &str) -> Option<String> {
        let wanted = self.source.locate(path)?;
        let entries = wanted.parent()?.read_dir().ok()?.flatten();
        let names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let near = text::nearest(wanted.file_name()?.to_str()?, names.iter().map(String::as_str))?;
        Some(Path::new(path).with_file_name(near).to_string_lossy().into_owned())
    }
}
