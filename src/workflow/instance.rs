//! A phase in its place in a run. One phase has many instances if it fans out, or if its workflow is run by others.

use std::fmt;
use std::sync::Arc;

use super::{Call, Check, Phase, PhaseId, Values, Workflow};
use crate::facts::NodePath;

#[derive(Clone)]
pub struct Instance {
    pub path: NodePath,
    pub workflow: Arc<Workflow>,
    pub id: PhaseId,
    /// Its own item, if it is one of its phase's.
    pub item: Option<String>,
    /// The phase that runs its workflow.
    caller: Option<Arc<Instance>>,
}

/// What an instance does, which for a phase that fans out is not what its items do.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Step,
    FanOut(&'a super::ForEach),
    Call(&'a Call),
}

impl fmt::Debug for Instance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(out)
    }
}

impl Workflow {
    pub fn instances(self: &Arc<Self>) -> Vec<Instance> {
        instances(self, None)
    }

    /// Its phases and those of the workflows that it runs. With `sample`, one such item stands for each fan-out.
    pub fn all_instances(self: &Arc<Self>, sample: Option<&str>) -> Vec<Instance> {
        let (mut all, mut ahead) = (Vec::new(), self.instances());
        ahead.reverse();
        while let Some(instance) = ahead.pop() {
            match instance.role() {
                Role::FanOut(_) => ahead.extend(sample.map(|item| instance.for_item(item))),
                Role::Step | Role::Call(_) => ahead.extend(instance.phases().into_iter().rev()),
            }
            all.push(instance);
        }
        all
    }
}

fn instances(workflow: &Arc<Workflow>, caller: Option<&Instance>) -> Vec<Instance> {
    let caller = caller.cloned().map(Arc::new);
    let instance = |(id, phase): (PhaseId, &Phase)| Instance {
        path: caller.as_ref().map_or_else(|| NodePath(phase.name.clone()), |it| it.path.child(&phase.name)),
        workflow: Arc::clone(workflow),
        id,
        item: None,
        caller: caller.clone(),
    };
    workflow.phases.iter().enumerate().map(instance).collect()
}

impl Instance {
    pub fn phase(&self) -> &Phase {
        &self.workflow.phases[self.id]
    }

    pub fn role(&self) -> Role<'_> {
        match (&self.phase().for_each, self.phase().call()) {
            (Some(for_each), _) if self.item.is_none() => Role::FanOut(for_each),
            (_, Some(call)) => Role::Call(call),
            (_, None) => Role::Step,
        }
    }

    pub fn fans_out(&self) -> bool {
        matches!(self.role(), Role::FanOut(_))
    }

    /// The phases of the workflow that it runs.
    pub fn phases(&self) -> Vec<Self> {
        match self.role() {
            Role::Call(call) => instances(&call.workflow, Some(self)),
            Role::Step | Role::FanOut(_) => Vec::new(),
        }
    }

    pub fn for_item(&self, item: &str) -> Self {
        Self { path: self.path.item(item), item: Some(item.to_owned()), ..self.clone() }
    }

    /// Itself, the phase that runs its workflow, and so on outwards.
    pub fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |instance| instance.caller.as_deref())
    }

    pub fn is_in_item(&self) -> bool {
        self.outwards().any(|instance| instance.item.is_some())
    }

    pub fn writes(&self) -> bool {
        self.outwards().all(|instance| instance.phase().writes)
    }

    // What a fan-out declares is for each of its items, and not for itself.

    pub fn prompt(&self) -> Option<&super::Prompt> {
        self.phase().prompt().filter(|_| !self.fans_out())
    }

    pub fn checks(&self) -> &[Check] {
        if self.fans_out() { &[] } else { &self.phase().checks }
    }

    pub fn final_checks(&self) -> impl Iterator<Item = &Check> {
        self.checks().iter().filter(|check| check.is_final)
    }

    pub fn has_worktree(&self) -> bool {
        self.phase().worktree && !self.fans_out()
    }

    /// What its templates can name. `run` holds the run's own values, and `add_results` adds those of earlier phases.
    pub fn values(
        &self,
        run: &Values,
        add_results: &dyn Fn(&Self, &mut Values),
    ) -> Result<Values, minijinja::Error> {
        let mut values =
            match self.caller.as_deref().and_then(|caller| Some((caller, caller.phase().call()?))) {
                Some((caller, call)) => called(call, caller.values(run, add_results)?)?,
                None => run.clone(),
            };
        (values.phase, values.dir) = (self.phase().name.clone(), self.path.dir());
        values.item = self.item.clone().or(values.item);
        add_results(self, &mut values);
        Ok(values)
    }
}

/// What a workflow is given by the phase that runs it.
fn called(Call { workflow, inputs, goal }: &Call, outer: Values) -> Result<Values, minijinja::Error> {
    let mut values = Values { run_id: outer.run_id.clone(), item: outer.item.clone(), ..Values::default() };
    values.within = format!("/{}/phases", outer.dir);
    for (name, input) in &workflow.inputs {
        let given = inputs.get(name).map(|template| template.render(&outer)).transpose()?;
        values.inputs.extend(given.or_else(|| input.default_text()).map(|value| (name.clone(), value)));
    }
    values.goal = goal.as_ref().map(|template| template.render(&outer)).transpose()?.unwrap_or(outer.goal);
    Ok(values)
}
