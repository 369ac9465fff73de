use std::path::Path;

use super::*;

fn read(text: &str) -> Result<Agent, String> {
    Agent::read(&Page::parse(text)?, "file", Place::Project)
}

fn tools_of(field: &str) -> Option<Vec<String>> {
    read(&format!("---\nname: a\n{field}\nmodel: opus\n---\nP")).unwrap().tools
}

fn catalog(files: &[(&str, &str)]) -> (tempfile::TempDir, Catalog) {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(path, text)| crate::disk::replace(&dir.path().join(path), text).unwrap());
    let plugins = ["one", "two"].map(|name| dir.path().join(name)).into();
    let roots = Vec::from_iter(Some(dir.path().join("root")).filter(|root| root.exists()));
    let search =
        Search { roots, project: dir.path().into(), plugins, with_project: true, ..Search::default() };
    let catalog = Catalog::read(&search, &BTreeMap::new()).unwrap();
    (dir, catalog)
}

#[test]
fn a_description_reads_the_same_whether_or_not_it_is_yaml() {
    let expected = "Use when: x # y\n<example>\nuser: \"hi\"\nnote: z\n</example>";
    let indented = expected.replace('\n', "\n  ");
    for written in [
        expected.to_owned(),
        expected.replace('\n', "\\n"),
        serde_json::json!(expected).to_string(),
        serde_json::json!(expected.replace('\n', "\\n")).to_string(),
        format!("|\n  {indented}"),
        format!("|\n{expected}"),
        format!("\n  {indented}"),
    ] {
        let agent =
            read(&format!("---\nname: a\ndescription: {written}\ncolor: red\ntools: Read\n---\nP")).unwrap();
        assert_eq!(
            (agent.description.as_str(), agent.tools),
            (expected, Some(vec!["Read".into()])),
            "{written}"
        );
    }
}

#[test]
fn an_example_that_is_left_open_swallows_no_restriction() {
    let agent =
        read("---\nname: a\ndescription: x <example>\nname: Bob\nmodel: x\n</example> <example>\ntools: Read\nModel: Haiku\n---\nP").unwrap();
    assert_eq!((agent.name.as_str(), agent.model.as_deref()), ("a", Some("haiku")));
    assert_eq!(agent.tools.unwrap(), ["Read"]);
}

#[test]
fn tools_come_in_any_form() {
    for written in [
        "tools: Read, Bash(git diff:*), Agent",
        "tools: read Bash(git diff:*) Task # the least",
        "tools: 'Read, Bash(git diff:*), Agent,'",
        "tools: [Read, \"Bash(git diff:*)\", Agent]",
        "tools: [Read, Bash(git diff:*), Agent",
        "tools:\n  - Read\n  # a comment\n  - Bash(git diff:*)\n  - Agent",
        "Tools:\n- Read\n- Bash(git diff:*)\n\n- Agent",
        "tools:Read,Bash(git diff:*),Agent",
        "tools:\n* Read\n* Bash (git diff:*)\n  # - Write\n* Agent",
        "allowed-tools: Read, Bash(git diff:*), Agent",
    ] {
        assert_eq!(tools_of(written).unwrap(), ["Read", "Bash(git diff:*)", "Agent"], "{written}");
    }
    for written in
        ["", "tools:", "tools: *", "tools: '*'", "tools: [\"*\"]", "tools: All tools", "tools: # all"]
    {
        assert_eq!(tools_of(written), None, "{written}");
    }
    assert_eq!(tools_of("tools: []"), Some(Vec::new()));
}

#[test]
fn a_file_needs_no_front_matter() {
    let agent = read("# Reviewer\n\nYou review\ncode.\n\n---\n\nMore.").unwrap();
    assert_eq!((agent.name.as_str(), agent.description.as_str()), ("file", "You review code."));
    let agent = read("\n<!-- licence -->\n--- \n  name: My_Agent\n  model: inherit\n---\nP").unwrap();
    assert_eq!((agent.name.as_str(), agent.model, agent.prompt.as_str()), ("my-agent", None, "P"));
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    for (text, cause) in [
        ("---\nname: a\nP", "no closing"),
        ("---\nname: a\n---\n", "no prompt"),
        ("---\ntools: Read\ntools: Bash\n---\nP", "`tools` twice"),
        ("---\ntools:\n  write: false\n---\nP", "at `: false`"),
        ("---\ntools: {\"write\": false}\n---\nP", "not a plain list"),
        ("---\ntools: All tools except Write\n---\nP", "at `except Write`"),
        ("---\ntools: Bash(git diff:*\n---\nP", "at `(git diff:*`"),
        ("---\ntools: Read\nYou Write all.\n---\nP", "at `You Write all.`"),
        ("# Title\n---\ntools: Read\n---\nP", "`tools:`"),
        ("---\rtools: Read\r---\rP", "`tools:`"),
        ("---\ndescription: x\n  tools: Read\n---\nP", "`tools:`"),
        ("---\ndescription: x\n---\ny\ntools: Read\n---\nP", "`tools:`"),
        ("---\nhooks: [\n---\nP", "not a valid YAML table"),
    ] {
        assert!(read(text).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn the_roster_names_real_tools_and_reads_back_as_it_is_written() {
    let (_dir, catalog) = catalog(&[]);
    assert_eq!(catalog.agents.len(), 6);
    for agent in catalog.agents {
        assert!(agent.model.is_some() && agent.tools.as_ref().unwrap().iter().all(|it| tools::is_known(it)));
        assert_eq!(Agent { source: Place::BuiltIn, ..read(&agent.to_file()).unwrap() }, agent);
    }
}

#[test]
fn the_first_place_wins_and_a_faulty_file_is_never_stood_in_for() {
    let (dir, catalog) = catalog(&[
        ("root/team/agents/a.md", "root"),
        ("root/docs/guide.md", "no agent"),
        ("root/README.md", "no agent"),
        (".claude/agents/a.md", "project"),
        (".claude/agents/deep/file.md", "---\nname: b\n---\nproject"),
        (".claude/agents/tester.md", "---\nname: tester"),
        (".claude/agents/z.md", "---\nname: implementer\n---"),
        (".claude/agents/architect.md", "---\nname: c++\n---\nby file"),
        ("root/agents/commands/c#.md", "nested"),
        ("one/agents/debugger.md", "plugin"),
        ("one/agents/c.md", "one"),
        ("two/agents/c.md", "two"),
    ]);
    let prompt = |name| catalog.agent(name).map(|agent| agent.prompt.as_str());
    let found = ["A", "b", "file", "debugger", "two:c"].map(|name| prompt(name).unwrap());
    assert_eq!(found, ["root", "project", "project", "plugin", "two"]);
    assert!(prompt("tester").unwrap_err().contains("no closing `---`"));
    assert!(prompt("implementer").unwrap_err().contains("no prompt"));
    assert_eq!(
        ["architect", "c++", "C#"].map(|name| prompt(name).unwrap()),
        ["by file", "by file", "nested"]
    );
    assert!(prompt("c").unwrap_err().contains("one:c, two:c"));
    let paths = catalog.passed_over.iter().filter_map(|it| it.path.as_ref()?.strip_prefix(dir.path()).ok());
    let expected = [
        "root/README.md",
        "root/docs/guide.md",
        ".claude/agents/a.md",
        ".claude/agents/tester.md",
        ".claude/agents/z.md",
    ];
    assert_eq!(Vec::from_iter(paths), expected.map(Path::new));
}

#[test]
fn assembly_keeps_to_its_pins_and_budgets() {
    let (_dir, catalog) = catalog(&[
        (
            ".claude/agents/dba.md",
            "---\ndescription: Tunes slow Postgres queries.\ntools: Read\n---\nYou tune.",
        ),
        (".claude/skills/explain/SKILL.md", "---\ndescription: Read a Postgres query plan.\n---\nRun it."),
        (".claude/commands/ops/deploy.md", "Ship it."),
        (".mcp.json", r#"{"mcpServers": {"postgres": {"command": "pg"}, "figma": {"command": "f"}}}"#),
    ]);
    let ids = |request: &AssemblyRequest| {
        let chosen = catalog.assemble(request, &WorkflowParts::default()).map(|it| it.chosen);
        chosen.map(|chosen| {
            chosen.iter().map(|it| format!("{}:{}", it.kind, it.name)).collect::<Vec<_>>().join(" ")
        })
    };
    let request = |pins: &[&str]| {
        AssemblyRequest::new(
            "this postgres query is slow",
            &Vec::from_iter(pins.iter().map(|&pin| pin.to_owned())),
        )
    };
    assert_eq!(ids(&request(&[])).unwrap(), "agent:dba skill:explain server:postgres");
    assert_eq!(
        ids(&AssemblyRequest { max_parts: 2, ..request(&["ops:deploy"]) }).unwrap(),
        "command:ops:deploy agent:dba"
    );
    assert_eq!(ids(&AssemblyRequest { max_tokens: 500, ..request(&[]) }).unwrap(), "agent:dba skill:explain");
    assert!(
        ids(&AssemblyRequest { max_tokens: 500, ..request(&["figma"]) })
            .unwrap_err()
            .contains("over the budget of tokens")
    );
    assert!(ids(&request(&["skill:explian"])).unwrap_err().contains("did you mean `skill:explain`?"));
    assert_eq!(ids(&AssemblyRequest::new("bake a cake", &[])).unwrap(), "");
    assert_eq!(
        catalog.assemble(&request(&[]), &WorkflowParts::default()).unwrap().agent.tools.unwrap(),
        ["Read", "Skill", "mcp__postgres"]
    );
}

#[test]
fn fuzzed_agent_files() {
    let heads = crate::tests::fuzz::files_in("src/catalog/roster")
        .into_iter()
        .map(|file| crate::text::clip(&file, 400));
    crate::tests::fuzz::fuzz(heads.collect(), |text| {
        let _ =
            Page::parse(text).and_then(|page| Agent::read(&page, "a", Place::Project)).map(|it| it.to_file());
    });
}
