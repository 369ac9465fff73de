// Elements are made here, from text. Only what the server has rendered and escaped is ever taken as markup.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | null>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Whether `element` has yet to show `content`. Drawing it again for nothing would lose a selection or the focus.
 * @param {Element} element
 * @param {unknown} content
 */
export function isNew(element, content) {
  const [before, now] = [shown.get(element), JSON.stringify(content)];
  shown.set(element, now);
  return before !== now;
}

/**
 * Keeps open what the reader has opened, and closed what they have closed.
 * @param {HTMLElement} element
 * @param {string} rendered
 */
export function showRendered(element, rendered) {
  if (!isNew(element, rendered)) return;
  const touched = [...element.querySelectorAll("details")].filter((part) => String(part.open) !== part.dataset.given);
  const scrolled = element.querySelector(".scroll")?.scrollLeft ?? 0;
  element.innerHTML = rendered;
  element.querySelector(".scroll")?.scrollTo({ left: scrolled });
  for (const part of element.querySelectorAll("details")) {
    part.dataset.given = String(part.open);
    part.open = touched.find((earlier) => earlier.id === part.id)?.open ?? part.open;
  }
}

/** @param {unknown} error */
export function complain(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent = error instanceof Error ? error.message : "";
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
