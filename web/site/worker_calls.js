// Calls from the page into a worker. They are answered in order, and all fail once one has.

const START_MS = 60_000;

/** In one line for a visitor. Of a Python traceback that is the last. @param {any} error */
export function describeFailure(error) {
  const text = String(error?.message ?? (typeof error === "object" ? JSON.stringify(error) : error));
  return (text.startsWith("Traceback") && text.trim().split("\n").at(-1)) || text;
}

export class CalledWorker {
  #worker;
  /** @type {{resolve: (value: any) => void, reject: (error: Error) => void}[]} */
  #waiting = [];
  /** @type {Error | null} */
  #failure = null;

  /** @param {URL} script @param {(note: any) => void} onNote Takes what the worker says unasked. */
  constructor(script, onNote = () => {}) {
    this.#worker = new Worker(script, { type: "module" });
    const notLoaded = () => this.#fail(new Error(`${script.pathname} did not load.`));
    // A script that was cut between two statements neither fails nor answers.
    let loaded = false;
    setTimeout(() => loaded || notLoaded(), START_MS);
    this.#worker.onmessage = ({ data }) => {
      if ("ready" in data) loaded = true;
      else if ("note" in data) onNote(data.note);
      else if ("failure" in data) this.#fail(new Error(data.failure));
      else this.#waiting.shift()?.resolve(data.value);
    };
    this.#worker.onerror = (event) => {
      event.preventDefault(); // An exception in a worker that has loaded is the worker's to report.
      if (!loaded) notLoaded();
    };
  }

  /** @param {string} method @param {unknown[]} values @returns {Promise<any>} */
  call(method, ...values) {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#worker.postMessage({ method, values });
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  throwIfFailed() {
    if (this.#failure) throw this.#failure;
  }

  end() {
    this.#worker.terminate();
  }

  /** @param {Error} error */
  #fail(error) {
    this.#failure ??= error;
    for (const { reject } of this.#waiting.splice(0)) reject(error);
  }
}

/** The worker's side. @param {Record<string, (...values: any[]) => unknown>} methods */
export function answerCalls(methods) {
  let last = Promise.resolve();
  onmessage = ({ data: { method, values } }) => {
    last = last
      .then(async () => postMessage({ value: await methods[method](...values) }))
      .catch((error) => postMessage({ failure: describeFailure(error) }));
  };
  postMessage({ ready: true });
}
