//! `memory`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Reply;
use crate::database::Memory;
use crate::facts::RunId;
use crate::secrets::Secrets;

pub const DESCRIPTION: &str = "Remember notes across runs in this repository: store, recall or forget them. Recall by \
                               `key`, by `query`, or with neither for the latest.";

const MAX_KEY_BYTES: usize = 200;
const MAX_NOTE_BYTES: usize = 8 << 10;
const RESULTS: u32 = 8;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    action: Action,
    /// A short name. Storing under it again replaces the note.
    key: Option<String>,
    content: Option<String>,
    query: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Store,
    Recall,
    Forget,
}

pub fn call(memory: &Memory, run: &RunId, secrets: &Secrets, arguments: Arguments) -> Reply {
    let clean =
        |text: Option<String>| Some(secrets.redact(text?.trim()).into_owned()).filter(|it| !it.is_empty());
    let (key, content) = (clean(arguments.key), clean(arguments.content));
    let recalled = match (arguments.action, key, content) {
        (Action::Store, Some(key), Some(content))
            if key.len() <= MAX_KEY_BYTES && content.len() <= MAX_NOTE_BYTES =>
        {
            return memory
                .store(&key, &content, &run.0)
                .map(|()| "stored".to_owned())
                .map_err(|it| it.to_string());
        }
        (Action::Store, ..) => {
            let kibibytes = MAX_NOTE_BYTES >> 10;
            return Err(format!(
                "give a `key` of up to {MAX_KEY_BYTES} bytes, and a `content` of up to {kibibytes} KiB"
            ));
        }
        (Action::Forget, key, _) => {
            let was_there = memory.forget(&key.unwrap_or_default()).map_err(|error| error.to_string())?;
            return was_there.then(|| "forgotten".to_owned()).ok_or("no note has that `key`".to_owned());
        }
        (Action::Recall, Some(key), _) if arguments.query.is_none() => memory.by_key(&key),
        (Action::Recall, key, _) => {
            memory.search(&[key, arguments.query].map(Option::unwrap_or_default).join(" "), RESULTS)
        }
    };
    let notes = recalled.map_err(|error| error.to_string())?.into_iter().map(|note| {
        format!(
            "{} (from run {}, {})\n{}",
            note.key,
            note.run_id,
            note.stored_on,
            secrets.redact(&note.content)
        )
    });
    let notes = Vec::from_iter(notes).join("\n\n---\n");
    Ok(if notes.is_empty() { "No note fits.".to_owned() } else { notes })
}
