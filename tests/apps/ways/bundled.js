import * as ort from "./ort/ort.webgpu.bundle.min.mjs";
import { askFor } from "./ways.js";

self.onmessage = (event) => event.waitUntil(askFor(ort, { providers: ["webgpu"] }).catch(() => {}));
