//! What each phase's agent has saved in its directory: notes such as the spec, and screenshots.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::attachments::Attachments;
use super::markdown;
use crate::evidence::PhaseReport;
use crate::facts::Digest;

/// The level of a note's own headings, under those of the section and of the phase.
const HEADING_LEVEL: usize = 4;

/// `links` is what a link within the page starts with.
pub fn of(phase: &PhaseReport, links: &str, attachments: &mut Attachments) -> Value {
    let id_of = |name: &str| format!("file-{:.12}", Digest::of(format!("{} {name}", phase.name)));
    let locate = |address: &str| {
        let address = percent_encoding::percent_decode_str(address).decode_utf8_lossy();
        let name = phase.files.keys().rfind(|name| Path::new(&*address).ends_with(name))?;
        Some(format!("#{links}{}", id_of(name)))
    };
    let (mut texts, mut pictures, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for (name, digest) in &phase.files {
        let extension = Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut file = json!({ "name": name, "id": id_of(name), "digest": digest });
        match (attachments.bytes(digest), picture_type(&extension)) {
            (Some(ref bytes), Some(kind)) => {
                file["address"] = format!("data:image/{kind};base64,{}", STANDARD.encode(bytes)).into();
                pictures.push(file);
            }
            (Some(ref bytes), None) if let (text, _, false) = encoding_rs::UTF_8.decode(bytes) => {
                match extension.as_str() {
                    "md" | "markdown" => file["html"] = markdown::html(&text, HEADING_LEVEL, locate).into(),
                    _ => file["text"] = text.into(),
                }
                texts.push(file);
            }
            _ => others.push(name),
        }
    }
    let is_in_item = phase.name.first_item().is_some();
    json!({ "phase": phase.name, "is_in_item": is_in_item, "texts": texts, "pictures": pictures, "others": others })
}

/// A browser runs no script of an SVG that it shows as a picture, and fetches nothing for it.
fn picture_type(extension: &str) -> Option<&str> {
    match extension {
        "png" | "gif" | "webp" | "jpeg" => Some(extension),
        "jpg" => Some("jpeg"),
        "svg" => Some("svg+xml"),
        _ => None,
    }
}
