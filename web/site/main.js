// The exported page. Each model runs in a worker that can be ended, while another worker starts the judge.

import { browserName, find, showProgress, showReport, showUntested } from "../display.js";
import { decode } from "../wire.js";
import { Remote } from "./remote.js";
import { Trial } from "./trial.js";

/** @param {string} url */
async function fetchTensors(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} is missing from the site (HTTP ${response.status}).`);
  return decode(await response.arrayBuffer()).blobs;
}

/** The reference's outputs and the recorded ones, by URL. @param {any} dataSet */
async function fetchOutputs({ expected, recorded }) {
  const urls = [expected, ...recorded.map((/** @type {any} */ run) => run.outputs)].filter(Boolean);
  return Object.fromEntries(await Promise.all([...new Set(urls)].map(async (url) => [url, await fetchTensors(url)])));
}

/** @param {any} plan @param {number} index @param {Remote} judge */
async function runCase(plan, index, judge) {
  const own = plan.cases[index];
  const trials = plan.targets.map((/** @type {any} */ target) => new Trial(target, own));
  for (const [position, dataSet] of own.data_sets.entries()) {
    const feeds = await fetchTensors(dataSet.feeds);
    const answers = [];
    for (const [column, trial] of trials.entries()) {
      const where = plan.cases.length > 1 ? `${own.name} (${index + 1} of ${plan.cases.length})` : "the model";
      showProgress(`Running ${where} on ${plan.targets[column].spec}: run ${position + 1} of ${own.data_sets.length}`);
      answers.push(await trial.run(feeds));
    }
    // Not waited for: the next run goes on while Python starts. A failure here fails `finish` too.
    judge.call("add", index, position, answers, await fetchOutputs(dataSet)).catch(() => {});
  }
  for (const trial of trials) trial.end();
}

async function main() {
  const text = find("#plan").textContent;
  const plan = JSON.parse(text);
  const judge = new Remote(new URL("judge.js", import.meta.url));
  judge.call("start", new URL(plan.python, location.href).href, text, browserName()).catch(() => {});
  try {
    for (const index of plan.cases.keys()) await runCase(plan, index, judge);
    showProgress("Judging the outputs");
    showReport(await judge.call("finish"));
  } finally {
    judge.end();
  }
}

if (isSecureContext) {
  main().catch((error) => showUntested("The page could not finish its check.", String(error)));
} else {
  showUntested("Browsers offer WebGPU only to a secure page.", "Open this site over HTTPS, or from localhost.");
}
