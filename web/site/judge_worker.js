// The worker that runs parity's own judge and report under Pyodide. Nothing is decided in JavaScript.

import { loadPython } from "../python.js";
import { answerCalls } from "./worker_calls.js";

/** @type {any} */
let python;
/** @type {any} */
let visit;
/** @type {any} */
let html;

answerCalls({
  /** @param {string} bundle @param {string} plan @param {string} browser */
  async start(bundle, plan, browser) {
    python = await loadPython(bundle, ["jinja2", "markupsafe"]);
    visit = python.pyimport("parity.checking.in_page").PageCheck(plan, browser);
    html = python.pyimport("parity.report.html");
  },

  /** @param {unknown[]} values */
  add(...values) {
    const converted = values.map((value) => python.toPy(value));
    visit.add(...converted);
    for (const value of converted) value.destroy?.();
  },

  finish() {
    const result = visit.result();
    return { verdict: result.verdict, body: html.render_body(result), json: result.to_json() };
  },
});
