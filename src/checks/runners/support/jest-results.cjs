// Jest's `testResultsProcessor`. Unlike `--json`, it leaves the reporters and the table of coverage as they are.
"use strict";

const fs = require("fs");
const path = require("path");

/**
 * @typedef {{ ancestorTitles: string[], title: string, status: string, failureMessages: string[], invocations?: number }} Case
 * @typedef {{ testFilePath: string, testResults: Case[], testExecError?: object, failureMessage?: string }} TestFile
 */

/** @param {{ testResults: TestFile[] }} results */
module.exports = (results) => {
  const lines = results.testResults.flatMap(({ testFilePath: file, testResults, testExecError, failureMessage }) => {
    const cases = testResults.map((it) => ({
      file,
      titles: [...it.ancestorTitles, it.title],
      outcome: it.status === "passed" || it.status === "failed" ? it.status : "skipped",
      message: it.failureMessages.join("\n"),
      retried: (it.invocations || 1) > 1,
    }));
    return testExecError ? [...cases, { file, titles: [], outcome: "broken", message: failureMessage || "" }] : cases;
  });
  const text = lines.map((line) => `${JSON.stringify(line)}\n`).join("");
  fs.appendFileSync(path.join(__dirname, `report-${process.pid}.jsonl`), text);
  return results;
};
