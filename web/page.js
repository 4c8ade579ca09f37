import { work } from "./worker.js";

// The runtime prints even its verbose log as errors, which would bury the real ones in DevTools.
const { debug, error } = console;
console.error = (...parts) => (/\[[VIW]:onnxruntime/.test(String(parts[0])) ? debug : error)(...parts);

work(JSON.parse(document.getElementById("settings")?.textContent ?? "{}"));
