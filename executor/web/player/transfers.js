// The two ends of a run: taking its feeds in, and delivering its outputs where the caller wants them.
import { TexelError, show } from "./errors.js";
import { sizeOf } from "./format.js";
import { UNCHANGED, canvasLook, describePicture, isCanvas, outputLayout } from "./pictures.js";
import { GpuTensor, checkData } from "./tensors.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Feed } from "./feeds.js" */
/** @import { Segment } from "./format.js" */
/** @import { Run, Stored, Waiting } from "./interpreter.js" */

/**
 * After this the caller may change, close or dispose of the feed. A picture may still be on its way.
 * @param {Run} run @param {Api.TensorInfo} port @param {number[]} dims @param {Feed} feed
 * @param {Api.PictureOptions} exported @param {boolean} isDelayed whether the run may wait before it uploads
 */
export function takeFeed(run, { name, type }, dims, feed, exported, isDelayed) {
  const { memory: { device }, job, values } = run;
  const subject = `the input ${show(name)}`;
  if (feed instanceof GpuTensor) {
    const kept = GpuTensor.storage(feed, subject);
    const { gl, device: itsDevice } = kept.memory.device;
    if (gl !== device.gl || itsDevice !== device.device) {
      throw new TexelError("input", `${subject} is on another device; load both models with the same gl or device`);
    }
    if (kept.type !== type) throw new TexelError("input", `${subject} takes ${type}, not ${kept.type}`);
    if (!run.held.has(kept)) kept.users++;
    run.held.add(kept);
    values.set(name, kept);
  } else if ("image" in feed) {
    const picture = describePicture(subject, type, dims, feed, exported);
    const { pieces } = run.hold(type, dims);
    values.set(name, { type, dims, pieces, extremes: picture.extremes });
    return device.writePicture(pieces, picture, job);
  } else if ("buffer" in feed) {
    if (!device.borrow) throw new TexelError("input", `${subject} is a buffer, which only the backend "webgpu" takes`);
    const borrowed = { type, dims, pieces: device.borrow(feed.buffer, sizeOf(dims) / 4, subject, job) };
    values.set(name, isDelayed ? run.keep(borrowed) : borrowed);
  } else {
    const { data } = /** @type {Api.Tensor} */ (feed);
    checkData(subject, type, { data, dims });
    values.set(name, { type, dims, pieces: [], data: isDelayed ? data.slice() : data });
  }
}

/**
 * Checks where an output is to go. The result queues its way there, and what that gives completes it.
 * @param {Run} run @param {string} name @param {Api.TensorType} type @param {number[]} dims
 * @param {Api.PictureOptions} exported @returns {(tensor: Stored) => Waiting<() => object>}
 */
function route(run, name, type, dims, exported) {
  const { memory: { device }, job } = run;
  const { into = {}, range } = job.options;
  const [subject, destination, layout] = [`the output ${show(name)}`, into[name], outputLayout(dims)];
  const isPlaced = Object.hasOwn(into, name);
  const isDrawn = isPlaced && destination !== "gpu";
  if (isDrawn && !sizeOf(dims)) throw new TexelError("input", `${subject} is ${show(dims)}, which cannot be drawn`);
  const output = { subject, type, dims, layout };
  const look = isCanvas(destination) ? canvasLook(output, job.options, exported) : undefined;
  const draw = isDrawn ? device.aim(output, destination, job) : undefined;
  return function* (tensor) {
    if (!isPlaced) return run.read(tensor);
    if (!draw) {
      const kept = run.keep(tensor);
      return () => new GpuTensor(kept);
    }
    const fetchValues = look && range === "auto" ? run.read(tensor) : undefined;
    if (fetchValues) yield* run.wait();
    const finish = draw(tensor.pieces, look?.(fetchValues?.().data) ?? UNCHANGED);
    return () => ({ type, dims, width: layout.width, height: layout.height, ...finish() });
  };
}

/**
 * Runs a plan's last segment. Once it has called `onQueued`, other runs may use the slots.
 * @param {Run} run @param {Segment} segment @param {readonly Api.TensorInfo[]} ports
 * @param {Api.PictureOptions} exported @param {() => void} onQueued @returns {Waiting<Record<string, object>>}
 */
export function* deliver(run, segment, ports, exported, onQueued) {
  const { results } = segment;
  const routes = results.map((result, at) => route(run, ports[at].name, result.type, run.dimsOf(result), exported));
  run.execute(segment);
  const finishers = [];
  for (const [at, result] of results.entries()) finishers.push(yield* routes[at](run.stored(result)));
  onQueued();
  if (run.job.waits) yield* run.wait();
  return Object.fromEntries(finishers.map((finish, at) => [ports[at].name, finish()]));
}
