// A suite's table: filtering, paging, and opening a case. All rows are in the page, but few are laid out at a time.
// The filters and the open cases are kept in the URL, so Back, Forward, a reload and a link all restore them.

/**
 * @typedef {object} Row
 * @property {HTMLTableRowElement} element
 * @property {string} text
 * @property {string[]} operators
 * @property {string[][]} statuses For each target.
 * @property {HTMLTableRowElement} [opened] The row below it that holds its report.
 */

const PASSING = ["match", "rounding"];

/** The twin of `packed` in parity/report/matrix.py. @param {string} text @returns {Promise<string[]>} */
function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @param {HTMLTableRowElement} element @returns {Row} */
function readRow(element) {
  const [head, ...cells] = element.cells;
  const text = `${head.textContent} ${element.dataset.words}`.toLowerCase();
  const operators = element.dataset.operators?.split(" ") ?? [];
  return { element, text, operators, statuses: cells.map((cell) => cell.dataset.has?.match(/\S+/g) ?? []) };
}

/**
 * A word that is exactly an operator's name means that operator, so that Conv does not find ConvTranspose.
 * @param {FormData} form @param {Set<string>} knownOperators @returns {(row: Row) => boolean}
 */
function readFilter(form, knownOperators) {
  const words = `${form.get("text")} ${form.get("operator") ?? ""}`.match(/\S+/g) ?? [];
  const [wanted, column, disagree] = ["status", "column", "disagree"].map((name) => form.get(name));
  const fits = (/** @type {string} */ status) =>
    wanted === "failing" ? !PASSING.includes(status) : !wanted || status === wanted;
  return ({ element, text, operators, statuses }) =>
    words.every((word) => (knownOperators.has(word) ? operators.includes(word) : text.includes(word.toLowerCase()))) &&
    (column ? statuses[Number(column)] : statuses.flat()).some(fits) &&
    (!disagree || element.hasAttribute("data-disagree"));
}

class Matrix extends HTMLElement {
  /** @type {Row[]} */
  #rows = [];
  /** @type {Set<string>} */
  #operators = new Set();
  #limit = 0;
  #typing = false;

  connectedCallback() {
    this.#rows = [...this.#part("tbody").rows].map(readRow);
    this.#operators = new Set(this.#rows.flatMap((row) => row.operators));
    const [form, page] = [this.#part("form"), Number(this.dataset.page)];
    form.onsubmit = (/** @type {Event} */ event) => event.preventDefault();
    form.oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      this.#show(page);
      this.#remember(target.type === "search");
    };
    addEventListener("popstate", this.#restore);
    this.#part(".more button").onclick = () => {
      const first = this.#limit;
      this.#show(first + 4 * page)[first]?.element.querySelector("button")?.focus();
    };
    this.#part("tbody").onclick = (/** @type {Event} */ { target }) => {
      const index = this.#rows.findIndex((row) => row.element.cells[0].firstChild === target);
      if (index < 0) return;
      this.#toggle(index);
      this.#remember(false);
    };
    this.#restore();
  }

  disconnectedCallback() {
    removeEventListener("popstate", this.#restore);
  }

  /** @param {boolean} typing A word is one step of the history, and not one a letter. */
  #remember(typing) {
    const chosen = [...new FormData(this.#part("form"))].filter(([, value]) => value);
    this.#rows.forEach((row, index) => row.opened && chosen.push(["open", String(index)]));
    const url = `#${new URLSearchParams(/** @type {string[][]} */ (chosen))}`;
    history[typing && this.#typing ? "replaceState" : "pushState"](null, "", url);
    this.#typing = typing;
  }

  #restore = () => {
    const chosen = new URLSearchParams(location.hash.slice(1));
    for (const control of this.#part("form").elements) {
      if (control.type === "checkbox") control.checked = chosen.has(control.name);
      else control.value = chosen.get(control.name) ?? "";
    }
    this.#typing = false;
    const open = chosen.getAll("open").map(Number);
    this.#rows.forEach((row, index) => {
      if (open.includes(index) !== Boolean(row.opened)) this.#toggle(index);
    });
    const found = this.#show(Math.max(this.#limit, Number(this.dataset.page)));
    const lastOpen = found.findLastIndex((row) => row.opened);
    if (lastOpen >= this.#limit) this.#show(lastOpen + 1);
  };

  /** @param {string} selector @returns {any} */
  #part(selector) {
    return this.querySelector(selector);
  }

  /** @param {number} limit @returns {Row[]} All that pass the filter. */
  #show(limit) {
    const found = this.#rows.filter(readFilter(new FormData(this.#part("form")), this.#operators));
    const shown = new Set(found.slice(0, (this.#limit = limit)));
    for (const row of this.#rows) {
      for (const element of [row.element, row.opened]) element?.toggleAttribute("hidden", !shown.has(row));
    }
    const [count, all] = [shown.size, found.length].map((number) => number.toLocaleString("en"));
    this.#part(".more output").value = found.length ? `Showing ${count} of ${all}` : "No case fits the filter.";
    this.#part(".more button").hidden = shown.size === found.length;
    return found;
  }

  /** @param {number} index */
  async #toggle(index) {
    const [row, pack] = [this.#rows[index], Number(this.dataset.pack)];
    row.element.querySelector("button")?.setAttribute("aria-expanded", String(!row.opened));
    if (row.opened) {
      row.opened.remove();
      row.opened = undefined;
      return;
    }
    row.opened = Object.assign(document.createElement("tr"), { className: "opened" });
    const cell = Object.assign(row.opened.insertCell(), { colSpan: row.element.cells.length });
    row.element.after(row.opened);
    const fragments = await unpack(this.querySelectorAll("script")[Math.floor(index / pack)].text);
    cell.innerHTML = `<div>${fragments[index % pack]}</div>`; // Escaped by the template that made it.
  }
}

customElements.define("parity-matrix", Matrix);
