// Where a session's inputs and outputs live: in host memory, in GPU buffers, or in tensors made beforehand.

import { BUFFER_TYPES, toRaw, toTensor, zeros } from "./tensors.js";

/** @typedef {import("./wire.js").RawTensor} RawTensor */
/** @typedef {Record<string, any>} Tensors */

const QUIET = { logSeverityLevel: 2 };
const STORAGE_AND_COPIES = 0x80 | 0x04 | 0x08;
const padded = (/** @type {number} */ bytes, /** @type {number} */ step) => Math.ceil(bytes / step) * step;

/** Runs one session in the way that `io` says, and holds what must outlive a run. */
export class Binding {
  /** @type {Tensors} */ #buffers = {};
  /** @type {Tensors} */ #kept = {};

  /**
   * @param {any} ort
   * @param {any} session
   * @param {{io: string, onGpu: boolean, captures: boolean}} settings
   */
  constructor(ort, session, settings) {
    this.ort = ort;
    this.session = session;
    this.settings = settings;
  }

  /**
   * What runs the model once and reads back every output that is not to be kept on the device.
   * @param {RawTensor[]} blobs
   * @param {string[]} keep
   * @param {Record<string, string>} feedKept
   * @returns {Promise<() => Promise<RawTensor[]>>}
   */
  async prepare(blobs, keep, feedKept) {
    const { io, onGpu, captures } = this.settings;
    const device = io === "gpu" && onGpu ? await this.ort.env.webgpu.device : null;
    /** @type {Tensors} */
    const feeds = Object.fromEntries(blobs.map((blob) => [blob.name, toTensor(this.ort, blob)]));
    const uploads = blobs.filter((blob) => device && BUFFER_TYPES.has(blob.dtype) && (blob.data.length || captures));
    for (const [name, output] of Object.entries(feedKept)) {
      const kept = this.#kept[output];
      if (!kept) throw new Error(`The previous run kept no output named '${output}'.`);
      feeds[name] = captures ? this.#copied(device, name, kept) : kept;
    }
    const fetches = io === "preallocated" ? [await this.#madeOutputs(feeds, keep)] : [];
    return async () => {
      for (const blob of uploads) feeds[blob.name] = this.#uploaded(device, blob);
      return this.#readBack(await this.session.run(feeds, ...fetches, QUIET), keep);
    };
  }

  async release() {
    this.#dispose(this.#kept);
    await this.session.release();
    for (const tensor of Object.values(this.#buffers)) tensor.gpuBuffer.destroy();
  }

  /** @param {Tensors} outputs @param {string[]} keep */
  async #readBack(outputs, keep) {
    this.#dispose(this.#kept);
    this.#kept = Object.fromEntries(keep.map((name) => [name, outputs[name]]));
    const raw = [];
    for (const [name, tensor] of Object.entries(outputs)) if (!keep.includes(name)) raw.push(await toRaw(name, tensor));
    return raw;
  }

  /** @param {Tensors} tensors */
  #dispose(tensors) {
    for (const tensor of Object.values(tensors)) if (tensor?.location === "gpu-buffer") tensor.dispose();
  }

  /** The tensor that this input had last time, if it still fits. */
  #buffer(
    /** @type {any} */ device,
    /** @type {string} */ name,
    /** @type {{dataType: string, dims: readonly number[]}} */ form,
    /** @type {number} */ bytes,
  ) {
    const last = this.#buffers[name];
    if (last?.type === form.dataType && String(last.dims) === String(form.dims)) return last;
    last?.gpuBuffer.destroy();
    const buffer = device.createBuffer({ size: padded(bytes || 1, 16), usage: STORAGE_AND_COPIES });
    return (this.#buffers[name] = this.ort.Tensor.fromGpuBuffer(buffer, form));
  }

  /** @param {any} device @param {RawTensor} raw */
  #uploaded(device, { name, dtype, shape, data }) {
    const tensor = this.#buffer(device, name, { dataType: dtype, dims: shape }, data.length);
    // A write is a whole number of words, and a frame pads each tensor far enough for that.
    device.queue.writeBuffer(tensor.gpuBuffer, 0, data.buffer, data.byteOffset, padded(data.length, 4));
    return tensor;
  }

  /**
   * A captured graph reads the buffers that it was recorded with, so a kept value is copied into them.
   * @param {any} device @param {string} name @param {any} kept
   */
  #copied(device, name, kept) {
    const tensor = this.#buffer(device, name, { dataType: kept.type, dims: kept.dims }, kept.gpuBuffer.size);
    const encoder = device.createCommandEncoder();
    const bytes = Math.min(kept.gpuBuffer.size, tensor.gpuBuffer.size);
    encoder.copyBufferToBuffer(kept.gpuBuffer, 0, tensor.gpuBuffer, 0, bytes);
    device.queue.submit([encoder.finish()]);
    return tensor;
  }

  /**
   * Zeroed tensors on the host. Where the model does not declare their shapes, a first run measures them.
   * @param {Tensors} feeds @param {string[]} keep
   */
  async #madeOutputs(feeds, keep) {
    /** @type {{name: string, type: string, shape: number[]}[] | undefined} */
    let forms = this.session.outputMetadata;
    // An output of unknown rank is declared just as a scalar is.
    if (!forms?.every(({ shape }) => shape?.length && shape.every((size) => Number.isInteger(size) && size >= 0))) {
      /** @type {Tensors} */
      const outputs = await this.session.run(feeds, QUIET);
      forms = Object.entries(outputs).map(([name, { type, dims }]) => ({ name, type, shape: dims }));
      this.#dispose(outputs);
    }
    return Object.fromEntries(
      forms.map(({ name, type, shape }) => [name, keep.includes(name) ? null : zeros(this.ort, type, shape)]),
    );
  }
}
