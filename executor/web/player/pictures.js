// How tensors hold pictures, and the numbers that turn pixels into values and back.
import { TexelError } from "./errors.js";
import { isFloat, sizeOf } from "./format.js";

/** @import * as Api from "../texelrt.js" */

/**
 * @typedef {{channels: number, height: number, width: number, strides: number[]}} PictureLayout  the strides, in
 *   values, are those of a channel, a row and a column
 *
 * @typedef {object} Look  Channel c of the tensor is `pixel * gain[c] + bias[c]` as an input, and as an output is
 *   shown as `value * gain[c] + bias[c]`. Both lists have four numbers.
 * @property {number[]} gain
 * @property {number[]} bias
 * @property {boolean} [bgr]
 *
 * @typedef {object} Source
 * @property {any} image
 * @property {string} subject  the input, for messages
 * @property {PictureLayout} layout
 * @property {boolean} integers  the values are rounded, and stored as such
 * @property {boolean} [crop]
 * @property {boolean} [flipY]
 * @property {"white" | "black"} [background]  without one, alpha is ignored
 * @typedef {Source & Look} Picture
 */

const CHANNELS = [0, 1, 2, 3];

const tagOf = (/** @type {unknown} */ value) => Object.prototype.toString.call(value);
export const isTexture = (/** @type {unknown} */ value) => tagOf(value).endsWith("Texture]");
export const isPicture = (/** @type {unknown} */ value) => isTexture(value) || /Image|Canvas|Video/.test(tagOf(value));
export const isCanvas = (/** @type {any} */ value) => typeof value?.getContext === "function";

/** Undefined for a WebGLTexture, whose size only a shader can ask for. @param {any} image @returns {number[]} */
export function pictureSize(image) {
  return [
    image.videoWidth ?? image.naturalWidth ?? image.displayWidth ?? image.width,
    image.videoHeight ?? image.naturalHeight ?? image.displayHeight ?? image.height,
  ];
}

/** How a tensor holds one picture, if it does. @param {readonly number[]} dims @returns {PictureLayout | undefined} */
export function pictureLayout(dims) {
  if (dims.length !== 3 && (dims.length !== 4 || dims[0] !== 1)) return undefined;
  const [a, b, c] = dims.slice(-3);
  if ([1, 3, 4].includes(a)) return { channels: a, height: b, width: c, strides: [b * c, c, 1] };
  if ([1, 3, 4].includes(c)) return { channels: c, height: a, width: b, strides: [1, b * c, c] };
  return undefined;
}

/** Any other tensor is shown as grey rows of its last axis. @param {readonly number[]} dims @returns {PictureLayout} */
export function outputLayout(dims) {
  const width = dims.at(-1) ?? 1;
  return pictureLayout(dims) ?? { channels: 1, height: sizeOf(dims.slice(0, -1)), width, strides: [0, width, 1] };
}

const whiteOf = (/** @type {Api.TensorType} */ type, /** @type {Api.PictureOptions} */ { scale }) =>
  scale ?? (isFloat(type) || type === "bool" ? 1 : 255);

/** Four of each. @param {Api.PictureOptions} options @param {number} channels @param {string} subject */
function meanAndStd({ mean, std }, channels, subject) {
  return [mean ?? [0], std ?? [1]].map((given) => {
    if (given.length === 1 || given.length === channels) return CHANNELS.map((at) => given[at % given.length]);
    throw new TexelError("input", `mean and std must be lists of 1 or ${channels} numbers for ${subject}`);
  });
}

/**
 * With the least and greatest values that it can give.
 * @param {string} subject @param {Api.TensorType} type @param {number[]} dims
 * @param {Api.PictureFeed} feed @param {Api.PictureOptions} exported @returns {Picture & {extremes: number[]}}
 */
export function describePicture(subject, type, dims, feed, exported) {
  const layout = pictureLayout(dims);
  if (!layout) throw new TexelError("input", `${subject} is [${dims}], not a picture of 1, 3 or 4 channels`);
  if (pictureSize(feed.image).includes(0)) throw new TexelError("input", `the picture for ${subject} has not loaded`);
  const options = { ...exported, ...feed };
  const [mean, std] = meanAndStd(options, layout.channels, subject);
  const gain = std.map((each) => whiteOf(type, options) / each);
  const bias = std.map((each, at) => -mean[at] / each);
  const extremes = [...bias, ...gain.map((each, at) => each + bias[at])].map(Math.round);
  if (!extremes.every(Number.isFinite)) {
    throw new TexelError("input", "mean, std and scale must be finite, and std must not be 0");
  }
  const background = isTexture(feed.image) ? feed.background : options.background ?? "white";
  return { ...options, subject, layout, integers: !isFloat(type), background, gain, bias, extremes };
}

/** What is no canvas gets the values as they are. @type {Look} */
export const UNCHANGED = { gain: [1, 1, 1, 1], bias: [0, 0, 0, 0] };

/**
 * How an output is shown on a canvas. The result takes its values where the range is "auto".
 * @param {import("./backend.js").Aimed} output @param {Api.RunOptions} options @param {Api.PictureOptions} exported
 * @returns {(data?: Api.TensorData) => Look}
 */
export function canvasLook({ subject, type, layout }, { range, denormalize }, exported) {
  const given = range ?? [0, whiteOf(type, exported)];
  if (given !== "auto" && !(given.length === 2 && given.every?.(Number.isFinite) && given[0] !== given[1])) {
    throw new TexelError("input", 'range must be "auto", or the two different values of black and white');
  }
  const [mean, std] = meanAndStd(denormalize ? exported : {}, layout.channels, subject);
  return (data = new Float32Array()) => {
    let [black, white] = given === "auto" ? [Infinity, -Infinity] : given;
    for (let at = 0; at < data.length; at++) {
      const channel = layout.channels > 1 ? Math.floor(at / layout.strides[0]) % layout.channels : 0;
      const value = Number(data[at]) * std[channel] + mean[channel];
      if (Number.isFinite(value) && value < black) black = value;
      if (Number.isFinite(value) && value > white) white = value;
    }
    if (black === Infinity) [black, white] = [0, 1];
    const span = white - black || 1;
    return { gain: std.map((each) => each / span), bias: mean.map((each) => (each - black) / span), bgr: exported.bgr };
  };
}
