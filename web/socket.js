// A WebSocket to the server that gave this page.

const TRIES = 4;
const PAUSE_MS = 100;

/**
 * Gives it open, or closed if no try got through. On a busy machine Chromium fails about one in 500 before it connects.
 * @param {string} path
 */
export async function connected(path) {
  for (let tried = 1; ; tried++) {
    const socket = Object.assign(new WebSocket(`ws://${location.host}${path}`), { binaryType: "arraybuffer" });
    await new Promise((resume) => (socket.onopen = socket.onclose = resume));
    if (isOpen(socket) || tried === TRIES) return socket;
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  }
}

export const isOpen = (/** @type {WebSocket} */ socket) => socket.readyState === WebSocket.OPEN;
