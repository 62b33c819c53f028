// Tensors as the caller has them: typed arrays, and handles to those that stay on the GPU.
import { endJob, newJob, requireUsable } from "./backend.js";
import { TexelError } from "./errors.js";
import { isFloat, sizeOf } from "./format.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Kept } from "./memory.js" */

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

/** @param {string} subject @param {Api.TensorType} type @param {Api.Tensor} feed */
export function checkData(subject, type, { data, dims }) {
  const array = ARRAYS[type].name;
  const found = Object.prototype.toString.call(data).slice(8, -1).replace("Clamped", ""); // holds across frames
  if (found !== array) throw new TexelError("input", `${subject} takes ${array} data (${type}), not ${found}`);
  if (data.length !== sizeOf(dims)) {
    throw new TexelError("input", `${subject} has ${data.length} values, not the ${sizeOf(dims)} of its dims`);
  }
}

/** Values as the GPU stores them, in 32 bits. @param {Api.TensorType} type @param {Api.TensorData} data */
export function narrow(type, data) {
  if (type === "float32") return /** @type {Float32Array} */ (data);
  const numbers = /** @type {ArrayLike<number>} */ (data);
  if (isFloat(type)) return new Float32Array(numbers);
  return type.endsWith("64") ? Int32Array.from(numbers, Number) : new Int32Array(numbers);
}

/** @param {{type: Api.TensorType, dims: readonly number[]}} tensor @param {ArrayBuffer} texels @returns {Api.Output} */
export function widen({ type, dims }, texels) {
  const Stored = isFloat(type) ? Float32Array : type.startsWith("uint") ? Uint32Array : Int32Array;
  const values = new Stored(texels.slice(0, 4 * sizeOf(dims))); // so that `data.buffer` has no padding
  const Wanted = /** @type {any} */ (ARRAYS[type]);
  const data = Wanted === Stored ? values : type.endsWith("int64") ? Wanted.from(values, BigInt) : new Wanted(values);
  return { type, dims: [...dims], data };
}

/** @implements {Api.GpuTensor} */
export class GpuTensor {
  /** @type {Kept | undefined} */
  #kept;

  /** @param {Kept} kept */
  constructor(kept) {
    kept.users++;
    this.#kept = kept;
    this.type = kept.type;
    this.dims = Object.freeze([...kept.dims]);
  }

  /** @param {GpuTensor} tensor @param {string} subject */
  static storage(tensor, subject) {
    if (!tensor.#kept) throw new TexelError("input", `${subject} has been disposed of`);
    if (!tensor.#kept.memory.device.usable) {
      throw new TexelError("device", `${subject} was on a device that has been lost, or whose model is disposed of`);
    }
    return tensor.#kept;
  }

  async read() {
    const { memory, pieces } = GpuTensor.storage(this, "the tensor");
    const [{ device }, job] = [memory, newJob()];
    try {
      const fetchTexels = device.entered(() => memory.read(pieces, job));
      await device.finished(job);
      const output = widen(this, device.entered(fetchTexels));
      requireUsable(device);
      return output;
    } finally {
      endJob(device, job);
    }
  }

  dispose() {
    this.#kept?.release();
    this.#kept = undefined;
  }
}
