// Loads the model, and says how that goes and which backend runs it.
import { load } from "../texelrt.js";
import { byId, duration, element, labelled, menu, showError } from "./dom.js";

/** @import { Backend, Model } from "../texelrt.js" */

export const PLAN_URL = "./model.json";

const BACKEND_NAMES = { webgpu: "WebGPU", webgl2: "WebGL2" };

const megabytes = (/** @type {number} */ bytes) => (bytes / 1e6).toFixed(1);

/** @type {AbortController | undefined} */
let latestLoad;

/** It cancels any load that is under way. @param {Backend | "auto"} backend */
export async function loadModel(backend) {
  const progress = /** @type {HTMLProgressElement} */ (byId("progress"));
  const start = performance.now();
  latestLoad?.abort();
  const { signal } = (latestLoad = new AbortController());
  byId("status").textContent = "Loading…";
  progress.removeAttribute("value");
  progress.hidden = false;
  try {
    const model = await load(PLAN_URL, {
      backend,
      signal,
      onProgress({ stage, loaded, total }) {
        progress.value = stage === "weights" ? (0.8 * loaded) / (total || 1) : 0.8 + (0.2 * loaded) / (total || 1);
        byId("status").textContent = stage === "weights"
          ? `Downloading weights: ${megabytes(loaded)} of ${megabytes(total)} MB`
          : `Compiling shaders: ${loaded} of ${total}`;
      },
    });
    byId("status").textContent = `Loaded in ${duration(performance.now() - start)}`;
    return model;
  } finally {
    if (!signal.aborted) progress.hidden = true;
  }
}

/** @param {Backend} running @param {boolean} hasBoth @param {(model: Model) => void} onLoaded */
export function showBackend(running, hasBoth, onLoaded) {
  if (!hasBoth) return byId("backend").append(element("p", "quiet", `Runs on ${BACKEND_NAMES[running]}`));
  const choice = menu("Runs on", BACKEND_NAMES, async () => {
    const wanted = /** @type {Backend} */ (choice.value);
    try {
      onLoaded(await loadModel(wanted));
      running = wanted;
    } catch (error) {
      if (error instanceof DOMException && error.name === "AbortError") return;
      choice.value = running;
      byId("status").textContent = `It could not be loaded on ${BACKEND_NAMES[wanted]}.`;
      showError(error);
    }
  });
  choice.value = running;
  byId("backend").append(labelled("Runs on", choice));
}
