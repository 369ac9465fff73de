//! Names and ids. They end up in paths and in git's arguments, so each is checked when it is read from a file.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident: $is_sound:expr, $rule:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(pub String);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                $is_sound(&text).then_some(Self(text)).ok_or($rule)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

id! {
    /// The name of a run.
    RunId: is_name, NAME_RULE
}
id! {
    /// The agent's own id for a conversation.
    SessionId: is_name, NAME_RULE
}
id! {
    /// The git tree id of the working directory, without the evidence.
    Tree: is_hexadecimal, "it must be a hash in hexadecimal"
}
id! {
    /// A git commit id.
    Commit: is_hexadecimal, "it must be a hash in hexadecimal"
}
id! {
    /// A blake3 hash, in hexadecimal.
    Digest: is_hexadecimal, "it must be a hash in hexadecimal"
}

/// The name under which [`verbatim`] wraps a value.
pub const VERBATIM: &str = "Verbatim";

/// For `#[serde(serialize_with)]` on a field that holds autopilot's own ids or words. It is written as any other field
/// is, and no secret is looked for in it.
pub fn verbatim<S: serde::Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_newtype_struct(VERBATIM, value)
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub const NAME_RULE: &str = "use up to 64 letters, digits, `-` and `_`, starting with a letter or a digit";

/// Whether `name` may name a run or a phase. Such names are safe in paths and in git refs.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
}

impl RunId {
    /// The name of its branch, unless its workflow chooses another.
    pub fn usual_branch(&self) -> String {
        format!("autopilot/{self}")
    }
}

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(bytes.as_ref()).to_string())
    }

    pub fn of_stream(source: impl std::io::Read) -> std::io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(source)?.finalize().to_string()))
    }
}
