//! Turns the written form into a [`Workflow`], and goes on after a fault so that all are found together.

mod agent;
mod call;
mod check;
mod delivery;
mod flow;
mod phase;
mod placeholder;
mod service;
#[cfg(test)]
mod tests;
mod tool_settings;
mod work;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use globset::{GlobBuilder, GlobSet};
use toml::Spanned;

use super::flow::MAX_PATTERN_BYTES;
use super::task::nowhere;
use super::template::Location;
use super::{
    AgentSettings, DefaultDenial, EvidenceCommit, Input, Limits, Overage, Phase, Policy, Source, Template,
    ToolSettings, Transcript, Values, Workflow, input_variable, settings, syntax,
};
use crate::document::{Diagnostic, Diagnostics, Document, Period, Reading};
use crate::text;

/// A command is one argument of bash, and Linux takes none over 128 KiB.
const MAX_COMMAND_BYTES: usize = 100 << 10;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

const WORD_RULE: &str =
    "the name becomes an environment variable, so use letters, digits and `_`, starting with a letter";

/// Compiles one file.
struct Compiler<'a> {
    document: Document,
    nesting: Nesting,
    shared: &'a mut Shared,
    /// Whether every value was read. If not, a key that seems to be missing has been reported already.
    whole: bool,
    inputs: BTreeMap<String, Input>,
    /// A value for each name that the phase in hand may use, to try templates with.
    sample: Values,
}

/// What a workflow has in common with those that it runs.
struct Shared {
    source: Source,
    faults: Vec<Diagnostic>,
    phases: usize,
}

/// What a workflow takes from the phase that runs it.
struct Nesting {
    /// The files of the workflows that lead here, and last its own, relative to the outermost.
    stack: Vec<PathBuf>,
    agent: AgentSettings,
    /// Its own is added to this.
    tool_settings: ToolSettings,
    has_item: bool,
    is_built_in: bool,
}

/// What the user has asked for in so many words. A back end that can't enforce it is refused, where a built-in default
/// would be dropped.
#[derive(Default)]
struct Declared {
    denials: bool,
    budget: bool,
}

impl Declared {
    fn of(syntax::File { policy, limits, .. }: &syntax::File) -> Self {
        let has_rules = policy.default_denials.iter().any(|rules| !rules.is_empty());
        Self { denials: has_rules || !policy.deny_commands.is_empty(), budget: limits.budget_usd.is_some() }
    }
}

impl Nesting {
    fn dir(&self) -> &Path {
        self.stack.last().and_then(|file| file.parent()).unwrap_or(Path::new(""))
    }
}

impl Workflow {
    pub fn compile(source: Source) -> Result<Self, Diagnostics> {
        let document = Document::new(&source.name, &source.text);
        let own = source.path.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let nesting = Nesting {
            stack: vec![own.into()],
            agent: agent::defaults(),
            tool_settings: ToolSettings::default(),
            has_item: false,
            is_built_in: source.is_built_in,
        };
        let mut shared = Shared { source, faults: Vec::new(), phases: 0 };
        match compile(document, nesting, &mut shared) {
            Some(workflow) if shared.faults.is_empty() => Ok(Self { source: shared.source, ..workflow }),
            _ => Err(shared.faults.into()),
        }
    }
}

/// The workflow is sound only if `shared` has no faults.
fn compile(document: Document, nesting: Nesting, shared: &mut Shared) -> Option<Workflow> {
    let Reading { value: mut file, mut whole } = document.read::<syntax::File>(&mut shared.faults)?;
    let is_outermost = nesting.stack.len() == 1;
    // A built-in workflow has no faults, so those of the settings are all that can be found before its phases.
    let (mut settings_document, mut inherited_agent) = (document.clone(), None);
    let mut declared = if nesting.is_built_in { Declared::default() } else { Declared::of(&file) };
    if let Some(text) = shared.source.settings.as_ref().filter(|_| is_outermost) {
        settings_document = Document::new(shared.source.settings_name(), text);
        let project = settings_document.read::<syntax::File>(&mut shared.faults)?;
        (whole, declared) = (project.whole, Declared::of(&project.value));
        inherited_agent = Some(std::mem::take(&mut file.agent));
        file = settings::apply(project.value, file);
    }
    if let Some(task) = &shared.source.task {
        file = task.replace_phases(file);
    }
    if let Some(driver) = shared.source.driver.clone().filter(|_| is_outermost) {
        // A model's name means nothing to another agent.
        if file.agent.backend.as_ref().map(|it| *it.get_ref()).unwrap_or_default() != driver.backend {
            (file.agent.model, file.agent.fallback_model, file.agent.prices) = (None, None, None);
        }
        (file.agent.backend, file.agent.command) =
            (Some(nowhere(driver.backend)), driver.command.map(nowhere));
    }
    let sample = Values { goal: "goal".into(), run_id: "run".into(), ..Values::default() };
    let mut compiler =
        Compiler { document: settings_document, nesting, shared, whole, inputs: BTreeMap::new(), sample };
    compiler.declare_inputs(&file.inputs);
    compiler.declare_tools(&file);
    // Codex lets a tool run whose hook has not answered in a quarter of an hour.
    if let Some(long) = file.limits.ask_timeout.as_ref().filter(|it| it.get_ref().0 > 10 * MINUTE) {
        compiler.fault(long.span(), "an agent does not wait that long for a permission", "at most \"10m\"");
    }
    let mut policy = Policy { has_declared_denials: declared.denials, ..compiler.policy(&file.policy) };
    let evidence_commit = compiler.evidence_commit(&file.evidence);
    let setup = file.setup.as_ref().map(|command| compiler.command(command));
    let delivery = compiler.delivery(&file);
    let mut services = compiler.services(&file.service);
    for agent in inherited_agent.iter().chain([&file.agent]) {
        compiler.nesting.agent = compiler.agent(agent, compiler.nesting.agent.clone());
    }
    compiler.document = document;
    let phases = compiler.phases(&file, setup.as_deref());
    for call in phases.iter().filter_map(Phase::call) {
        policy.tighten(&call.workflow.policy);
    }
    service::add_inner(&mut services, &phases);
    let name = &*compiler.document.name;
    Some(Workflow {
        name: file
            .name
            .unwrap_or_else(|| Path::new(name).file_stem().unwrap_or_default().to_string_lossy().into()),
        description: file.description,
        limits: limits(&file.limits, declared.budget),
        policy,
        preconditions: file.preconditions,
        evidence_commit,
        transcript: file.evidence.transcript,
        host: file.host,
        notify: file.notify,
        tool_settings: compiler.nesting.tool_settings,
        worktree: file.worktree || delivery.pull_request.is_some(),
        delivery,
        setup,
        services,
        phases,
        source: Source { is_built_in: compiler.nesting.is_built_in, ..Source::from_text(name, "") },
        inputs: compiler.inputs,
    })
}

fn is_word(name: &str) -> bool {
    pattern!(r"^[A-Za-z][A-Za-z0-9_]*$").is_match(name)
}

fn limits(written: &syntax::Limits, is_budget_declared: bool) -> Limits {
    let or = |period: Option<Period>, default| period.map_or(default, |period| period.0);
    Limits {
        stall_after: written.stall_after.map_or(3, NonZeroU32::get),
        budget: written.budget_usd.map(|budget| budget.0),
        is_budget_declared,
        budget_tokens: written.budget_tokens.map(Into::into),
        timeout: or(written.timeout, 8 * HOUR),
        idle_timeout: or(written.idle_timeout, 10 * MINUTE),
        ask_timeout: or(written.ask_timeout.as_ref().map(|it| *it.get_ref()), 5 * MINUTE),
        startup_timeout: or(written.startup_timeout, MINUTE),
        max_wait: or(written.max_wait, 6 * HOUR),
        overage: written.overage.unwrap_or(Overage::Wait),
        backoff: or(written.backoff, Duration::from_secs(1)),
        breaker_after: written.breaker_after.map_or(5, NonZeroU32::get),
        probe_after: or(written.probe_after, MINUTE),
        follow_ups: written.follow_ups.unwrap_or(5),
        hunk_timeout: or(written.hunk_timeout, MINUTE),
        concurrency: written.concurrency.map_or(4, NonZeroU32::get) as usize,
    }
}

impl Compiler<'_> {
    fn fault(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        self.shared.faults.push(self.document.fault(span, message, hint));
    }

    fn missing(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        if self.whole {
            self.fault(span, message, hint);
        }
    }

    fn declare_inputs(&mut self, written: &BTreeMap<Spanned<String>, Input>) {
        let mut variables = BTreeMap::new();
        for (key, input) in written {
            let name = key.get_ref();
            if !is_word(name) {
                self.fault(key.span(), format!("`{name}` is not a valid name for an input"), WORD_RULE);
            } else if let Some(twin) = variables.insert(input_variable(name), name) {
                self.fault(
                    key.span(),
                    format!("inputs `{twin}` and `{name}` differ only in case"),
                    "rename one",
                );
            }
            self.sample.inputs.insert(name.clone(), input.default_text().unwrap_or_else(|| "1".into()));
            self.inputs.insert(name.clone(), input.clone());
        }
    }

    fn policy(&mut self, written: &syntax::Policy) -> Policy {
        use DefaultDenial::{ForcePush, PipeToShell, RemoveRoot, Sudo};
        let mut patterns = written
            .read_only
            .iter()
            .chain(&written.allow_files)
            .map(Spanned::get_ref)
            .chain(&written.deny_commands);
        if patterns.any(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
            self.fault(
                0..0,
                "a pattern of `[policy]` is too long",
                format!("the limit is {MAX_PATTERN_BYTES} bytes"),
            );
            return self.policy(&syntax::Policy::default());
        }
        let read_only = self.path_globs(&written.read_only, "read_only");
        let allowed_files = self.path_globs(&written.allow_files, "allow_files");
        for place in written.writable.iter().filter(|place| place.get_ref().contains(['*', '$'])) {
            let help =
                "name a file or a directory, such as \"~/datasets\"; all that is in a directory is writable";
            self.fault(place.span(), "`writable` takes no wildcards or variables", help);
        }
        Policy {
            read_only: vec![read_only],
            read_only_globs: written.read_only.iter().map(|glob| glob.get_ref().clone()).collect(),
            deny_commands: written.deny_commands.clone(),
            default_denials: written.default_denials.clone().unwrap_or(vec![
                Sudo,
                RemoveRoot,
                ForcePush,
                PipeToShell,
            ]),
            has_declared_denials: false,
            secrets: written.secrets.clone(),
            allowed_files: vec![allowed_files],
            allowed_file_globs: written.allow_files.iter().map(|glob| glob.get_ref().clone()).collect(),
            permissions: written.permissions,
            confine: written.confine.unwrap_or(true),
            confines_reading: written.confine == Some(true),
            writable: written.writable.iter().map(|place| place.get_ref().clone()).collect(),
            sandbox: written.sandbox,
        }
    }

    fn path_globs(&mut self, patterns: &[Spanned<String>], key: &str) -> GlobSet {
        let mut globs = GlobSet::builder();
        for pattern in patterns {
            let path = pattern.get_ref().trim_start_matches("./").trim_end_matches('/');
            if path.starts_with(['/', '~']) || path.split('/').any(|part| part == "..") {
                self.fault(
                    pattern.span(),
                    format!("a path in `{key}` must lie in the project"),
                    "make it relative to the project",
                );
                continue;
            }
            // To name a directory is to name all that is in it.
            for glob in [path.to_owned(), format!("{}/**", path.trim_end_matches("/**"))] {
                match GlobBuilder::new(&glob).literal_separator(true).build() {
                    Ok(glob) => drop(globs.add(glob)),
                    Err(error) => {
                        self.fault(pattern.span(), "this is not a valid glob", error.kind().to_string())
                    }
                }
            }
        }
        globs.build().unwrap_or_else(|error| {
            self.fault(0..0, format!("`{key}` is too large"), error.to_string());
            GlobSet::empty()
        })
    }

    fn evidence_commit(&mut self, written: &syntax::Evidence) -> EvidenceCommit {
        let publishes_transcript = written.transcript == Transcript::Published;
        match &written.commit {
            None if publishes_transcript => EvidenceCommit::All,
            None => EvidenceCommit::Summary,
            Some(commit) => {
                if publishes_transcript && *commit.get_ref() != EvidenceCommit::All {
                    let message = "the transcript can be published only with the rest of the evidence";
                    self.fault(commit.span(), message, "write `commit = \"all\"`, or remove `transcript`");
                }
                *commit.get_ref()
            }
        }
    }

    fn location(&mut self, span: Range<usize>) -> Location<'_> {
        Location { document: &self.document, span, sample: &self.sample, faults: &mut self.shared.faults }
    }

    fn template(&mut self, text: &Spanned<String>) -> Template {
        Template::compile(text.get_ref(), self.location(text.span()))
    }

    /// A command, which reaches the shell exactly as it is written.
    fn command(&mut self, text: &Spanned<String>) -> String {
        let command = text.get_ref().trim();
        if command.len() > MAX_COMMAND_BYTES {
            let hint = format!("the limit is {} KiB; put it in a script", MAX_COMMAND_BYTES >> 10);
            self.fault(text.span(), "this command is too long", hint);
        }
        if let Some(hint) = placeholder::advice(command) {
            self.fault(text.span(), "`{{ … }}` is not filled in within a command", hint);
        } else if command.is_empty() {
            self.fault(text.span(), "this command is empty", "an empty command would always succeed");
        }
        command.to_owned()
    }

    /// The file that `name` points to, relative to the workflow.
    fn file(&mut self, name: &Spanned<String>) -> Option<Document> {
        let (path, key) = (name.get_ref(), self.key_of(name.get_ref()));
        let shown = Path::new(&self.shared.source.name).with_file_name(&key);
        let error = match self.shared.source.file(&key) {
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

    /// A text that may be written in place, or be in a file.
    fn text_or_file(
        &mut self,
        what: &str,
        text: Option<&Spanned<String>>,
        file: Option<&Spanned<String>>,
    ) -> Option<String> {
        match (text, file) {
            (Some(_), Some(file)) => {
                self.fault(file.span(), format!("{what} is given twice"), "give either the file or the text");
                None
            }
            (None, Some(file)) => self.file(file).map(|document| document.text.to_string()),
            (text, None) => text.map(|text| text.get_ref().clone()),
        }
    }

    /// What the source calls a file that this workflow names.
    fn key_of(&self, path: &str) -> String {
        call::tidy(&self.nesting.dir().join(path)).to_string_lossy().into_owned()
    }

    fn has_file(&mut self, path: &str) -> bool {
        self.shared.source.file(&self.key_of(path)).is_ok()
    }

    fn file_like(&self, path: &str) -> Option<String> {
        let wanted = self.shared.source.locate(&self.key_of(path))?;
        let entries = wanted.parent()?.read_dir().ok()?.flatten();
        let names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let near = text::nearest(wanted.file_name()?.to_str()?, names.iter().map(String::as_str))?;
        Some(Path::new(path).with_file_name(near).to_string_lossy().into_owned())
    }
}
