//! The rules that a run's result is held to: its final checks with their values filled in, and what they may write.
//!
//! They are small enough to be committed, and the gate can run them without the workflow that they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Check, CheckKind, Inputs, Instance, Service, Source, Values, Workflow, input_variable};
use crate::facts::NodePath;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Inputs,
    #[serde(skip_serializing_if = "is_default")]
    pub policy: CheckPolicy,
    #[serde(rename = "service", skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(rename = "check", skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<FinalRule>,
}

/// The keys of `[policy]` that bear on running a check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckPolicy {
    #[serde(skip_serializing_if = "Option::is_none")]
    confine: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    writable: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinalRule {
    pub phase: NodePath,
    pub name: String,
    #[serde(flatten)]
    pub definition: Definition,
    /// The inputs of an inner workflow, where they differ from the run's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Inputs,
}

/// The keys are those of `[[phase.check]]`. One that has its default is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expect: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    junit: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    fails: bool,
    #[serde(skip_serializing_if = "is_default")]
    retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_tests: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    allow_lost: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    allow_changed: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    allow_failing: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tests: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
}

impl Definition {
    fn allowed(&mut self) -> [&mut Vec<String>; 3] {
        [&mut self.allow_lost, &mut self.allow_changed, &mut self.allow_failing]
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Workflow {
    pub fn rules(
        self: &Arc<Self>,
        run_id: &str,
        goal: &str,
        inputs: &Inputs,
    ) -> Result<Rules, minijinja::Error> {
        let (run_id, goal) = (run_id.to_owned(), goal.to_owned());
        let of_run = Values { run_id, goal, inputs: inputs.clone(), is_ahead: true, ..Values::default() };
        let mut all = Vec::new();
        for instance in self.all_instances(None) {
            let values = instance.values(&of_run, &|_, values| values.is_ahead = true)?;
            for check in instance.checks() {
                all.push((check.is_final, FinalRule::of(&instance, check, &values, inputs)?));
            }
        }
        // What one check allows is allowed for every check with the same command.
        let mut allowed: BTreeMap<Vec<String>, [BTreeSet<String>; 3]> = BTreeMap::new();
        for (_, rule) in &mut all {
            let of_command = allowed.entry(rule.command_in_words(inputs)).or_default();
            of_command
                .iter_mut()
                .zip(rule.definition.allowed())
                .for_each(|(all, own)| all.extend(own.clone()));
        }
        let mut checks =
            Vec::from_iter(all.into_iter().filter_map(|(is_final, rule)| is_final.then_some(rule)));
        for rule in checks.iter_mut().filter(|rule| rule.definition.run.is_some()) {
            let of_command = &allowed[&rule.command_in_words(inputs)];
            rule.definition
                .allowed()
                .into_iter()
                .zip(of_command)
                .for_each(|(own, all)| *own = Vec::from_iter(all.clone()));
        }
        let added_dirs = self.prompts().flat_map(|prompt| &prompt.agent.add_dirs);
        let policy = CheckPolicy {
            confine: (!self.policy.confine).then_some(false),
            writable: BTreeSet::from_iter(self.policy.writable.iter().chain(added_dirs).cloned())
                .into_iter()
                .collect(),
            secrets: self.policy.secrets.clone(),
        };
        Ok(Rules { inputs: inputs.clone(), policy, services: self.services.clone(), checks })
    }
}

impl FinalRule {
    fn of(
        instance: &Instance,
        check: &Check,
        values: &Values,
        inputs_of_run: &Inputs,
    ) -> Result<Self, minijinja::Error> {
        let timeout =
            (check.timeout != Check::USUAL_TIMEOUT).then(|| humantime::format_duration(check.timeout));
        let mut definition =
            Definition { timeout: timeout.map(|it| it.to_string()), ..Definition::default() };
        match &check.kind {
            CheckKind::Observed { .. } => {}
            CheckKind::File { path, expect } => {
                definition.file = Some(path.render(values)?);
                definition.expect = expect.as_ref().map(ToString::to_string);
            }
            CheckKind::Run(run) => {
                let is_evaluated = |name: &str| run.command == format!("eval \"${}\"", input_variable(name));
                let evaluated =
                    values.inputs.iter().find(|(name, value)| is_evaluated(name) && !value.is_empty());
                definition.run = Some(evaluated.map_or(&run.command, |(_, value)| value).clone());
                definition.expect = run.expect.as_ref().map(ToString::to_string);
                definition.junit = run.junit.as_ref().map(|path| path.render(values)).transpose()?;
                (definition.fails, definition.retries) = (run.fails, run.retries);
                definition.read_tests = (!run.read_tests).then_some(false);
                definition.tests.clone_from(&run.tests);
                for (patterns, templates) in definition.allowed().into_iter().zip([
                    &run.allow_lost,
                    &run.allow_changed,
                    &run.allow_failing,
                ]) {
                    for template in templates {
                        let listed = template.render(values)?;
                        patterns.extend(
                            listed
                                .split([',', '\n'])
                                .map(str::trim)
                                .filter(|it| !it.is_empty())
                                .map(str::to_owned),
                        );
                    }
                }
            }
        }
        let mut inputs = values.inputs.clone();
        inputs.retain(|name, value| inputs_of_run.get(name) != Some(value));
        Ok(Self { phase: instance.path.clone(), name: check.name.clone(), definition, inputs })
    }

    /// All inputs that its command gets.
    pub fn all_inputs(&self, inputs_of_run: &Inputs) -> Inputs {
        inputs_of_run.clone().into_iter().chain(self.inputs.clone()).collect()
    }

    /// Its command, and the inputs that the command names.
    fn command_in_words(&self, inputs_of_run: &Inputs) -> Vec<String> {
        let Some(command) = &self.definition.run else { return Vec::new() };
        let named = self.all_inputs(inputs_of_run).into_iter();
        let named = named.filter(|(name, _)| command.contains(&input_variable(name)));
        [format!("`{command}`")]
            .into_iter()
            .chain(named.map(|(name, value)| format!("{name} = `{value}`")))
            .collect()
    }

    /// Two checks with the same words prove the same, whatever their names and phases.
    pub fn in_words(&self, inputs_of_run: &Inputs) -> String {
        let Definition {
            run: _,
            file,
            expect,
            junit,
            fails,
            retries,
            read_tests,
            allow_lost,
            allow_changed,
            allow_failing,
            tests,
            timeout: _,
        } = &self.definition;
        let mut parts = self.command_in_words(inputs_of_run);
        parts.extend(file.iter().map(|path| format!("file `{path}`")));
        parts.extend(junit.iter().map(|path| format!("junit `{path}`")));
        let lists = [
            ("allow_lost", allow_lost),
            ("allow_changed", allow_changed),
            ("allow_failing", allow_failing),
            ("tests", tests),
        ];
        parts.extend(
            lists
                .into_iter()
                .flat_map(|(key, patterns)| patterns.iter().map(move |it| format!("{key} `{it}`"))),
        );
        parts.extend(fails.then(|| "fails".to_owned()));
        parts.extend((*retries > 0).then(|| format!("retries {retries}")));
        parts.extend((*read_tests == Some(false)).then(|| "read_tests off".to_owned()));
        parts.extend(expect.iter().map(|pattern| format!("expect `{pattern}`")));
        // A formatter may have trimmed the lines of a committed command.
        Vec::from_iter(parts.join(", ").lines().map(str::trim_end)).join("\n")
    }
}

impl Rules {
    /// A workflow that has these checks, in this order, and nothing else.
    pub fn as_workflow(&self) -> Result<Workflow, String> {
        #[derive(Serialize)]
        struct File<'a> {
            policy: &'a CheckPolicy,
            service: &'a [Service],
            inputs: BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>,
            phase: Vec<Phase<'a>>,
        }
        #[derive(Serialize)]
        struct Phase<'a> {
            name: String,
            check: Vec<FinalCheck<'a>>,
        }
        #[derive(Serialize)]
        struct FinalCheck<'a> {
            name: &'a str,
            r#final: bool,
            #[serde(flatten)]
            definition: &'a Definition,
        }
        let groups = self.checks.chunk_by(|one, next| one.phase == next.phase).enumerate();
        let phases = groups.map(|(number, rules)| Phase {
            name: match &rules[0].phase {
                path if path.is_top_level() => path.to_string(),
                _ => format!("inner-phase-{number}"),
            },
            check: Vec::from_iter(rules.iter().map(|it| FinalCheck {
                name: &it.name,
                r#final: true,
                definition: &it.definition,
            })),
        });
        // A test command that was not there at the start of the run is looked for again.
        let is_to_detect = |name: &&String| self.inputs[*name].is_empty() && *name == "test";
        let inputs = self
            .inputs
            .keys()
            .filter(is_to_detect)
            .map(|name| (name.as_str(), [("detect", "test_command")].into()));
        let file = File {
            inputs: inputs.collect(),
            policy: &self.policy,
            service: &self.services,
            phase: phases.collect(),
        };
        let text = toml::to_string(&file).map_err(|error| error.to_string())?;
        Workflow::compile(Source::from_text("the evidence's rules", &text))
            .map_err(|faults| faults.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules_of(workflow: Workflow) -> Rules {
        Arc::new(workflow).rules("r1", "", &Inputs::from([("test".into(), "make test".into())])).unwrap()
    }

    #[test]
    fn the_rules_make_a_workflow_with_the_same_rules() {
        let text = r#"
            inputs.test = {}
            policy = { confine = false, writable = ["~/data"], secrets = ["S"] }
            [[phase]]
            name = "work"
            prompt = "Go."
            check = [
              { run = 'eval "$AUTOPILOT_INPUT_TEST"', allow_lost = ["old_*, older"] },
              { run = 'eval "$AUTOPILOT_INPUT_TEST"', name = "tests", final = true, retries = 2, timeout = "90s" },
              { run = "lint\nmore", expect = "^ok", junit = "{{ phase.dir }}/out.xml", read_tests = false, final = true },
              { file = "CHANGES", expect = "fixed", final = true },
            ]"#;
        let rules = rules_of(Workflow::compile(Source::from_text("a", text)).unwrap());
        assert_eq!(
            Vec::from_iter(rules.checks.iter().map(|rule| rule.in_words(&rules.inputs))),
            [
                "`make test`, allow_lost `old_*`, allow_lost `older`, retries 2",
                "`lint\nmore`, junit `e2e-evidence/r1/work/files/out.xml`, read_tests off, expect `^ok`",
                "file `CHANGES`, expect `fixed`"
            ]
        );
        assert_eq!(rules_of(rules.as_workflow().unwrap()), rules);
    }
}
