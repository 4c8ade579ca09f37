// Calls from the page into a worker. They are answered in order, and all fail once one has.

export class Remote {
  #worker;
  /** @type {{resolve: (value: any) => void, reject: (error: Error) => void}[]} */
  #waiting = [];
  /** @type {Error | null} */
  #failure = null;

  /** @param {URL} script @param {(note: any) => void} onNote Takes what the worker says unasked. */
  constructor(script, onNote = () => {}) {
    this.#worker = new Worker(script, { type: "module" });
    this.#worker.onmessage = ({ data }) => {
      if ("note" in data) onNote(data.note);
      else if ("failure" in data) this.#fail(new Error(data.failure));
      else this.#waiting.shift()?.resolve(data.value);
    };
    this.#worker.onerror = (event) => {
      event.preventDefault(); // An exception in a worker that has loaded is the worker's to report.
      if (!event.message) this.#fail(new Error(`${script.pathname} did not load.`));
    };
  }

  /** @param {string} method @param {unknown[]} values @returns {Promise<any>} */
  call(method, ...values) {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#worker.postMessage({ method, values });
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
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
      .catch((error) => postMessage({ failure: String(error) }));
  };
}
