// Stands in the exported page itself, after site/downloads.js, so that even a site that has lost its scripts says so.

/** @param {string} selector @returns {any} */
const part = (selector) => document.querySelector(selector);

/** @param {any} error */
function showNoScripts(error) {
  let advice = "A file in scripts/ is missing or cut short. Whoever runs the site should upload all of it again.";
  if (error.code === "network") advice = "The network failed. Check your connection, and load this page again.";
  if (location.protocol === "file:") advice = "Opened as a file, this cannot run. Put its folder on a web server.";
  part("#verdict").className = "verdict untestable";
  part("#verdict").dataset.status = "untestable";
  part(".word").textContent = "Not tested";
  part(".cause").textContent = advice;
  part(".meaning").textContent = error.message;
  part("progress").hidden = true;
  document.title = `untestable: ${document.title}`;
}

async function start() {
  if (location.protocol === "file:") throw new Error("");
  // @ts-expect-error: it is declared above this script, in the same module.
  const downloads = new Downloads(JSON.parse(part("#sizes").text));
  const { main } = await import(await downloads.script("scripts/site/main.js"));
  await main(JSON.parse(part("#plan").text), JSON.parse(part("#blank").text), downloads);
}

start().catch(showNoScripts);
