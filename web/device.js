// What a browser tells of itself and of its device.

// Each browser also claims to be those that come after it here.
const BROWSERS = {
  "Edg(?:A|iOS)?": "Edge",
  SamsungBrowser: "Samsung Internet",
  OPR: "Opera",
  "(?:Firefox|FxiOS)": "Firefox",
  "(?:Chrome|CriOS)": "Chrome",
  Version: "Safari",
};
const SYSTEMS = {
  iPhone: "iPhone",
  iPad: "iPad",
  Android: "Android",
  Windows: "Windows",
  Macintosh: "Mac",
  CrOS: "ChromeOS",
};

/** As "Firefox 153.0". */
export function browserName() {
  for (const [token, name] of Object.entries(BROWSERS)) {
    const version = navigator.userAgent.match(`${token}/(\\d+(\\.\\d+)?)`)?.[1];
    if (version) return `${name} ${version}`;
  }
  return navigator.userAgent;
}

/** As "Pixel 8, Android 15". Only Chromium's family tells the model, and a version that is true. */
export async function deviceName() {
  const hints = /** @type {any} */ (navigator).userAgentData;
  const told = await hints?.getHighEntropyValues(["model", "platformVersion"]).catch(() => null);
  const claimed = Object.entries(SYSTEMS).find(([token]) => navigator.userAgent.includes(token))?.[1];
  const isIpad = claimed === "Mac" && navigator.maxTouchPoints > 1; // Its Safari poses as a Mac's.
  const system = isIpad ? "iPad" : claimed || told?.platform || navigator.platform;
  const version = ["Android", "Mac"].includes(system) ? told?.platformVersion?.split(".")[0] : "";
  return [told?.model, version ? `${system} ${version}` : system].filter(Boolean).join(", ");
}
