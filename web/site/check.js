// The check of all cases. The judge's worker leads it, and asks the page for workers that run the models.

import { ModelWorkers } from "./model_workers.js";
import { CalledWorker } from "./worker_calls.js";

/** @typedef {import("./downloads.js").Downloads} Downloads */

/** @type {Record<string, string>} */
const JOB_WORDS = { load: "loading a model", run: "running a model" };

/** @param {any} planned A case. @returns {string[]} */
const runtimeFiles = (planned) =>
  planned.targets.flatMap((/** @type {any} */ target) => Object.values(target.files)).filter(Boolean);

/** @param {Downloads} downloads @param {string[]} names */
const getAll = (downloads, names) => Promise.all(names.map((name) => downloads.get(name)));

/**
 * Downloads a folder, and gives the URL of each file's copy by the file's own.
 * @param {string} folder @param {Downloads} downloads
 */
async function copiesOf(folder, downloads) {
  const names = Object.keys(downloads.sizes).filter((name) => name.startsWith(`${folder}/`));
  const files = await getAll(downloads, names);
  return Object.fromEntries(names.map((name, at) => [new URL(name, location.href).href, files[at].url]));
}

/**
 * @param {any} plan @param {object} visit @param {Downloads} downloads @param {(step: string) => void} onStep
 * @returns {Promise<{verdict: string, cause: string, body: string, json: string}>}
 */
export async function check(plan, visit, downloads, onStep) {
  let caseName = "";
  let stage = "";
  const workers = new ModelWorkers(downloads, (job) => {
    if (job in JOB_WORDS) onStep(`${JOB_WORDS[job]} (${caseName}: ${stage})`);
  });
  const judge = new CalledWorker(await downloads.script("scripts/site/judge_worker.js"), {
    exchange: (number, runtime, frame, timeout) => workers.exchange(number, runtime, frame, timeout),
    stop: (number) => workers.stop(number),
    progress: (text) => (stage = text),
  });

  async function startJudge() {
    const copies = await copiesOf(plan.python, downloads);
    onStep("getting ready");
    const bundle = new URL(plan.python, location.href).href;
    await judge.call("start", bundle, copies, JSON.stringify(plan), JSON.stringify(visit));
  }
  /** @param {any} planned */
  async function download(planned) {
    const [files] = await Promise.all([getAll(downloads, planned.files), getAll(downloads, runtimeFiles(planned))]);
    onStep("getting ready");
    return files.map(({ blob }, at) => ({ name: planned.files[at], data: blob }));
  }

  try {
    const started = startJudge();
    for (const [index, planned] of plan.cases.entries()) {
      const [blobs] = await Promise.all([download(planned), started]);
      caseName = plan.cases.length > 1 ? `${planned.name}, ${index + 1} of ${plan.cases.length}` : planned.name;
      await judge.call("checkCase", index, blobs);
      workers.stopAll();
      await downloads.forget(planned.files);
    }
    onStep("writing the result");
    return await judge.call("report");
  } finally {
    workers.stopAll();
    judge.end();
  }
}
