//! Where the phases and their edges go in a drawing: each phase one column right of all that it needs.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{STYLESHEET, render};
use crate::evidence::Drawing;

const TEMPLATE: &str = include_str!("graph.svg");
const HEIGHT: usize = 44;
const GAP: usize = 28;
/// Room above the boxes, for the edges that go back.
const TOP: usize = 30;
const LETTER: usize = 8;

/// As a file of its own.
pub fn svg(drawing: Drawing<'_>) -> String {
    render(TEMPLATE, json!({ "graph": layout(drawing), "stylesheet": STYLESHEET }))
}

pub fn in_page(drawing: Drawing<'_>) -> String {
    render(TEMPLATE, json!({ "graph": layout(drawing) }))
}

fn layout(drawing: Drawing<'_>) -> Value {
    let phases = drawing.phases;
    // The notes are in smaller letters.
    let letters = phases.iter().map(|phase| phase.name.0.len().max(drawing.notes(phase).len() * 3 / 4));
    let width = letters.max().unwrap_or(0).max(10) * LETTER + 30;
    let (mut columns, mut filled) = (BTreeMap::new(), BTreeMap::<usize, usize>::new());
    let mut places = BTreeMap::new();
    for phase in phases {
        let column =
            phase.needs.iter().filter_map(|need| columns.get(need)).max().map_or(0, |column| column + 1);
        let row = filled.entry(column).or_default();
        places.insert(&phase.name, (1 + column * (width + GAP), TOP + *row * (HEIGHT + GAP / 2)));
        columns.insert(&phase.name, column);
        *row += 1;
    }
    let (mut nodes, mut edges) = (Vec::new(), Vec::new());
    for phase in phases {
        let (x, y) = places[&phase.name];
        nodes.push(
            json!({ "x": x, "y": y, "name": phase.name, "status": phase.status, "notes": drawing.notes(phase) }),
        );
        for (from_x, from_y) in phase.needs.iter().filter_map(|need| places.get(need)) {
            let (start, from, to) = (from_x + width, from_y + HEIGHT / 2, y + HEIGHT / 2);
            let bend = x - GAP / 2;
            edges.push(json!({ "back": false, "path": format!("M{start} {from} C{bend} {from} {bend} {to} {} {to}", x - 2) }));
        }
        if let Some((to_x, to_y)) = phase.on_fail.as_ref().and_then(|target| places.get(target)) {
            let (from, to) = (x + width / 2, to_x + width / 2);
            edges.push(
                json!({ "back": true, "path": format!("M{from} {y} C{from} 0 {to} 0 {to} {}", to_y - 2) }),
            );
        }
    }
    let (right, bottom) = places
        .values()
        .fold((0, 0), |(right, bottom), &(x, y)| (right.max(x + width), bottom.max(y + HEIGHT)));
    json!({ "nodes": nodes, "edges": edges, "box_width": width, "box_height": HEIGHT, "width": right + 1, "height": bottom + 1 })
}
