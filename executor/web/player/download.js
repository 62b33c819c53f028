// Fetches a bundle's files, and refuses those that are damaged or belong to another export.
import { TexelError } from "./errors.js";
import { FORMAT } from "./format.js";
import { lift } from "./format1.js";

/** @import { Bundle, File, Plans } from "./format.js" */

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, remainder) => {
  for (let bit = 0; bit < 8; bit++) remainder = (remainder >>> 1) ^ (remainder & 1 ? 0xedb88320 : 0);
  return remainder;
});

/** zlib's, since a page on plain http has no `crypto.subtle`. @param {Uint8Array} bytes @param {number} before */
function crc32(bytes, before) {
  let crc = ~before;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

/** Format 1 has only the start of a SHA-256, as the URL's query. @param {URL} url @param {ArrayBuffer} data */
async function matchesQuery(url, data) {
  if (!crypto.subtle || !/^\?[\da-f]{16}$/.test(url.search)) return true;
  const digest = new DataView(await crypto.subtle.digest("SHA-256", data));
  return digest.getBigUint64(0) === BigInt(`0x${url.search.slice(1)}`);
}

/** @param {URL} url @param {AbortSignal} signal */
async function request(url, signal) {
  const response = await fetch(url, { signal }).catch((error) => {
    signal.throwIfAborted();
    const hint = url.protocol === "file:" ? "; a page opened as a file cannot, so use `texelrt serve`" : "";
    throw new TexelError("bundle", `cannot fetch ${url} (${error.message})${hint}`);
  });
  if (!response.ok) throw new TexelError("bundle", `cannot fetch ${url} (HTTP ${response.status})`);
  return response;
}

const damaged = (/** @type {URL} */ url) =>
  new TexelError("bundle", `${url} is damaged, or is not a texelrt model.json`);

/** With the address that its other files are relative to. @param {URL} url @param {AbortSignal} signal */
export async function fetchBundle(url, signal) {
  const response = await request(url, signal);
  const base = new URL(response.url || url);
  let bundle = await response.json().catch(() => null);
  if (bundle?.format > FORMAT) {
    const advice = "use the texelrt.js that was exported with it";
    throw new TexelError("bundle", `the bundle has format ${bundle.format}, newer than ${FORMAT}; ${advice}`);
  }
  if (bundle?.format === 1 && [bundle.plans, bundle.shaders].every(Array.isArray)) bundle = lift(bundle);
  if (!(bundle?.format >= 1 && bundle.backends && bundle.signatures?.length)) throw damaged(base);
  return { bundle: /** @type {Bundle} */ (bundle), base };
}

/** @param {Plans | File} entry @param {URL} base @param {AbortSignal} signal @returns {Promise<Plans>} */
export async function fetchPlans(entry, base, signal) {
  const plans = "url" in entry ? await new Response(await fetchFile(entry, base, signal)).json() : entry;
  const lists = [plans.blocks, plans.shaders, plans.eager, plans.formulas, plans.plans];
  if (!plans.needs || !plans.weights || !lists.every(Array.isArray)) throw damaged(base);
  return plans;
}

/** @param {File} file @param {URL} base @param {AbortSignal} signal @param {(loaded: number) => void} [report] */
export async function fetchFile(file, base, signal, report) {
  const url = new URL(file.url, base);
  const reader = (await request(url, signal)).body?.getReader();
  const bytes = new Uint8Array(file.bytes);
  let [loaded, crc] = [0, 0];
  while (reader) {
    const chunk = await reader.read().catch(() => signal.throwIfAborted()); // a broken connection ends it early
    if (!chunk?.value) break;
    if (loaded + chunk.value.length > file.bytes) {
      throw new TexelError("bundle", `${url} is longer than the ${file.bytes} bytes that this model has there`);
    }
    bytes.set(chunk.value, loaded);
    crc = crc32(chunk.value, crc);
    loaded += chunk.value.length;
    report?.(loaded);
  }
  if (loaded < file.bytes) {
    throw new TexelError("bundle", `${url} is truncated: it has ${loaded} of ${file.bytes} bytes`);
  }
  if (file.crc32 === undefined ? !(await matchesQuery(url, bytes.buffer)) : crc !== file.crc32) {
    throw new TexelError("bundle", `${url} is damaged, or is from another export than its model.json`);
  }
  return bytes.buffer;
}
