//! How an agent would be started, as that may be shown.

use std::ffi::OsStr;

use super::{Opening, Options, acp, claude, codex, command};
use crate::backend::Backend;
use crate::process::Launch;
use crate::secrets::mentions_a_secret;
use crate::text::MASK;

/// The launch as it may be shown: without what is named like a secret or is a URL with a login, and with the
/// names of the inherited credentials that the agent will see.
pub fn shown(options: &Options, opening: &Opening, inherits: impl Fn(&str) -> bool) -> Launch {
    let mut options = options.clone();
    let agent = &mut options.settings;
    for server in agent.mcp_servers.values_mut() {
        let first = server.args.iter().position(|word| word.starts_with('-') && mentions_a_secret(word));
        for word in server.args.iter_mut().skip(first.unwrap_or(usize::MAX)) {
            MASK.clone_into(word);
        }
        server.url =
            server.url.as_ref().map(|url| if url.contains(['@', '?']) { MASK } else { url }.to_owned());
    }
    let of_servers =
        agent.mcp_servers.values_mut().flat_map(|server| server.env.iter_mut().chain(&mut server.headers));
    for (name, value) in agent.env.iter_mut().chain(of_servers) {
        if mentions_a_secret(name) || (value.contains("://") && value.contains('@')) {
            MASK.clone_into(value);
        }
    }
    let (mut launch, credentials): (Launch, &[&str]) = match options.settings.driver.backend {
        Backend::Claude => (
            claude::launch(&options, opening),
            &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        ),
        Backend::Codex => {
            (codex::launch(&options, &["BRIDGE".to_owned()]), &["CODEX_API_KEY", "OPENAI_API_KEY"])
        }
        Backend::Acp => (acp::launch(&options), &[]),
        Backend::Command => (command::launch(&options), &[]),
    };
    // It may hold the user's own, with a provider's key in it.
    for (_, it) in launch.env.iter_mut().filter(|(name, _)| name.ends_with("_CONFIG_CONTENT")) {
        *it = Some(MASK.into());
    }
    // The rules of confinement are long, and are not for a user to set.
    launch.env.retain(|name, _| !name.starts_with("AP_"));
    launch.env.retain(|name, value| value.is_some() || inherits(name));
    for &name in credentials.iter().filter(|name| inherits(name)) {
        launch.env.entry(name.to_owned()).or_insert_with(|| Some(OsStr::new(MASK).into()));
    }
    launch
}
