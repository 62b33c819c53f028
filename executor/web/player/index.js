// The player's entry, which export links with the other modules into texelrt.js. texelrt.d.ts describes it.
import { importBackend, wantedBackends } from "./backend.js";
import { fetchBundle, fetchFile, fetchPlans } from "./download.js";
import { TexelError } from "./errors.js";
import { Memory } from "./memory.js";
import { Model, prepare } from "./model.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Bundle } from "./format.js" */

export { TexelError };

/**
 * @param {Bundle} bundle @param {URL} base @param {Api.Backend} backend
 * @param {Api.LoadOptions} options @param {AbortSignal} signal
 */
async function loadOn(bundle, base, backend, options, signal) {
  const entry = bundle.backends[backend];
  if (!entry) throw new TexelError("bundle", `${base} has no plans for ${backend}; export it with --webgpu`);
  const open = await importBackend(backend, options);
  const plans = await fetchPlans(entry, base, signal);
  const memory = new Memory(await open(plans, options), plans);
  const total = plans.weights.bytes;
  const report = (/** @type {number} */ loaded) => options.onProgress?.({ stage: "weights", loaded, total });
  const weights = fetchFile(plans.weights, base, signal, report);
  weights.catch(() => {}); // `prepare` reports it, unless that has failed first
  await prepare(memory, weights, options);
  if (signal.aborted) memory.device.release();
  signal.throwIfAborted();
  const shared = { gl: options.gl, device: options.device };
  return new Model(bundle, backend, memory, weights, (isWanted) => open(plans, shared, isWanted));
}

/** Ends the downloads that `work` leaves. @template T @param {AbortSignal | undefined} signal
 * @param {(signal: AbortSignal) => Promise<T>} work */
async function downloading(signal, work) {
  const downloads = new AbortController();
  const abort = () => downloads.abort(signal?.reason);
  signal?.throwIfAborted();
  signal?.addEventListener("abort", abort);
  try {
    return await work(downloads.signal);
  } catch (error) {
    downloads.abort();
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

/** @type {typeof Api.load} */
export async function load(url, options = {}) {
  const wanted = wantedBackends(options);
  const address = new URL(url, globalThis.document?.baseURI ?? globalThis.location.href);
  const { bundle, base } = await downloading(options.signal, (signal) => fetchBundle(address, signal));
  const [first, second] = wanted.filter((name, at) => bundle.backends[name] || at === wanted.length - 1);
  const attempt = (/** @type {Api.Backend} */ backend) =>
    downloading(options.signal, (signal) => loadOn(bundle, base, backend, options, signal));
  return attempt(first).catch((error) => {
    if (!second || error?.kind !== "device") throw error;
    return attempt(second);
  });
}
