// What a run's page gains from a script: syntax colours, the reader's own time zone, and links that open what they lead to.

/** Longer text, such as a bundle, would hold the page up. */
const MOST_CHARACTERS_TO_COLOUR = 400_000;

/** @type {WeakSet<Element>} */
const seen = new WeakSet();

// Code is coloured once it comes near the screen, so a long diff shows as quickly as a short one.
const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearScreen.unobserve(target);
      colour(/** @type {HTMLElement} */ (target));
    }
  },
  { rootMargin: "600px" },
);

/** @param {string} text */
export function inOwnZone(text) {
  return text.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC/g, (_, day, time) =>
    new Date(`${day}T${time}Z`).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
  );
}

/** @param {ParentNode} root */
export function enhance(root) {
  for (const node of [...root.querySelectorAll("[data-times]")].flatMap((element) => [...element.childNodes])) {
    const text = node.nodeValue && inOwnZone(node.nodeValue);
    if (text !== node.nodeValue) node.nodeValue = text;
  }
  for (const code of root.querySelectorAll("[data-language]")) {
    if (!seen.has(code)) nearScreen.observe(code);
    seen.add(code);
  }
}

/**
 * Opens the element and all that holds it, and goes there.
 * @param {HTMLElement | null} element
 */
export function reveal(element) {
  if (!element) return;
  for (let part = element.closest("details"); part; part = part.parentElement?.closest("details") ?? null) part.open = true;
  element.scrollIntoView();
  if (!element.hasAttribute("tabindex")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** @param {HTMLElement} code */
function colour(code) {
  const language = code.dataset.language ?? "";
  if (!hljs.getLanguage(language) || code.textContent.length > MOST_CHARACTERS_TO_COLOUR) return;
  if (!code.matches(".hunk")) {
    code.replaceChildren(...highlighted(code.textContent, language).childNodes);
    return;
  }
  // Each side of a hunk is coloured as one text, since a string or a comment may go on over several lines.
  for (const side of [".line > span, .line > del", ".line > span, .line > ins"]) {
    const cells = [...code.querySelectorAll(side)];
    const text = cells.map((cell) => cell.textContent).join("\n");
    const lines = splitIntoLines(highlighted(`${missingOpening(text, language)}\n${text}`, language)).slice(1);
    if (lines.length === cells.length) cells.forEach((cell, place) => cell.replaceChildren(...lines[place]));
  }
}

/**
 * A hunk may begin within a docstring or a comment, whose end would otherwise be taken for a start.
 * @param {string} text
 * @param {string} language
 */
function missingOpening(text, language) {
  if (hljs.getLanguage(language)?.name !== "Python") return /^\s*\*[ /]/.test(text) ? "/*" : "";
  const before = text.slice(0, Math.max(0, text.indexOf('"""')));
  const endsItsLine = /^"""\s*(\n|$)/.test(text.slice(before.length));
  const followsCode = /[:=(,]\s*[rfb]{0,2}$/.test(before.trimEnd().slice(-20));
  return endsItsLine && !followsCode ? '"""' : "";
}

/**
 * The highlighter escapes the text that it is given.
 * @param {string} text
 * @param {string} language
 */
function highlighted(text, language) {
  const holder = document.createElement("div");
  holder.innerHTML = hljs.highlight(text, { language, ignoreIllegals: true }).value;
  return holder;
}

/**
 * The pieces of each line. A piece has the class of the innermost element that it lay in.
 * @param {HTMLElement} holder
 */
function splitIntoLines(holder) {
  /** @type {HTMLElement[][]} */
  const lines = [[]];
  const texts = document.createTreeWalker(holder, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { nodeValue, parentElement } = texts.currentNode;
    (nodeValue ?? "").split("\n").forEach((textContent, place) => {
      if (place > 0) lines.push([]);
      const className = parentElement?.className ?? "";
      if (textContent) lines.at(-1)?.push(Object.assign(document.createElement("span"), { className, textContent }));
    });
  }
  return lines;
}

const followLink = () => reveal(document.getElementById(location.hash.slice(1)));
addEventListener("hashchange", followLink);
followLink();
enhance(document);
