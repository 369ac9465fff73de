// One run: its report as it stands, what it asks of a person, and the controls.

import { follow, get, post } from "./api.js";
import { Conversation } from "./conversation.js";
import { byId, complain, isNew, make, pause, showRendered } from "./dom.js";

/**
 * @typedef {object} View
 * @property {import("./api.js").Listing} run
 * @property {string} outline
 * @property {string} details
 * @property {{number: number, phase: string, shown: string} | null} approval
 * @property {{number: number, tool: string, detail: string}[]} calls
 * @property {boolean} is_going
 */

export class Run {
  #closing = new AbortController();
  #conversation = new Conversation();
  #lastId = "";
  #isFollowing = false;
  #isDrawing = false;
  #isStale = false;
  #known = "";

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.path = `api/runs/${encodeURIComponent(id)}`;
    byId("run").hidden = true;
    byId("message").value = byId("sent").textContent = "";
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
    this.#closing.abort();
  }

  /**
   * The list also tells of what no stream does: that a run has been resumed elsewhere, or has died.
   * @param {import("./api.js").Listing} listing
   */
  hear({ status, updated_at }) {
    if (this.#known !== status + updated_at) this.#catchUp();
    this.#known = status + updated_at;
  }

  #catchUp() {
    void this.#draw();
    void this.#follow();
  }

  async #follow() {
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    await follow(`${this.path}/conversation`, this.#lastId, this.#closing.signal, (events) => {
      this.#conversation.add(events);
      this.#lastId = events.findLast((event) => event.id)?.id ?? this.#lastId;
      if (events.some(({ event }) => event !== "delta")) void this.#draw();
    }).catch(() => (this.#known = ""));
    this.#isFollowing = false;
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
    byId("resume").hidden = is_going || run.status === "passed";
    byId("send").hidden = run.status === "passed";
    showRendered(byId("outline"), outline);
    showRendered(byId("details"), details);
    const questions = calls.map(({ number, tool, detail }) =>
      this.#question(`The agent asks to use ${tool}`, detail, { call: number }),
    );
    if (approval) {
      const { number, phase, shown } = approval;
      questions.push(this.#question(`Phase ${phase} needs your approval`, shown, { approval: number, resume: true }));
    }
    // One that is there stays as it is, with whatever has been typed into it.
    const kept = questions.map((question) => document.getElementById(question.id) ?? question);
    if (isNew(byId("questions"), kept.map(({ id }) => id))) byId("questions").replaceChildren(...kept);
  }

  /**
   * @param {string} title
   * @param {string} shown
   * @param {object} subject
   */
  #question(title, shown, subject) {
    const note = make("input", { placeholder: "Why not?", ariaLabel: "Why it is rejected" });
    const approve = make("button", { className: "primary" }, "Approve");
    const reject = make("button", {}, "Reject");
    approve.onclick = () => this.#act(approve, "approve", subject);
    reject.onclick = () => this.#act(reject, "reject", { ...subject, note: note.value });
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
