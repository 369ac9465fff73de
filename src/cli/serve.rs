//! `serve`.

use tokio::net::TcpListener;

use super::out::{self, DIM, styled};
use super::{Exit, args, here};
use crate::error::RequestError;
use crate::process::{Interrupts, SERVER_TOKEN};
use crate::server::{self, ServerState};
use crate::system::Doing;

pub async fn serve(args: args::Serve) -> Result<Exit, RequestError> {
    let given =
        std::env::var(SERVER_TOKEN).ok().map(|token| token.trim().to_owned()).filter(|it| !it.is_empty());
    if given.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(RequestError::Usage(format!(
            "{SERVER_TOKEN} has characters that are not allowed in an HTTP header"
        )));
    }
    let site = ServerState {
        checkout: here().await?,
        roots: args.roots.agent_root,
        token: given.clone().unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string()),
        is_token_fixed: given.is_some(),
        hosts: args.allow_host,
        idle_after: args.patience.idle_after,
    };
    let listener = TcpListener::bind(&args.listen).await.map_err(|error| {
        let advice = "choose another address and port: --listen 127.0.0.1:8080";
        RequestError::obstacle(format!("cannot listen on `{}`: {error}", args.listen), advice)
    })?;
    let mut interrupts = Interrupts::new().doing("listen for signals")?;
    let address = listener.local_addr().doing("listen on that address")?;
    // What follows `#` is sent to no server, and so gets into no log.
    let fragment = given.as_ref().map_or(format!("#token={}", site.token), |_| String::new());
    out::result(&format!("http://{address}/{fragment}"));
    let token = given
        .map_or("that address includes the token".to_owned(), |_| format!("the token is ${SERVER_TOKEN}"));
    styled(DIM, format!("{token}; Ctrl-C stops the server, and runs go on")).to_stderr();
    if !address.ip().is_loopback() {
        let risk = "other machines can reach this server, and the connection is not encrypted; whoever has the token \
             can run commands as you";
        out::notice(risk).to_stderr();
    }
    tokio::select! {
        ended = server::serve(listener, site) => ended.doing("serve requests")?,
        _ = interrupts.next() => {}
    }
    Ok(Exit::Success)
}
