const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
const button = document.querySelector("#embed");

worker.onmessage = ({ data }) => {
  button.disabled = false;
  document.querySelector("output").textContent = data;
};
button.onclick = () => worker.postMessage(["The cat sat on the mat.", "Did it really run on the GPU?"]);
