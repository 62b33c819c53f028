// Paths are relative to the repository's root, which is where `make lint` runs this.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/node_modules/"] },
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2022, globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Text from a model stays text.",
        })),
      ],
    },
  },
  // The player also runs in a Worker.
  { files: ["executor/web/player/*.js"], rules: { "no-restricted-globals": ["error", "window"] } },
];
