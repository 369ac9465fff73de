// One run: its parts as the server renders them, kept up to date.

import { Refusal, follow, get } from "./api.js";
import { Comments } from "./comments.js";
import { Conversation } from "./conversation.js";
import { Decision } from "./decision.js";
import { byId, clear, pause, say, update } from "./dom.js";
import { reveal } from "./report.js";

const PARTS = ["header", "questions", "actions", "review-parts", "activity-parts"];
const TABS = ["review", "activity"];
/** The ids of the places that are in the activity tab. */
const IN_ACTIVITY = /^(activity|phases|timeline|attempts|attempt-\d+|messages|outputs|cost)$/;

export class Run {
  #closing = new AbortController();
  #conversation = new Conversation();
  #lastEventId = "";
  /** @type {AbortController | null} */
  #following = null;
  /** Empty until the address or the run's status has chosen one. */
  #tab = "";
  /** Where to go once the tab has been drawn. @type {string | null} */
  #place = null;
  #isDrawing = false;
  #isStale = false;
  #endPause = () => {};
  /** An id may be used again, for another run. */
  #startedAt = "";
  #known = "";

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.path = `api/runs/${encodeURIComponent(id)}`;
    this.comments = new Comments(id);
    this.decision = new Decision(this.path, this.comments, () => this.catchUp());
    for (const part of PARTS) clear(byId(part));
    for (const tab of TABS) byId(`${tab}-tab`).setAttribute("href", `#run=${id}&at=${tab}`);
    byId("to-decision").setAttribute("href", `#run=${id}&at=decision`);
    // A browser has only six connections to a server, so a tab that nobody sees gives its stream up.
    const onVisibility = () => (document.hidden ? this.#following?.abort() : this.catchUp());
    document.addEventListener("visibilitychange", onVisibility, { signal: this.#closing.signal });
  }

  close() {
    this.#closing.abort();
    this.#following?.abort();
    this.decision.close();
  }

  /** @param {string | null} place The id of an element. */
  goTo(place) {
    // A tab's own link leaves the page where it is scrolled to.
    this.#place = TABS.includes(place ?? "") ? null : place;
    if (place && (place !== "decision" || !this.#tab)) this.#showTab(IN_ACTIVITY.test(place) ? "activity" : "review");
    this.#goToPlace();
  }

  /**
   * The list tells of what no stream does: that a run has been resumed elsewhere, or has died.
   * @param {import("./api.js").Listing | undefined} listing
   */
  hear(listing) {
    if (this.#startedAt && listing && this.#startedAt !== listing.started_at) location.reload();
    this.#startedAt = listing?.started_at ?? this.#startedAt;
    const isAtWork = listing?.status === "running" && listing.activity !== "waiting_input";
    const state = `${listing?.status} ${listing?.updated_at} ${listing?.needs_person}`;
    if (!this.#tab) this.#showTab(isAtWork ? "activity" : "review");
    else if (this.#known !== state || isAtWork) this.#catchUpAtLeisure();
    this.#known = state;
  }

  /** For when the reader is waiting to see the result. */
  catchUp() {
    this.#endPause();
    this.#catchUpAtLeisure();
  }

  #catchUpAtLeisure() {
    if (!this.#tab || document.hidden) return;
    void this.#draw();
    void this.#follow();
  }

  /** @param {string} chosen */
  #showTab(chosen) {
    if (chosen === this.#tab) return;
    this.#tab = chosen;
    for (const tab of TABS) {
      byId(tab).hidden = tab !== chosen;
      byId(`${tab}-tab`).ariaCurrent = tab === chosen ? "page" : null;
    }
    this.#conversation.scrollToEnd();
    this.catchUp();
  }

  #goToPlace() {
    const element = this.#place && byId("header").hasChildNodes() ? document.getElementById(this.#place) : null;
    if (!element) return;
    this.#place = null;
    reveal(element);
  }

  async #follow() {
    if (this.#following || this.#tab !== "activity" || this.#closing.signal.aborted) return;
    this.#following = new AbortController();
    await follow(`${this.path}/conversation`, this.#lastEventId, this.#following.signal, (events) => {
      this.#conversation.add(events);
      this.#lastEventId = events.findLast((event) => event.id)?.id ?? this.#lastEventId;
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
      const pauseEnded = new Promise((done) => (this.#endPause = () => done(null)));
      this.#isStale = false;
      await get(`view/${encodeURIComponent(this.id)}/${this.#tab}`).then(
        (parts) => this.#show(parts),
        (error) => this.#fail(error),
      );
      await Promise.race([pause(250 + 4 * (performance.now() - began)), pauseEnded]);
    }
    this.#isDrawing = false;
  }

  /** @param {Record<string, string>} parts */
  #show(parts) {
    if (this.#closing.signal.aborted) return;
    say(byId("run-problem"), "");
    for (const [id, html] of Object.entries(parts)) update(byId(id), html);
    this.comments.draw();
    this.decision.draw();
    this.#goToPlace();
  }

  /** A lost connection has a notice of its own. @param {unknown} error */
  #fail(error) {
    if (this.#closing.signal.aborted) return;
    if (error instanceof Refusal) say(byId("run-problem"), error);
    else this.#known = "";
  }
}
