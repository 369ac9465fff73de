//! The graph as text, Mermaid or DOT. An item is any text, so a label is escaped and is never a node's id.

use std::collections::BTreeMap;

use super::{PhaseReport, PhaseStatus};
use crate::facts::NodePath;
use crate::text;

/// A drawing of more is no use to anyone. Those that have not passed go first.
const ITEMS_DRAWN: usize = 40;

/// The phases of a workflow or, `with_states`, of a run.
#[derive(Clone, Copy)]
pub struct Drawing<'a> {
    pub phases: &'a [PhaseReport],
    pub with_states: bool,
}

/// What a phase is called beside the others of its workflow.
pub(super) fn own_name(path: &NodePath, item: Option<&String>) -> String {
    item.map_or_else(
        || path.0.rsplit('/').next().unwrap_or_default().to_owned(),
        |item| text::one_line(item, 60),
    )
}

/// The first `most` of its children in their order, with those that need a look before those that don't.
pub fn some_children(phase: &PhaseReport, most: usize) -> Vec<&PhaseReport> {
    let mut shown = Vec::from_iter(phase.children.iter().enumerate());
    shown.sort_by_key(|(_, child)| {
        matches!(child.status, PhaseStatus::Passed | PhaseStatus::Pending | PhaseStatus::Skipped)
    });
    shown.truncate(if phase.fans_out() { most } else { usize::MAX });
    shown.sort_by_key(|(place, _)| *place);
    shown.into_iter().map(|(_, child)| child).collect()
}

impl Drawing<'_> {
    /// What there is to say of the phase beside its name.
    pub(super) fn notes(self, phase: &PhaseReport) -> String {
        if !self.with_states {
            return phase.traits.join(", ");
        }
        match phase.attempts {
            _ if phase.fans_out() && !phase.children.is_empty() => {
                format!("{}: {}", phase.status, phase.tally())
            }
            0 | 1 => phase.status.to_string(),
            attempts => format!("{}, {attempts} tries", phase.status),
        }
    }

    /// Its children or, for items that are not known yet, the phases that each of them will run.
    fn inner(phase: &PhaseReport) -> Vec<PhaseReport> {
        if phase.children.is_empty() {
            PhaseReport::of(&phase.outline.phases)
        } else {
            some_children(phase, ITEMS_DRAWN).into_iter().cloned().collect()
        }
    }

    pub fn text(self) -> String {
        let mut rows = Vec::new();
        self.rows(0, &mut rows);
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let (names, edges) = (width(0), width(1));
        let line = |[name, edge, notes]: &[String; 3]| {
            format!("{name:names$}  {edge:edges$}  {notes}").trim_end().to_owned()
        };
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    fn rows(self, depth: usize, rows: &mut Vec<[String; 3]>) {
        for phase in self.phases {
            let needs: Vec<String> = phase.needs.iter().map(|need| own_name(need, None)).collect();
            let after = (!needs.is_empty()).then(|| format!("after {}", needs.join(", ")));
            let back = phase.on_fail.as_ref().map(|target| format!("back to {}", own_name(target, None)));
            let name = "  ".repeat(depth) + &own_name(&phase.name, phase.item.as_ref());
            rows.push([
                name,
                after.into_iter().chain(back).collect::<Vec<_>>().join("; "),
                self.notes(phase),
            ]);
            let inner = Self::inner(phase);
            Drawing { phases: &inner, ..self }.rows(depth + 1, rows);
            let more = phase.children.len().checked_sub(inner.len()).filter(|&more| more > 0);
            rows.extend(more.map(|more| {
                [format!("{}and {more} more", "  ".repeat(depth + 1)), String::new(), String::new()]
            }));
        }
    }

    pub fn mermaid(self) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        self.walk("n", &mut |part| {
            // Mermaid reads markup and Markdown in a label, and takes any character by its number.
            let safe = |c: char| {
                if c.is_alphanumeric() || " ,-./".contains(c) {
                    c.into()
                } else {
                    format!("#{};", u32::from(c))
                }
            };
            let label = |words: &[String]| {
                Vec::from_iter(words.iter().map(|it| it.chars().map(safe).collect::<String>()))
            };
            lines.push(match part {
                Part::Node(id, words, status) => {
                    let style = colour(status)
                        .map(|colour| format!("\n  style {id} stroke:{colour},stroke-width:2px"));
                    format!("  {id}[\"{}\"]{}", label(words).join("<br>"), style.unwrap_or_default())
                }
                Part::Open(id, words) => format!("  subgraph {id}[\"{}\"]", label(words).join(" · ")),
                Part::Close => "  end".to_owned(),
                Part::Edge { from, to, is_back: false } => format!("  {} --> {}", from.id, to.id),
                Part::Edge { from, to, is_back: true } => format!("  {} -. on_fail .-> {}", from.id, to.id),
            });
        });
        lines.join("\n")
    }

    pub fn dot(self) -> String {
        let mut lines =
            vec!["digraph {\n  rankdir=LR; compound=true; node [shape=box, style=rounded]".to_owned()];
        self.walk("n", &mut |part| {
            let safe = |text: &String| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            let label = |words: &[String]| Vec::from_iter(words.iter().map(safe)).join("\\n");
            lines.push(match part {
                Part::Node(id, words, status) => {
                    let style = colour(status).map(|colour| format!(", color=\"{colour}\", penwidth=2"));
                    format!("  {id} [label=\"{}\"{}]", label(words), style.unwrap_or_default())
                }
                // An edge can't end at a cluster, only at a node within it.
                Part::Open(id, words) => {
                    format!("  subgraph cluster_{id} {{\n  label=\"{}\"; style=rounded; {id} [shape=point, style=invis]", label(words))
                }
                Part::Close => "  }".to_owned(),
                Part::Edge { from, to, is_back } => {
                    let ends = [("ltail", from), ("lhead", to)].into_iter().filter(|(_, end)| end.has_inside);
                    let ends = ends.map(|(key, end)| format!("{key}=cluster_{}", end.id));
                    let back = is_back.then(|| "style=dashed, label=on_fail, constraint=false".to_owned());
                    let style = Some(Vec::from_iter(ends.chain(back)).join(", ")).filter(|style| !style.is_empty());
                    format!("  {} -> {}{}", from.id, to.id, style.map(|it| format!(" [{it}]")).unwrap_or_default())
                }
            });
        });
        lines.join("\n") + "\n}"
    }

    fn walk(self, prefix: &str, draw: &mut dyn FnMut(Part<'_>)) {
        let mut ends = BTreeMap::new();
        for (place, phase) in self.phases.iter().enumerate() {
            let (id, inner) = (format!("{prefix}_{place}"), Self::inner(phase));
            let mut words = vec![own_name(&phase.name, phase.item.as_ref()), self.notes(phase)];
            words.retain(|word| !word.is_empty());
            if inner.is_empty() {
                draw(Part::Node(&id, &words, phase.status));
            } else {
                draw(Part::Open(&id, &words));
                Drawing { phases: &inner, ..self }.walk(&id, draw);
                draw(Part::Close);
            }
            ends.insert(&phase.name, End { id, has_inside: !inner.is_empty() });
        }
        for phase in self.phases {
            let own = &ends[&phase.name];
            for from in phase.needs.iter().filter_map(|it| ends.get(it)) {
                draw(Part::Edge { from, to: own, is_back: false });
            }
            for to in phase.on_fail.iter().filter_map(|it| ends.get(it)) {
                draw(Part::Edge { from: own, to, is_back: true });
            }
        }
    }
}

struct End {
    id: String,
    has_inside: bool,
}

enum Part<'a> {
    Node(&'a str, &'a [String], PhaseStatus),
    Open(&'a str, &'a [String]),
    Close,
    Edge { from: &'a End, to: &'a End, is_back: bool },
}

fn colour(status: PhaseStatus) -> Option<&'static str> {
    match status {
        PhaseStatus::Passed => Some("#1a7f37"),
        PhaseStatus::Failed | PhaseStatus::Stalled => Some("#cf222e"),
        PhaseStatus::Running | PhaseStatus::Waiting | PhaseStatus::Interrupted => Some("#9a6700"),
        PhaseStatus::Pending | PhaseStatus::Skipped => None,
    }
}
