//! What a hook's input says of a tool call. Tools go by the names that policies and agent files use.

use std::path::{Path, PathBuf};

use super::wire::{HookInput, ToolInput};
use crate::agent::peer::rpc;
use crate::agent::{ToolUse, mcp};
use crate::facts::{Action, Call};

pub fn tool_use(hook: &HookInput, project: &Path) -> ToolUse {
    let (input, cwd) = (&hook.tool_input, hook.cwd.as_deref().map_or(project, Path::new));
    let ToolInput { command, path } = rpc::read(input);
    let (name, text) = (hook.tool_name.as_str(), command.as_str());
    let shown = |path: &PathBuf| path.strip_prefix(project).unwrap_or(path).display().to_string();
    let (tool, action, detail) = match name {
        "Bash" => ("Bash", Action::Command(text.to_owned()), text.to_owned()),
        "apply_patch" => {
            let headers = pattern!(r"(?m)^\s*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$")
                .captures_iter(text);
            let headers = Vec::from_iter(headers.map(|header| header.extract().1));
            let paths = Vec::from_iter(headers.iter().map(|[_, path]| cwd.join(path.trim())));
            let only_adds = headers.iter().all(|[verb, _]| *verb == "Add File");
            let detail = Vec::from_iter(paths.iter().map(shown)).join(" ");
            (if only_adds { "Write" } else { "Edit" }, Action::Write(paths), detail)
        }
        "view_image" => {
            let path = cwd.join(path);
            ("Read", Action::Read(path.clone()), shown(&path))
        }
        _ if name.contains("request_user_input") => (name, Action::Question, String::new()),
        _ => (
            name,
            mcp::own_tool(name).map_or(Action::Other, |it| Action::Harness(it.into())),
            crate::agent::gist(input),
        ),
    };
    let call = Call { tool: tool.to_owned(), tool_use_id: hook.tool_use_id.clone(), subagent: None };
    ToolUse { call, action, detail, input: Box::new(input.clone()) }
}
