use crate::workflow::{CheckKind, Source, Values, Workflow, built_in, built_in_names};

fn compile(text: &str) -> Result<Workflow, String> {
    Workflow::compile(Source::from_text("w.toml", text)).map_err(|faults| faults.to_string())
}

/// Each fault as `line: message | hint`.
fn faults(text: &str) -> Vec<String> {
    let gist = |fault: &str| {
        let line = fault.split("w.toml:").nth(1).unwrap().split(':').next().unwrap();
        let hint = fault.rsplit('^').next().unwrap().lines().next().unwrap_or_default().trim();
        format!("{line}: {} | {hint}", fault.lines().next().unwrap().trim_start_matches("error: "))
    };
    compile(text).unwrap_err().split("\n\n").map(gist).collect()
}

fn phase(keys: &str) -> String {
    format!("[[phase]]\nname = 'a'\n{keys}")
}

#[test]
fn the_built_in_workflows_compile_and_those_that_change_anything_can_verify() {
    for name in built_in_names() {
        assert_eq!(compile(built_in(name).unwrap()).unwrap().can_verify(), name != "review", "{name}");
    }
}

#[test]
fn faults_of_every_kind_come_together_and_none_causes_another() {
    let text = "[limts]\nattempts = 0\ntimeout = 'soon'
[[phase]]\nname = 'a'\npromt = '{{ inputs.tset }}'\nneeds = ['b']
[[phase]]\nname = 'b'\nprompt_file = 'gone.md'\ncheck = [{ run = 'true', finel = true }]
[inputs.test]\ndefalt = 1";
    assert_eq!(
        faults(text),
        [
            "1: unknown key `limts` | did you mean `limits`?",
            "2: `attempts` has a wrong value | it must be a whole number from 1, without quotes",
            "3: `timeout` has a wrong value | expected a length of time, such as \"90s\", \"10m\" or \"4h\"",
            "6: unknown key `promt` | did you mean `prompt`?",
            "6: unknown template name `inputs.tset` | did you mean `inputs.test`?",
            "7: phases form a cycle: `a` needs `b` needs `a` | remove this; to go back after a failure, use `on_fail`",
            "10: cannot read `gone.md` | there is no such file; the path is relative to the workflow",
            "11: unknown key `finel` | did you mean `final`?",
            "13: unknown key `defalt` | did you mean `default`?",
        ]
    );
}

#[test]
fn what_would_be_ignored_or_would_always_pass_is_refused() {
    for (keys, fault) in [
        ("", "phase `a` has nothing to do"),
        ("run = ' '", "this command is empty"),
        ("prompt = ''", "this prompt is empty"),
        ("run = 'x'\nprompt = 'y'", "has more than one of"),
        ("run = 'x'\nverdict = true", "`verdict` does not apply"),
        ("run = 'x'\nneeds = ['a']", "cycle: `a` needs `a`"),
        ("run = 'make {{ inputs.target }}'", "use \"$AUTOPILOT_INPUT_TARGET\""),
        ("run = 'x'\non_fail = 'b'\n[[phase]]\nname = 'b'\nrun = 'x'", "`b` does not run before"),
        ("run = 'x'\n[[phase]]\nname = 'A'\nrun = 'x'", "two phases named `A`"),
        ("run = 'x'\n[[phase]]\nname = '../b'\nrun = 'x'", "name for a phase"),
        ("run = 'x'\nneeds = 'b'", "`needs` has a wrong value"),
        ("check = [{ name = 'n' }]", "checks nothing"),
        ("check = [{ run = 'x', file = 'y' }]", "more than one of"),
        ("check = [{ file = 'y', junit = 'z' }]", "`junit` does not apply"),
        ("check = [{ observed = 'y' }]", "no agent to observe"),
        ("prompt = 'x'\ncheck = [{ observed = 'y', final = true }]", "`final` does not apply"),
        ("check = [{ run = 'x', expect = '(' }]", "unclosed group"),
        ("prompt = '{% if goal %}'", "wrong template"),
        ("prompt = '{{ goal | shout }}'", "wrong template"),
        ("prompt = '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'", "fuel"),
        ("prompt = 'x'\nagent.backend = 'other'", "it must be one of `claude`"),
        ("prompt = 'x'\nagent.auto_compact_window = 5", "too small"),
        ("prompt = 'x'\nescalate = { model = 'opus' }", "missing field `attempt`"),
        ("run = 'x'\n[policy]\nread_only = ['../up']", "must lie in the project"),
        ("run = 'x'\naproval = true", "did you mean `approval`?"),
        ("publish = true", "nothing verifies the tree"),
        (
            "check = [{ run = 'x', final = true }]\n[[phase]]\nname = 'b'\npublish = true\non_fail = 'a'",
            "`on_fail` does not apply",
        ),
        (
            "check = [{ run = 'x', final = true }]\n[[phase]]\nname = 'b'\npublish = true\nprompt = 'x'",
            "`prompt` does not apply",
        ),
        ("check = [{ file = 'x', retries = 1 }]", "`retries` does not apply"),
        ("run = 'x'\ntimeout = 60", "such as \"90s\""),
        ("run = 'x'\nwhen = 'outputs.b.n'", "no phase of that name"),
        (
            "run = 'x'\noutputs.ok = 'boolean'\n[[phase]]\nname = 'b'\nrun = 'x'\nwhen = \"outputs['a'].og\"",
            "did you mean `outputs.a.ok`?",
        ),
        (
            "run = 'x'\n[[phase]]\nname = 'b'\nrun = 'x'\nwhen = \"status.a == 'pased'\"",
            "did you mean `passed`?",
        ),
        ("run = 'x'\nwhen = '1 +'", "wrong condition"),
        ("prompt = '{{ item }}'", "only a phase with `for_each`"),
        ("run = 'echo {{ item }}'\nfor_each = [1]", "use \"$AUTOPILOT_ITEM\""),
        ("run = 'x'\nfor_each = { globb = '*' }", "expected a list"),
        ("run = 'x'\nfor_each = 'a{'", "unclosed"),
        ("run = 'x'\nfor_each = { output = 'b.all' }", "an array"),
        ("run = 'x'\nfor_each = [1]\nmax_failures = '200%'", "`max_failures` has a wrong value"),
        ("run = 'x'\nmax_failures = 1", "`max_failures` does not apply"),
        ("run = 'x'\nsetup = 'y'", "`setup` does not apply"),
        ("run = 'x'\noutputs.n = 'int'", "no valid type"),
        ("run = 'x'\noutputs.n = { type = 'integer', maximun = 3 }", "did you mean `maximum`?"),
        (
            "run = 'x'\noutputs.n = 'integer'\n[[phase]]\nname = 'b'\nprompt = '{{ outputs.a.m }}'",
            "did you mean `outputs.a.n`?",
        ),
        (
            "run = 'x'\noutputs.n = 'string'\n[[phase]]\nname = 'b'\ncheck = [{ run = '$AUTOPILOT_OUTPUT_A_N', final = true }]",
            "a final check can't use",
        ),
        (
            "run = 'x'\noutputs.n = 'string'\n[[phase]]\nname = 'b'\nworkflow = 'verify'\ninputs.test = '{{ outputs.a.n }}'",
            "from an earlier phase",
        ),
        ("run = 'x'\n[[phase]]\nname = 'b'\nprompt = 'x'\nfork = 'a'", "can't be forked"),
        ("workflow = 'verfy'", "did you mean `verify`?"),
        ("workflow = 'verify'\ninputs.tset = 'x'", "did you mean `test`?"),
        ("workflow = 'migrate'", "needs the input `items`"),
        ("workflow = 'fix-issue'", "top-level"),
        ("run = 'x", "not valid TOML"),
    ] {
        let found = faults(&phase(keys));
        assert!(found.len() == 1 && found[0].contains(fault), "{keys}: {found:?}");
    }
    assert!(faults("")[0].contains("no phases"));
}

#[test]
fn a_chain_in_a_template_is_refused_before_it_can_use_up_the_stack() {
    let chains: [fn(usize) -> String; 7] = [
        |n| format!("run = 'x'\nwhen = '{}1'", "1+".repeat(n / 2)),
        |n| format!("run = 'x'\nwhen = '{}true'", "not ".repeat(n)),
        |n| format!("prompt = '{{{{ {}1 }}}}'", "- ".repeat(n)),
        |n| format!("prompt = '{{{{ goal{} }}}}'", "|trim".repeat(n / 2)),
        |n| format!("prompt = '{{{{ {}1 }}}}'", "1 if true else ".repeat(n / 4)),
        |n| format!("prompt = '{{{{ \"}}}}\"{} }}}}'", "~goal".repeat(n / 2)),
        |n| format!("prompt = '{{% if true %}}x{}{{% endif %}}'", "{% elif true %}".repeat(n)),
    ];
    for chain in chains {
        compile(&phase(&chain(499))).unwrap();
        for length in [504, 50_000] {
            assert!(compile(&phase(&chain(length))).unwrap_err().contains("more than 500"));
        }
    }
    compile(&phase(&format!("prompt = '{}'", "{{ goal }} and ".repeat(5000)))).unwrap();
}

#[test]
fn limits_of_size_and_nesting_are_refused() {
    let many: String = (0..1001).map(|n| format!("[[phase]]\nname = 'p{n}'\nrun = 'x'\n")).collect();
    assert!(faults(&many)[0].ends_with("too many phases | the limit is 1000"));
    let long = "a*".repeat(60_000);
    for (text, fault) in [
        (phase(&format!("run = '{long}'")), "this command is too long"),
        (phase(&format!("run = 'x'\nfor_each = '{long}'")), "longer than 4096 bytes"),
        (format!("policy.read_only = ['{long}']\n{}", phase("run = 'x'")), "is too long"),
        (format!("policy.deny_commands = ['{long}']\n{}", phase("run = 'x'")), "is too long"),
    ] {
        assert!(compile(&text).unwrap_err().contains(fault), "{fault}");
    }
    assert!(compile(&format!("a = {}", "[".repeat(100_000))).unwrap_err().contains("not valid TOML"));
    assert!(
        compile(&phase(&format!("prompt = '{{{{ {} }}}}'", "(".repeat(100_000))))
            .unwrap_err()
            .contains("wrong template")
    );
}

#[test]
fn phases_follow_their_needs_and_otherwise_the_file() {
    let text = "phase = [
        { name = 'c', needs = ['b'], run = 'x', on_fail = 'a' }, { name = 'a', needs = [], run = 'x' },
        { name = 'b', run = 'x' }, { name = 'd', needs = [], run = 'docker ps --format {{.ID}}' },
    ]";
    let workflow = compile(text).unwrap();
    let order: Vec<_> = workflow
        .phases
        .iter()
        .map(|phase| (phase.name.as_str(), phase.needs.clone(), phase.on_fail))
        .collect();
    assert_eq!(
        order,
        [("a", vec![], None), ("b", vec![0], None), ("c", vec![1], Some(0)), ("d", vec![], None)]
    );
}

#[test]
fn a_template_renders_once() {
    let workflow = compile(&phase("prompt = '{{ goal }} in {{ phase.dir }}'")).unwrap();
    let values =
        Values { goal: "{{ run.id }} <b>".into(), run_id: "r1".into(), dir: "a".into(), ..Values::default() };
    let rendered = workflow.phases[0].prompt().unwrap().template.render(&values).unwrap();
    assert_eq!(rendered, "{{ run.id }} <b> in e2e-evidence/r1/a/files");
}

#[test]
fn checks_get_distinct_names_and_durations_ignore_case() {
    let workflow = compile(&phase(
        "check = [{ run = 'make' }, { run = 'make', timeout = '5M' }, { file = '{{ phase.dir }}/a.md' }]",
    ))
    .unwrap();
    let checks = &workflow.phases[0].checks;
    assert_eq!(Vec::from_iter(checks.iter().map(|check| check.name.as_str())), ["make", "make (2)", "a.md"]);
    assert_eq!(checks[1].timeout.as_secs(), 300);
    assert!(matches!(checks[2].kind, CheckKind::File { .. }));
}

#[test]
fn nesting_is_refused_past_its_depth_and_before_it_multiplies() {
    let nested = |width: usize, depth: usize, last: &str| {
        let calls = |level: usize| -> String {
            (0..width)
                .map(|n| format!("[[phase]]\nname = 'p{n}'\nworkflow = '{}.toml'\n", level + 1))
                .collect()
        };
        let files = (1..depth)
            .map(|level| (format!("{level}.toml"), calls(level)))
            .chain([(format!("{depth}.toml"), phase(last))]);
        let source = Source { files: files.collect(), ..Source::from_text("w.toml", &calls(0)) };
        Workflow::compile(source).err().map(|faults| faults.to_string()).unwrap_or_default()
    };
    assert_eq!(nested(2, 4, "run = 'x'"), "");
    assert!(nested(1, 5, "run = 'x'").contains("the limit is 5"));
    assert!(nested(1, 2, "workflow = './1.toml'").contains("runs itself"));
    assert!(nested(200, 4, "run = 'x'").contains("the limit is 1000"));
    let items = Vec::from_iter(0..10_001);
    assert!(faults(&phase(&format!("run = 'x'\nfor_each = {items:?}")))[0].contains("more than 10000 items"));
}

#[test]
fn the_shannon_workflow_has_the_default_prompts_where_the_plugin_has_no_command() {
    let [ours, theirs] = ["default", "shannon"].map(|name| compile(built_in(name).unwrap()).unwrap());
    for (ours, theirs) in
        ours.prompts().zip(theirs.prompts()).map(|(a, b)| (a.template.as_written(), b.template.as_written()))
    {
        assert!(theirs.starts_with("/shannon:") || ours == theirs, "{theirs}");
    }
}

#[test]
fn a_key_in_the_wrong_table_is_told_its_place() {
    for (text, hint) in [
        (phase("prompt = 'Go.'\nmodel = 'opus'"), "write it as `agent.model`"),
        (phase("run = 'true'\nread_only = ['tests']"), "it belongs under `[policy]`"),
        (phase("run = 'true'\nwrite = false"), "did you mean `writes`?"),
        (phase("run = 'true'\ncheck = 'make'"), "`[[phase.check]]`"),
        (phase("run = 'true'\nfinal = true"), "it belongs under `[[phase.check]]`"),
        (
            format!("[limits]\nworktree = true\n{}", phase("run = 'true'")),
            "it belongs at the top of the file",
        ),
    ] {
        assert!(faults(&text)[0].contains(hint), "{:?}", faults(&text));
    }
}

#[test]
fn no_wrong_value_of_any_key_is_described_by_a_type_of_rusts() {
    let schema = Workflow::json_schema();
    let keys_of =
        |table: &serde_json::Value| Vec::from_iter(table["properties"].as_object().unwrap().keys().cloned());
    let mut texts = Vec::new();
    for (header, table) in [
        ("", ""),
        ("[limits]", "Limits"),
        ("[policy]", "Policy"),
        ("[agent]", "Agent"),
        ("[inputs.a]", "Input"),
        ("[evidence]", "Evidence"),
        ("[[phase]]", "Phase"),
        ("[[phase]]\n[[phase.check]]", "Check"),
    ] {
        for key in keys_of(if table.is_empty() { &schema } else { &schema["definitions"][table] }) {
            texts.extend(["'x'", "-1", "[1]", "{ a = 1 }"].map(|value| format!("{header}\n{key} = {value}")));
        }
    }
    let rust = pattern!(r"\b(struct|enum|variant|sequence|map|[uif](8|16|32|64|size)|Spanned)\b");
    for text in texts {
        let message = compile(&text).err().unwrap_or_default();
        assert!(!rust.is_match(&message), "{message}");
    }
}

#[test]
fn the_advice_for_a_template_in_a_command_works_in_a_shell() {
    for (command, expected) in [
        ("{{ inputs.test }}", "a b\n"),
        ("true && {{inputs.test}}", "a b\n"),
        ("echo {{ inputs.test }}", "echo a b\n"),
        ("if {{ inputs.test }}; then :; fi", "a b\n"),
    ] {
        let fault =
            faults(&format!("inputs.test.default = 'x'\n{}", phase(&format!("run = '{command}'")))).remove(0);
        let (_, [placeholder, advice]) =
            pattern!("in place of `(.*)`, use ([^,\n]*)").captures(&fault).unwrap().extract();
        let mut shell = std::process::Command::new("sh");
        let shell =
            shell.args(["-c", &command.replace(placeholder, advice)]).env("AUTOPILOT_INPUT_TEST", "echo a b");
        assert_eq!(shell.output().unwrap().stdout, expected.as_bytes());
    }
}
