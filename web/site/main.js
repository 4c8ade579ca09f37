// The exported page. Each model runs in a worker that can be ended, while another worker starts the judge.

import { browserName, find, showProgress, showReport, showUntested } from "../display.js";
import { decode } from "../wire.js";
import { findDamage } from "./files.js";
import { TargetRunner } from "./target_runner.js";
import { CalledWorker, describeFailure } from "./worker_calls.js";

const UPLOAD_AGAIN = "Nothing is known about this device. Whoever runs the site should upload all of it again.";

/** @param {string} url */
async function fetchTensors(url) {
  return decode(await (await fetch(url)).arrayBuffer()).blobs;
}

/** The reference's outputs and the recorded ones, by URL. @param {any} dataSet */
async function fetchOutputs({ expected, recorded }) {
  const urls = [expected, ...recorded.map((/** @type {any} */ run) => run.outputs)].filter(Boolean);
  return Object.fromEntries(await Promise.all([...new Set(urls)].map(async (url) => [url, await fetchTensors(url)])));
}

/** @param {any} plan @param {number} index @param {CalledWorker} judge @param {() => Promise<string>} damage */
async function runCase(plan, index, judge, damage) {
  const own = plan.cases[index];
  const runners = plan.targets.map((/** @type {any} */ target) => new TargetRunner(target, own));
  for (const [position, dataSet] of own.data_sets.entries()) {
    const feeds = await fetchTensors(dataSet.feeds);
    const answers = [];
    for (const [column, runner] of runners.entries()) {
      const where = plan.cases.length > 1 ? `${own.name} (${index + 1} of ${plan.cases.length})` : "the model";
      judge.throwIfFailed();
      showProgress(`Running ${where} on ${plan.targets[column].spec}: run ${position + 1} of ${own.data_sets.length}`);
      answers.push(await runner.run(feeds));
      if (!runner.hasLoaded && (await damage())) throw new Error(await damage());
    }
    // Not waited for: the next run goes on while Python starts. A failure here fails `finish` too.
    judge.call("add", index, position, answers, await fetchOutputs(dataSet)).catch(() => {});
  }
  for (const runner of runners) runner.end();
}

/** @param {any} plan @param {() => Promise<string>} damage */
async function check(plan, damage) {
  const judge = new CalledWorker(new URL("judge_worker.js", import.meta.url));
  const started = judge.call("start", new URL(plan.python, location.href).href, JSON.stringify(plan), browserName());
  async function runAll() {
    for (const index of plan.cases.keys()) await runCase(plan, index, judge, damage);
    judge.throwIfFailed();
    showProgress("Judging the outputs");
    return judge.call("finish");
  }
  try {
    return (await Promise.all([runAll(), started]))[0];
  } finally {
    judge.end();
  }
}

/** Why WebGPU cannot be tried here, and what to do. It is known before anything is downloaded. */
async function obstacle() {
  const { gpu } = /** @type {any} */ (navigator);
  if (!gpu) return ["This browser has no WebGPU (no-webgpu).", "Update it, or open this site in another browser."];
  for (let attempt = 0; attempt < 3; attempt++) {
    if (await gpu.requestAdapter()) return null; // The first request can fail while the GPU's process starts.
    await new Promise((resume) => setTimeout(resume, 200));
  }
  return ["WebGPU found no usable GPU (no-adapter).", "Turn on graphics acceleration, or update the GPU's driver."];
}

/** @param {any} plan @param {Record<string, number>} sizes Of the site's files, by name. */
export async function main(plan, sizes) {
  if (!isSecureContext) {
    return showUntested("Browsers offer WebGPU only to a secure page.", "Open it over HTTPS, or from localhost.");
  }
  const needsGpu = plan.targets.every((/** @type {any} */ target) => target.provider !== "CPUExecutionProvider");
  const lacking = needsGpu && (await obstacle());
  if (lacking) return showUntested(lacking[0], lacking[1]);

  // The files are looked at once, and only when something has failed: it may mean downloading them again.
  /** @type {Promise<string> | undefined} */
  let looked;
  const damage = () => (looked ??= findDamage(sizes));
  try {
    showReport(await check(plan, damage));
  } catch (error) {
    if (await damage()) showUntested(await damage(), UPLOAD_AGAIN);
    else showUntested("The page could not finish its check.", describeFailure(error));
  }
}
