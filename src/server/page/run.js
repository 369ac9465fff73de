// One run: its report as it stands, what it asks of a person, and the controls.

import { follow, get, post } from "./api.js";
import { Conversation } from "./conversation.js";
import { byId, complain, make, pause, showRendered } from "./dom.js";

/**
 * @typedef {object} View
 * @property {import("./api.js").Listing} run
 * @property {string} outline
 * @property {string} details
 * @property {{number: number, phase: string, is_review: boolean, shown: string} | null} approval
 * @property {{number: number, phase: string | null, tool: string, detail: string}[]} calls
 * @property {boolean} is_going
 */

/** What has been typed for each run, and not sent. @type {Map<string, string>} */
const drafts = new Map();

export class Run {
  #closing = new AbortController();
  #conversation = new Conversation();
  #lastId = "";
  /** @type {AbortController | null} */
  #following = null;
  /** An id may be used again, for another run. */
  startedAt = "";
  #isDrawing = false;
  #isStale = false;
  #known = "";
  #answeredAt = -Infinity;

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.path = `api/runs/${encodeURIComponent(id)}`;
    byId("run").hidden = true;
    byId("questions").replaceChildren();
    byId("message").value = drafts.get(id) ?? "";
    byId("sent").textContent = "";
    // A browser has only six connections to a server, so a tab that nobody sees gives its stream up.
    const onVisibility = () => (document.hidden ? this.#following?.abort() : this.#catchUp());
    document.addEventListener("visibilitychange", onVisibility, { signal: this.#closing.signal });
    byId("stop").onclick = () => this.#act(byId("stop"), "stop", {});
    byId("resume").onclick = () => this.#act(byId("resume"), "resume", {});
    byId("send").onsubmit = (event) => {
      event.preventDefault();
      void this.#send();
    };
    byId("message").onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      byId("message").form?.requestSubmit();
    };
    this.#catchUp();
  }

  close() {
    drafts.set(this.id, byId("message").value);
    byId("run").hidden = true;
    this.#closing.abort();
    this.#following?.abort();
  }

  /**
   * The list also tells of what no stream does: that a run has been resumed elsewhere, or has died.
   * @param {import("./api.js").Listing} listing
   */
  hear({ status, updated_at, started_at }) {
    this.startedAt = started_at;
    if (this.#known !== status + updated_at) this.#catchUp();
    else if (status === "running" && !document.hidden) void this.#draw();
    this.#known = status + updated_at;
  }

  #catchUp() {
    void this.#draw();
    void this.#follow();
  }

  async #follow() {
    if (this.#following || document.hidden || this.#closing.signal.aborted) return;
    this.#following = new AbortController();
    await follow(`${this.path}/conversation`, this.#lastId, this.#following.signal, (events) => {
      this.#conversation.add(events);
      this.#lastId = events.findLast((event) => event.id)?.id ?? this.#lastId;
      if (events.some(({ event }) => event !== "delta")) void this.#draw();
    }).catch(() => (this.#known = ""));
    this.#following = null;
  }

  /** However fast events come, the server spends only a part of its time on this. */
  async #draw() {
    this.#isStale = true;
    if (this.#isDrawing) return;
    this.#isDrawing = true;
    while (this.#isStale && !this.#closing.signal.aborted) {
      const began = performance.now();
      this.#isStale = false;
      await get(`view/${encodeURIComponent(this.id)}`).then((view) => this.#show(view), complain);
      await pause(250 + 4 * (performance.now() - began));
    }
    this.#isDrawing = false;
  }

  /** @param {View} view */
  #show({ run, outline, details, approval, calls, is_going }) {
    if (this.#closing.signal.aborted) return;
    const wasHidden = byId("run").hidden;
    byId("run").hidden = false;
    if (wasHidden) byId("scroller").scrollTop = byId("scroller").scrollHeight;
    if (is_going || run.status === "passed") byId("sent").textContent = "";
    byId("stop").hidden = !is_going;
    byId("resume").hidden = is_going || run.status === "passed" || approval !== null;
    byId("send").hidden = run.status === "passed";
    showRendered(byId("outline"), outline);
    showRendered(byId("details"), details);
    const questions = calls.map(({ number, phase, tool, detail }) =>
      this.#question(`In ${phase}, the agent asks to use ${tool}`, detail, { call: number }),
    );
    if (approval) {
      const { number, phase, is_review, shown } = approval;
      const title = is_review ? "These review points need your approval" : `Phase ${phase} needs your approval`;
      questions.push(this.#question(title, shown, { approval: number, resume: true }));
    }
    // One that is there stays as it is, with whatever has been typed into it.
    for (const card of [...byId("questions").children]) if (!questions.some(({ id }) => id === card.id)) card.remove();
    byId("questions").append(...questions.filter(({ id }) => !document.getElementById(id)));
  }

  /**
   * @param {string} title
   * @param {string} shown
   * @param {object} subject
   */
  #question(title, shown, subject) {
    const note = make("input", { placeholder: "Why not?", ariaLabel: "Why it is rejected" });
    note.required = true;
    const approve = make("button", { className: "primary" }, "Approve");
    const reject = make("button", {}, "Reject");
    // The next card may have moved under the pointer by the second half of a double click.
    const isMeant = (/** @type {MouseEvent} */ click) => click.detail < 2 && performance.now() > this.#answeredAt + 1000;
    /** @type {(control: HTMLButtonElement, action: string, body: object) => void} */
    const answer = (control, action, body) => {
      this.#answeredAt = performance.now();
      void this.#act(control, action, body);
    };
    approve.onclick = (click) => isMeant(click) && answer(approve, "approve", subject);
    reject.onclick = (click) =>
      isMeant(click) && note.reportValidity() && answer(reject, "reject", { ...subject, note: note.value });
    const isDiff = shown.includes("\ndiff --git ");
    /** @param {string} line */
    const kind = (line) => (/^(diff|\+\+\+|---) /.test(line) ? "file" : { "+": "added", "-": "removed" }[line[0]]);
    const lines = shown.split("\n").map((line) => make("span", { className: (isDiff && kind(line)) || "" }, `${line}\n`));
    return make(
      "section",
      { id: `${this.id} ${JSON.stringify(subject)}`, className: "caution question" },
      make("h2", {}, title),
      ...(shown ? [make("pre", {}, ...lines)] : []),
      make("p", { className: "row" }, approve, note, reject),
    );
  }

  async #send() {
    const button = /** @type {HTMLButtonElement} */ (byId("send").lastElementChild);
    if (button.disabled || !(await this.#act(button, "send", { text: byId("message").value }))) return;
    byId("message").value = "";
    byId("sent").textContent = byId("stop").hidden ? "Kept for when the run is resumed." : "";
  }

  /**
   * @param {{disabled: boolean}} control
   * @param {string} action
   * @param {object} body
   */
  async #act(control, action, body) {
    control.disabled = true;
    const error = await post(`${this.path}/${action}`, body).then(() => null, (error) => error);
    control.disabled = false;
    complain(error);
    this.#catchUp();
    return !error;
  }
}
