//! Turns the CLI's running totals into what each step cost.
//!
//! Readings in mid-turn are differences of totals, which `/clear` or a kill can upset. So each turn is
//! settled against the result's own figure for that turn.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::facts::{Spend, Tokens, Usage, Usd};

#[derive(Default)]
pub struct Meter {
    total: Usage,
    /// What has been reported since the last result.
    booked: Usage,
    /// Context sizes by model.
    windows: BTreeMap<String, u64>,
}

pub fn request() -> Value {
    json!({ "subtype": "get_usage", "skip_behaviors": true })
}

/// Whether an answer to [`request`] has the shape that is known here.
pub fn is_readable(reading: &Value) -> bool {
    let has_figures =
        |model: &Value| ["costUSD", "inputTokens", "outputTokens"].iter().all(|key| model[key].is_number());
    reading["session"]["model_usage"].as_object().is_some_and(|models| models.values().all(has_figures))
}

pub const UNREADABLE: &str = "this version of Claude Code reports its spend in a form that autopilot can't read, so the budget could not be enforced";

impl Meter {
    pub fn total(&self) -> &Usage {
        &self.total
    }

    /// Whether the readings since the last result have shown any tokens.
    pub fn has_moved(&self) -> bool {
        self.booked.total().tokens.total() > 0
    }

    pub fn window(&self, model: &str) -> Option<u64> {
        self.windows.get(model).copied()
    }

    pub fn start_from(&mut self, reading: &Value) {
        self.total = self.usage(&reading["session"]["model_usage"]).unwrap_or_default();
    }

    /// What has been spent since the last report.
    pub fn read(&mut self, reading: &Value) -> Usage {
        let Some(total) = self.usage(&reading["session"]["model_usage"]) else { return Usage::default() };
        let gain = total.since(&self.total);
        self.total = total;
        self.booked += &gain;
        gain
    }

    /// What the turn that `result` ends has spent beyond the readings.
    pub fn finish_turn(&mut self, result: &Value) -> Usage {
        let booked = std::mem::take(&mut self.booked);
        let unnamed = |cost: Option<Usd>| {
            let spend = Spend { cost_usd: cost, counted_usd: cost.unwrap_or_default(), ..Spend::default() };
            Usage([("unknown".to_owned(), spend)].into())
        };
        let in_dollars = || result["total_cost_usd"].as_f64().map(|dollars| unnamed(Some(dollars.into())));
        let Some(total) = self.usage(&result["modelUsage"]).or_else(in_dollars) else { return unnamed(None) };
        let gain = match self.usage(&result["model_usage_since_last_result"]) {
            Some(turn) => turn.since(&booked),
            None => total.since(&self.total),
        };
        self.total = total;
        gain
    }

    fn usage(&mut self, by_model: &Value) -> Option<Usage> {
        let mut usage = Usage::default();
        for (model, figures) in by_model.as_object()? {
            let number = |key: &str| figures[key].as_u64().unwrap_or_default();
            let tokens = Tokens {
                input: number("inputTokens"),
                output: number("outputTokens"),
                cache_read: number("cacheReadInputTokens"),
                cache_write: number("cacheCreationInputTokens"),
            };
            // For a model that it has no price for, the CLI gives a figure all the same.
            let dollars = figures["costUSD"].as_f64().map(Usd::from);
            let cost_usd = dollars.filter(|_| figures["costBasis"] != "unknown");
            usage
                .0
                .insert(model.clone(), Spend { cost_usd, counted_usd: dollars.unwrap_or_default(), tokens });
            self.windows.extend(figures["contextWindow"].as_u64().map(|window| (model.clone(), window)));
        }
        Some(usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(dollars: f64) -> Value {
        json!({ "m": { "costUSD": dollars } })
    }

    fn dollars(usage: &Usage) -> Option<f64> {
        usage.total().cost_usd.map(f64::from)
    }

    #[test]
    fn running_totals_become_the_cost_of_each_turn() {
        let mut meter = Meter::default();
        let turns =
            [0.10, 0.25, 0.45].map(|total| dollars(&meter.finish_turn(&json!({ "total_cost_usd": total }))));
        assert_eq!(turns, [Some(0.10), Some(0.15), Some(0.20)]);
    }

    #[test]
    fn a_total_that_was_reset_in_mid_turn_loses_nothing() {
        let mut meter = Meter::default();
        meter.start_from(&json!({ "session": { "model_usage": figures(5.0) } }));
        assert_eq!(dollars(&meter.read(&json!({ "session": { "model_usage": figures(5.25) } }))), Some(0.25));
        let result = json!({ "modelUsage": figures(0.5), "model_usage_since_last_result": figures(0.75) });
        assert_eq!(dollars(&meter.finish_turn(&result)), Some(0.5));
    }

    #[test]
    fn any_change_in_the_shape_of_a_reading_shows() {
        let whole =
            r#"{"session": {"model_usage": {"m": {"costUSD": 0.5, "inputTokens": 1, "outputTokens": 2}}}}"#;
        let is_read = |text: &str| is_readable(&serde_json::from_str(text).unwrap());
        assert!(is_read(whole));
        for (old, new) in [
            ("session", "s"),
            ("model_usage", "models"),
            ("costUSD", "cost"),
            ("0.5", "\"0.5\""),
            (whole, "null"),
        ] {
            assert!(!is_read(&whole.replace(old, new)), "{new}");
        }
    }

    #[test]
    fn a_result_without_figures_has_an_unknown_cost() {
        assert_eq!(dollars(&Meter::default().finish_turn(&json!({}))), None);
    }
}
