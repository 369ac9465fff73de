// Mocha calls a global set-up function on its runner, which can then be listened to beside any reporter.
"use strict";

const fs = require("fs");
const path = require("path");

/** @typedef {{ file?: string, type: string, titlePath(): string[], currentRetry?(): number }} Runnable */

/** @this {import("events").EventEmitter} */
exports.mochaGlobalSetup = function () {
  // The tests may replace the functions of `fs` and `JSON`.
  const [{ writeSync }, { stringify }] = [fs, JSON];
  const report = fs.openSync(path.join(__dirname, `report-${process.pid}.jsonl`), "a");
  for (const [event, outcome] of Object.entries({ pass: "passed", fail: "failed", pending: "skipped" })) {
    this.on(event, (/** @type {Runnable} */ test, /** @type {Error | undefined} */ error) => {
      const line = {
        file: test.file || "",
        titles: test.titlePath(),
        outcome: test.type === "hook" ? "broken" : outcome,
        message: error ? String(error.stack || error.message || error) : "",
        retried: Boolean(test.currentRetry && test.currentRetry() > 0),
      };
      writeSync(report, `${stringify(line)}\n`);
    });
  }
};
