// Node loads this before each script that a check starts. If the script is a test runner, its arguments are changed as
// programs.json says.
"use strict";

const fs = require("fs");
const path = require("path");

/** @type {{ path: string, is_launcher: boolean, drop: string, add: [string, string[]][] }[]} */
const programs = JSON.parse(fs.readFileSync(path.join(__dirname, "programs.json"), "utf8"));
const script = fs.existsSync(process.argv[1] || "") ? fs.realpathSync(process.argv[1]) : "";
const program = programs.find((it) => new RegExp(it.path).test(script));

if (program) {
  /** @type {(pattern: string, word: string) => boolean} */
  const matches = (pattern, word) => pattern !== "" && new RegExp(`^(?:${pattern})$`).test(word);
  const isDropped = (/** @type {string} */ word, /** @type {number} */ place, /** @type {string[]} */ words) =>
    matches(program.drop, word) || (/^\d+$/.test(word) && matches(program.drop, words[place - 1] || ""));
  const given = process.argv.slice(2).filter((word, place, words) => !isDropped(word, place, words));
  const added = program.add
    .filter(([unless]) => !given.some((word) => matches(unless, word)))
    .flatMap(([, words]) => words.map((word) => word.replace("{id}", String(process.pid))));
  given.splice(given.includes("--") ? given.indexOf("--") : given.length, 0, ...added);
  process.argv.splice(2, Infinity, ...given);
}

// What the tests start themselves is no part of the report.
if (program && !program.is_launcher) {
  const home = path.basename(__dirname);
  const { PATH = "", NODE_OPTIONS = "" } = process.env;
  process.env.PATH = PATH.split(":").filter((dir) => !dir.endsWith(`/${home}/bin`)).join(":");
  process.env.NODE_OPTIONS = NODE_OPTIONS.replace(new RegExp(` ?--require "[^"]*/${home}/preload.cjs"`, "g"), "");
  if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
}

// If the steps after the tests are to run too, a failure is noted in this file, and not passed on.
const exitCodes = path.join(__dirname, "exit-codes");
if (program && !program.is_launcher && fs.existsSync(exitCodes)) {
  // A runner sets its exit code in a listener of its own, which comes after any that could be added here.
  const emit = process.emit;
  /** @type {(...args: any[]) => any} */
  const emitAndNote = (...args) => {
    const result = Reflect.apply(emit, process, args);
    if (args[0] === "exit" && process.exitCode) {
      fs.appendFileSync(exitCodes, `${process.exitCode}\n`);
      process.exitCode = 0;
    }
    return result;
  };
  process.emit = emitAndNote;
}
