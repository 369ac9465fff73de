// `.ci/run` installs the tools under target/js.
import { createRequire } from "node:module";

const require = createRequire(new URL("../target/js/", import.meta.url));

export default [require("@eslint/js").configs.recommended, { languageOptions: { globals: require("globals").browser } }];
