//! What can be learned for free about whether a session will work.
//!
//! The CLI goes on without a word where a plugin, an agent or a command is missing, so each is asked after.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Session, meter};
use crate::agent::Readiness;
use crate::confine::shell::CLAUDE_PREFIX;
use crate::facts::Obstacle;
use crate::text;

impl Session {
    /// `commands` are the slash commands that will be sent, each with the phase that sends it.
    pub async fn readiness(&mut self, commands: &[(String, String)], limit: Duration) -> Readiness {
        let mut readiness = Readiness { billing: billing(&self.greeting["account"]), ..Readiness::default() };
        let settings = self.ask_within("get_settings", limit).await;
        readiness.model = settings["applied"]["model"].as_str().map(str::to_owned);
        let loaded =
            Vec::from_iter(list(&self.greeting["commands"]).filter_map(|command| command["name"].as_str()));
        let is_missing =
            |skill: &&String| !loaded.iter().any(|name| name.rsplit(':').next() == skill.rsplit(':').next());
        let missing = self.options.settings.hinted_skills.iter().filter(is_missing);
        readiness.warnings.extend(
            missing.map(|skill| format!("the named agent needs the skill `{skill}`, which is not installed")),
        );
        if self.options.cap.is_some() {
            let reading = timeout(limit, self.ask(meter::request())).await.ok().and_then(Result::ok);
            let advice = "install a version of Claude Code that this autopilot knows, or upgrade autopilot";
            let is_readable = reading.is_some_and(|reading| meter::is_readable(&reading));
            readiness.obstacles.extend((!is_readable).then(|| Obstacle::new(meter::UNREADABLE, advice)));
        }
        self.check_account(&settings, &mut readiness);
        self.check_settings(&settings, &mut readiness);
        readiness.is_cost_estimated =
            self.options.scripted_model.is_none() && self.has_other_provider(&settings);
        if !self.options.settings.plugins.is_empty() {
            let loaded = self.ask_within("reload_plugins", limit).await;
            readiness.obstacles.extend(self.missing_plugins(&loaded));
        }
        readiness.obstacles.extend(self.missing_names(commands));
        readiness.obstacles.extend(self.missing_servers(limit).await);
        readiness
    }

    /// Waits until each declared MCP server has connected or failed.
    async fn missing_servers(&mut self, limit: Duration) -> Vec<Obstacle> {
        let mut waiting: Vec<String> = self.options.settings.mcp_servers.keys().cloned().collect();
        let (mut failed, started) = (Vec::new(), Instant::now());
        while !waiting.is_empty() && started.elapsed() < limit {
            let answer = self.ask_within("mcp_status", limit).await;
            for server in list(&answer["mcpServers"]).filter(|server| server["status"] != "pending") {
                let ended = waiting.extract_if(.., |name| server["name"] == **name).collect::<Vec<_>>();
                let why = server["error"].as_str().or(server["status"].as_str()).unwrap_or_default();
                failed.extend(
                    ended
                        .into_iter()
                        .filter(|_| server["status"] != "connected")
                        .map(|name| (name, why.to_owned())),
                );
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        failed.extend(waiting.into_iter().map(|name| (name, "the server did not answer".to_owned())));
        let obstacle = |(name, why)| {
            Obstacle::new(
                format!("MCP server `{name}` did not start: {why}"),
                "run the server's command by hand to see why",
            )
        };
        failed.into_iter().map(obstacle).collect()
    }

    async fn ask_within(&mut self, subtype: &str, limit: Duration) -> Value {
        timeout(limit, self.ask(json!({ "subtype": subtype })))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    fn check_account(&self, settings: &Value, readiness: &mut Readiness) {
        if let Some(address) = &self.options.scripted_model {
            readiness.billing = Some("nobody (a scripted model)".to_owned());
            if settings["effective"]["env"]["ANTHROPIC_BASE_URL"] != **address
                || self.greeting["account"]["apiProvider"] != "firstParty"
            {
                let cause = "managed settings would send this rehearsal to a real model";
                readiness
                    .obstacles
                    .push(Obstacle::new(cause, "rehearse on a machine that has no managed settings"));
            }
        } else if readiness.billing.is_none() {
            let advice =
                "log in with `claude auth login`, or set ANTHROPIC_API_KEY; `autopilot demo` needs neither";
            readiness.obstacles.push(Obstacle::new("Claude Code has no credentials", advice));
        }
    }

    fn has_other_provider(&self, settings: &Value) -> bool {
        const ADDRESS: &str = "ANTHROPIC_BASE_URL";
        let in_settings = settings["effective"]["env"][ADDRESS].as_str().map(str::to_owned);
        let address =
            in_settings.or(self.options.settings.env.get(ADDRESS).cloned()).or(std::env::var(ADDRESS).ok());
        address.is_some_and(|it| !pattern!(r"^(?:https://api\.anthropic\.com/?)?$").is_match(it.trim()))
            || self.greeting["account"]["apiProvider"]
                .as_str()
                .is_some_and(|provider| provider != "firstParty")
    }

    fn check_settings(&self, settings: &Value, readiness: &mut Readiness) {
        for source in
            list(&settings["sources"]).filter(|source| source["settings"]["disableAllHooks"] == true)
        {
            let file = match source["source"].as_str().unwrap_or_default() {
                "userSettings" => "the user's settings (~/.claude/settings.json)",
                "projectSettings" => "the project's settings (.claude/settings.json)",
                "localSettings" => "the local settings (.claude/settings.local.json)",
                _ => "the managed settings",
            };
            readiness.obstacles.push(Obstacle::new(
                format!(
                    "`disableAllHooks` is set in {file}, so the hooks that guard this project would not run"
                ),
                "remove that setting, or leave that file out of `setting_sources`",
            ));
        }
        let sets_prefix = |source: &Value| {
            source["source"] != "flagSettings" && source["settings"]["env"][CLAUDE_PREFIX].is_string()
        };
        if self.options.shell_helper().is_some_and(|it| it.confinement.is_some())
            && list(&settings["sources"]).any(sets_prefix)
        {
            readiness.obstacles.push(Obstacle::new(
                format!(
                    "Claude Code's settings set {CLAUDE_PREFIX}, which autopilot needs to confine commands"
                ),
                "set that variable in the environment or under `agent.env` instead; autopilot then runs your \
             prefix inside its own",
            ));
        }
        for error in list(&settings["errors"]) {
            let [file, key, message] =
                ["file", "path", "message"].map(|key| error[key].as_str().unwrap_or_default());
            readiness.warnings.push(format!(
                "Claude Code reports an error in {file}, and may ignore the file: {}",
                format!("{key} {message}").trim()
            ));
        }
        let variables = settings["effective"]["env"].as_object().into_iter().flatten();
        readiness.variables =
            variables.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect();
        if self.options.sandbox && self.greeting["sandbox_enabled"] != true {
            let advice = "install bubblewrap and socat, or remove `sandbox = true`";
            readiness
                .obstacles
                .push(Obstacle::new("Claude Code's sandbox is not available on this machine", advice));
        }
    }

    fn missing_plugins(&self, loaded: &Value) -> Vec<Obstacle> {
        let real = |path: &str| self.options.dir.join(path).canonicalize().ok();
        let loaded: Vec<PathBuf> =
            list(&loaded["plugins"]).filter_map(|plugin| real(plugin["path"].as_str()?)).collect();
        let obstacle = |plugin: &String| match real(plugin) {
            None => Some(Obstacle::new(
                format!("plugin `{plugin}` does not exist"),
                "its path is relative to the project",
            )),
            Some(path) if loaded.contains(&path) => None,
            Some(_) => Some(Obstacle::new(
                format!("plugin `{plugin}` did not load"),
                format!("see why: claude plugin validate {plugin}"),
            )),
        };
        self.options.settings.plugins.iter().filter_map(obstacle).collect()
    }

    fn missing_names(&self, commands: &[(String, String)]) -> Vec<Obstacle> {
        let names = |kind: &str| -> Vec<&str> {
            let all =
                list(&self.greeting[kind]).flat_map(|entry| list(&entry["aliases"]).chain([&entry["name"]]));
            all.filter_map(Value::as_str).collect()
        };
        let (known, agents) = (names("commands"), names("agents"));
        let mut obstacles = Vec::new();
        for (phase, command) in commands.iter().filter(|(_, command)| !known.contains(&command.as_str())) {
            let qualified = known.iter().copied().find(|name| name.ends_with(&format!(":{command}")));
            let advice = qualified.or_else(|| text::nearest(command, known.iter().copied())).map_or_else(
                || {
                    "add the plugin that has the command to `plugins`, or its source to `setting_sources`"
                        .to_owned()
                },
                |near| format!("did you mean `/{near}`?"),
            );
            obstacles.push(Obstacle::new(
                format!("phase `{phase}` uses `/{command}`, which Claude Code has not loaded"),
                advice,
            ));
        }
        for skill in
            self.options.settings.skills.iter().flatten().filter(|name| !known.contains(&name.as_str()))
        {
            let advice = text::nearest(skill, known.iter().copied())
                .map_or("install it, or add its plugin to `plugins`".to_owned(), |near| {
                    format!("did you mean `{near}`?")
                });
            obstacles.push(Obstacle::new(format!("Claude Code has not loaded a skill `{skill}`"), advice));
        }
        // One definition that it does not like makes it drop them all.
        let refused =
            self.options.subagents.iter().map(|it| &it.name).filter(|name| !agents.contains(&name.as_str()));
        if let refused @ [_, ..] = Vec::from_iter(refused).as_slice() {
            let cause = format!("Claude Code has not loaded these subagents: {}", text::some_of(refused, 10));
            obstacles.push(Obstacle::new(
                cause,
                "look at `autopilot agents show NAME`, or narrow `agent.subagents`",
            ));
        }
        obstacles
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// In the order in which the CLI prefers them: a key wins over a login.
fn billing(account: &Value) -> Option<String> {
    let named = |key: &str| account[key].as_str().filter(|&value| !["none", "firstParty"].contains(&value));
    let key = named("apiKeySource").map(|source| format!("the API key from {source}"));
    let subscription = named("subscriptionType").map(|plan| format!("the {plan} subscription"));
    let token = named("tokenSource").map(|source| format!("the token from {source}"));
    named("apiProvider").map(|provider| format!("the {provider} account")).or(key).or(subscription).or(token)
}
