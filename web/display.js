// How the live page shows progress, a report, or why there is none.

/** @param {string} selector @returns {any} */
export const find = (selector) => document.querySelector(selector);

const waiting = find("#verdict").cloneNode(true);
const title = document.title;

/** The tab's title and the download tell of the latest run alone. @param {string} state @param {string} [json] */
function announce(state, json) {
  const link = find("#download");
  URL.revokeObjectURL(link.href);
  link.removeAttribute("href");
  if (json) link.href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  link.hidden = !json;
  document.title = `${state}: ${title}`;
}

/** A report that is shown stays, faded, until the next one. @param {string} text */
export function showProgress(text) {
  announce("checking");
  const stale = !find("#verdict.running");
  find("#verdict").removeAttribute("data-status");
  find("#report").classList.toggle("stale", stale);
  find(stale ? "#toolbar [role=status]" : "#verdict .cause").textContent = text;
}

/** @param {{verdict: string, body: string, json: string}} report `body` was escaped by the template that made it. */
export function showReport({ verdict, body, json }) {
  announce(verdict, json);
  find("#toolbar").hidden = false;
  find("#report").classList.remove("stale");
  find("#report").innerHTML = body;
}

/** Not tested is never a pass. @param {string} cause @param {string} advice */
export function showUntested(cause, advice) {
  const box = waiting.cloneNode(true);
  box.className = "verdict untestable";
  box.dataset.status = box.querySelector(".word").textContent = "untestable";
  const code = (/** @type {string} */ textContent) =>
    Object.assign(document.createElement("code"), { className: "inline", textContent });
  box.querySelector(".cause").append(...cause.split(/`([^`]+)`/).map((part, odd) => (odd % 2 ? code(part) : part)));
  box.querySelector(".meaning").textContent = advice;
  announce("untestable");
  find("#report").classList.remove("stale");
  find("#report").replaceChildren(box);
}
