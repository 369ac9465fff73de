//! What it means for the checks that a service is down.

use super::PlannedCheck;
use crate::checks::Checked;
use crate::environment::ServiceFailure;

/// A final check does not pass without its services, since it may have reached some other server in their place.
pub(super) fn account_for(failure: &ServiceFailure, planned: &PlannedCheck, checked: &mut Checked) {
    let Some(output) = &mut checked.output else { return };
    if checked.result.passed && !planned.check().is_final {
        return;
    }
    let printed = format!("[{}]\n{}", failure.summary, failure.tail);
    *output += &format!("\n{printed}\n");
    let result = &mut checked.result;
    if result.passed {
        result.fail_if_passed(&failure.summary);
    } else {
        result.summary += &format!("; {}", failure.summary);
    }
    result.tail = format!("{}\n{printed}", result.tail).trim().to_owned();
}
