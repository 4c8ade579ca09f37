// Calls between the page and a worker. The page's are answered in order, and all fail once one has.

/** In one line for a visitor. Of a Python traceback that is the last. @param {any} error */
export function describeFailure(error) {
  const text = String(error?.message ?? (typeof error === "object" ? JSON.stringify(error) : error));
  return (text.startsWith("Traceback") && text.trim().split("\n").at(-1)) || text;
}

/** Frames are moved, and not copied. @param {unknown} value @returns {StructuredSerializeOptions} */
const moving = (value) => ({ transfer: [value].flat().filter((each) => each instanceof ArrayBuffer) });

export class CalledWorker {
  #worker;
  /** @type {{resolve: (value: any) => void, reject: (error: Error) => void}[]} */
  #waiting = [];
  /** @type {Error | null} */
  #failure = null;

  /** @param {string} script @param {Record<string, (...values: any[]) => unknown>} methods What the worker may call. */
  constructor(script, methods) {
    this.#worker = new Worker(script, { type: "module" });
    let loaded = false;
    this.#worker.onmessage = ({ data }) => {
      if ("ready" in data) loaded = true;
      else if ("tell" in data) methods[data.tell](...data.values);
      else if ("ask" in data) this.#reply(methods[data.ask](...data.values));
      else if ("failure" in data) this.#fail(new Error(data.failure));
      else this.#waiting.shift()?.resolve(data.value);
    };
    this.#worker.onerror = (event) => {
      event.preventDefault(); // An exception in a worker that has loaded is the worker's to report.
      if (!loaded) this.#fail(new Error(`A worker did not start. ${event.message ?? ""}`));
    };
  }

  /** @param {string} method @param {unknown[]} values @returns {Promise<any>} */
  call(method, ...values) {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#worker.postMessage({ method, values }, moving(values));
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  end() {
    this.#worker.terminate();
  }

  /** @param {unknown} answer */
  async #reply(answer) {
    try {
      const reply = await answer;
      this.#worker.postMessage({ reply }, moving(reply));
    } catch (error) {
      this.#fail(/** @type {Error} */ (error));
    }
  }

  /** @param {Error} error */
  #fail(error) {
    this.#failure ??= error;
    for (const { reject } of this.#waiting.splice(0)) reject(error);
  }
}

// The worker's side.

/** @type {(reply: any) => void} */
let onReply = () => {};

/** @param {string} method @param {unknown[]} values */
export function tellPage(method, ...values) {
  postMessage({ tell: method, values });
}

/** One question at a time. @param {string} method @param {unknown[]} values @returns {Promise<any>} */
export function askPage(method, ...values) {
  postMessage({ ask: method, values }, moving(values));
  return new Promise((resolve) => (onReply = resolve));
}

/** @param {Record<string, (...values: any[]) => unknown>} methods */
export function answerCalls(methods) {
  let last = Promise.resolve();
  onmessage = ({ data }) => {
    if ("reply" in data) return onReply(data.reply);
    last = last
      .then(async () => {
        const value = await methods[data.method](...data.values);
        postMessage({ value }, moving(value));
      })
      .catch((error) => postMessage({ failure: describeFailure(error) }));
  };
  postMessage({ ready: true });
}
