//! Compiles `[commit]` and `[pull_request]`.

use toml::Spanned;

use super::Compiler;
use crate::workflow::{Delivery, Template, syntax};

impl Compiler<'_> {
    pub(super) fn delivery(&mut self, file: &syntax::File) -> Delivery {
        let branch = self.delivery_template(file.commit.branch.as_ref());
        // A task is one turn, which nobody expects to be pushed.
        let written = file.pull_request.as_ref().filter(|_| self.shared.source.task.is_none());
        let pull_request =
            written.map(|it| [&it.remote, &it.base].map(|text| self.delivery_template(text.as_ref())));
        let usual = self.sample.clone();
        self.sample = Delivery::with_message(usual.clone(), "subject", "body", Some(1));
        let message = self.delivery_template(file.commit.message.as_ref());
        self.sample = usual;
        Delivery { branch, message, pull_request }
    }

    fn delivery_template(&mut self, written: Option<&Spanned<String>>) -> Option<Template> {
        let (written, template) = written.map(|written| (written, self.template(written)))?;
        for name in ["goal", "phase"].into_iter().filter(|name| template.uses(name)) {
            self.fault(
                written.span(),
                format!("this template can't use `{name}`"),
                "use `run.id` or an input",
            );
        }
        Some(template)
    }
}
