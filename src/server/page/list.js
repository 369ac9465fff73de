// The list of runs: those that need a person first, and each backlog's together.

import { byId, counted, make, say, update, withCode } from "./dom.js";
import { inOwnZone } from "./report.js";

/** @typedef {import("./api.js").Listing} Listing */

/** A run is in the first of these that it fits. @type {Record<string, (run: Listing) => boolean>} */
const SECTIONS = {
  "Needs you": (run) => run.needs_person,
  Running: (run) => run.status === "running",
  Finished: () => true,
};

/** By the value of the option that chooses it. @type {Record<string, (run: Listing) => boolean>} */
const FILTERS = {
  "": () => true,
  "needs-you": (run) => run.needs_person,
  running: (run) => run.status === "running",
  verified: (run) => run.verified,
  "not-verified": (run) => !run.verified && run.status !== "running",
};

/** @type {Listing[]} */
let runs = [];
let drawn = "";

/** @param {URLSearchParams} address */
export function readFilters(address) {
  byId("search").value = address.get("q") ?? "";
  byId("show").value = Object.hasOwn(FILTERS, address.get("show") ?? "") ? (address.get("show") ?? "") : "";
}

byId("search").oninput = byId("show").onchange = () => {
  const chosen = Object.entries({ q: byId("search").value, show: byId("show").value }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  drawList(runs);
};

/** @param {Listing[]} latest */
export function drawList(latest) {
  runs = latest;
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const state = JSON.stringify([runs, words, byId("show").value, Math.floor(Date.now() / 60_000)]);
  if (state === drawn) return;
  drawn = state;

  const found = runs.filter(FILTERS[byId("show").value]).filter((run) => hasAll(run, words));
  const bySection = groups(found, (run) => Object.keys(SECTIONS).find((title) => SECTIONS[title](run)));
  const backlogs = groups(runs, (run) => run.labels.backlog);
  const sections = Object.keys(SECTIONS).filter((title) => bySection.has(title));
  update(byId("runs"), sections.map((title) => section(title, bySection.get(title) ?? [], backlogs).outerHTML).join(""));
  const count = found.length < runs.length ? `${found.length} of ${counted(runs.length, "run")}` : counted(runs.length, "run");
  say(byId("found"), runs.length ? count : 'There are no runs yet. Press Start, or type: autopilot run "a goal"');
}

/**
 * @param {Listing[]} some
 * @param {(run: Listing) => string | undefined} keyOf
 */
function groups(some, keyOf) {
  /** @type {Map<string, Listing[]>} */
  const byKey = new Map();
  for (const run of some) {
    const key = keyOf(run) ?? "";
    if (!byKey.has(key)) byKey.set(key, []);
    byKey.get(key)?.push(run);
  }
  return byKey;
}

/**
 * @param {Listing} run
 * @param {string[]} words
 */
function hasAll(run, words) {
  const labels = Object.entries(run.labels).map((label) => label.join("="));
  const text = [run.run_id, run.summary, stateOf(run), run.cause, run.proof, run.workflow, run.branch, ...labels].join(" ");
  return words.every((word) => text.toLowerCase().includes(word));
}

/**
 * @param {string} title
 * @param {Listing[]} members
 * @param {Map<string, Listing[]>} backlogs All runs of each, whichever section they are in.
 */
function section(title, members, backlogs) {
  const parts = [...groups(members, (run) => run.labels.backlog)].map(([name, own]) => {
    const rows = make("ul", { class: "plain" }, ...own.map(row));
    if (!name) return rows;
    const whole = backlogs.get(name) ?? [];
    const share = own.length < whole.length ? `${own.length} of its ${whole.length} runs` : counted(own.length, "run");
    const figures = make("span", { class: "muted" }, ` · ${share} · ${totalSpend(whole)} in all`);
    const summary = make("summary", {}, make("b", {}, `Backlog of ${name}`), figures);
    return make("details", { class: "backlog", id: `${idOf(title)}-${idOf(name)}`, open: "" }, summary, rows);
  });
  return make("section", { id: idOf(title) }, make("h2", {}, `${title} (${members.length})`), ...parts);
}

/** @param {string} text */
const idOf = (text) => `group-${[...text].map((letter) => letter.codePointAt(0)?.toString(36)).join("")}`;

/** @param {Listing} run */
function row(run) {
  const pull = run.pull_request && `#${run.pull_request.url.split("/").pop()}${run.pull_request.merged ? " merged" : ""}`;
  const labels = Object.entries(run.labels).filter(([key]) => key !== "backlog").map((label) => label.join("="));
  const line = inOwnZone(run.cause ?? (run.status === "running" ? `in phase ${run.phase ?? "–"}` : run.proof) ?? "");
  const facts = [run.run_id, ...labels, pull, totalSpend([run]), age(run.updated_at)].filter(Boolean).join(" · ");
  const link = make(
    "a",
    { href: `#run=${run.run_id}`, class: `run ${mood(run)}` },
    make("b", {}, run.summary),
    make("span", { class: "state" }, stateOf(run)),
    make("span", { title: line }, ...withCode(line)),
    make("span", { class: "muted", title: new Date(run.updated_at).toLocaleString() }, facts),
  );
  return make("li", { id: `run-${run.run_id}` }, link);
}

/** @param {Listing} run */
function stateOf({ status, needs_person, verified, pilot, landed_on }) {
  if (landed_on) return `landed on ${landed_on}`;
  if (status === "passed") return pilot ? "pilot" : verified ? "verified" : "not verified";
  return status === "running" && needs_person ? "waiting" : status.replace("_", " ");
}

/** @param {Listing} run */
function mood({ status, needs_person, verified, pilot }) {
  if (status === "running" && !needs_person) return "running";
  if (verified && !pilot) return "passed";
  return ["running", "passed", "waiting", "interrupted"].includes(status) ? "waiting" : "failed";
}

/** @param {Listing[]} some */
function totalSpend(some) {
  const known = some.flatMap((run) => run.cost_usd ?? []);
  if (!known.length) return "cost unknown";
  const sum = known.reduce((total, cost) => total + cost);
  const doubt = known.length < some.length ? "at least " : some.some((run) => run.cost_is_estimate) ? "about " : "";
  return `${doubt}$${sum.toFixed(sum > 0 && sum < 0.1 ? 4 : 2)}`;
}

/** @param {string} time */
function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes}m ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)}h ago` : `${Math.floor(minutes / 1440)}d ago`;
}
