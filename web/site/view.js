// What a visitor sees. They may know nothing of ONNX, so the developer's report stays folded away.

/** @param {string} selector @returns {any} */
const find = (selector) => document.querySelector(selector);

const title = document.title;
const WORKS = ["It works", "The model gives the right answers on this device."];
/** By status: a heading and a sentence. @type {Record<string, string[]>} */
const OUTCOMES = {
  match: WORKS,
  rounding: WORKS,
  fallback: ["It may be slow", "The model gives the right answers here, but makes little use of the graphics chip."],
  mismatch: ["Wrong answers", "The model gives wrong answers on this device."],
  error: ["It does not run", "The model fails to run on this device."],
  untestable: ["Not tested", "The model could not be tested on this device."],
};

const megabytes = (/** @type {number} */ bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

/** @param {string} sentence @param {string} detail */
function say(sentence, detail) {
  const cause = find("#verdict .cause");
  if (cause.textContent !== sentence) cause.textContent = sentence; // A screen reader speaks each change.
  find("#verdict .meaning").textContent = detail;
}

const isOver = () => "status" in find("#verdict").dataset;

/** @param {{received: number, size: number, isRetrying: boolean}} progress */
export function showDownload({ received, size, isRetrying }) {
  if (isOver()) return;
  find("progress").value = received / size;
  const sentence = isRetrying ? "The network is slow or was interrupted. Trying again." : "Downloading the test.";
  say(sentence, `${megabytes(received)} of ${megabytes(size)}`);
}

/** @param {string} step */
export function showStep(step) {
  if (isOver()) return;
  find("progress").removeAttribute("value");
  say("Testing this device. Please keep this page open: it can take a few minutes.", `Now ${step}.`);
}

/**
 * @param {string} status
 * @param {string} detail For the developer, who may get no more than a picture of the screen.
 * @param {string} [sentence] In place of the usual one.
 */
export function showOutcome(status, detail, sentence = OUTCOMES[status][1]) {
  const box = find("#verdict");
  box.className = `verdict ${status}`;
  box.querySelector(".word").textContent = OUTCOMES[status][0];
  find("progress").hidden = true;
  say(sentence, detail);
  box.dataset.status = status;
  document.title = `${status}: ${title}`;
}

/** @param {string} json @param {string} name Of the file, without an ending. */
export function offerFile(json, name) {
  const link = find("#download");
  link.href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  link.download = `${name}.json`;
  // Browsers share only a few types of file, and JSON is not among them.
  const files = [new File([json], `${name}.txt`, { type: "text/plain" })];
  find("#share").hidden = !navigator.canShare?.({ files });
  find("#share").onclick = () => navigator.share({ files }).catch(() => {}); // The visitor may think better of it.
  find("#send").hidden = false;
}

/** @param {() => void} again */
export function offerAnotherTry(again) {
  find("#again").hidden = false;
  find("#again").onclick = again;
}

/** @param {string} body It was escaped by the template that made it. */
export function offerReport(body) {
  find("#report").innerHTML = body;
  find("#report .verdict").removeAttribute("id");
  find("#details").hidden = false;
}
