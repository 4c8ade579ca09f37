// The page around the workers' frames, in a browser that parity launched. parity/targets/web/browser.py is the other end.

import { connected } from "./socket.js";
import { decode, encode, joined } from "./wire.js";

const host = /** @type {any} */ (globalThis);

/** @type {Map<string, {stamp: string | null, module: Promise<WebAssembly.Module>}>} */
const compiled = new Map();

/**
 * Compiles each wasm file once for all frames. A module holds code and no state. It is made in this realm, or it would
 * keep the first frame's heap alive.
 * @param {Response} response
 */
host.compileOnce = (response) => {
  const stamp = response.headers.get("ETag");
  let known = compiled.get(response.url);
  if (stamp && known?.stamp === stamp) response.body?.cancel();
  else compiled.set(response.url, (known = { stamp, module: WebAssembly.compileStreaming(response) }));
  known.module.catch(() => compiled.delete(response.url));
  return known.module;
};

async function version() {
  const told = await host.navigator.userAgentData?.getHighEntropyValues(["uaFullVersion"]);
  return told?.uaFullVersion ?? navigator.userAgent.replace(/.*(Firefox)\//, "$1 ");
}

/** @type {Record<string, (job: {frame: number, url: string}) => unknown>} */
const JOBS = {
  // Ends only if the browser can still open a page, and its GPU process still answers.
  async show({ frame: number, url }) {
    const frame = Object.assign(document.createElement("iframe"), { id: `frame-${number}`, src: url });
    const loaded = new Promise((resume) => (frame.onload = resume));
    document.body.append(frame);
    await Promise.all([loaded, host.navigator.gpu?.requestAdapter().catch(() => {})]);
    document.title = frame.contentDocument?.title ?? document.title;
  },
  remove: ({ frame }) => document.getElementById(`frame-${frame}`)?.remove(),
};

const named = version();
const socket = await connected(`${document.body.dataset.channel}/socket`);
socket.onmessage = async (/** @type {MessageEvent} */ { data }) => {
  const { header } = decode(data);
  await JOBS[header.job](header);
  socket.send(joined(encode({ header: { ok: true, version: await named } })));
};
