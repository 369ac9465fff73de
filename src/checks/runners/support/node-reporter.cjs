// A reporter for `node --test`. Node's own JUnit reporter does not say which tests are groups, or files that did not load.
"use strict";

const path = require("path");

/**
 * @typedef {Error & { failureType?: string, cause?: Error }} Failure
 * @typedef {{ name: string, nesting: number, file?: string, skip?: unknown, todo?: unknown }} Identity
 * @typedef {Identity & { details: { type?: string, error?: Failure } }} Data
 */

/** @param {AsyncIterable<{ type: string, data: Data }>} events */
module.exports = async function* (events) {
  /** @type {string[]} */
  const open = [];
  for await (const { type, data } of events) {
    if (type === "test:start") open.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;

    const { error, type: kind } = data.details;
    if (kind === "suite" && (!error || error.failureType === "subtestsFailed")) continue;
    // A file stands for itself if it is a plain script of assertions, or does not load.
    const isFile = data.nesting === 0 && path.resolve(data.name) === data.file;
    let outcome = type === "test:pass" ? "passed" : "failed";
    if (data.skip || data.todo) outcome = "skipped";
    else if (error && (isFile || kind === "suite")) outcome = "broken";
    const titles = isFile ? [path.basename(data.name)] : [...open.slice(0, data.nesting), data.name];
    const cause = error && (error.cause || error);
    const message = cause && !isFile ? String(cause.stack || cause) : "";
    yield `${JSON.stringify({ titles, outcome, message })}\n`;
  }
};
