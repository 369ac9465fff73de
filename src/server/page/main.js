// The list of runs, and which of them is open.

import { Unauthorised, get, keepToken } from "./api.js";
import { byId, complain, isNew, make, pause } from "./dom.js";
import { Run } from "./run.js";

/** @typedef {import("./api.js").Listing} Listing */

const MOST_IN_A_GROUP = 100;
const GROUPS = {
  "Needs you": ["waiting_input", "blocked"],
  Going: ["idle", "active", "ready"],
  Over: ["exited"],
};

/** @type {Listing[]} */
let runs = [];
/** @type {Run | undefined} */
let open;

/** @param {Listing} run */
function mood({ status, activity, verified }) {
  if (activity === "waiting_input") return "waiting";
  if (status === "running") return activity === "blocked" ? "waiting" : "running";
  return verified ? "passed" : ["passed", "waiting", "interrupted"].includes(status) ? "interrupted" : "failed";
}

/** @param {string} time */
function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes}m ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)}h ago` : `${Math.floor(minutes / 1440)}d ago`;
}

/** @param {Listing} run */
function row(run) {
  const cost = run.cost_usd === null ? "cost unknown" : `$${run.cost_usd.toFixed(run.cost_usd && run.cost_usd < 0.1 ? 4 : 2)}`;
  const state = run.status === "running" ? run.activity : run.status === "passed" && !run.verified ? "not verified" : run.status;
  const pull = run.pull_request && `#${run.pull_request.url.split("/").pop()}${run.pull_request.merged ? " merged" : ""}`;
  const more = [...Object.entries(run.labels).map((label) => label.join("=")), run.branch, pull].filter(Boolean);
  return make(
    "a",
    { href: `#run=${run.run_id}`, className: `run ${mood(run)}`, ariaCurrent: run.run_id === open?.id ? "page" : null },
    make("span", { className: "row" }, make("b", {}, run.run_id), make("span", { className: "state" }, state.replace("_", " "))),
    make("span", { title: run.summary }, run.summary),
    make("span", { className: "muted" }, [run.phase, cost, age(run.updated_at)].filter(Boolean).join(" · ")),
    make("span", { className: "muted" }, more.join(" · ")),
  );
}

function draw() {
  const wanted = byId("filter").value.trim().toLowerCase();
  /** @param {Listing} run */
  const words = (run) => [run.run_id, run.summary, run.status, ...Object.entries(run.labels).map((it) => it.join("="))];
  const found = runs.filter((run) => words(run).join(" ").toLowerCase().includes(wanted));
  const nodes = Object.entries(GROUPS).flatMap(([title, activities]) => {
    const group = found.filter((run) => activities.includes(run.activity));
    return group.length ? [make("h2", {}, `${title} · ${group.length}`), ...group.slice(0, MOST_IN_A_GROUP).map(row)] : [];
  });
  if (isNew(byId("runs"), nodes.map((node) => node.outerHTML))) byId("runs").replaceChildren(...nodes);
  const waiting = runs.filter((run) => GROUPS["Needs you"].includes(run.activity)).length;
  document.title = waiting ? `(${waiting}) autopilot` : "autopilot";
}

function route() {
  const said = new URLSearchParams(location.hash.slice(1));
  const id = said.get("run") ?? open?.id ?? runs[0]?.run_id;
  if (said.has("token")) {
    keepToken(said.get("token") ?? "");
    history.replaceState(null, "", open ? `#run=${open.id}` : location.pathname);
  }
  // A link within the run, such as one of its timeline, leaves the run open.
  document.getElementById(location.hash.slice(1))?.toggleAttribute("open", true);
  if (id && id !== open?.id) {
    open?.close();
    complain(null);
    open = new Run(id);
    history.replaceState(null, "", `#run=${id}`);
  }
  draw();
}

async function refresh() {
  try {
    runs = await get("api/runs");
    if (byId("link").textContent || !byId("login").hidden) complain(null);
    byId("link").textContent = "";
    byId("login").hidden = true;
    byId("empty").hidden = runs.length > 0;
    const listed = runs.find((run) => run.run_id === open?.id);
    if (open?.startedAt && open.startedAt !== listed?.started_at) {
      open.close();
      open = undefined;
      if (!listed) history.replaceState(null, "", location.pathname);
    }
    if (open) draw();
    else route();
    runs.filter((run) => run.run_id === open?.id).forEach((run) => open?.hear(run));
  } catch (error) {
    byId("login").hidden = !(error instanceof Unauthorised);
    byId("link").textContent = error instanceof Unauthorised ? "" : "no connection";
  }
}

byId("filter").oninput = draw;
byId("login").onsubmit = (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  void refresh().then(() => byId("login").hidden || complain(new Error("That is not the server's token.")));
};
addEventListener("hashchange", route);
if (location.hash.startsWith("#token=")) route();
for (;;) {
  await refresh();
  await pause(document.hidden ? 5000 : 1000);
}
