// The form that starts a run or a backlog. Each field has the name that the request gives it.

import { Refusal, get, post } from "./api.js";
import { all, byId, make, say, withCode } from "./dom.js";

/**
 * @typedef {object} WorkflowForm
 * @property {string | null} description
 * @property {boolean} needs_goal
 * @property {boolean} has_items
 * @property {number | null} budget_usd
 * @property {{name: string, description: string | null, default: string | null}[]} inputs
 */

const INPUT = "inputs.";
const form = byId("start");

/** @type {WorkflowForm | undefined} */
let workflow;

const source = () => all(form, "[name=source]:checked")[0].value;
const workflowName = () => byId("start-workflow").value || byId("start-workflow-file").value.trim();
const shownFields = () => all(form, "[name]:not([name=source])").filter((field) => !field.closest("[hidden]"));

export async function openStartForm() {
  if (!byId("start-workflow").hasChildNodes()) {
    /** @type {string[]} */
    const names = await get("api/workflows").catch(() => []);
    const options = names.map((name) => make("option", { value: name }, name));
    if (names.length) byId("start-workflow").replaceChildren(...options, make("option", { value: "" }, "Another file…"));
  }
  await loadWorkflow();
}

async function loadWorkflow() {
  const name = workflowName();
  byId("start-workflow-file").hidden = byId("start-workflow").value !== "";
  showProblems(null);
  workflow = undefined;
  showFieldsThatApply();
  const answer = name ? await get(`api/workflows/${encodeURIComponent(name)}`).catch((error) => error) : undefined;
  if (name !== workflowName()) return;
  if (answer instanceof Error) showProblems(answer);
  else workflow = answer;

  const typed = new Map(all(byId("start-inputs"), "input").map((field) => [field.name, field.value]));
  const fields = (workflow?.inputs ?? []).map((input) => {
    const [id, name] = [`start-input-${input.name}`, INPUT + input.name];
    const field = make("input", { id, name, value: typed.get(name) ?? "", placeholder: input.default ?? "Required" });
    const about = make("p", { class: "muted" }, input.description ?? "");
    return make("div", { class: "field" }, make("label", { for: id }, input.name), field, about);
  });
  byId("start-inputs").replaceChildren(...fields);
  say(byId("start-about"), workflow?.description);
  showFieldsThatApply();
}

function showFieldsThatApply() {
  const isOneRun = source() === "goal";
  const applying = [source(), isOneRun && workflow?.has_items ? "items" : ""];
  for (const part of all(form, "[data-for]")) part.hidden = !part.dataset.for?.split(" ").some((it) => applying.includes(it));
  const usualBudget = String(workflow?.budget_usd ?? "No limit");
  byId("start-budget").placeholder = isOneRun ? usualBudget : "No limit";
  byId("start-each").placeholder = usualBudget;
  byId("start-goal").placeholder = workflow?.needs_goal === false ? "This workflow needs no goal" : "What you want done";
}

/** Each problem goes beside its field, if it has one. @param {unknown} error */
function showProblems(error) {
  for (const old of all(form, ".problem")) old.remove();
  for (const field of all(form, "[aria-invalid]")) ["aria-invalid", "aria-describedby"].forEach((it) => field.removeAttribute(it));
  const others = error instanceof Error ? [{ cause: error.message, advice: "", field: null }] : [];
  (error instanceof Refusal ? error.problems : others).forEach(({ cause, advice, field: name }, place) => {
    const field = shownFields().find((it) => it.name === name);
    // The advice for a field names flags of the command line.
    const message = make("p", { class: "problem", id: `problem-${place}` }, ...withCode(field ? cause : `${cause}\n${advice}`));
    (field?.closest(".field") ?? byId("start-problems")).append(message);
    field?.setAttribute("aria-invalid", "true");
    field?.setAttribute("aria-describedby", message.id);
  });
}

function request() {
  /** @type {Record<string, string>} */
  const inputs = {};
  /** @type {Record<string, unknown>} */
  const body = {};
  for (const { name, type, value, checked, valueAsNumber, validity } of shownFields()) {
    // What is no number must be refused. To leave it out would start the run without that limit.
    if (validity.badInput) body[name] = "not a number";
    else if (type === "checkbox") body[name] = checked;
    else if (!value.trim()) continue;
    else if (name.startsWith(INPUT)) inputs[name.slice(INPUT.length)] = value;
    else body[name] = type === "number" ? valueAsNumber : value.trim();
  }
  return { ...body, inputs, workflow: workflowName() };
}

byId("start-goal").value = sessionStorage.getItem("goal") ?? "";
byId("start-goal").oninput = () => sessionStorage.setItem("goal", byId("start-goal").value);

form.onchange = ({ target }) => {
  const isForIssues = target instanceof HTMLInputElement && target.name === "source" && source() === "issues";
  if (isForIssues && workflowName() === "default") byId("start-workflow").value = "fix-issue";
  if (isForIssues || target === byId("start-workflow") || target === byId("start-workflow-file")) void loadWorkflow();
  else showFieldsThatApply();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  const isOneRun = source() === "goal";
  showProblems(null);
  byId("start-button").disabled = true;
  say(byId("start-status"), "Checking that it can start…");
  try {
    const answer = await post(isOneRun ? "api/runs" : "api/backlogs", request());
    byId("start-goal").value = byId("start-id").value = "";
    sessionStorage.removeItem("goal");
    location.hash = isOneRun ? `run=${answer.run_id}` : "";
    say(byId("list-notice"), answer.message);
  } catch (error) {
    showProblems(error);
  }
  byId("start-button").disabled = false;
  say(byId("start-status"), "");
  if (!form.hidden) (all(form, "[aria-invalid]")[0] ?? byId("start-button")).focus();
};
