import { work } from "./worker.js";

work(JSON.parse(document.getElementById("settings")?.textContent ?? "{}"));
