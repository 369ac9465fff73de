// What a reviewer has written for one run and not sent yet: a message, and comments on lines. It survives a reload.

import { all, byId, counted, make, say, update } from "./dom.js";

/** @typedef {{path: string, line: number, removed: boolean, quote: string, text: string}} Comment */

/** @param {Comment} comment */
const placeOf = ({ path, line, removed }) => `${path}:${line}${removed ? " (removed)" : ""}`;

const canComment = () => byId("actions").querySelector("[data-takes-comments]") !== null;

export class Comments {
  /** @type {Comment[]} */
  #all = [];
  /** @type {Map<Comment, HTMLElement>} */
  #editors = new Map();
  #key;

  /** @param {string} id */
  constructor(id) {
    this.#key = `draft ${id}`;
    const draft = JSON.parse(sessionStorage.getItem(this.#key) ?? "{}");
    this.#all = draft.comments ?? [];
    byId("message").value = draft.message ?? "";
    byId("message").oninput = () => this.#save();
    byId("review-parts").onclick = ({ target }) => {
      if (target instanceof HTMLElement && target.matches(".line > i")) this.#edit(target.parentElement);
    };
    byId("review-parts").onchange = () => this.draw();
    byId("review-parts").onkeydown = (event) => this.#onKey(event);
    byId("comments").onclick = ({ target }) => {
      const place = target instanceof HTMLButtonElement && target.value;
      this.#all.filter((comment) => placeOf(comment) === place).forEach((comment) => this.#remove(comment));
    };
    this.draw();
  }

  get written() {
    return this.#all.filter((comment) => comment.text.trim());
  }

  clearMessage() {
    byId("message").value = "";
    this.#save();
  }

  clearComments() {
    for (const comment of [...this.#all]) this.#remove(comment);
  }

  /** Puts back what a redraw of the diff has taken away. A comment whose line has changed stays only in the list. */
  draw() {
    for (const file of all(byId("review-parts"), ".file:not(:has(.line[tabindex='0']))")) {
      file.querySelector(".line")?.setAttribute("tabindex", "0");
    }
    for (const comment of this.#all.filter((it) => !this.#editors.get(it)?.isConnected)) {
      this.#lineOf(comment)?.after(this.#editorFor(comment));
    }
    const items = this.written.map((comment) => {
      const place = placeOf(comment);
      const remove = make("button", { value: place, "aria-label": `Remove the comment on ${place}` }, "Remove");
      return make("li", { "data-digest": place + comment.text }, make("code", {}, place), make("span", {}, comment.text), remove);
    });
    update(byId("comments"), items.map((item) => item.outerHTML).join(""));
    const hint = "To comment on a line, click its number, or reach it with Tab and the arrow keys and press Enter.";
    const unsent = `${counted(items.length, "comment")} not sent yet.`;
    say(byId("review-hint"), items.length ? unsent : canComment() && document.querySelector(".line") ? hint : "");
  }

  /** Each file is one stop for the Tab key, and the arrow keys move within it. @param {KeyboardEvent} event */
  #onKey(event) {
    const line = event.target;
    if (!(line instanceof HTMLElement && line.matches(".line"))) return;
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20 }[event.key];
    if (step) {
      const lines = all(line.closest(".file") ?? line, ".line");
      const place = lines.findIndex((other) => other === line) + step;
      this.#focus(lines[Math.max(0, Math.min(place, lines.length - 1))]);
    } else if (event.key === "Enter") {
      this.#edit(line);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {HTMLElement | undefined} line */
  #focus(line) {
    for (const other of all(line?.closest(".file") ?? byId("comments"), ".line[tabindex]")) other.tabIndex = -1;
    line?.setAttribute("tabindex", "0");
    line?.focus();
  }

  /** @param {HTMLElement | null} line */
  #edit(line) {
    if (!line || !canComment()) return;
    const wanted = this.#commentOn(line);
    const comment = this.#all.find((it) => placeOf(it) === placeOf(wanted)) ?? wanted;
    comment.quote = wanted.quote;
    if (comment === wanted) this.#all.push(comment);
    this.draw();
    this.#editors.get(comment)?.querySelector("textarea")?.focus();
  }

  /** @param {HTMLElement} line */
  #commentOn(line) {
    const file = /** @type {HTMLElement} */ (line.closest(".file")).dataset;
    const numbers = /** @type {HTMLElement} */ (line.firstElementChild).dataset;
    const removed = !numbers.new;
    const path = (removed ? file.oldPath : file.path) ?? "";
    return { path, line: Number(numbers.new || numbers.old), removed, quote: line.textContent.slice(0, 300), text: "" };
  }

  /** @param {Comment} comment */
  #lineOf(comment) {
    const selector = `.line > i[data-${comment.removed ? "old" : "new"}="${comment.line}"]`;
    const lines = all(byId("review-parts"), selector).flatMap((numbers) => numbers.parentElement ?? []);
    return lines.find((line) => {
      const there = this.#commentOn(line);
      return placeOf(there) === placeOf(comment) && there.quote === comment.quote;
    });
  }

  /** @param {Comment} comment */
  #editorFor(comment) {
    const label = `Comment on ${placeOf(comment)}`;
    const text = make("textarea", { rows: "2", "aria-label": label, placeholder: label }, comment.text);
    const remove = make("button", {}, "Remove");
    text.oninput = () => {
      comment.text = text.value;
      this.#save();
    };
    text.onkeydown = ({ key }) => {
      if (key !== "Escape") return;
      this.#focus(this.#lineOf(comment));
      if (!comment.text.trim()) this.#remove(comment);
    };
    remove.onclick = () => {
      this.#focus(this.#lineOf(comment));
      this.#remove(comment);
    };
    const editor = make("div", { class: "comment" }, text, remove);
    this.#editors.set(comment, editor);
    return editor;
  }

  /** @param {Comment} comment */
  #remove(comment) {
    this.#editors.get(comment)?.remove();
    this.#editors.delete(comment);
    this.#all = this.#all.filter((other) => other !== comment);
    this.#save();
  }

  #save() {
    sessionStorage.setItem(this.#key, JSON.stringify({ message: byId("message").value, comments: this.written }));
    this.draw();
  }
}
