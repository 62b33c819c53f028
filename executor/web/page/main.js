// The script of index.html, which the export puts inside it. Text from the model only ever becomes text nodes.
import { load } from "../texelrt.js";

/** @import { Model, Output, Tensor, TensorInfo } from "../texelrt.js" */

const CLASSES_SHOWN = 5;
const VALUES_SHOWN = 12;
const LEAST_SIDE = 8; // anything smaller is better read as numbers
const LARGEST_SIDE = 2048; // which every device can take as a texture

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const progress = /** @type {HTMLProgressElement} */ (byId("progress"));
const again = /** @type {HTMLButtonElement} */ (byId("again"));
const fileChooser = /** @type {HTMLInputElement} */ (byId("file"));

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {number} width @param {number} height @param {string} label */
function canvasOf(width, height, label) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height, role: "img", ariaLabel: label });
  canvas.classList.toggle("small", Math.max(width, height) < 128);
  return { canvas, context: /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d")) };
}

const duration = (/** @type {number} */ ms) => (ms < 1000 ? `${ms.toPrecision(3)} ms` : `${(ms / 1000).toFixed(1)} s`);
const megabytes = (/** @type {number} */ bytes) => (bytes / 1e6).toFixed(1);
const rounded = (/** @type {number} */ value) => String(Number.isInteger(value) ? value : +value.toPrecision(4));
const numbersOf = (/** @type {Tensor} */ { data }) =>
  Float64Array.from(/** @type {ArrayLike<number>} */ (data), Number);

/** @param {unknown} error */
function showError(error) {
  byId("error").hidden = !error;
  byId("error").textContent = error instanceof Error ? error.message : "";
}

// ---- Showing tensors

/** @param {TensorInfo} info @param {string} note @param {Node} view */
function captioned({ name, type, dims }, note, view) {
  const caption = [name, `${type} ${dims.join(" × ") || "scalar"}`, note].filter(Boolean).join(" · ");
  return element("div", "tensor", view, element("p", "quiet", caption));
}

/** NaN for both if there is one. @param {Float64Array} values */
function extremes(values) {
  return [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), -Infinity)];
}

/** How a tensor holds one picture or a stack of maps, if it does. @param {readonly number[]} dims */
function planesOf(dims) {
  if (dims.length === 4 ? dims[0] !== 1 : dims.length !== 3) return undefined;
  const [a, b, c] = dims.slice(-3);
  const planes = ![1, 3, 4].includes(a) && [1, 3, 4].includes(c)
    ? { channels: c, height: a, width: b, channelStride: 1, pixelStride: c }
    : { channels: a, height: b, width: c, channelStride: b * c, pixelStride: 1 };
  return Math.min(planes.height, planes.width) >= LEAST_SIDE && planes.channels ? planes : undefined;
}

/** One channel in three axes is more often a spectrogram or a sequence. @param {TensorInfo} info */
function takesPicture({ dims }) {
  return (dims.length === 4 ? [1, 3, 4] : [3, 4]).includes(planesOf(dims)?.channels ?? 0);
}

/** @param {TensorInfo} info @param {Float64Array} values @param {string} [note] */
function valuesView(info, values, note) {
  const listed = [...values.subarray(0, VALUES_SHOWN)].map(rounded).join(", ") || "empty";
  const range = values.length > VALUES_SHOWN ? `from ${extremes(values).map(rounded).join(" to ")}` : "";
  return captioned(info, note ?? range, element("p", "values", range ? `${listed}, …` : listed));
}

/** @param {TensorInfo} info @param {Float64Array} scores @param {Model["labels"]} labels */
function classesView(info, scores, labels) {
  const [least, most] = extremes(scores);
  const areShares = least >= 0 && most <= 1;
  const weights = areShares ? scores : scores.map((score) => Math.exp(score - most));
  const total = areShares ? 1 : weights.reduce((a, b) => a + b);
  const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, CLASSES_SHOWN);
  const named = labels?.length === scores.length;
  const rows = best.map((index) => {
    const share = `${((100 * weights[index]) / total).toFixed(1)}%`;
    const bar = element("div", "bar");
    bar.style.width = share;
    const label = element("span", "label", named ? labels[index] : `Class ${index}`);
    return element("li", "", label, element("span", "", share), element("div", "track", bar));
  });
  const notes = [areShares ? "" : "after softmax", labels && !named ? `the ${labels.length} labels do not fit it` : ""];
  return captioned(info, notes.filter(Boolean).join(" · "), element("ol", "", ...rows));
}

/**
 * Colours are shown as they are, and other ranges stretched. Of many maps, each pixel shows which is the greatest.
 * @param {TensorInfo} info @param {Float64Array} values @param {Model["picture"]} options
 */
function pictureView(info, values, { scale, bgr }) {
  const { channels, height, width, channelStride, pixelStride } = /** @type {NonNullable<ReturnType<planesOf>>} */ (
    planesOf(info.dims)
  );
  const [least, most] = extremes(values);
  const isColour = channels === 3 || channels === 4;
  const fits = (/** @type {number} */ white) =>
    isColour ? least >= -0.25 * white && most <= 1.5 * white : least >= 0 && most <= white;
  const white = [1, scale ?? (isColour ? 255 : 1)].find(fits);
  const [black, span] = white ? [0, white] : [least, most - least || 1];
  const isStack = channels !== 1 && !isColour;
  const order = channels === 1 ? [0, 0, 0] : bgr ? [2, 1, 0] : [0, 1, 2];
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const at = (/** @type {number} */ channel) => values[pixel * pixelStride + channel * channelStride];
    let greatest = 0;
    for (let channel = 1; isStack && channel < channels; channel++) if (at(channel) > at(greatest)) greatest = channel;
    order.forEach((channel, lane) => {
      const level = isStack ? 0.5 + 0.4 * Math.cos(2.4 * greatest + 2.1 * lane) : (at(channel) - black) / span;
      image.data[4 * pixel + lane] = 255 * level;
    });
    image.data[4 * pixel + 3] = channels === 4 ? (255 * (at(3) - black)) / span : 255;
  }
  const { canvas, context } = canvasOf(width, height, "The output picture");
  context.putImageData(image, 0, 0);
  const note = isStack ? "a colour for each pixel's greatest channel" : `from ${rounded(least)} to ${rounded(most)}`;
  return captioned(info, note, canvas);
}

/** @param {Model} model @param {string} name @param {Output} output @param {boolean} ofPicture */
function outputView(model, name, output, ofPicture) {
  const info = { name, type: output.type, dims: output.dims };
  const values = numbersOf(output);
  if (!values.every(Number.isFinite)) return valuesView(info, values);
  const isRow = output.type.startsWith("float") && values.length > 1 && output.dims.includes(values.length);
  if (isRow && (ofPicture || model.labels?.length === values.length)) return classesView(info, values, model.labels);
  if (planesOf(info.dims) && (ofPicture || takesPicture(info))) return pictureView(info, values, model.picture);
  return valuesView(info, values);
}

// ---- Feeding the model

/** A smooth wave, or ones, which are valid as indices and as masks. @param {TensorInfo} info @returns {Tensor} */
function sampleOf({ type, dims }) {
  const length = dims.reduce((size, extent) => size * extent, 1);
  const arrays = {
    float32: Float32Array, float64: Float64Array, bool: Uint8Array, int8: Int8Array, int16: Int16Array,
    int32: Int32Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array,
  };
  if (type === "int64") return { dims, data: new BigInt64Array(length).fill(1n) };
  if (type === "uint64") return { dims, data: new BigUint64Array(length).fill(1n) };
  const data = new arrays[type](length);
  for (let at = 0; at < length; at++) data[at] = type.startsWith("float") ? 0.5 + 0.5 * Math.sin(at / 7) : 1;
  return { dims, data };
}

/** The file as the model will see it: upright, and on its background. @param {File} file @param {Model} model */
async function decode(file, model) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read.`);
  });
  const shrink = Math.min(1, LARGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * shrink)));
  const { canvas, context } = canvasOf(width, height, "The input picture");
  canvas.style.background = model.picture.background ?? "white";
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

/** @param {(file: File) => void} accept */
function listenForFiles(accept) {
  const take = (/** @type {FileList | null | undefined} */ files) => files?.[0] && accept(files[0]);
  for (const id of ["drop", "choose"]) {
    byId(id).hidden = false;
    byId(id).onclick = () => fileChooser.click();
  }
  fileChooser.onchange = () => {
    take(fileChooser.files);
    fileChooser.value = ""; // so that the same file can be chosen again
  };
  document.onpaste = (event) => take(event.clipboardData?.files);
  document.addEventListener("drop", (event) => take(event.dataTransfer?.files));
}

/** @param {Model} model */
function present(model) {
  const { inputs } = model.signatures[0];
  const pictureInput = inputs.find(takesPicture);
  const sampled = inputs.filter((info) => info !== pictureInput);
  const samples = sampled.map(sampleOf);
  const sampleViews = sampled.map((info, at) => valuesView(info, numbersOf(samples[at]), "sample values"));
  /** @type {Record<string, import("../texelrt.js").Feed>} */
  let feeds = Object.fromEntries(sampled.map(({ name }, at) => [name, samples[at]]));
  let runs = 0;

  async function run() {
    const number = ++runs;
    const start = performance.now();
    showError(null);
    again.disabled = true;
    byId("timing").textContent = "Running…";
    byId("results").classList.add("stale");
    try {
      const outputs = Object.entries(await model.run(feeds));
      if (number !== runs) return;
      byId("timing").textContent = duration(performance.now() - start) + (number === 1 ? " (first run)" : "");
      byId("results").replaceChildren(...outputs.map(([name, each]) => outputView(model, name, each, !!pictureInput)));
      byId("results").classList.remove("stale");
    } catch (error) {
      byId("timing").textContent = "";
      showError(error);
    }
    again.disabled = false;
  }

  again.onclick = run;
  byId("samples").replaceChildren(...sampleViews);
  if (!pictureInput) return run();
  listenForFiles((file) => decode(file, model).then((canvas) => {
    feeds = { ...feeds, [pictureInput.name]: canvas };
    byId("drop").hidden = true;
    byId("samples").replaceChildren(element("div", "tensor", canvas, element("p", "quiet", file.name)), ...sampleViews);
    return run();
  }, showError));
}

// Left to itself, a browser leaves the page to show a dropped file.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
  });
}

byId("status").textContent = "Loading…";
try {
  const start = performance.now();
  const model = await load("./model.json", {
    onProgress({ stage, loaded, total }) {
      progress.value = stage === "weights" ? (0.8 * loaded) / total : 0.8 + (0.2 * loaded) / (total || 1);
      byId("status").textContent = stage === "weights"
        ? `Downloading weights: ${megabytes(loaded)} of ${megabytes(total)} MB`
        : `Compiling shaders: ${loaded} of ${total}`;
    },
  });
  document.title = byId("name").textContent = model.name || "texelrt";
  byId("status").textContent = `Loaded in ${duration(performance.now() - start)}`;
  /** @type {HTMLElement} */ (document.querySelector("main")).hidden = false;
  present(model);
} catch (error) {
  byId("status").textContent = "The model could not be loaded.";
  showError(error);
}
progress.hidden = true;
