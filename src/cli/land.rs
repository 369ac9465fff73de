//! `land`.

use super::out::{self, GOOD, PLAIN, styled};
use super::run::{Audience, conclude, drive};
use super::summary::Place;
use super::{Exit, args, clean, here};
use crate::control::{self, Landing};
use crate::engine::Status;
use crate::error::RequestError;
use crate::{runner, store};

pub async fn land(args::Land { id, onto, json }: args::Land) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let id = store::find(&checkout, Some(id))?;
    let resume =
        async |request| drive(runner::resume(checkout.clone(), id.clone(), request), Audience::Person).await;
    match control::land(&checkout, &id, onto, resume).await? {
        Landing::Interrupted => Ok(Exit::Sigint),
        Landing::Unproven { branch, report } => {
            let exit = conclude(&report, &Place::of(&checkout, &report), json);
            out::error(&format!(
                "`{branch}` was not moved, because the merged work is not verified; when it is: autopilot land {id} --onto {branch}"
            ));
            Ok(if report.status == Status::Passed { Exit::Failed } else { exit })
        }
        Landing::Landed { branch, commit, cleaning } => {
            let report = store::report(&checkout, &id)?;
            if json {
                out::json(&report);
                return Ok(Exit::Success);
            }
            styled(GOOD.bold(), format!("run {id} has landed on {branch}"))
                .and(PLAIN, format!(" as {commit:.12}"))
                .to_stdout();
            report.proof.iter().for_each(|proof| out::result(&format!("  {}", proof.headline)));
            let causes = report.follow_ups.last().into_iter().flat_map(|round| &round.causes);
            causes.for_each(|cause| out::result(&format!("  {cause}")));
            clean::show_steps(&id, cleaning, false);
            Ok(Exit::Success)
        }
    }
}
