// The exported page. However it ends, the visitor gets one sentence and a file to send back.

import { browserName, deviceName } from "../device.js";
import { describeAdapter } from "../probe/gpu.js";
import { check } from "./check.js";
import { Trail } from "./trail.js";
import { offerAnotherTry, offerFile, offerReport, showDownload, showOutcome, showStep } from "./view.js";
import { describeFailure } from "./worker_calls.js";

/** @typedef {import("./downloads.js").Downloads} Downloads */
/** @typedef {{code: string, message: string, sentence: string}} Obstacle A finding, and what the visitor reads. */

const INSECURE = {
  code: "no-webgpu",
  message: "The page was not opened over HTTPS, and browsers offer WebGPU only to a secure page.",
  sentence: "This test works only from an address that begins with https.",
};
const NO_WEBGPU = {
  code: "no-webgpu",
  message: "This browser has no WebGPU.",
  sentence: "This browser cannot run the test. If you can, open the link in an up-to-date Chrome, Safari or Edge.",
};
const NO_ADAPTER = {
  code: "no-adapter",
  message: "WebGPU found no usable GPU.",
  sentence: "This browser cannot use the device's graphics chip, so the model could not be tested.",
};
/** By the code of a download's error. @type {Record<string, string>} */
const DOWNLOAD_SENTENCES = {
  network: "The network failed, so nothing is known about this device yet. Check your connection, and try again.",
  "asset-missing": "This site is incomplete, so nothing is known about this device. Its owner should upload it again.",
};

async function findAdapter() {
  const { gpu } = /** @type {any} */ (navigator);
  for (let attempt = 0; gpu && attempt < 3; attempt++) {
    const adapter = await gpu.requestAdapter().catch(() => null);
    if (adapter) return describeAdapter(adapter);
    await new Promise((resume) => setTimeout(resume, 200)); // The GPU's process may still be starting.
  }
  return null;
}

/** A `SiteVisit` of parity/records/results.py. @param {{description: string} | null} adapter */
async function describeVisit(adapter) {
  const device = await deviceName();
  const browser = browserName();
  const gpu = adapter?.description ?? "";
  const time = new Date().toISOString().replace(/\.\d+/, "");
  const when = `${time.slice(0, 10)} at ${time.slice(11, 16)} UTC`;
  const summary = `Sent from ${device}, ${browser}, with ${gpu || "no GPU"}. Run on ${when}.`;
  return { device, browser, gpu, user_agent: navigator.userAgent, time, summary };
}

/** What is known to be in the way before anything is downloaded. @param {any} plan @param {object | null} adapter */
function obstacleTo(plan, adapter) {
  if (!isSecureContext) return INSECURE;
  const targets = plan.cases.flatMap((/** @type {any} */ planned) => planned.targets);
  if (adapter || targets.some((/** @type {any} */ target) => target.provider === "CPUExecutionProvider")) return null;
  return "gpu" in navigator ? NO_ADAPTER : NO_WEBGPU;
}

/** @param {any} error @returns {Obstacle} */
function obstacleOf(error) {
  const sentence = DOWNLOAD_SENTENCES[error.code];
  if (sentence) return { code: error.code, message: error.message, sentence };
  const message = `The page could not finish its check: ${describeFailure(error)}`;
  return { code: "incomplete", message, sentence: "The test could not be finished on this device." };
}

/** @param {string} step @returns {Obstacle} */
function deathAt(step) {
  const sentence = "The browser closed this page in the middle of the test, most likely for lack of memory.";
  return { code: "crash", message: `The tab died while it was ${step}.`, sentence };
}

/**
 * The file for a visit that gave no verdict.
 * @param {any} blank A result in which every row is `untestable`.
 * @param {Obstacle} obstacle @param {any} visit @param {object | null} adapter
 */
function untestedResult(blank, { code, message }, visit, adapter) {
  const finding = { code, severity: "error", message, fix: "", evidence: [], echoes: [] };
  for (const row of blank.cases.flatMap((/** @type {any} */ each) => each.targets)) {
    row.findings = [finding];
    row.browser = visit.browser;
    row.adapter = adapter && { ...row.adapter, ...adapter };
  }
  const versions = { ...blank.versions, browser: visit.browser };
  return JSON.stringify({ ...blank, versions, notes: [visit.summary], visits: [visit] });
}

/** @param {any} plan @param {any} blank @param {Downloads} downloads */
async function visitOnce(plan, blank, downloads) {
  const adapter = await findAdapter();
  const visit = await describeVisit(adapter);
  const fileName = `parity-${visit.device}`.toLowerCase().replace(/[^a-z\d]+/g, "-");
  const trail = new Trail(`${location.pathname} ${plan.cases[0].model.file}`);

  /** @param {Obstacle} obstacle */
  function giveUp(obstacle) {
    offerFile(untestedResult(blank, obstacle, visit, adapter), fileName);
    offerAnotherTry(() => {
      trail.end();
      location.reload();
    });
    showOutcome("untestable", `${obstacle.message} (${obstacle.code})`, obstacle.sentence);
  }

  // After a death it does not begin by itself, or a browser that reloads a killed tab would never show why.
  const lastWords = trail.lastWords();
  const obstacle = lastWords ? deathAt(lastWords) : obstacleTo(plan, adapter);
  if (obstacle) return giveUp(obstacle);

  trail.begin();
  trail.mark("downloading the model");
  downloads.onProgress = showDownload;
  try {
    const report = await check(plan, visit, downloads, (step) => {
      trail.mark(step);
      showStep(step);
    });
    offerFile(report.json, fileName);
    offerReport(report.body);
    showOutcome(report.verdict, report.cause);
  } catch (error) {
    giveUp(obstacleOf(error));
  }
  trail.end();
}

/** Tabs take turns, so that one does not take another's trail for a death. @type {typeof visitOnce} */
export async function main(plan, blank, downloads) {
  const visit = () => visitOnce(plan, blank, downloads);
  const locks = await navigator.locks?.query().catch(() => null);
  if (!locks) return visit();
  if (locks.held?.some(({ name }) => name === "parity")) showStep("waiting for this test in another tab");
  await navigator.locks.request("parity", visit);
}
