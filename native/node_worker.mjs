// The worker for onnxruntime-node: `node node_worker.mjs SETTINGS_JSON`. Its jobs are the browser's, on this runtime.

import { readdirSync, readFileSync, readSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { isMainThread, Worker, workerData } from "node:worker_threads";

import { jobsOn } from "../web/sessions.js";
import { decode, encode, frameSize } from "../web/wire.js";

const CHUNK_BYTES = 2 ** 30; // One read or write takes less than 2 GiB.

const unavailable = (code, text, fix) => Object.assign(new Error(text), { lacking: { code, fix } });

function runtime({ package: folder, adapters }) {
  process.env.ORT_DISABLE_TELEMETRY = "1";
  delete globalThis.Float16Array; // The runtime would hold float16 inputs in one, which its binding reads as empty.
  let ort;
  try {
    ort = createRequire(import.meta.url)(folder);
  } catch (error) {
    const text = `onnxruntime-node does not load in Node ${process.version}: ${error.message.split("\n")[0]}`;
    throw unavailable("no-provider", text, "Install it again, or name a release: -t node@latest");
  }
  if (!ort.listSupportedBackends().some(({ name }) => name === "webgpu")) {
    const text = `This onnxruntime-node has no WebGPU provider for ${process.platform} on ${process.arch}.`;
    throw unavailable("no-provider", text, "Try a later release: -t node@latest");
  }
  if (adapters?.length === 0) {
    const fix = "Install the GPU's Vulkan driver, or Chromium for its SwiftShader: playwright install chromium";
    throw unavailable("no-adapter", "Vulkan finds no adapter of the kind that is wanted.", fix);
  }
  return ort;
}

/** Converts the browser's session options to Node's, which has no GPU buffers and takes weights as bytes. */
function nodeOptions({ executionProviders: [provider], preferredOutputLocation: _, externalData, ...rest }) {
  const given = Object.entries(provider).filter(([, value]) => value !== undefined);
  const typed = given.map(([key, value]) => [key, key === "enableRobustness" ? value === "1" : value]);
  return {
    ...rest,
    executionProviders: [provider === "wasm" ? "cpu" : Object.fromEntries(typed)],
    ...(externalData && { externalData: externalData.map(({ path, data }) => ({ path, data: readFileSync(data) })) }),
  };
}

function start(settings) {
  const ort = runtime(settings);
  let traces;
  const create = (model, options) =>
    ort.InferenceSession.create(model, { ...nodeOptions(options), profileFilePrefix: join(traces ?? "", "profile") });
  const jobs = jobsOn({ Tensor: ort.Tensor, env: { webgpu: {} }, InferenceSession: { create } }, "webgpu");
  return {
    ...jobs,
    async load(job) {
      const { options } = job.header;
      traces = options.extra.profile;
      if (options.io === "gpu") options.io = "cpu";
      const { header } = await jobs.load(job);
      return { header: { ...header, extra: { adapters: settings.adapters ?? [], versions: { node: process.version } } } };
    },
    async run(job) {
      const reply = await jobs.run(job);
      if (job.header.end_profile) {
        reply.header.extra.trace = JSON.parse(readFileSync(join(traces, readdirSync(traces)[0]), "utf8"));
      }
      return reply;
    },
  };
}

/** Extends `begun` to `size` bytes from standard input. Ends the process if the input closes first. */
function readOn(begun, size) {
  const bytes = new Uint8Array(size);
  bytes.set(begun);
  for (let filled = begun.length; filled < size; ) {
    const count = readSync(0, bytes, filled, Math.min(size - filled, CHUNK_BYTES));
    if (count === 0) process.exit();
    filled += count;
  }
  return bytes;
}

function nextJob() {
  const length = readOn([], 4);
  const head = readOn(length, 4 + new DataView(length.buffer).getUint32(0, true));
  return decode(readOn(head, frameSize(head.buffer)).buffer);
}

async function serve(settings) {
  const started = Promise.resolve(settings).then(start);
  await started.catch(() => {}); // Reported as the answer to each job.
  for (;;) {
    const job = nextJob();
    const reply = await started
      .then((jobs) => jobs[job.header.job](job))
      .then(({ header, blobs }) => ({ header: { ok: true, ...header }, blobs }))
      .catch(({ message: text, lacking: data }) => ({
        header: { ok: false, events: [{ kind: data ? "unavailable" : "thrown", text, data }] },
      }));
    for (const piece of encode(reply)) {
      for (let sent = 0; sent < piece.length; ) {
        sent += writeSync(settings.replies ?? 1, piece, sent, Math.min(piece.length - sent, CHUNK_BYTES));
      }
    }
  }
}

/** Ends this process once the orchestrator is gone. It runs on its own thread, so it works even if a job hangs. */
function endWith(orchestrator) {
  setInterval(() => {
    try {
      process.kill(orchestrator, 0);
    } catch {
      process.kill(process.pid, "SIGKILL");
    }
  }, 500);
}

if (isMainThread) {
  process.on("SIGINT", () => {}); // Ctrl-C is the orchestrator's to handle.
  new Worker(new URL(import.meta.url), { workerData: process.ppid }).unref();
  await serve(JSON.parse(process.argv[2]));
} else {
  endWith(workerData);
}
