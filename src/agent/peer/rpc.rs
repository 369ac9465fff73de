//! The frames of JSON-RPC, and reading an agent's JSON into types.
//!
//! Agents add and change fields from one version to the next. So unknown fields are ignored, and a field that is missing,
//! or has another type than it once had, takes its default.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::text;

/// A request, a notification, or the answer to a request.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Null in a notification.
    pub id: Value,
    /// `None` in an answer.
    #[serde(deserialize_with = "or_default")]
    pub method: Option<String>,
    pub params: Value,
    pub result: Value,
    #[serde(deserialize_with = "any_error")]
    pub error: Option<RpcError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RpcError {
    #[serde(deserialize_with = "or_default")]
    pub code: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    pub message: String,
    pub data: Value,
}

impl Frame {
    pub fn is_request(&self) -> bool {
        self.method.is_some() && !self.id.is_null()
    }

    pub fn answers(&self, request: u64) -> bool {
        self.method.is_none() && self.id == request
    }
}

impl RpcError {
    pub fn words(&self) -> String {
        text::one_line(&self.message, 1000)
    }
}

/// Reads `json`, or gives the default if it has another shape.
pub fn read<T: DeserializeOwned + Default>(json: &Value) -> T {
    T::deserialize(json).unwrap_or_default()
}

/// For `deserialize_with`, so that one field that is null, or of another type, does not spoil the others.
pub fn or_default<'de, T: DeserializeOwned + Default, D: Deserializer<'de>>(json: D) -> Result<T, D::Error> {
    Ok(read(&Value::deserialize(json)?))
}

/// The same for a list, of which only the items that can't be read are left out.
pub fn readable_items<'de, T: DeserializeOwned, D: Deserializer<'de>>(json: D) -> Result<Vec<T>, D::Error> {
    let items: Vec<Value> = or_default(json)?;
    Ok(items.iter().filter_map(|item| T::deserialize(item).ok()).collect())
}

/// An error that is not the object that JSON-RPC asks for is an error all the same.
fn any_error<'de, D: Deserializer<'de>>(json: D) -> Result<Option<RpcError>, D::Error> {
    Ok(match Value::deserialize(json)? {
        Value::Null => None,
        error @ Value::Object(_) => Some(read(&error)),
        Value::String(message) => Some(RpcError { message, ..RpcError::default() }),
        other => Some(RpcError { message: other.to_string(), ..RpcError::default() }),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_of_any_shape_answers_its_request() {
        for error in
            [json!("no licence"), json!({ "code": "x", "message": "no licence" }), json!(["no licence"])]
        {
            let frame: Frame = read(&json!({ "id": 3, "error": error }));
            assert!(frame.answers(3) && frame.error.unwrap().words().contains("no licence"));
        }
        assert!(read::<Frame>(&json!({ "id": 3, "error": null })).error.is_none());
    }
}
