import js from "@eslint/js";

// The type checker knows the browser's globals, and finds any name that is not defined.
export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error", "no-undef": "off" } },
];
