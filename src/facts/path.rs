//! Where a phase stands in its run: `migrate[a]/qa` is phase `qa` of the workflow that item `a` of `migrate` runs.
//!
//! An item is any text, and a path ends up in directories and in git's refs. So the two are spelled differently.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Digest;
use crate::text;

/// A longer item is cut short in its path, and told from others by a hash.
const MAX_KEY_CHARACTERS: usize = 100;

/// The path of a phase within its run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct NodePath(pub String);

impl TryFrom<String> for NodePath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let form = pattern!(r"^(?:[A-Za-z0-9][A-Za-z0-9_-]*(?:\[[^\[\]]+\])?/)+$");
        form.is_match(&format!("{text}/")).then_some(Self(text)).ok_or("it must be the path of a phase")
    }
}

impl fmt::Display for NodePath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

impl NodePath {
    pub fn child(&self, name: &str) -> Self {
        Self(format!("{self}/{name}"))
    }

    pub fn item(&self, value: &str) -> Self {
        let mut key = String::new();
        for c in value.chars().take(MAX_KEY_CHARACTERS) {
            if matches!(c, '%' | '[' | ']') || c.is_control() || text::is_unprintable(c) {
                key.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
            } else {
                key.push(c);
            }
        }
        if value.chars().nth(MAX_KEY_CHARACTERS).is_some() {
            key += &format!("…{:.12}", Digest::of(value));
        }
        Self(format!("{self}[{key}]"))
    }

    /// Each phase's name on the way, with the key of its item if it is one.
    fn steps(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        pattern!(r"([^/\[]+)(?:\[([^\]]*)\])?")
            .captures_iter(&self.0)
            .filter_map(|step| Some((step.get(1)?.as_str(), step.get(2).map(|key| key.as_str()))))
    }

    /// The path that all items have in common.
    pub fn without_items(&self) -> String {
        self.steps().map(|(name, _)| name).collect::<Vec<_>>().join("/")
    }

    /// The innermost item on the way, as the path spells it.
    pub fn last_item(&self) -> Option<&str> {
        self.steps().filter_map(|(_, key)| key).last()
    }

    /// The path of the outermost item that this one is, or lies in.
    pub fn first_item(&self) -> Option<Self> {
        self.0.find(']').map(|end| Self(self.0[..=end].to_owned()))
    }

    pub fn is_top_level(&self) -> bool {
        !self.0.contains(['/', '['])
    }

    /// A relative path that is safe as a directory and as a ref, and that no other phase has in any letter case.
    pub fn dir(&self) -> String {
        let step = |(name, key): (&str, Option<&str>)| match key {
            None => name.to_owned(),
            Some(key) if pattern!(r"^[a-z0-9][a-z0-9_-]{0,39}$").is_match(key) => {
                format!("{name}/items/{key}")
            }
            Some(key) => format!("{name}/items/{}.{:.12}", slug(key), Digest::of(key)),
        };
        self.steps().map(step).collect::<Vec<_>>().join("/phases/")
    }

    /// A few words of it, for a file's name.
    pub fn slug(&self) -> String {
        slug(&self.0)
    }
}

fn slug(text: &str) -> String {
    let words: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "item".to_owned() } else { format!("{:.40}", words.join("-")) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn any_item_has_a_sound_path_and_a_directory_of_its_own() {
        let long = "x".repeat(200);
        let items =
            ["a", "A", "a.b", "a-b", "a/b", "../..", "x.lock", "[id]", "%5Bid%5D", "a\nb", "é", "a]/qa[b"];
        let items: Vec<String> =
            items.map(String::from).into_iter().chain([long.clone(), long + "y"]).collect();
        let mut dirs = BTreeSet::new();
        for item in &items {
            let path = NodePath("m".into()).item(item).child("qa");
            assert_eq!(NodePath::try_from(path.0.clone()).as_ref(), Ok(&path));
            assert_eq!(path.without_items(), "m/qa");
            assert!(
                pattern!(r"^m/items/[A-Za-z0-9-]+(\.[0-9a-f]{12})?/phases/qa$").is_match(&path.dir()),
                "{item}"
            );
            assert!(dirs.insert(path.dir().to_lowercase()), "{item}");
        }
    }

    #[test]
    fn what_is_no_path_is_refused() {
        for text in ["", "../a", "a/", "a//b", "a[]", "a[b", "a[b]c", "/a"] {
            assert!(NodePath::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
