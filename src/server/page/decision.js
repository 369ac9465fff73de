// The buttons of a run. The server says which there are, and each names the route that it calls.

import { post } from "./api.js";
import { all, byId, counted, pause, say, withCode } from "./dom.js";

/** The next question may have moved under the pointer by the second half of a double click. */
const SHORTEST_BUSY_MS = 700;
/** A landing may take long, and must not keep the run from being stopped. */
const LONGEST_BUSY_MS = 3000;
const SUCCESS_SHOWN_MS = 6000;

/** What is said while a request is under way, and when it has succeeded. @type {Record<string, string[]>} */
const WORDS = {
  approve: ["Approving…", "Approved."],
  reject: ["Rejecting…", "Rejected."],
  "request-changes": ["Sending…", "Your request has gone to the agent."],
  send: ["Sending…", "Sent. The agent gets it after its current tool call, or in its next turn."],
  resume: ["Resuming…", "Resumed."],
  stop: ["Stopping…", "Stopped."],
  land: ["Landing. The merged work is proven first, which may take a while…", "Landed."],
  undo: ["Changing the files…", ""],
  dismiss: ["", "The run is no longer among those that need you."],
};

/** @param {string} selector */
const fields = (selector) => all(byId("decision"), selector);

export class Decision {
  #isClosed = false;
  #fading = 0;
  #path;
  #comments;
  #onDone;

  /**
   * @param {string} path
   * @param {import("./comments.js").Comments} comments
   * @param {() => void} onDone
   */
  constructor(path, comments, onDone) {
    this.#path = path;
    this.#comments = comments;
    this.#onDone = onDone;
    this.#tell("", "");
    byId("decision-fields").disabled = false;
    byId("decision").onchange = () => this.draw();
    byId("decision").onclick = ({ target }) => {
      if (target instanceof HTMLButtonElement && target.dataset.route) void this.#act(target);
    };
    byId("message").onkeydown = (event) => {
      const send = document.getElementById("send");
      if (!send || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      send.click();
    };
  }

  close() {
    this.#isClosed = true;
  }

  /** The button says what will become of the failed items. */
  draw() {
    const [givenUp, retried] = [":checked", ":not(:checked)"].map((state) => fields(`[name=give_up]${state}`).length);
    const both = givenUp ? `Give up ${givenUp}, and retry ${retried}` : `Retry ${counted(retried, "item")}`;
    for (const button of fields("#retry")) say(button, retried ? both : `Give up ${counted(givenUp, "item")}, and go on`);
  }

  /** @param {HTMLButtonElement} button */
  async #act(button) {
    const route = button.dataset.route ?? "";
    const body = this.#bodyFor(button);
    if (!body || !this.#isMeant(button)) return;
    const wasTyping = document.activeElement === byId("message");
    this.#tell(WORDS[route][0], "");
    byId("decision-fields").disabled = true;
    const request = post(`${this.#path}/${route}`, body).then(
      (answer) => this.#succeed(button, answer),
      (error) => this.#tell("", error),
    );
    void request.then(this.#onDone);
    await Promise.all([pause(SHORTEST_BUSY_MS), Promise.race([request, pause(LONGEST_BUSY_MS)])]);
    if (this.#isClosed) return;
    byId("decision-fields").disabled = false;
    // The button that had the focus may be gone.
    byId("decision").tabIndex = -1;
    if (document.activeElement === document.body) byId(wasTyping ? "message" : "decision").focus({ preventScroll: true });
  }

  /**
   * `null` if something has yet to be filled in.
   * @param {HTMLButtonElement} button
   */
  #bodyFor(button) {
    const { route, call, approval, tree, redo, allItems } = button.dataset;
    const note = byId("message").value.trim();
    const isValid = (/** @type {HTMLInputElement} */ field) => field.reportValidity();
    if (call) {
      const [reason] = fields(`#call-${call} [name=reason]`);
      if (route === "approve") return { call: Number(call) };
      return isValid(reason) ? { call: Number(call), note: reason.value } : null;
    }
    switch (route) {
      case "approve":
        return { approval: Number(approval), resume: true };
      case "reject":
        return note ? { approval: Number(approval), note, resume: true } : this.#askFor("Say why you reject it.");
      case "request-changes":
        if (note || this.#comments.written.length) return { note, comments: this.#comments.written };
        return this.#askFor("Write a message, or comment on some lines of the diff.");
      case "send":
        return note ? { text: note } : this.#askFor("Write a message first.");
      case "resume":
        return fields("[name=budget_usd]").every(isValid) ? resumption(note, allItems !== undefined) : null;
      case "land":
        return isValid(byId("onto")) ? { onto: byId("onto").value.trim(), tree } : null;
      case "undo":
        return { redo: redo !== undefined };
      default:
        return {};
    }
  }

  /** Asks before a branch is moved, and before work is accepted that the reviewer has objected to. @param {HTMLButtonElement} button */
  #isMeant({ dataset: { route = "", approval, call } }) {
    if (!call && ["resume", "reject", "send"].includes(route) && this.#comments.written.length) {
      return confirm("Only “Ask for changes” sends your comments on lines. Go on without them?");
    }
    const hasUnsent = this.#comments.written.length > 0 || byId("message").value.trim() !== "";
    const unsent = hasUnsent ? "What you have written for the agent has not been sent. " : "";
    if (route === "land") return confirm(`${unsent}Move ${byId("onto").value.trim()} to this work, once the merge is proven?`);
    return !(route === "approve" && approval && hasUnsent) || confirm(`${unsent}Approve all the same?`);
  }

  /**
   * @param {HTMLButtonElement} button
   * @param {{dir: string, paths: string[], notices: string[]}} answer Only that of an undo is read.
   */
  #succeed({ dataset: { route = "", call } }, answer) {
    if (this.#isClosed) return;
    if (!call && ["send", "resume", "reject", "request-changes"].includes(route)) this.#comments.clearMessage();
    if (route === "request-changes") this.#comments.clearComments();
    const ofUndo = () => [`${counted(answer.paths.length, "file")} changed in ${answer.dir}.`, ...answer.notices].join("\n");
    this.#tell(route === "undo" ? ofUndo() : WORDS[route][1], "");
    if (route !== "undo") this.#fading = setTimeout(() => this.#tell("", ""), SUCCESS_SHOWN_MS);
  }

  /** @param {string} what */
  #askFor(what) {
    this.#tell("", what);
    byId("message").focus();
    return null;
  }

  /**
   * @param {string} status
   * @param {unknown} problem
   */
  #tell(status, problem) {
    if (this.#isClosed) return;
    clearTimeout(this.#fading);
    say(byId("decision-status"), status);
    byId("decision-problem").replaceChildren(...withCode(problem instanceof Error ? problem.message : String(problem)).filter(Boolean));
  }
}

/**
 * @param {string} note
 * @param {boolean} doesAllItems
 */
function resumption(note, doesAllItems) {
  const changedInputs = fields("[name=input]").filter((field) => field.value !== field.defaultValue);
  return {
    note: note || null,
    budget_usd: fields("[name=budget_usd]")[0]?.valueAsNumber,
    give_up: fields("[name=give_up]:checked").map((box) => box.value),
    all_items: doesAllItems,
    inputs: Object.fromEntries(changedInputs.map((field) => [field.dataset.name, field.value])),
    reload: fields("[name=reload]:checked").length > 0,
    allow_dirty: fields("[name=allow_dirty]:checked").length > 0,
  };
}
