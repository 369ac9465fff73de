//! Why something can't be done, and what to do about it.

/// A problem that is found before any token is spent.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub cause: String,
    pub advice: String,
}

impl Obstacle {
    pub fn new(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { cause: cause.into(), advice: advice.into() }
    }

    /// From an error whose first line is the cause.
    pub fn from_message(message: &str) -> Self {
        let (cause, advice) = message.split_once('\n').unwrap_or((message, ""));
        Self::new(cause, advice.trim())
    }
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}\n  {}", self.cause, self.advice)
    }
}
