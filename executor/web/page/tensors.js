// What the page needs to know of a tensor's shape and values.

/** @import { PictureOptions, Tensor, TensorType } from "../texelrt.js" */
/** @typedef {{name: string, type: TensorType, dims: readonly number[]}} Port  an input, with every size chosen */
/** @typedef {Exclude<Tensor["data"], BigInt64Array | BigUint64Array>} Numbers */
/** @typedef {{channels: number, height: number, width: number, channelsLast: boolean}} Planes */

export const COLOUR_CHANNELS = [1, 3, 4];

export const product = (/** @type {readonly number[]} */ dims) => dims.reduce((size, extent) => size * extent, 1);

/** @param {Tensor} tensor @returns {Numbers} */
export function numbersOf({ data }) {
  const wide = data instanceof BigInt64Array || data instanceof BigUint64Array;
  return wide ? Float64Array.from(/** @type {ArrayLike<bigint>} */ (data), Number) : data;
}

/** The least and the most of the finite values, and counts of the others. @param {Numbers} values */
export function survey(values) {
  let least = Infinity, most = -Infinity, infinities = 0, nans = 0;
  for (const value of values) {
    if (Number.isNaN(value)) nans++;
    else if (!Number.isFinite(value)) infinities++;
    else [least, most] = [Math.min(least, value), Math.max(most, value)];
  }
  return { least, most, infinities, nans };
}

/** How the last three axes hold a picture, or a stack of maps. @param {readonly number[]} dims @returns {Planes} */
export function planesOf(dims) {
  const [a, b, c] = [1, 1, 1, ...dims].slice(-3);
  return !COLOUR_CHANNELS.includes(a) && COLOUR_CHANNELS.includes(c)
    ? { channels: c, height: a, width: b, channelsLast: true }
    : { channels: a, height: b, width: c, channelsLast: false };
}

/** Whether the player can feed a picture to this shape. @param {readonly number[]} dims */
export function takesPicture(dims) {
  const isOne = dims.length === 3 || (dims.length === 4 && dims[0] === 1);
  return isOne && product(dims) > 0 && COLOUR_CHANNELS.includes(planesOf(dims).channels);
}

/** Whether the export's mean and std apply to so many channels. @param {PictureOptions} options */
export const fitsChannels = ({ mean = [0], std = [1] }, /** @type {number} */ channels) =>
  [mean, std].every(({ length }) => length === 1 || length === channels);

/** @param {Port} port @param {(at: number) => number} valueAt @returns {Tensor} */
export function filled({ type, dims }, valueAt) {
  const length = product(dims);
  if (type === "int64" || type === "uint64") {
    const data = new (type === "int64" ? BigInt64Array : BigUint64Array)(length);
    for (let at = 0; at < length; at++) data[at] = BigInt(valueAt(at));
    return { dims, data };
  }
  const arrays = {
    float32: Float32Array, float64: Float64Array, bool: Uint8Array, int8: Int8Array, int16: Int16Array,
    int32: Int32Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array,
  };
  const data = new arrays[type](length);
  for (let at = 0; at < length; at++) data[at] = valueAt(at);
  return { dims, data };
}
