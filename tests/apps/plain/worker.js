import { infer } from "./infer.js";

self.onmessage = ({ data }) => infer(data);
self.onconnect = ({ ports }) => (ports[0].onmessage = self.onmessage);
