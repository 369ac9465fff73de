//! A project, a HOME and a scripted model of a test's own, and the commands that run there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const AUTOPILOT: &str = env!("CARGO_BIN_EXE_autopilot");
pub const API_KEY: &str = "key-for-the-scripted-model";
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn real_claude() -> PathBuf {
    pinned("claude")
}

pub fn pinned(program: &str) -> PathBuf {
    let path = repository().join("target/agents/node_modules/.bin").join(program);
    assert!(path.exists(), "the pinned agent CLI is missing: run scripts/test");
    path
}

pub struct Site {
    dir: TempDir,
    pub root: PathBuf,
    pub project: PathBuf,
    env: BTreeMap<String, String>,
    model: Option<Child>,
    commands: AtomicU32,
}

impl Site {
    /// The `leap` project, whose tests pass, with `workflow` as its `autopilot.toml`.
    pub fn new(workflow: &str) -> Self {
        Self::of("leap", workflow)
    }

    /// The `calc` project, which has a bug and a test that fails for it, on the branch `main`.
    pub fn calc() -> Self {
        let site = Self::of("calc", "");
        std::os::unix::fs::symlink(which::which("node").unwrap(), site.root.join("bin/node")).unwrap();
        // `sed -i` is not the same everywhere.
        site.program(
            "edit",
            "#!/bin/sh\nsed \"$1\" \"$2\" > \"$SITE/edited.$$\" && cat \"$SITE/edited.$$\" > \"$2\"",
        );
        site
    }

    /// Commits everything, and runs `line` in a new clone of it.
    pub fn in_clone(&self, options: &str, line: &str) -> Outcome {
        let clone = format!("rm -rf ../clone; git clone -q {options} file://$PWD ../clone; cd ../clone");
        self.spawn_sh(&format!("git add -A; git commit -qm work --allow-empty; {clone}; {line}")).wait()
    }

    /// Like [`Self::new`], but not in the temporary directory, so that all around the project is protected as it is
    /// for a user.
    pub fn at_home(workflow: &str) -> Self {
        Self::within(Path::new(env!("CARGO_TARGET_TMPDIR"))).with_project("leap", workflow)
    }

    pub fn of(project: &str, workflow: &str) -> Self {
        Self::empty().with_project(project, workflow)
    }

    fn with_project(self, project: &str, workflow: &str) -> Self {
        let site = self;
        for entry in fs::read_dir(repository().join("fixtures/projects").join(project)).unwrap().flatten() {
            fs::copy(entry.path(), site.project.join(entry.file_name())).unwrap();
        }
        if !workflow.is_empty() {
            site.write("autopilot.toml", workflow);
        }
        site.sh("git init -q -b main && git add -A && git commit -qm start");
        site
    }

    /// No files, and no repository.
    pub fn empty() -> Self {
        Self::within(&std::env::temp_dir())
    }

    fn within(parent: &Path) -> Self {
        let dir = tempfile::Builder::new().prefix("autopilot-test-").tempdir_in(parent).unwrap();
        let root = dir.path().canonicalize().unwrap();
        for name in ["project", "home", "bin", "tmp"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        std::os::unix::fs::symlink(real_claude(), root.join("bin/claude")).unwrap();
        std::os::unix::fs::symlink(which::which("git").unwrap(), root.join("bin/git")).unwrap();
        fs::write(root.join("home/.gitconfig"), "[user]\nname = test\nemail = test@localhost\n").unwrap();
        let at = |name: &str| root.join(name).display().to_string();
        let env = [
            ("PATH", format!("{}:/usr/bin:/bin", at("bin"))),
            ("HOME", at("home")),
            ("TMPDIR", at("tmp")),
            ("LANG", "C.UTF-8".into()),
            ("SITE", at("")),
            ("ANTHROPIC_API_KEY", API_KEY.into()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { project: root.join("project"), dir, root, env, model: None, commands: AtomicU32::new(0) }
            .script("")
    }

    /// Replaces the model with one that follows `script`.
    pub fn script(mut self, script: &str) -> Self {
        self.stop_model();
        let path = self.root.join("script.toml");
        fs::write(&path, script.replace("@SITE", self.root.to_str().unwrap())).unwrap();
        let mut model = Command::new(AUTOPILOT);
        model.arg("scripted-model").arg(path).arg("--log").arg(self.root.join("requests.jsonl"));
        let mut model = model.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut address = String::new();
        BufReader::new(model.stdout.take().unwrap()).read_line(&mut address).unwrap();
        self.model = Some(model);
        assert!(address.starts_with("http://127.0.0.1:"), "the script has faults");
        // Whatever else the CLI may try to reach gets no further than the model, which refuses it.
        self.env("ANTHROPIC_BASE_URL", address.trim())
            .env("HTTPS_PROXY", address.trim())
            .env("NO_PROXY", "127.0.0.1")
    }

    /// Puts real programs on the site's PATH: those that `scripts/install-test-tools` has pinned, or the machine's.
    pub fn with_tools(self, names: &[&str]) -> Self {
        let pinned =
            ["node_modules/.bin", "python/bin"].map(|dir| repository().join("target/tools").join(dir));
        for name in names {
            let places = pinned
                .iter()
                .map(|dir| dir.join(name))
                .chain([Path::new(env!("CARGO")).with_file_name(name)]);
            let found = places.chain(which::which(name)).find(|path| path.exists());
            let path = found.unwrap_or_else(|| panic!("{name} is missing: run scripts/test"));
            std::os::unix::fs::symlink(path, self.root.join("bin").join(name)).unwrap();
        }
        self
    }

    /// Adds Codex and OpenCode, set up as a user would for the model that the site has now.
    pub fn with_others(self) -> Self {
        for (name, path) in [
            ("codex", pinned("codex")),
            ("opencode", pinned("opencode")),
            ("node", which::which("node").unwrap()),
        ] {
            let _ = std::os::unix::fs::symlink(path, self.root.join("bin").join(name));
        }
        let url = format!("{}/v1", self.env["ANTHROPIC_BASE_URL"]);
        let model = json!({ "limit": { "context": 100_000, "output": 4000 }, "cost": { "input": 1000, "output": 0 } });
        let provider = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": url, "apiKey": API_KEY }, "models": { "m": model, "n": model } });
        let config = json!({ "model": "mine/m", "provider": { "mine": provider } });
        self.write("../home/.config/opencode/opencode.json", config.to_string());
        self.env("OPENAI_BASE_URL", &url)
            .env("OPENAI_API_KEY", API_KEY)
            .env("OPENCODE_DISABLE_MODELS_FETCH", "1")
            .env("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1")
    }

    fn stop_model(&mut self) {
        if let Some(mut model) = self.model.take() {
            drop(model.stdin.take());
            model.wait().unwrap();
        }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Puts a bash script in the agent's place. `$REAL` is the real CLI, which still answers `--version`.
    pub fn wrap_agent(self, body: &str) -> Self {
        let real = real_claude();
        let head = format!(
            "#!/bin/bash\nREAL='{}'\n[ \"$1\" = --version ] && exec \"$REAL\" --version\n",
            real.display()
        );
        self.program("claude", &(head + body));
        self
    }

    /// Puts a program on the site's PATH.
    pub fn program(&self, name: &str, text: &str) {
        let (path, source) = (self.root.join("bin").join(name), self.root.join(format!("{name}.source")));
        fs::write(&source, text).unwrap();
        let _ = fs::remove_file(&path);
        // Written by another process: a file that any thread here has open for writing can't be run.
        assert!(Command::new("cp").arg(source).arg(&path).status().unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// `path` is relative to the project.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).exists()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    /// Runs a shell command that must succeed, and gives its stdout. `$AUTOPILOT` is the binary.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        self.spawn_sh(line).wait().exits(0).stdout.trim_end().to_owned()
    }

    pub fn spawn_sh(&self, line: &str) -> Running {
        self.launch(self.command("bash").env("AUTOPILOT", AUTOPILOT).args(["-ec", line]))
    }

    /// Starts autopilot with arguments that are split as a shell would.
    pub fn spawn(&self, arguments: &str) -> Running {
        self.launch(self.command(AUTOPILOT).args(shlex::split(arguments).unwrap()))
    }

    fn launch(&self, command: &mut Command) -> Running {
        let number = self.commands.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|name| self.dir.path().join(format!("{number}.{name}")));
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .process_group(0);
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Runs one of the library's examples.
    pub fn example(&self, name: &str, arguments: &[&str]) -> Running {
        self.launch(
            self.command(Path::new(AUTOPILOT).with_file_name("examples").join(name).to_str().unwrap())
                .args(arguments),
        )
    }

    pub fn autopilot(&self, arguments: &str) -> Outcome {
        self.spawn(arguments).wait()
    }

    pub fn run(&self) -> Outcome {
        self.autopilot("run --run-id r1")
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&self.read("e2e-evidence/r1/report.json")).unwrap()
    }

    pub fn status(&self) -> Value {
        self.autopilot("status r1 --json").exits(0).json()
    }

    #[track_caller]
    pub fn phase(&self, name: &str) -> Value {
        fn find(phases: &Value, name: &str) -> Option<Value> {
            let within = |phase: &Value| {
                if phase["name"] == name { Some(phase.clone()) } else { find(&phase["children"], name) }
            };
            phases.as_array()?.iter().find_map(within)
        }
        let report = if self.has("e2e-evidence/r1") { self.report() } else { self.status() };
        find(&report["phases"], name).unwrap()
    }

    /// One field of each of the phase's children.
    pub fn children(&self, name: &str, field: &str) -> Value {
        self.phase(name)["children"].as_array().unwrap().iter().map(|child| child[field].clone()).collect()
    }

    /// The phases that the events of one kind are about, in order.
    pub fn nodes(&self, kind: &str) -> Vec<String> {
        self.events(kind).iter().map(|event| event["node"].as_str().unwrap().to_owned()).collect()
    }

    /// The last conversation that the model saw in this phase, as text to search in.
    #[track_caller]
    pub fn conversation_of(&self, phase: &str) -> String {
        self.requests().iter().rfind(|request| request["phase"] == phase).unwrap()["body"]["messages"]
            .to_string()
    }

    /// The repository's worktrees, its own aside.
    pub fn worktrees(&self) -> Vec<String> {
        let listed = self.sh("git worktree list --porcelain");
        listed.lines().filter_map(|line| line.strip_prefix("worktree ")).skip(1).map(str::to_owned).collect()
    }

    /// Has git hang half way through writing a merge into the project, with `busy` in the site's root, until `go` is there.
    pub fn hang_in_a_merge(&self) {
        let real = which::which("git").unwrap();
        let hang = format!(
            "if [[ $PWD = */project && $* = *checkout-index* && ! -e $SITE/go ]]; then\n\
             head -z -n 1 | '{0}' \"${{@/--prefix=*/--quiet}}\"; touch $SITE/busy; exec sleep 600\nfi\nexec '{0}' \"$@\"",
            real.display()
        );
        self.program("git", &format!("#!/bin/bash\n{hang}"));
    }

    /// Each phase's number of attempts.
    pub fn attempts(&self) -> Vec<u64> {
        self.report()["phases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|phase| phase["attempts"].as_u64().unwrap())
            .collect()
    }

    /// The whole lines of one of the evidence's logs.
    pub fn log(&self, name: &str) -> Vec<Value> {
        json_lines(&self.project.join(format!("e2e-evidence/r1/{name}.jsonl")))
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.log("events").into_iter().filter(|event| event["event"] == kind).collect()
    }

    /// What the model has been asked.
    pub fn requests(&self) -> Vec<Value> {
        json_lines(&self.root.join("requests.jsonl"))
    }

    /// The first request of the phase, as it was sent.
    #[track_caller]
    pub fn request_of(&self, phase: &str) -> Value {
        self.requests().iter().find(|request| request["phase"] == phase).unwrap()["body"].clone()
    }

    /// What the model has been told of its tool calls in the last conversation, each with whether it is an error.
    pub fn results(&self) -> Vec<(bool, String)> {
        let last = self.requests().pop().unwrap();
        let messages = last["body"]["messages"].as_array().unwrap().iter();
        let blocks = messages.flat_map(|message| message["content"].as_array().into_iter().flatten());
        let said =
            |content: &Value| content.as_str().or(content[0]["text"].as_str()).unwrap_or_default().to_owned();
        let results = blocks.filter(|block| block["type"] == "tool_result");
        results.map(|block| (block["is_error"] == true, said(&block["content"]))).collect()
    }

    /// autopilot's prompts, in order.
    pub fn prompts(&self) -> Vec<String> {
        let prompts = self.log("transcript").into_iter().filter(|line| line["type"] == "prompt");
        prompts.map(|line| line["message"].as_str().unwrap().to_owned()).collect()
    }

    /// The whole conversation of the last request, as text to search in.
    pub fn conversation(&self) -> String {
        self.requests().last().unwrap()["body"]["messages"].to_string()
    }

    /// Waits for a file that a scripted command makes in the site's root.
    #[track_caller]
    pub fn wait_for(&self, name: &str) {
        wait_until(name, || self.root.join(name).exists());
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.root.join(name), "").unwrap();
    }

    /// Starts autopilot, and kills it once a command has made `busy`. Returns when all its processes are gone.
    #[cfg(target_os = "linux")]
    pub fn kill_when_busy(&self, arguments: &str) {
        let running = self.spawn(arguments);
        self.wait_for("busy");
        running.signal(Signal::SIGKILL);
        wait_until("its processes to end", || self.processes().is_empty());
        // The times of files move in ticks of a few milliseconds, and what follows must come in a later one.
        std::thread::sleep(Duration::from_millis(20));
        self.touch("go");
    }

    /// Starts autopilot, runs `line` as the user once a command has made `busy`, and lets that command go on.
    pub fn meanwhile(&self, arguments: &str, line: &str) -> Outcome {
        let running = self.spawn(arguments);
        self.wait_for("busy");
        self.sh(line);
        self.touch("go");
        running.wait()
    }

    /// The command lines of all processes that were started in this site and are alive.
    #[cfg(target_os = "linux")]
    pub fn processes(&self) -> Vec<String> {
        let mark = format!("SITE={}", self.env["SITE"]);
        let is_ours = |dir: &PathBuf| {
            fs::read(dir.join("environ"))
                .is_ok_and(|env| env.split(|&b| b == 0).any(|v| v == mark.as_bytes()))
        };
        let dirs = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        dirs.filter(is_ours)
            .map(|dir| fs::read_to_string(dir.join("cmdline")).unwrap_or_default().replace('\0', " "))
            .collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.dir.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.root.display());
        }
        self.stop_model();
    }
}

fn json_lines(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(&line.replace(r"\ud83d", "?")).unwrap()).collect()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Many conditions start a program, and to ask often would take the processor from what they wait for.
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        );
    }
}

pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(self, signal: Signal) -> Outcome {
        kill(self.pid(), signal).unwrap();
        self.wait()
    }

    pub fn signal_group(self, signal: Signal) -> Outcome {
        killpg(self.pid(), signal).unwrap();
        self.wait()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let started = Instant::now();
        while self.is_alive() {
            assert!(started.elapsed() < PATIENCE, "it hangs:\n{}", self.stderr());
            std::thread::sleep(Duration::from_millis(5));
        }
        let stdout = fs::read_to_string(&self.stdout).unwrap();
        Outcome { code: self.child.wait().unwrap().code(), stdout, stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn all(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert_has(&self.all(), text);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert_lacks(&self.all(), text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// How wide a column is makes no difference.
fn has(text: &str, part: &str) -> bool {
    static SPACES: std::sync::LazyLock<regex::Regex> =
        std::sync::LazyLock::new(|| regex::Regex::new("  +").unwrap());
    text.contains(part) || SPACES.replace_all(text, " ").contains(&*SPACES.replace_all(part, " "))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(has(text, part), "{part:?} is not in:\n{text:.6000}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!has(text, part), "{part:?} is in:\n{text:.6000}");
}

/// One prompt phase, `work`, proven by the project's tests. `more` follows its prompt.
pub fn one_phase(head: &str, more: &str) -> String {
    format!(
        "{head}\n[[phase]]\nname = 'work'\nprompt = 'Do the work.'\n{more}\n[[phase.check]]\nname = 'tests'\nrun = 'sh test.sh'\nfinal = true\n"
    )
}

/// A script in which every attempt of `work` takes `steps`.
pub fn work(steps: &str) -> String {
    format!("[[turn]]\nphase = 'work'\nsteps = [{steps}]\n")
}

/// The same for `ask` and for teammates.
pub fn task(steps: &str) -> String {
    work(steps).replacen("'work'", "'task'", 1)
}

/// A step that calls one of autopilot's tools.
pub fn call(tool: &str, input: &str) -> String {
    format!("{{ tool = 'mcp__autopilot__{tool}', input = {{ {input} }} }}")
}

/// The tools whose schemas a request holds.
pub fn tools_in(request: &Value) -> Vec<&str> {
    let names = request["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    let mut names = Vec::from_iter(names.filter(|&name| name != "DeferredToolPlaceholder"));
    names.sort_unstable();
    names
}

pub fn turn(phase: &str, attempt: u32, steps: &str) -> String {
    format!("[[turn]]\nphase = '{phase}'\nattempt = {attempt}\nsteps = [{steps}]\n")
}

/// Steps that make the project's tests fail, and pass again.
pub const BREAK: &str = "{ bash = 'echo \"echo broken\" >> leap.sh' }";
pub const MEND: &str = "{ bash = 'git checkout leap.sh' }";
/// A step that makes the file `busy` in the site's root and then hangs, unless `go` is there.
pub const HANG: &str = "{ bash = 'touch $SITE/busy; test -e $SITE/go || sleep 600' }";

/// A step that makes `busy`, and ends once `go` is there.
pub const WAIT: &str = "{ bash = 'touch $SITE/busy; until test -e $SITE/go; do sleep 0.05; done' }";

/// The shell command that mends the `calc` project's bug.
pub const FIX: &str = "edit 's/a - b/a + b/' calc.mjs";

/// A script in which the agent runs `line`, and says that all is well.
pub fn doing(line: &str) -> String {
    work(&format!("{{ bash = {} }}, {{ verdict = 'pass' }}", json!(line)))
}

pub fn fixture(path: &str) -> String {
    fs::read_to_string(repository().join("fixtures").join(path)).unwrap()
}

/// A shell command that goes on only once `count` of them are running, which shows that they run at once.
pub fn meet(count: usize) -> String {
    format!(
        "mkdir -p $SITE/met; touch $SITE/met/$$; until [ $(ls $SITE/met | wc -l) -ge {count} ]; do sleep 0.02; done"
    )
}

/// One phase, `work`, whose agent is a shell that runs `line`. It is proven by the project's tests.
pub fn shell_agent(head: &str, line: &str, more: &str) -> String {
    one_phase(&format!("{head}\nagent.backend = 'command'\nagent.command = {}", json!(line)), more)
}

/// A shell command that makes `busy` and waits, unless `go` is there.
pub const PAUSE: &str = "touch $SITE/busy; until test -e $SITE/go; do sleep 0.02; done";

/// Steps in which the agent runs each of `lines`.
pub fn bash_steps(lines: &[&str]) -> String {
    Vec::from_iter(lines.iter().map(|line| format!("{{ bash = {} }}", json!(line)))).join(", ")
}
