// The page of `parity serve`. It shows what the server says, and keeps the workers' pages in frames.

import { browserName } from "./device.js";
import { find, showProgress, showReport, showUntested } from "./display.js";
import { connected, isOpen } from "./socket.js";

const form = find("#toolbar");
const socket = await connected(form.dataset.socket);
const say = (/** @type {string} */ text) => (find("#toolbar [role=status]").textContent = text);

function choose() {
  if (!isOpen(socket) || !form.reportValidity()) return;
  showProgress("Starting");
  const choice = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
  history.replaceState(null, "", `#${new URLSearchParams(choice)}`);
  socket.send(JSON.stringify({ ...choice, browser: browserName() }));
}

/** The address keeps the choice, so that a reload or a shared link runs the same. */
function restoreChoice() {
  const kept = new URLSearchParams(location.hash.slice(1));
  const { variant, seed } = form.elements;
  if ([...variant.options].some((option) => option.value === kept.get("variant"))) variant.value = kept.get("variant");
  if (/^\d+$/.test(kept.get("seed") ?? "")) seed.value = kept.get("seed");
}

/** By the key that a message has. @type {Record<string, (message: any) => void>} */
const HANDLERS = {
  open({ open, path }) {
    const frame = Object.assign(document.createElement("iframe"), { id: `worker-${open}`, src: path, hidden: true });
    document.body.append(frame);
  },
  close({ close }) {
    find(`#worker-${close}`)?.remove();
    socket.send(JSON.stringify({ closed: close }));
  },
  progress: ({ progress }) => showProgress(progress),
  report({ report, madeUp }) {
    showReport(report);
    const seed = madeUp ? "" : " No input is made up, so the seed changes nothing.";
    say(`Ran at ${new Date().toLocaleTimeString()}, and runs again when the model changes.${seed}`);
  },
  problem({ problem }) {
    showUntested(problem, "It runs again when the model changes, or when you choose something else.");
    say("");
  },
};

form.onchange = choose;
form.onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  choose();
};
socket.onmessage = (/** @type {MessageEvent} */ { data }) => {
  const message = JSON.parse(data);
  for (const key in HANDLERS) if (key in message) HANDLERS[key](message);
};
socket.onclose = showEnd;
restoreChoice();
if (isOpen(socket)) choose();
else showEnd();

function showEnd() {
  const advice = "Start parity serve again, and open the URL that it prints.";
  if (find("#verdict[data-status]")) say(`The server has ended. ${advice}`);
  else showUntested("The server ended before the check did.", advice);
  for (const control of form.elements) control.disabled = true;
}
