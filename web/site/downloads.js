// Every file of the site comes through here, so that a bad link or host is never blamed on the visitor's device.
// It stands in the page itself, and so imports nothing.

const AT_ONCE = 4;
const STALL_MS = 15_000;
const PAUSES_MS = [500, 2000, 4000, 8000]; // Between tries that bring nothing new. After the last, it gives up.
const PIECE_BYTES = 2 ** 24; // The browser may keep a Blob on disk.
// A host's own types are not relied on.
/** @type {Record<string, string>} */
const TYPES = { js: "text/javascript", wasm: "application/wasm" };
const STATIC_IMPORT = /^((?:import|export) [^;"]* from ")(\.[^"]+)(";)/gm;

export class DownloadError extends Error {
  /** @param {"network" | "asset-missing"} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** One file, and as much of it as has come. */
class Download {
  received = 0;
  /** @type {Blob[]} */
  #pieces = [];
  /** @type {Uint8Array<ArrayBuffer>[]} */
  #chunks = [];
  #unfolded = 0;

  /** @param {string} name @param {number} size @param {() => void} onChange */
  constructor(name, size, onChange) {
    this.name = name;
    this.size = size;
    this.onChange = onChange;
    this.isRetrying = false;
  }

  /** Tries for as long as each try gets further than those before it. */
  async whole() {
    let furthest = 0;
    let failures = 0;
    let endedAt = -1;
    for (let isFirst = true; ; isFirst = false) {
      const ended = await this.#try(isFirst);
      if (ended && this.received >= this.size) return this.#blob();
      if (ended && this.received === endedAt) throw this.#cutShort();
      endedAt = ended ? this.received : -1;
      if (this.received > furthest) failures = 0;
      furthest = Math.max(furthest, this.received);
      if (failures === PAUSES_MS.length) {
        throw new DownloadError("network", `The download of ${this.name} broke off or stalled, again and again.`);
      }
      this.isRetrying = true;
      this.onChange();
      await new Promise((resume) => setTimeout(resume, PAUSES_MS[failures++]));
    }
  }

  /** True if the host sent all that it has, and false if the link failed. @param {boolean} isFirst */
  async #try(isFirst) {
    const controller = new AbortController();
    let timer = setTimeout(() => controller.abort(), STALL_MS);
    try {
      const response = await fetch(this.name, { ...this.#request(isFirst), signal: controller.signal });
      if (response.status === 416) return true;
      if (response.status >= 500 || [408, 429].includes(response.status)) return false;
      this.#requireFound(response);
      if (response.status !== 206) this.#beginAgain();
      const reader = /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ (response.body).getReader();
      for (let read = await reader.read(); !read.done; read = await reader.read()) {
        clearTimeout(timer);
        timer = setTimeout(() => controller.abort(), STALL_MS);
        this.#add(read.value);
      }
      return true;
    } catch (error) {
      if (error instanceof DownloadError) throw error;
      return false;
    } finally {
      clearTimeout(timer);
    }
  }

  /** @param {boolean} isFirst @returns {RequestInit} */
  #request(isFirst) {
    // Other files are named after their content, so a cached copy cannot be of an earlier export.
    if (this.name.startsWith("scripts/")) return { cache: isFirst ? "no-cache" : "reload" };
    if (isFirst) return {};
    return { cache: "no-store", headers: this.received ? { Range: `bytes=${this.received}-` } : {} };
  }

  /** @param {Response} response */
  #requireFound(response) {
    const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
    if (response.ok && !isPage) return;
    const status = response.ok ? "" : ` (HTTP ${response.status})`;
    throw new DownloadError("asset-missing", `${this.name} is missing from the site${status}.`);
  }

  #cutShort() {
    const [has, needs] = [this.received, this.size].map((bytes) => bytes.toLocaleString("en"));
    return new DownloadError("asset-missing", `${this.name} is cut short: it has ${has} of ${needs} bytes.`);
  }

  #beginAgain() {
    this.received = 0;
    this.#pieces = [];
    this.#chunks = [];
  }

  /** @param {Uint8Array<ArrayBuffer>} chunk */
  #add(chunk) {
    this.#chunks.push(chunk);
    this.received += chunk.length;
    this.#unfolded += chunk.length;
    if (this.#unfolded > PIECE_BYTES) {
      this.#pieces.push(new Blob(this.#chunks.splice(0)));
      this.#unfolded = 0;
    }
    this.isRetrying = false;
    this.onChange();
  }

  #blob() {
    this.isRetrying = false;
    const type = TYPES[this.name.slice(this.name.lastIndexOf(".") + 1)];
    return new Blob([...this.#pieces.splice(0), ...this.#chunks.splice(0)], { type });
  }
}

export class Downloads {
  /** @type {(progress: {received: number, size: number, isRetrying: boolean}) => void} */
  onProgress = () => {};
  /** @type {Map<string, Promise<{blob: Blob, url: string}>>} */
  #files = new Map();
  /** @type {Map<string, Promise<string>>} */
  #scripts = new Map();
  /** @type {Download[]} */
  #downloads = [];
  /** @type {(() => void)[]} */
  #queue = [];
  #running = 0;

  /** @param {Record<string, number>} sizes Of the site's files, by name. */
  constructor(sizes) {
    this.sizes = sizes;
  }

  /** The file, with a URL for it that needs no network. @param {string} name */
  get(name) {
    const file = this.#files.get(name) ?? this.#download(name);
    this.#files.set(name, file);
    return file;
  }

  /** A URL for a module, whose imports have been downloaded too. @param {string} name @returns {Promise<string>} */
  script(name) {
    const url = this.#scripts.get(name) ?? this.#link(name);
    this.#scripts.set(name, url);
    return url;
  }

  /** Gives back the memory of files that have come. @param {string[]} names */
  async forget(names) {
    for (const name of names) {
      const file = this.#files.get(name);
      this.#files.delete(name);
      if (file) URL.revokeObjectURL((await file).url);
    }
  }

  /** @param {string} name */
  async #download(name) {
    const download = new Download(name, this.sizes[name], () => this.#tell());
    this.#downloads.push(download);
    // A request that waits for one of the browser's few connections would look stalled.
    if (this.#running++ >= AT_ONCE) await new Promise((resume) => this.#queue.push(() => resume(null)));
    try {
      const blob = await download.whole();
      return { blob, url: URL.createObjectURL(blob) };
    } finally {
      this.#running--;
      this.#queue.shift()?.();
    }
  }

  /** @param {string} name */
  async #link(name) {
    const text = await (await this.get(name)).blob.text();
    const nameOf = (/** @type {string} */ path) => new URL(path, `file:///${name}`).pathname.slice(1);
    const paths = [...text.matchAll(STATIC_IMPORT)].map(([, , path]) => path);
    const urls = await Promise.all(paths.map((path) => this.script(nameOf(path))));
    const linked = text.replace(STATIC_IMPORT, (_, head, path, tail) => head + urls[paths.indexOf(path)] + tail);
    return URL.createObjectURL(new Blob([linked, `\n//# sourceURL=${name}`], { type: TYPES.js }));
  }

  #tell() {
    const progress = { received: 0, size: 0, isRetrying: false };
    for (const download of this.#downloads) {
      progress.received += Math.min(download.received, download.size);
      progress.size += download.size;
      progress.isRetrying ||= download.isRetrying;
    }
    this.onProgress(progress);
  }
}
