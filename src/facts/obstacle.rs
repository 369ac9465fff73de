//! Why something can't be done, and what to do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A problem that is found before any token is spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    pub cause: String,
    pub advice: String,
    /// The part of the request that is at fault, if one is, such as `goal` or `inputs.test`.
    pub field: Option<String>,
}

impl Obstacle {
    pub fn new(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { cause: cause.into(), advice: advice.into(), field: None }
    }

    /// From an error whose first line is the cause.
    pub fn from_message(message: &str) -> Self {
        let (cause, advice) = message.split_once('\n').unwrap_or((message, ""));
        Self::new(cause, advice.trim())
    }

    pub fn about(self, field: &str) -> Self {
        Self { field: Some(field.to_owned()), ..self }
    }

    pub fn about_input(self, name: &str) -> Self {
        self.about(&format!("inputs.{name}"))
    }

    pub fn all_in_words(obstacles: &[Self]) -> String {
        Vec::from_iter(obstacles.iter().map(Self::to_string)).join("\n")
    }
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.advice.as_str() {
            "" => write!(out, "{}", self.cause),
            advice => write!(out, "{}\n  {advice}", self.cause),
        }
    }
}
