// A run's conversation, which grows at its end.

import { byId, make } from "./dom.js";

/** @typedef {{at: string, phase: string | null, attempt: number | null, kind: string, tool: string | null, text: string}} Entry */

/** The page stays quick however long a run is. `autopilot logs` has all of it. */
const MOST = 2000;

export class Conversation {
  #heading = "";
  /** @type {Map<string | null, HTMLElement>} */
  #writing = new Map();

  constructor() {
    byId("conversation").replaceChildren();
    byId("writing").replaceChildren();
  }

  /** @param {Record<string, string>[]} events */
  add(events) {
    const [scroller, list] = [byId("scroller"), byId("conversation")];
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    for (const { event, data } of events) {
      if (event === "delta") this.#write(JSON.parse(data));
      if (event === "end") byId("writing").replaceChildren();
      if (!event) JSON.parse(data).forEach((/** @type {Entry} */ entry) => list.append(...this.#nodes(entry)));
    }
    const excess = [...list.children].slice(0, -MOST);
    excess.forEach((node) => node.remove());
    if (excess.length) list.prepend(make("p", { className: "muted" }, "`autopilot logs` has what came before."));
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  /** @param {{phase: string | null, text: string, is_last: boolean}} delta */
  #write({ phase, text, is_last }) {
    const line = this.#writing.get(phase) ?? make("p", { className: "prose" }, make("b", {}, phase ? `${phase} ` : ""));
    line.append(text);
    byId("writing").append(line);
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
      return [...nodes, make("details", { title }, summary, make("p", { className: "prose" }, text))];
    }
    const name = tool ? [make("b", {}, tool.replace("mcp__autopilot__", "")), " "] : [];
    return [...nodes, make("p", { className: `prose entry-${kind}`, title }, ...name, text)];
  }
}
