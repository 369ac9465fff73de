// A run's conversation, which grows at its end.

import { byId, make } from "./dom.js";
import { inOwnZone } from "./report.js";

/** @typedef {{at: string, phase: string | null, attempt: number | null, kind: string, tool: string | null, text: string}} Entry */

/** The page stays quick however long a run is, since earlier entries are put away until the reader asks for them. */
const ENTRIES_AT_A_TIME = 2000;

export class Conversation {
  #heading = "";
  /** @type {Map<string | null, HTMLElement>} */
  #writing = new Map();
  /** @type {Element[]} */
  #putAway = [];
  #mostShown = ENTRIES_AT_A_TIME;

  constructor() {
    byId("conversation").replaceChildren();
    byId("writing").replaceChildren();
    byId("earlier").hidden = true;
    byId("earlier").onclick = () => {
      this.#mostShown += ENTRIES_AT_A_TIME;
      byId("conversation").prepend(...this.#putAway.splice(-ENTRIES_AT_A_TIME));
      byId("earlier").hidden = this.#putAway.length === 0;
    };
  }

  /** @param {Record<string, string>[]} events */
  add(events) {
    const [scroller, list, selection] = [byId("scroller"), byId("conversation"), getSelection()];
    const isSelecting = selection?.type === "Range" && scroller.contains(selection.anchorNode);
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    for (const { event, data } of events) {
      if (event === "delta") this.#write(JSON.parse(data));
      if (event === "end") [...this.#writing.keys()].forEach((phase) => this.#endWriting(phase));
      if (!event) JSON.parse(data).forEach((/** @type {Entry} */ entry) => list.append(...this.#nodes(entry)));
    }
    if (isSelecting || !isAtEnd) return;
    for (const node of [...list.children].slice(0, -this.#mostShown)) this.#putAway.push(list.removeChild(node));
    byId("earlier").hidden = this.#putAway.length === 0;
    this.scrollToEnd();
  }

  scrollToEnd() {
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
  }

  /** @param {{phase: string | null, text: string, is_last: boolean}} delta */
  #write({ phase, text, is_last }) {
    const newLine = () => byId("writing").appendChild(make("p", { class: "prose" }, make("b", {}, phase ? `${phase} ` : "")));
    const line = this.#writing.get(phase) ?? newLine();
    line.append(text);
    this.#writing.set(phase, line);
    if (is_last) this.#endWriting(phase);
  }

  /** @param {string | null} phase */
  #endWriting(phase) {
    this.#writing.get(phase)?.remove();
    this.#writing.delete(phase);
  }

  /** @param {Entry} entry */
  #nodes({ at, phase, attempt, kind, tool, text }) {
    const heading = phase ? `${phase}${attempt ? ` #${attempt}` : ""}` : this.#heading;
    const nodes = heading === this.#heading ? [] : [make("h3", {}, heading)];
    this.#heading = heading;
    if (kind === "said") this.#endWriting(phase);
    const title = new Date(at).toLocaleString();
    if (kind === "prompt") {
      const summary = make("summary", {}, `Prompt: ${text.slice(0, 200)}`);
      return [...nodes, make("details", { title }, summary, make("p", { class: "prose" }, text))];
    }
    const name = tool ? [make("b", {}, tool.replace("mcp__autopilot__", "")), " "] : [];
    return [...nodes, make("p", { class: `prose entry-${kind}`, title }, ...name, ["note", "failed"].includes(kind) ? inOwnZone(text) : text)];
  }
}
