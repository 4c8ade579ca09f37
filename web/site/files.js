// A host can lose a file of the site, or hold half of it. That must not be blamed on the visitor's device.

/** @param {string} name @param {number} size @returns {Promise<string>} What is wrong with it, or nothing. */
async function damageOf(name, size) {
  try {
    const response = await fetch(name, { cache: "force-cache" }); // The copy that the page was given.
    if (!response.ok) return `${name} is missing from the site (HTTP ${response.status}).`;
    if (response.headers.get("Content-Type")?.startsWith("text/html")) return `${name} is missing from the site.`;
    const { size: got } = await response.blob();
    const [has, needs] = [got, size].map((bytes) => bytes.toLocaleString("en"));
    return got < size ? `${name} is cut short: it has ${has} of ${needs} bytes.` : "";
  } catch {
    return `${name} could not be downloaded.`;
  }
}

/** The first of these files that is not whole, in words; or nothing. @param {Record<string, number>} sizes */
export async function findDamage(sizes) {
  const found = await Promise.all(Object.entries(sizes).map(([name, size]) => damageOf(name, size)));
  return found.find(Boolean) ?? "";
}
