// Stands in the exported page itself, so that even a site that has lost its scripts says so.

/** @param {string} selector @returns {any} */
const part = (selector) => document.querySelector(selector);
const script = "./scripts/site/main.js";

import(script)
  .then(({ main }) => main(JSON.parse(part("#plan").text), JSON.parse(part("#sizes").text)))
  .catch(() => {
    part("#verdict").className = "verdict untestable";
    part("#verdict").dataset.status = part(".word").textContent = "untestable";
    part(".cause").textContent = "The page's scripts did not load.";
    part(".meaning").textContent =
      location.protocol === "file:"
        ? "A page that is opened as a file cannot load them. Put its folder on a web server."
        : "A file in scripts/ is missing or cut short. Whoever runs the site should upload all of it again.";
    document.title = `untestable: ${document.title}`;
  });
