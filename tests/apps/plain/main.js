// An app whose ways, good and bad, are chosen by app.json.

import { infer } from "./infer.js";

const app = await (await fetch("app.json")).json();

async function start() {
  if (app.worklet) await new AudioContext().audioWorklet.addModule("worklet.js");
  if (app.worker === "module") return new Worker("worker.js", { type: "module" }).postMessage(app);
  if (app.worker === "shared") return new SharedWorker("worker.js", { type: "module" }).port.postMessage(app);
  if (app.worker === "blob") {
    const source = new Blob([`import "${new URL("worker.js", location)}";`], { type: "text/javascript" });
    return new Worker(URL.createObjectURL(source), { type: "module" }).postMessage(app);
  }
  if (app.bug) app.nothing.here();
  if (!app.swallow) return infer(app);
  await infer(app).catch((error) => (document.querySelector("output").textContent = error));
}

if (app.button) document.querySelector("#go").onclick = start;
else start();
