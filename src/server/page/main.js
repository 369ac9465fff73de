// Which view is open, and whether the server is still there.

import { Refusal, Unauthorised, fetchTicket, get, keepToken, redeemTicket } from "./api.js";
import { byId, pause, say } from "./dom.js";
import { drawList, readFilters } from "./list.js";
import { Run } from "./run.js";
import { openStartForm } from "./start.js";

const VIEWS = ["login", "list", "start", "run"];

/** `undefined` until the server has answered. @type {import("./api.js").Listing[] | undefined} */
let runs;
/** @type {Run | undefined} */
let open;
let needsToken = false;

const address = () => new URLSearchParams(location.hash.slice(1));

function takeTokenFromAddress() {
  const token = address().get("token");
  if (token === null) return;
  keepToken(token);
  history.replaceState(null, "", open ? `#run=${open.id}` : location.pathname);
}

/** Shows what the address names. */
function route() {
  takeTokenFromAddress();
  const id = needsToken ? null : address().get("run");
  const view = needsToken ? "login" : id ? "run" : address().has("start") ? "start" : "list";
  const isOtherView = byId(view).hidden || (id ?? undefined) !== open?.id;
  if (open?.id !== id) {
    open?.close();
    open = id ? new Run(id) : undefined;
  }
  for (const name of VIEWS) byId(name).hidden = name !== view;
  if (isOtherView) {
    byId(view).tabIndex = -1;
    byId(view).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  if (view === "start") void openStartForm();
  if (view === "list") readFilters(address());
  else say(byId("list-notice"), "");
  open?.goTo(address().get("at"));
  draw();
}

function draw() {
  const waiting = runs?.filter((run) => run.needs_person).length;
  document.title = `${waiting ? `(${waiting}) ` : ""}${open ? `${open.id} · ` : ""}autopilot`;
  say(byId("all-runs"), waiting ? `Runs (${waiting} need${waiting === 1 ? "s" : ""} you)` : "Runs");
  if (runs && !byId("list").hidden) drawList(runs);
  if (runs) open?.hear(runs.find((run) => run.run_id === open?.id));
}

async function refresh() {
  const [wasShut, wasDisconnected] = [needsToken || !runs, !byId("disconnected").hidden];
  try {
    runs = await get("api/runs").catch(async (error) => {
      if (error instanceof Unauthorised && (await redeemTicket())) return get("api/runs");
      throw error;
    });
    await fetchTicket();
    [needsToken, byId("disconnected").hidden] = [false, true];
    if (wasDisconnected) open?.catchUp();
    if (wasShut) route();
    else draw();
  } catch (error) {
    byId("disconnected").hidden = error instanceof Unauthorised || error instanceof Refusal;
    if (error instanceof Unauthorised && !needsToken) {
      needsToken = true;
      route();
    }
  }
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  await refresh();
  say(byId("login-problem"), needsToken ? "That is not the server's token." : "");
};
addEventListener("hashchange", () => {
  route();
  void refresh();
});
// A link to the place that the address names already would do nothing.
addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")?.href === location.href) route();
});
takeTokenFromAddress();
for (;;) {
  const began = performance.now();
  await refresh();
  await pause((document.hidden ? 5000 : 1000) + Math.min(4000, performance.now() - began));
}
