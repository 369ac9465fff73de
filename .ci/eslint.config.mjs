// `.ci/run` installs the tools under target/js.
import { createRequire } from "node:module";

const require = createRequire(new URL("../target/js/", import.meta.url));
const globals = require("globals");

export default [
  { ignores: ["**/vendor/"] },
  require("@eslint/js").configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: { ...globals.browser, hljs: "readonly", Idiomorph: "readonly" } } },
  { files: ["**/*.cjs"], languageOptions: { globals: globals.node } },
];
