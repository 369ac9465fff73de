//! A length of time as people write it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// A length of time, such as "90s", "10m" or "1h 30m".
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Period(pub Duration);

impl TryFrom<toml::Value> for Period {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        // A capital `M` is months to humantime, which no user of this tool means.
        match humantime::parse_duration(&value.as_str().unwrap_or_default().to_lowercase()) {
            Ok(span) if span.is_zero() || span > LONGEST => {
                Err("expected more than zero and at most 30 days".into())
            }
            Ok(span) => Ok(Self(span)),
            Err(_) => Err(r#"expected a length of time, such as "90s", "10m" or "4h""#.into()),
        }
    }
}
