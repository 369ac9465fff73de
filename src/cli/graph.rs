//! `graph`.

use std::path::Path;

use super::args::{self, GraphFormat};
use super::{Exit, authoring, here, out};
use crate::engine::Outline;
use crate::error::RequestError;
use crate::evidence::{self, Drawing, PhaseReport};
use crate::facts::RunId;
use crate::{store, workflow};

pub async fn graph(args::Graph { subject, run, format }: args::Graph) -> Result<Exit, RequestError> {
    let is_workflow = |name: &&String| workflow::built_in(name).is_some() || Path::new(name).is_file();
    let named_run = match (subject.as_ref().filter(|name| !is_workflow(name)), here().await) {
        (Some(name), Ok(checkout)) => store::find(&checkout, Some(RunId(name.clone()))).ok().map(Some),
        _ => None,
    };
    let run = run.or(named_run);
    let phases = match run.clone() {
        Some(id) => {
            let checkout = here().await?;
            store::report(&checkout, &store::find(&checkout, id)?)?.phases
        }
        None => PhaseReport::of(&Outline::of(&crate::runner::load(
            subject.as_deref(),
            &authoring::project().await?,
            None,
        )?)),
    };
    let drawing = Drawing { phases: &phases, with_states: run.is_some() };
    out::result(&match format {
        GraphFormat::Text => drawing.text(),
        GraphFormat::Mermaid => drawing.mermaid(),
        GraphFormat::Dot => drawing.dot(),
        GraphFormat::Svg => evidence::svg(drawing),
    });
    Ok(Exit::Success)
}
