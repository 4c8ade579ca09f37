// The console, uncaught errors, and what a Content Security Policy blocks.

import { intercept, scope } from "./hooks.js";
import { describe, describeThrown, moduleIsStarting } from "./wasm.js";

/** @typedef {import("./hooks.js").Report} Report */

/**
 * @param {Report} report
 * @param {(text: string) => boolean} shown Whether a line also reaches the real console.
 */
export function watchConsole(report, shown) {
  for (const level of ["debug", "log", "info", "warn", "error"]) {
    intercept(scope.console, level, (call, parts) => {
      const text = parts.map(level === "error" ? describeThrown : describe).join(" ");
      const error = parts.some((part) => part instanceof Error);
      report({ kind: "console", text, data: error ? { level, error } : { level } });
      if (shown(text)) call(...parts);
    });
  }
}

/** @param {Report} report */
export function watchErrors(report) {
  /** @param {unknown} error */
  function uncaught(error) {
    const when = moduleIsStarting() ? " (while the wasm module started)" : "";
    report({ kind: "uncaught", text: describeThrown(error) + when });
  }
  scope.addEventListener("error", (/** @type {any} */ event) => uncaught(event.error ?? event.message));
  scope.addEventListener("unhandledrejection", (/** @type {any} */ event) => uncaught(event.reason));
  scope.addEventListener("securitypolicyviolation", (/** @type {any} */ event) => {
    if (event.disposition !== "enforce") return;
    report({ kind: "note", text: `Content Security Policy: ${event.effectiveDirective} blocked ${event.blockedURI}` });
  });
}
