// The page's side of the job protocol: take a job, answer it, and wait for the next.

import { collectAfter } from "./garbage.js";
import { describeThrown, installCallProbe, installProbe, takeNeeds } from "./probe.js";
import { connected, isOpen } from "./socket.js";
import { decode, encode, joined, sizeOf } from "./wire.js";

/** @typedef {import("./wire.js").Frame} Frame */
/** @typedef {import("./probe.js").Evidence} Evidence */

// After these a runtime may leave its promise pending for ever, so the job gets a moment and is then given up.
const MAY_STALL = new Set(["device-lost", "uncaught"]);
const STALL_MS = 3000;
const SEND_EVIDENCE_MS = 500;

/** Lets events that are already queued, such as a device's errors, arrive. A timer would be clamped. */
function nextTask() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resume) => {
    port1.onmessage = () => resume(port1.close());
    port2.postMessage(null);
  });
}

/**
 * @typedef {{handler: string, runtime: any, quiet: boolean}} Settings
 *   `handler` is a module whose `start(runtime)` gives an object with one method a job.
 */

/**
 * Gives the function that answers a job.
 * @param {Settings} settings
 * @param {(events: Evidence[]) => Promise<unknown>} send Takes the evidence that cannot wait for the answer.
 */
export function answerer({ handler, runtime, quiet }, send) {
  /** @type {Evidence[]} */
  const unsent = [];
  /** @type {Promise<unknown>} */
  let sent = Promise.resolve();
  let giveUp = (/** @type {Error} */ _error) => {};

  // Evidence leaves while a job runs, as a page that freezes never answers.
  function sendEvidence() {
    if (!unsent.length) return;
    const events = unsent.splice(0);
    sent = sent.then(() => send(events)).catch(() => {});
  }
  /** @param {Evidence} event */
  function report(event) {
    unsent.push(event);
    if (!MAY_STALL.has(event.kind)) return;
    sendEvidence();
    setTimeout(giveUp, STALL_MS, new Error(event.text));
  }
  installProbe(report, { quiet });

  let callsProbed = false;
  function probeCalls() {
    if (!callsProbed) installCallProbe(report);
    callsProbed = true;
  }

  async function start() {
    if (runtime?.profile) (await import("./probe/play.js")).playDevice(runtime.profile);
    if (runtime?.fault) {
      probeCalls(); // First, so that it sees the module as the fault leaves it.
      (await import("./probe/faults.js")).provoke(runtime.fault);
    }
    return (await import(handler)).start(runtime);
  }
  const started = start();
  started.catch(() => {}); // Reported as the answer to the first job.

  /** @param {Required<Frame>} job @returns {Promise<Frame>} */
  return async function answer(job) {
    if (job.header.job === "load" && job.header.options?.extra?.probe !== false) probeCalls();
    const stalled = new Promise((_, reject) => (giveUp = reject));
    const timer = setInterval(sendEvidence, SEND_EVIDENCE_MS);
    const began = performance.now();
    /** @type {Frame} */
    let reply = { header: { ok: false } };
    try {
      const { header, blobs } = await Promise.race([started.then((jobs) => jobs[job.header.job](job)), stalled]);
      reply = { header: { ok: true, ms: performance.now() - began, ...header }, blobs };
    } catch (error) {
      unsent.push({ kind: "thrown", text: describeThrown(error) });
    }
    clearInterval(timer);
    await nextTask();
    await sent;
    const needs = takeNeeds();
    if (needs) unsent.push({ kind: "needs", data: needs });
    reply.header.events = unsent.splice(0);
    return reply;
  };
}

/**
 * Works until the server hangs up. parity/targets/web/channel.py says why frames travel in two ways.
 * @param {Settings & {channel: string, socketBytes: number}} settings
 */
export async function work({ channel, socketBytes, ...settings }) {
  /** @param {string} path @param {BodyInit} body */
  const post = (path, body) => fetch(`${channel}/${path}`, { method: "POST", body });
  const connecting = connected(`${channel}/socket`);
  const answer = answerer(settings, (events) => post("events", JSON.stringify(events)));
  const socket = await connecting;
  if (!isOpen(socket)) await post("unconnected", "");

  /**
   * @param {ArrayBuffer | string} message A job, or word that a large one waits.
   * @returns {Promise<number>} The size of the answer.
   */
  async function take(message) {
    const job = typeof message === "string" ? await (await fetch(`${channel}/job`)).arrayBuffer() : message;
    const pieces = encode(await answer(decode(job)));
    const size = sizeOf(pieces);
    if (size <= socketBytes) socket.send(joined(pieces));
    else await post("answer", new Blob(pieces));
    return size;
  }

  // Hanging up tells the server at once that no answer will come.
  socket.onmessage = ({ data }) =>
    take(data).then(collectAfter, (error) => {
      const events = [{ kind: "note", text: `A job or its answer was lost on the way: ${describeThrown(error)}` }];
      post("events", JSON.stringify(events)).catch(() => {});
      socket.close();
    });
}
