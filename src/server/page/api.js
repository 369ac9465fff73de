// Requests to the server, with its token.

/**
 * @typedef {object} Listing
 * @property {string} run_id
 * @property {string} workflow
 * @property {string} status
 * @property {string} activity
 * @property {boolean} needs_person
 * @property {string | null} cause
 * @property {boolean} verified
 * @property {boolean} pilot
 * @property {string | null} proof
 * @property {string | null} landed_on
 * @property {string | null} phase
 * @property {string} summary
 * @property {number | null} cost_usd
 * @property {boolean} cost_is_estimate
 * @property {Record<string, string>} labels
 * @property {string | null} branch
 * @property {{url: string, merged: boolean} | null} pull_request
 * @property {string} started_at
 * @property {string} updated_at
 */

export class Unauthorised extends Error {}

/** The server has said no. */
export class Refusal extends Error {
  /** @param {{error: string, problems: {cause: string, advice: string, field: string | null}[]}} answer */
  constructor({ error, problems }) {
    super(error);
    this.problems = problems;
  }
}

/** @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem("token", token);
}

// A new tab gets the token from one that has it.
const tabs = new BroadcastChannel("token");
tabs.onmessage = ({ data }) => {
  const own = sessionStorage.getItem("token");
  if (data) keepToken(data);
  else if (own) tabs.postMessage(own);
};
if (!sessionStorage.getItem("token") && !location.hash.startsWith("#token=")) tabs.postMessage(null);

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const token = sessionStorage.getItem("token") ?? "";
  if (/[^!-~]/.test(token)) throw new Unauthorised();
  const headers = { ...options.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const answer = await response.json();
  throw response.status === 401 ? new Unauthorised(answer.error) : new Refusal(answer);
}

/** @param {string} path */
export const get = async (path) => (await request(path, { signal: AbortSignal.timeout(20_000) })).json();

/**
 * @param {string} path
 * @param {object} body
 */
export const post = async (path, body) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

/** Gets what `redeemTicket` will need, once for each token. */
export async function fetchTicket() {
  const token = sessionStorage.getItem("token");
  if (JSON.parse(sessionStorage.getItem("ticket") ?? "{}").token === token) return;
  sessionStorage.setItem("ticket", JSON.stringify({ ...(await get("ticket")), token }));
}

/** After a restart of the server, gets its new token, if it knows the last server's password. Says whether it has. */
export async function redeemTicket() {
  const { password, ticket } = JSON.parse(sessionStorage.getItem("ticket") ?? "{}");
  if (!password || (await (await fetch("reconnect")).json()).password !== password) return false;
  const response = await fetch("reconnect", { method: "POST", body: ticket });
  if (response.ok) keepToken((await response.json()).token);
  return response.ok;
}

/**
 * `EventSource` can't send a token, so the stream is read here.
 * @param {string} path
 * @param {string} after
 * @param {AbortSignal} signal
 * @param {(events: Record<string, string>[]) => void} take
 */
export async function follow(path, after, signal, take) {
  const { body } = await request(path, { headers: { "Last-Event-ID": after }, signal });
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  /** @param {string} block */
  const fields = (block) => Object.fromEntries(block.split("\n").map((line) => line.split(/: ?(.*)/s, 2)));
  for (let rest = "", chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop() ?? "";
    take(blocks.map(fields).filter((event) => event.data));
  }
}
