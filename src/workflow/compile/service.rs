//! Checks the `[[service]]` tables, and takes in those of inner workflows.

use toml::Spanned;

use super::Compiler;
use crate::workflow::{Phase, Service, syntax};

impl Compiler<'_> {
    pub(super) fn services(&mut self, written: &[Spanned<syntax::Service>]) -> Vec<Service> {
        let mut services: Vec<Service> = Vec::new();
        for table in written {
            let syntax::Service { name, run, ready, timeout } = table.get_ref();
            let (Some(name), Some(run)) = (name, run) else {
                let hint = r#"write, for example, name = "web" and run = "npm run dev -- --port $PORT""#;
                self.missing(table.span(), "a service needs both `name` and `run`", hint);
                continue;
            };
            let service = Service {
                name: name.get_ref().clone(),
                run: self.command(run),
                ready: ready.as_ref().map(|command| self.command(command)),
                timeout: timeout.map(|period| humantime::format_duration(period.0).to_string()),
            };
            if !pattern!(r"^[A-Za-z][A-Za-z0-9_-]*$").is_match(&service.name) {
                let hint = "start with a letter, and go on with letters, digits, `_` or `-`";
                self.fault(name.span(), format!("`{name}` is not a valid name for a service"), hint);
            } else if services.iter().any(|other| other.port_variable() == service.port_variable()) {
                self.fault(name.span(), format!("there are two services named `{name}`"), "rename one");
            }
            services.push(service);
        }
        services
    }
}

/// An inner workflow's services run for the whole run. Of two with one name, the outer is taken.
pub(super) fn add_inner(services: &mut Vec<Service>, phases: &[Phase]) {
    for inner in phases.iter().filter_map(Phase::call).flat_map(|call| &call.workflow.services) {
        if services.iter().all(|outer| outer.port_variable() != inner.port_variable()) {
            services.push(inner.clone());
        }
    }
}
