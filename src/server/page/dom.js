// Elements are made here, from text. Only what the server has rendered and escaped is ever taken as markup.

import { enhance } from "./report.js";

/** What the reader or a script has set, and a redraw has to leave alone. */
const READERS_OWN = ["open", "value", "checked", "tabindex"];

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/**
 * @param {ParentNode} root
 * @param {string} selector
 */
export const all = (root, selector) => /** @type {HTMLInputElement[]} */ ([...root.querySelectorAll(selector)]);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | null>} attributes Those that are null are left out.
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== null) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Changes only what differs, so that a selection, the focus and a click that is under way all survive. An element with a
 * `data-digest` is left as it is while that stays the same, and is replaced as a whole when it changes.
 * @param {HTMLElement} element
 * @param {string} html
 */
export function update(element, html) {
  if (shown.get(element) === html) return;
  shown.set(element, html);
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  if (element.hasChildNodes()) {
    /** @type {[Element, Element][]} */
    const changed = [];
    Idiomorph.morph(element, [...fresh.content.childNodes], {
      morphStyle: "innerHTML",
      callbacks: {
        beforeAttributeUpdated: (name) => !READERS_OWN.includes(name),
        beforeNodeMorphed: (old, now) => {
          if (!(old instanceof Element && now instanceof Element)) return true;
          const [before, after] = [old, now].map((node) => node.getAttribute("data-digest"));
          if (before !== after) changed.push([old, now]);
          else clearTimeout(heldBack.get(old));
          return before === null && after === null;
        },
      },
    });
    for (const [old, now] of changed) replaceWhenFree(old, now, element);
  } else {
    element.append(fresh.content);
  }
  enhance(element);
}

const HELD_BACK_MS = 500;

/** @type {WeakMap<Element, number>} */
const heldBack = new WeakMap();

/**
 * Waits while the reader is typing in `old`, or has selected a part of it. `within` then gets a `change` event.
 * @param {Element} old
 * @param {Element} now
 * @param {HTMLElement} within
 */
function replaceWhenFree(old, now, within) {
  clearTimeout(heldBack.get(old));
  const [focused, selection] = [document.activeElement, getSelection()];
  const hasFocus = old.contains(focused);
  if ((hasFocus && focused instanceof HTMLTextAreaElement) || (selection?.type === "Range" && old.contains(selection.anchorNode))) {
    const tryAgain = () => {
      if (!old.isConnected) return;
      replaceWhenFree(old, now, within);
      enhance(within);
      within.dispatchEvent(new Event("change"));
    };
    heldBack.set(old, setTimeout(tryAgain, HELD_BACK_MS));
    return;
  }
  old.replaceWith(now);
  if (hasFocus) now.querySelector("summary")?.focus({ preventScroll: true });
}

/** @param {HTMLElement} element */
export function clear(element) {
  shown.delete(element);
  element.replaceChildren();
}

/**
 * The same text is not set again, since that would lose a selection, and be read out once more.
 * @param {HTMLElement} element
 * @param {unknown} what A text or an error.
 */
export function say(element, what) {
  const text = what instanceof Error ? what.message : String(what ?? "");
  if (element.textContent !== text) element.textContent = text;
}

/** autopilot's own messages have names between backticks. @param {string} message */
export const withCode = (message) => message.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? make("code", {}, part) : part));

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
