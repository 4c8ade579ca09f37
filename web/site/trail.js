// The step that the check is at, kept where it outlives the tab. A phone kills a tab that takes too much memory.

/** A browser may refuse storage, which costs only this. @template T @param {() => T} use */
function inStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

export class Trail {
  #key;
  /** @type {string | null} */
  #step = null;

  /** @param {string} site What tells this export from others of the same origin. */
  constructor(site) {
    this.#key = `parity ${site}`;
  }

  /** The step at which an earlier visit ended without being closed, or null. */
  lastWords() {
    return inStorage(() => localStorage.getItem(this.#key));
  }

  /** A tab that is closed, or dropped while out of sight, says nothing of the model. */
  begin() {
    addEventListener("pagehide", () => this.end());
    document.addEventListener("visibilitychange", () => this.#keep());
  }

  /** @param {string} step */
  mark(step) {
    this.#step = step;
    this.#keep();
  }

  end() {
    this.#step = null;
    this.#keep();
  }

  #keep() {
    const step = document.hidden ? null : this.#step;
    inStorage(() => (step ? localStorage.setItem(this.#key, step) : localStorage.removeItem(this.#key)));
  }
}
