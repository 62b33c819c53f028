// What a backend does for the interpreter, and the choice of one. Export links each backend's modules on their own.
import { TexelError, show } from "./errors.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Extent, Format, Plans } from "./format.js" */
/** @import { Look, Picture, PictureLayout } from "./pictures.js" */

/**
 * A backend's module exports `open`. When a device has been lost and released, it is called again with `isRecovery`,
 * which tells it to wait for a shared device that can come back, for as long as `isRecovery()` is true.
 * @typedef {(plans: Plans, options: Api.LoadOptions, isRecovery?: () => boolean) => Promise<Device>} Open
 *
 * @typedef {any} Block  a texture or a buffer, in whatever form the backend likes
 * @typedef {{block: Block, width: number, texels: number}} Piece  texels of 16 bytes, from the start of a block; in a
 *   texture they fill rows of `width`. A tensor is a list of pieces, with four 32-bit values to a texel.
 *
 * @typedef {object} Pass  a step at a run's sizes. While those and the blocks stay the same, so does a list of passes.
 * @property {number} shader
 * @property {Block[]} reads
 * @property {Block[]} writes
 * @property {number[]} size  the viewport, or the work groups (of all the parts together)
 * @property {number[]} numbers  four for each vector of `numbers[]`
 * @property {number} parts  at least 1
 * @property {number} [repeats]  it is dispatched so often, with the count so far in `repeat`
 * @property {string} [name]
 *
 * @typedef {object} Job  one run, or one load
 * @property {Api.RunOptions} options
 * @property {(() => void)[]} cleanup  called at its end, unless the device was lost
 * @property {boolean} waits  set this, and the job does not end without `finished`
 *
 * @typedef {{subject: string, type: Api.TensorType, dims: number[], layout: PictureLayout}} Aimed
 * @typedef {(pieces: Piece[], look: Look) => () => object | void} Draw  what it returns is called once the job has
 *   waited, if it does, and gives more fields for the run's result
 *
 * @typedef {object} Device  Its commands take effect in the order of the calls, `write` and `free` included.
 * @property {boolean} usable  false once it is lost or released
 * @property {string} lostMessage
 * @property {WebGL2RenderingContext} [gl]
 * @property {Api.WebGpuDevice} [device]
 * @property {number} pieceTexels  the most in one block
 * @property {number} largest  the most that a side of an extent may be
 * @property {(texels: number, integers: boolean) => [Format, Extent]} blockFor  `texels` is a power of two
 * @property {(download: Promise<unknown>, options: Api.LoadOptions) => Promise<void>} prepare  compiles the eager
 *   shaders while the weights arrive, and reports the stage "shaders" after that. `run` compiles any other.
 * @property {<T>(work: () => T) => T} entered  All the methods down to `aim` are called within this, which may throw.
 *   At its end the commands are on their way to the GPU.
 * @property {(format: Format, size: Extent, content?: Uint8Array) => Block} allocate  `content` runs on past its end
 * @property {(block: Block) => void} free
 * @property {(writes: Block[]) => void} [checkTargets]  while loading, whether a step can write these
 * @property {(piece: Piece, values: Float32Array | Int32Array) => void} write  they may end within the last texel
 * @property {(pieces: Piece[], picture: Picture, job: Job) => Promise<void> | void} writePicture
 * @property {(buffer: any, texels: number, subject: string, job: Job) => Piece[]} [borrow]  a feed's `buffer`,
 *   which may end within a texel
 * @property {(from: Piece, fromTexel: number, to: Piece, toTexel: number, texels: number) => void} copy
 * @property {(passes: Pass[], job: Job) => void} run
 * @property {(piece: Piece, job: Job) => (destination: Uint8Array) => void} read  the result is called once, after
 *   `finished`
 * @property {(output: Aimed, destination: any, job: Job) => Draw} aim  checks a destination, before the passes
 * @property {(job: Job) => Promise<void>} finished  waits for the GPU, and rejects with the errors that it has found
 * @property {() => void} release  also of every block that was not freed
 */

/** @type {Record<Api.Backend, () => Promise<{open: Open} | undefined>>} undefined where export has left one out */
const MODULES = {
  webgpu: () => import("./webgpu.js"),
  webgl2: () => import("./webgl2.js"),
};

/** The backends to try, in order. @param {Api.LoadOptions} options @returns {Api.Backend[]} */
export function wantedBackends({ backend = "auto", gl, device }) {
  if (backend !== "auto" && !Object.hasOwn(MODULES, backend)) {
    throw new TexelError("input", `backend must be "auto", "webgpu" or "webgl2", not ${show(backend)}`);
  }
  if (gl !== undefined && !gl?.texStorage2D) throw new TexelError("input", "gl must be a WebGL2 context");
  if (device !== undefined && !device?.queue) throw new TexelError("input", "device must be a GPUDevice");
  if (backend !== "auto") {
    const foreign = backend === "webgpu" ? gl && "gl" : device && "device";
    if (foreign) throw new TexelError("input", `the backend "${backend}" takes no ${foreign}`);
    return [backend];
  }
  return gl && !device ? ["webgl2"] : device && !gl ? ["webgpu"] : ["webgpu", "webgl2"];
}

/** Its code is fetched only if the browser has it. @param {Api.Backend} name @param {Api.LoadOptions} options */
export async function importBackend(name, { device }) {
  if (name === "webgpu" && !device && !(await /** @type {any} */ (navigator).gpu?.requestAdapter())) {
    throw new TexelError("device", "this browser has no WebGPU, or has it switched off; it also needs https");
  }
  const found = await MODULES[name]().catch((error) => {
    throw new TexelError("bundle", `cannot load the player's code for ${name} (${error.message})`);
  });
  if (!found) throw new TexelError("device", "this texelrt.js has no WebGPU; use one that was exported with --webgpu");
  return found.open;
}

/** @param {Device} device */
export function requireUsable(device) {
  if (!device.usable) throw new TexelError("device", device.lostMessage);
}

/** @param {Api.RunOptions} [options] @returns {Job} */
export const newJob = (options = {}) => ({ options, cleanup: [], waits: false });

/** @param {Device} device @param {Job} job */
export function endJob(device, job) {
  if (device.usable) job.cleanup.forEach((release) => release());
}
