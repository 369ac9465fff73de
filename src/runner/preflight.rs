//! Everything that can be found wrong before the first token is spent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::seat::Seat;
use super::setting::Setting;
use super::{Refusal, brief, capabilities, confinement, equipment, turn};
use crate::agent::{self, Installed, Opening, Options, Readiness, Session};
use crate::backend::{Backend, Capability, Driver};
use crate::facts::{Fault, Obstacle};
use crate::process::Launch;
use crate::text;
use crate::workflow::{Preconditions, WORKER};
use crate::workspace::{self};

const COMMAND_LIMIT: Duration = Duration::from_secs(60);

#[derive(PartialEq)]
pub enum Diagnosis {
    Fine(String),
    Warning(String),
    Obstacle(Obstacle),
}

#[derive(Default)]
pub(super) struct Preflight {
    pub findings: Vec<Diagnosis>,
    /// The agent and who pays for it, in words.
    pub agent: Option<String>,
    /// A process that is ready for the first phase, so that the run need not wait for another.
    pub warm: Option<Session>,
}

impl Preflight {
    /// `is_new` is false on a resume, when the tree is no longer expected to be clean.
    pub async fn of(setting: &mut Setting, is_new: bool, needs_agent: bool) -> Result<Self, Refusal> {
        let seats = rendered(setting)?;
        let mut preflight = Self::default();
        preflight.confinement(setting, is_new).await;
        let is_elsewhere = setting.workspace.root() != setting.workspace.original();
        if is_elsewhere || seats.iter().any(|seat| seat.instance.has_worktree()) {
            setting.redirect_imports().await?;
        }
        for seat in firsts(&seats) {
            preflight.preconditions(setting, seat).await?;
        }
        if is_new {
            preflight.at_the_start(setting, &seats).await;
            preflight.findings.extend(setting.missing_setup(&seats).await.map(Diagnosis::Warning));
        }
        if seats.iter().any(|seat| seat.instance.has_worktree() && seat.instance.writes())
            && let Some(cause) = setting.workspace.cannot_merge().await
        {
            preflight.add(Diagnosis::Obstacle(Obstacle::new(cause, "install a newer git")));
        }
        super::notify::obstacle(setting).into_iter().for_each(|it| preflight.add(it));
        if needs_agent {
            let findings = capabilities::findings(setting, &seats).into_iter();
            findings
                .filter(|it| is_new || !matches!(it, Diagnosis::Warning(_)))
                .for_each(|it| preflight.add(it));
            equipment::obstacles(setting, &seats)
                .into_iter()
                .for_each(|it| preflight.add(Diagnosis::Obstacle(it)));
            let warnings = equipment::warnings(setting, &seats).into_iter().filter(|_| is_new);
            warnings.for_each(|text| preflight.add(Diagnosis::Warning(text)));
            preflight.agent(setting, &seats, is_new).await?;
        }
        Ok(preflight.redacted(setting))
    }

    /// What can be known of a new run that another machine is to carry out.
    pub async fn from_afar(setting: &Setting) -> Result<Self, Refusal> {
        let (seats, mut preflight) = (rendered(setting)?, Self::default());
        preflight.at_the_start(setting, &seats).await;
        capabilities::findings(setting, &seats).into_iter().for_each(|it| preflight.add(it));
        Ok(preflight.redacted(setting))
    }

    fn redacted(mut self, setting: &Setting) -> Self {
        for finding in &mut self.findings {
            let (Diagnosis::Fine(text)
            | Diagnosis::Warning(text)
            | Diagnosis::Obstacle(Obstacle { cause: text, .. })) = finding;
            *text = text::clip(&setting.secrets.redact(text), 1000);
        }
        self
    }

    /// What only a new run that will commit to its branch has to meet.
    pub async fn publishing(
        &mut self,
        setting: &Setting,
        has_worktree: bool,
        allow_dirty: bool,
    ) -> Result<(), Refusal> {
        let (workspace, branch) = (&setting.workspace, workspace::branch_of(&setting.order.run_id));
        if !has_worktree && !setting.workflow.phases.iter().any(|phase| phase.publish) {
            return Ok(());
        }
        let paths = if allow_dirty || has_worktree { Vec::new() } else { workspace.uncommitted().await? };
        let cause = format!(
            "this workflow publishes the whole tree, and these are not committed: {}",
            text::some_of(&paths, 20)
        );
        let cure = "commit, ignore or remove them; or publish them too: --allow-dirty".into();
        self.require(paths.is_empty(), ["nothing stray would be published".into(), cause, cure]);
        self.committing(setting).await;
        for taken in [branch.as_str(), "autopilot"] {
            if workspace.commit_named(&format!("refs/heads/{taken}")).await.is_some() {
                let cause = format!("the run would publish to `{branch}`, and there is a branch `{taken}`");
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    cause,
                    "rename that branch, or choose another --run-id",
                )));
            }
        }
        Ok(())
    }

    async fn committing(&mut self, setting: &Setting) {
        if let Err(error) = setting.workspace.try_signing().await {
            let cure = "unlock the key so that `git commit` asks for no passphrase, or turn signing off for this repository";
            self.add(Diagnosis::Obstacle(Obstacle::new(error.to_string(), cure)));
        }
        if let Some(cause) = setting.workspace.cannot_run_hooks().await {
            self.add(Diagnosis::Obstacle(Obstacle::new(cause, "install a newer git")));
        }
    }

    /// The warnings, unless there is an obstacle.
    pub async fn clear(&mut self) -> Result<Vec<String>, Refusal> {
        let (mut warnings, mut obstacles) = (Vec::new(), Vec::new());
        for finding in self.findings.drain(..) {
            match finding {
                Diagnosis::Fine(_) => {}
                Diagnosis::Warning(text) => warnings.push(text),
                Diagnosis::Obstacle(obstacle) => obstacles.push(obstacle),
            }
        }
        if obstacles.is_empty() {
            return Ok(warnings);
        }
        if let Some(session) = self.warm.take() {
            session.close().await;
        }
        Err(Refusal::Obstacles(obstacles))
    }

    fn add(&mut self, finding: Diagnosis) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    fn require(&mut self, holds: bool, [fine, cause, cure]: [String; 3]) {
        self.add(if holds { Diagnosis::Fine(fine) } else { Diagnosis::Obstacle(Obstacle { cause, cure }) });
    }

    async fn confinement(&mut self, setting: &mut Setting, is_new: bool) {
        let Err(why) = setting.prepare_confinement().await else {
            self.findings.extend(setting.warnings_about_writable().into_iter().map(Diagnosis::Warning));
            let fine =
                "commands can write only in the project, temporary directories, caches and `policy.writable`"
                    .to_owned();
            return self.findings.extend(setting.workflow.policy.confine.then_some(Diagnosis::Fine(fine)));
        };
        self.add(Diagnosis::Obstacle(confinement::obstacle(&why, is_new)));
        // The run is refused. The rest of the preflight can still find what else is wrong.
        setting.usual_confinement = None;
    }

    async fn preconditions(&mut self, setting: &Setting, seat: &Seat) -> Result<(), Refusal> {
        let Preconditions { programs, variables, files, commands, .. } =
            &seat.instance.workflow.preconditions;
        let project = setting.workspace.project();
        for name in programs.iter().map(String::as_str).chain(["bash"]) {
            let found = which::which_in(name, std::env::var_os("PATH"), project).is_ok();
            self.require(
                found,
                [format!("`{name}` is on PATH"), format!("`{name}` is not on PATH"), "install it".into()],
            );
        }
        for (name, _) in seat.instance.workflow.inputs.iter().filter(|(_, input)| input.detect.is_some()) {
            // A path, or a later command of the line, may be something that the run is to make.
            let first = seat
                .values
                .inputs
                .get(name)
                .and_then(|line| shlex::split(line)?.into_iter().find(|word| word != "!"));
            if let Some(program) = first.filter(|word| crate::facts::is_name(word)) {
                let known = setting
                    .spawner
                    .run(&Launch::shell(&format!("type {program}"), project), COMMAND_LIMIT)
                    .await?;
                if known.exit_code != Some(0) {
                    let cause = format!("the {name} command starts with `{program}`, which is not on PATH");
                    self.add(Diagnosis::Obstacle(Obstacle::new(
                        cause,
                        format!("install it, or give another: --set {name}='…'"),
                    )));
                }
            }
        }
        for name in variables {
            let is_set = std::env::var_os(name).is_some_and(|value| !value.is_empty());
            self.require(
                is_set,
                [format!("{name} is set"), format!("{name} is not set"), format!("set it: export {name}=…")],
            );
        }
        for path in files {
            let cure = "create it; the path is relative to the project".into();
            self.require(
                project.join(path).exists(),
                [format!("{path} is there"), format!("{path} is missing"), cure],
            );
        }
        // An input that comes from an item or from an output has no value yet.
        let is_known =
            !seat.instance.is_in_item() && !seat.values.inputs.values().any(|value| value.contains("{{"));
        let takes_input =
            |command: &str| command.contains("AUTOPILOT_INPUT_") || command.contains("AUTOPILOT_ITEM");
        for command in
            commands.iter().filter(|it| is_known || seat.instance.path.is_top_level() || !takes_input(it))
        {
            let ended = setting
                .spawner
                .run(&Launch::shell(command, project).set(setting.variables(&seat.values)), COMMAND_LIMIT)
                .await?;
            let how = ended.exit_code.map_or("timed out".to_owned(), |code| format!("exited {code}"));
            let said = text::tail(&setting.secrets.redact(&ended.output), 3);
            let cause = format!("precondition `{command}` {how}: {}", text::one_line(&said, 400))
                .trim_end_matches([':', ' '])
                .into();
            self.require(
                ended.exit_code == Some(0),
                [format!("`{command}` succeeds"), cause, "make it succeed".into()],
            );
        }
        Ok(())
    }

    async fn at_the_start(&mut self, setting: &Setting, seats: &[Seat]) {
        if firsts(seats).any(|seat| seat.instance.workflow.preconditions.clean_tree) {
            let paths = setting.workspace.uncommitted().await.unwrap_or_else(|error| vec![error.to_string()]);
            let cause = format!(
                "the workflow needs a clean tree, and these are not committed: {}",
                text::some_of(&paths, 10)
            );
            self.require(
                paths.is_empty(),
                ["the tree is clean".into(), cause, "commit them, or: git stash -u".into()],
            );
        }
        for (name, value) in &setting.order.inputs {
            if setting.secrets.appear_in(value) {
                let cure = "leave it in the environment, and name the variable in the input";
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    format!("input `{name}` holds a secret, and inputs are stored: {value}"),
                    cure,
                )));
            }
        }
    }

    async fn agent(&mut self, setting: &mut Setting, seats: &[Seat], is_new: bool) -> Result<(), Refusal> {
        let limit = setting.workflow.limits.startup_timeout;
        let prompts = || seats.iter().filter_map(|seat| Some((seat, seat.instance.prompt()?)));
        let has_worker = prompts()
            .any(|(seat, it)| setting.agent_options(seat, it, 1).tools.iter().any(|it| it.name == WORKER));
        let worker = has_worker.then_some(Driver { backend: Backend::Codex, command: None });
        let mut titles = BTreeMap::new();
        for driver in BTreeSet::from_iter(
            prompts().map(|(_, prompt)| prompt.agent.driver.clone()).chain(worker.clone()),
        ) {
            match agent::locate(&setting.spawner, &driver, setting.workspace.project(), limit).await {
                Ok(Installed { program, title }) => {
                    self.add(Diagnosis::Fine(format!("{title} at {}", program.display())));
                    setting.programs.insert(driver.clone(), program);
                    titles.insert(driver, title);
                }
                Err(obstacle) => self.add(Diagnosis::Obstacle(obstacle)),
            }
        }

        if worker.is_some_and(|driver| titles.contains_key(&driver)) {
            self.worker(setting).await?;
        }

        let mut agents = Vec::new();
        let mut variables = Vec::new();
        // An earlier command could change what the agent loads, so a process is kept only for the very first phase.
        let mut keep = is_new && seats[0].instance.prompt().is_some() && !seats[0].instance.has_worktree();
        for (options, commands, phases) in launches(setting, seats)? {
            let driver = &options.settings.driver;
            let Some(title) = titles
                .get(driver)
                .filter(|_| options.scripted_model.is_none() || driver.has(Capability::Rehearsal))
            else {
                continue;
            };
            for dir in options.settings.add_dirs.iter().filter(|dir| !options.dir.join(dir).is_dir()) {
                let cure = "create it; the path is relative to the project";
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    format!("added directory `{dir}` does not exist"),
                    cure,
                )));
            }
            let mut session = match first_session(setting, &options).await {
                Ok(session) => session,
                Err(fault) => {
                    let cure = format!(
                        "see that `{}` starts in this directory, and that `[agent]` is right",
                        agent::program(driver).display()
                    );
                    self.add(Diagnosis::Obstacle(Obstacle::new(fault.detail, cure)));
                    continue;
                }
            };
            let Readiness { billing, obstacles, warnings, variables: more, model } =
                session.readiness(&commands, limit).await;
            let about = billing.map_or(title.clone(), |billing| format!("{title}, billed to {billing}"));
            if !agents.contains(&about) && about != *title {
                self.add(Diagnosis::Fine(about.clone()));
            }
            agents.extend(Some(about).filter(|about| !agents.contains(about)));
            if obstacles.is_empty() && options.settings.driver.backend == Backend::Claude {
                self.add(Diagnosis::Fine(
                    "hooks are on, and every plugin, agent and command has loaded".to_owned(),
                ));
            }
            obstacles
                .into_iter()
                .map(Diagnosis::Obstacle)
                .chain(warnings.into_iter().map(Diagnosis::Warning))
                .for_each(|it| self.add(it));
            variables.extend(more);
            if let Some(model) = &model {
                let served = seats
                    .iter()
                    .map(|seat| &seat.instance)
                    .filter(|it| phases.contains(&it.path.without_items()));
                capabilities::price(setting, served.collect(), &options, model)
                    .await
                    .into_iter()
                    .for_each(|it| self.add(it));
            }
            let model = model.filter(|_| options.settings.model.is_none());
            setting
                .default_models
                .extend(phases.into_iter().filter_map(|phase| Some((phase, model.clone()?))));
            if std::mem::take(&mut keep) {
                self.warm = Some(session);
            } else {
                session.close().await;
            }
        }
        self.agent = Some(agents.join("; on "));
        setting.learn_variables(variables).await;
        Ok(())
    }

    /// It has none of the user's configuration, so it may lack a credential that their own Codex has.
    async fn worker(&mut self, setting: &Setting) -> Result<(), Refusal> {
        let (limit, options) = (
            setting.workflow.limits.startup_timeout,
            turn::worker_options(setting, setting.workspace.project(), false)?,
        );
        match Session::open(&setting.spawner, &options, &Opening::fresh(), limit).await {
            Ok(mut session) => {
                let Readiness { billing, obstacles, .. } = session.readiness(&[], limit).await;
                billing
                    .into_iter()
                    .for_each(|it| self.add(Diagnosis::Fine(format!("the Codex worker, billed to {it}"))));
                obstacles.into_iter().for_each(|it| self.add(Diagnosis::Obstacle(it)));
                session.close().await;
            }
            Err(fault) => self
                .add(Diagnosis::Obstacle(Obstacle::new(fault.detail, "see that `codex app-server` starts"))),
        }
        Ok(())
    }
}

/// An ACP agent is confined as a whole, and on its first start it may have to create its settings. So if it fails, it is
/// started once without confinement, and ended before it has had a prompt.
async fn first_session(setting: &Setting, options: &Options) -> Result<Session, Fault> {
    let limit = setting.workflow.limits.startup_timeout;
    let open = async |options| Session::open(&setting.spawner, options, &Opening::fresh(), limit).await;
    let opened = open(options).await;
    if opened.is_ok() || options.confinement.is_none() || options.settings.driver.backend != Backend::Acp {
        return opened;
    }
    let unconfined = Options { confinement: None, ..options.clone() };
    open(&unconfined).await?.close().await;
    open(options).await.map_err(|fault| {
        let cause =
            "it starts only without confinement, so add the place that it writes to `policy.writable`";
        Fault::new(fault.kind, format!("{}; {cause}", fault.detail))
    })
}

/// Each phase's seat, if all templates hold with the run's inputs.
fn rendered(setting: &Setting) -> Result<Vec<Seat>, Refusal> {
    let wrong =
        |phase: String, error| Refusal::Usage(format!("a template{phase} fails with these inputs: {error}"));
    let seats = setting.seats(Some("item")).map_err(|error| wrong(String::new(), error))?;
    for seat in seats.iter().filter(|seat| !seat.instance.fans_out()) {
        if let Some(error) = seat.phase().templates().find_map(|template| seat.render(template).err()) {
            return Err(wrong(format!(" of phase `{}`", seat.instance.path.without_items()), error));
        }
    }
    Ok(seats)
}

/// Each workflow has its own preconditions, and its first phase has its inputs.
fn firsts(seats: &[Seat]) -> impl Iterator<Item = &Seat> {
    seats.iter().filter(|seat| seat.instance.id == 0 && seat.instance.item.is_none())
}

/// A slash command's name, after the phase that sends it.
type Commands = Vec<(String, String)>;

/// Each distinct way in which the workflow starts the agent, with the phases that do.
fn launches(setting: &Setting, seats: &[Seat]) -> Result<Vec<(Options, Commands, Vec<String>)>, Refusal> {
    let mut launches: Vec<(Options, Commands, Vec<String>)> = Vec::new();
    for (seat, prompt) in seats.iter().filter_map(|seat| Some((seat, seat.instance.prompt()?))) {
        let (options, text) = (setting.agent_options(seat, prompt, 1), seat.render(&prompt.template)?);
        let command = brief::command_name(&prompt.template, &text)
            .filter(|name| !name.contains('{'))
            .map(|name| (seat.instance.path.without_items(), name.to_owned()));
        match launches.iter_mut().find(|(known, ..)| {
            (&known.settings, &known.subagents) == (&options.settings, &options.subagents)
        }) {
            Some((_, commands, phases)) => {
                commands.extend(command);
                phases.push(seat.instance.path.without_items());
            }
            None => launches.push((
                options,
                command.into_iter().collect(),
                vec![seat.instance.path.without_items()],
            )),
        }
    }
    Ok(launches)
}
