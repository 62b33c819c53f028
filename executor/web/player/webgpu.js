// The WebGPU backend: blocks are storage buffers, and passes are dispatches.
import { requireUsable } from "./backend.js";
import { TexelError } from "./errors.js";
import { Passes } from "./webgpu-passes.js";
import { aim, borrow, writePicture } from "./webgpu-transfers.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Device, Job, Open } from "./backend.js" */
/** @import { Plans } from "./format.js" */

const MOST_BYTES = 2 ** 27; // of a storage buffer, by default
const ERROR_FILTERS = /** @type {const} */ (["out-of-memory", "internal", "validation"]);

/** @type {WeakSet<GPUDevice>} */
const LOST = new WeakSet();

/** @implements {Device} */
export class WebGpuDevice {
  lostMessage = "the WebGPU device was lost";
  largest = MOST_BYTES;
  pieceTexels = MOST_BYTES / 16;
  #isShared;
  #isGone = false;
  #serial = 0;
  #passes;
  /** @type {Set<GPUBuffer>} */
  #buffers = new Set();
  /** @type {GPUCommandEncoder | undefined} */
  #encoder;
  /** @type {Promise<TexelError | undefined>[]} of the commands that nobody has waited for */
  #errors = [];
  /** @type {WeakMap<Job, {errors: Promise<TexelError | undefined>[], reads: (() => Promise<void>)[]}>} */
  #awaited = new WeakMap();
  /** @type {Map<string, any>} the pipelines that move pictures */
  helpers = new Map();

  /** @param {GPUDevice} device @param {Plans} plans @param {boolean} isShared */
  constructor(device, plans, isShared) {
    this.device = device;
    this.#isShared = isShared;
    this.#passes = new Passes(this, plans);
  }

  get usable() {
    return !this.#isGone && !LOST.has(this.device);
  }

  get encoder() {
    return (this.#encoder ??= this.device.createCommandEncoder());
  }

  /** What is given to the queue directly would overtake the commands in the encoder, so this comes first. */
  flush() {
    const encoder = this.#encoder;
    this.#encoder = undefined;
    if (encoder) this.device.queue.submit([encoder.finish()]);
  }

  /** @type {Device["prepare"]} */
  prepare(download, options) {
    return this.#passes.prepare(download, options);
  }

  /** @template T @param {() => T} work */
  entered(work) {
    requireUsable(this);
    return this.#watched(this.#errors, "device", "WebGPU refused the model's commands", work);
  }

  /**
   * Work on the caller's objects, whose faults are the job's alone.
   * @template T @param {Job} job @param {string} message @param {() => T} work
   */
  checked(job, message, work) {
    this.flush(); // one invalid command spoils all that are submitted with it
    return this.#watched(this.#awaitedBy(job).errors, "input", message, work);
  }

  /** @type {Device["blockFor"]} */
  blockFor(texels) {
    return ["bytes", [16 * texels, 1]];
  }

  /** @param {number} bytes @param {number} usage */
  createBuffer(bytes, usage) {
    const [size, label] = [16 * Math.max(1, Math.ceil(bytes / 16)), `${this.#serial++}`];
    const buffer = this.device.createBuffer({ size, label, usage: usage | GPUBufferUsage.COPY_DST });
    this.#buffers.add(buffer);
    return buffer;
  }

  /** A buffer that lasts as long as a job. @param {Job} job @param {number} bytes @param {number} usage */
  temporary(job, bytes, usage) {
    const buffer = this.createBuffer(bytes, usage);
    job.cleanup.push(() => this.destroy(buffer));
    return buffer;
  }

  /** @param {GPUBuffer} buffer */
  destroy(buffer) {
    this.flush();
    this.#buffers.delete(buffer);
    buffer.destroy();
  }

  /** @type {Device["allocate"]} */
  allocate(_, [bytes], content) {
    const buffer = this.createBuffer(bytes, GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC);
    if (content) this.upload(buffer, content.subarray(0, bytes));
    return buffer;
  }

  /** @param {GPUBuffer} block */
  free(block) {
    this.#passes.forget(block);
    this.destroy(block);
  }

  /** @param {GPUBuffer} buffer @param {ArrayBufferView} values */
  upload(buffer, values) {
    this.flush();
    this.device.queue.writeBuffer(buffer, 0, /** @type {GPUAllowSharedBufferSource} */ (values));
  }

  /** @type {Device["write"]} */
  write({ block }, values) {
    this.upload(block, values);
  }

  /** @type {Device["writePicture"]} */
  writePicture(pieces, picture, job) {
    writePicture(this, pieces, picture, job);
  }

  /** @type {NonNullable<Device["borrow"]>} */
  borrow(buffer, texels, subject, job) {
    return borrow(this, buffer, texels, subject, job);
  }

  /** @type {Device["copy"]} */
  copy(from, fromTexel, to, toTexel, texels) {
    this.encoder.copyBufferToBuffer(from.block, 16 * fromTexel, to.block, 16 * toTexel, 16 * texels);
  }

  /** @type {Device["run"]} */
  run(passes, job) {
    job.waits = true; // for its errors, which come long before its results
    this.#passes.run(passes, job);
  }

  /**
   * `receive` has the bytes by the time that the job has waited.
   * @param {GPUBuffer} source @param {number} bytes @param {Job} job @param {(bytes: ArrayBuffer) => void} receive
   */
  download(source, bytes, job, receive) {
    const staging = this.temporary(job, bytes, GPUBufferUsage.MAP_READ);
    this.encoder.copyBufferToBuffer(source, 0, staging, 0, bytes);
    this.#awaitedBy(job).reads.push(async () => {
      await staging.mapAsync(GPUMapMode.READ);
      receive(staging.getMappedRange(0, bytes).slice(0));
      this.destroy(staging);
    });
  }

  /** @type {Device["read"]} */
  read({ block, texels }, job) {
    let fetched = new ArrayBuffer(0);
    this.download(block, 16 * texels, job, (bytes) => (fetched = bytes));
    return (destination) => destination.set(new Uint8Array(fetched));
  }

  /** @type {Device["aim"]} */
  aim(output, destination, job) {
    return aim(this, output, destination, job);
  }

  /** It waits only for what the job reads, and for the browser to have checked its commands. @param {Job} job */
  async finished(job) {
    const { errors, reads } = this.#awaitedBy(job);
    const arrivals = Promise.allSettled(reads.splice(0).map((read) => read()));
    const error = (await Promise.all([...errors.splice(0), ...this.#errors.splice(0)])).find(Boolean);
    const hasFailed = (await arrivals).some(({ status }) => status === "rejected");
    if (error) throw error;
    if (hasFailed) this.#isGone = true; // a mapping can fail before the loss is announced
    requireUsable(this);
  }

  release() {
    this.#isGone = true;
    this.#buffers.forEach((buffer) => this.destroy(buffer));
    this.#passes.release();
    if (!this.#isShared) this.device.destroy();
  }

  /** @param {Job} job */
  #awaitedBy(job) {
    const awaited = this.#awaited.get(job) ?? { errors: [], reads: [] };
    this.#awaited.set(job, awaited);
    job.waits = true;
    return awaited;
  }

  /**
   * Submits what `work` encodes. WebGPU reports errors later, and the promise of any is added to `errors`.
   * @template T @param {Promise<TexelError | undefined>[]} errors @param {Api.TexelError["kind"]} kind
   * @param {string} message @param {() => T} work
   */
  #watched(errors, kind, message, work) {
    const { device } = this;
    ERROR_FILTERS.forEach((filter) => device.pushErrorScope(filter));
    try {
      return work();
    } finally {
      this.flush();
      const scopes = ERROR_FILTERS.map(() => device.popErrorScope().catch(() => null));
      errors.push(Promise.all(scopes).then(([invalid, internal, exhausted]) => {
        if (exhausted) {
          // The buffer that failed would spoil every later run, so the model starts afresh.
          [this.#isGone, this.lostMessage] = [true, "the GPU ran out of memory"];
          return new TexelError("device", this.lostMessage);
        }
        const error = internal ?? invalid;
        return error ? new TexelError(kind, `${message} (${error.message.split("\n")[0]})`) : undefined;
      }));
    }
  }
}

async function requestDevice() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new TexelError("device", "this browser has no WebGPU adapter");
  const requiredFeatures = /** @type {const} */ (["timestamp-query"]).filter((name) => adapter.features.has(name));
  return adapter.requestDevice({ requiredFeatures }).catch((error) => {
    throw new TexelError("device", `WebGPU gave no device (${error.message})`);
  });
}

/** A device of our own is replaced. The caller's never comes back. @type {Open} */
export async function open(plans, options) {
  const device = options.device ?? await requestDevice();
  device.lost.then(() => LOST.add(device));
  if (await Promise.race([device.lost, undefined])) {
    throw new TexelError("device", "the WebGPU device is lost; load the model with a new one");
  }
  return new WebGpuDevice(device, plans, Boolean(options.device));
}
