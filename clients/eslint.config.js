import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  // These hand functions to a page.
  { files: ["**/browser/**"], languageOptions: { globals: globals.browser } },
];
