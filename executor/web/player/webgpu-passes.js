// A plan's passes on WebGPU. Group 0 has a pass's buffers, and group 1 its part, its repeat and its numbers.
import { TexelError } from "./errors.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Job, Pass } from "./backend.js" */
/** @import { Plans, Segment, Step } from "./format.js" */
/** @import { WebGpuDevice } from "./webgpu.js" */

/**
 * @typedef {object} Bound  a pass with all that it is dispatched with
 * @property {string} name
 * @property {GPUComputePipeline} pipeline
 * @property {GPUBindGroup} buffers
 * @property {[number, number]} groups  of each dispatch
 * @property {number[][]} offsets  of each dispatch's uniforms
 * @property {boolean} isLong  each dispatch is submitted alone, so that the GPU is not reset
 */

const UNIFORM_BYTES = 16 + 4 * 512; // four words, and the most numbers that a shader has
const UNIFORM_ALIGNMENT = 64; // in words
const TIMED_AT_ONCE = 1024;

/** @param {Segment[]} segments @returns {Step[]} */
const stepsOf = (segments) =>
  segments.flatMap(({ steps = [], next = [], loop }) => [...steps, ...stepsOf([...next, ...loop?.bodies ?? []])]);

export class Passes {
  #gpu;
  #plans;
  #uniformLayout;
  /** @type {Map<string, GPUBindGroupLayout>} by the numbers of buffers read and written */
  #layouts = new Map();
  /** @type {GPUComputePipeline[]} by shader */
  #pipelines = [];
  /** @type {Map<string, GPUBindGroup>} by the labels of their buffers */
  #bindGroups = new Map();
  /** @type {WeakMap<Pass[], {bound: Bound[], words: Int32Array}>} */
  #known = new WeakMap();
  /** @type {{buffer: GPUBuffer, bindGroup: GPUBindGroup, words?: Int32Array} | undefined} */
  #uniforms;
  /** @type {{querySet: GPUQuerySet, resolved: GPUBuffer} | undefined} */
  #clock;
  /** @type {WeakMap<Job, Api.PassTiming[]>} */
  #timings = new WeakMap();

  /** @param {WebGpuDevice} gpu @param {Plans} plans */
  constructor(gpu, plans) {
    this.#gpu = gpu;
    this.#plans = plans;
    const entry = { binding: 0, visibility: GPUShaderStage.COMPUTE, buffer: { hasDynamicOffset: true } };
    this.#uniformLayout = gpu.device.createBindGroupLayout({ entries: [entry] });
  }

  /** @param {Promise<unknown>} download @param {Api.LoadOptions} options */
  async prepare(download, { signal, onProgress }) {
    const { eager, plans } = this.#plans;
    const steps = new Map(stepsOf(plans.flat()).map((step) => [step.shader, step]));
    const wanted = [...steps.values()].filter(({ shader }) => eager.includes(shader));
    const compiled = this.#gpu.entered(() => wanted.map((step) => this.#compile(step)));
    await download;
    for (const [loaded, compiling] of [...compiled, undefined].entries()) {
      onProgress?.({ stage: "shaders", loaded, total: compiled.length });
      const error = await compiling;
      signal?.throwIfAborted();
      if (error) throw error;
    }
  }

  /** @param {Pass[]} passes @param {Job} job */
  run(passes, job) {
    const known = this.#known.get(passes) ?? this.#bind(passes);
    this.#known.set(passes, known);
    const { bound, words } = known;
    if (!bound.length) return;
    const uniforms = this.#uniformsWith(words);
    if (job.options.onTimings && this.#gpu.device.features.has("timestamp-query")) {
      for (let at = 0; at < bound.length; at += TIMED_AT_ONCE) {
        this.#time(bound.slice(at, at + TIMED_AT_ONCE), uniforms, job);
      }
    } else {
      this.#dispatch(bound, uniforms);
    }
  }

  /** @param {GPUBuffer} buffer */
  forget({ label }) {
    for (const key of this.#bindGroups.keys()) if (key.split(/\D/).includes(label)) this.#bindGroups.delete(key);
  }

  release() {
    this.#clock?.querySet.destroy();
  }

  /** It gives its error instead of rejecting, since it may never be awaited. @param {Step} step */
  async #compile(step) {
    const descriptor = this.#describe(step);
    try {
      this.#pipelines[step.shader] = await this.#gpu.device.createComputePipelineAsync(descriptor);
    } catch (error) {
      const found = await descriptor.compute.module.getCompilationInfo().catch(() => undefined);
      const { message } = found?.messages.find(({ type }) => type === "error") ?? /** @type {Error} */ (error);
      return new TexelError("device", `a shader did not compile: ${message}`);
    }
  }

  /** @param {{reads: unknown[], writes: unknown[]}} pass */
  #layoutOf({ reads, writes }) {
    const key = `${reads.length} ${writes.length}`;
    const layout = this.#layouts.get(key) ?? this.#gpu.device.createBindGroupLayout({
      entries: [...reads, ...writes].map((_, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: /** @type {const} */ ({ type: binding < reads.length ? "read-only-storage" : "storage" }),
      })),
    });
    this.#layouts.set(key, layout);
    return layout;
  }

  /** @param {{shader: number, reads: unknown[], writes: unknown[]}} pass @returns {GPUComputePipelineDescriptor} */
  #describe(pass) {
    const { device } = this.#gpu;
    return {
      layout: device.createPipelineLayout({ bindGroupLayouts: [this.#layoutOf(pass), this.#uniformLayout] }),
      compute: { module: device.createShaderModule({ code: this.#plans.shaders[pass.shader] }) },
    };
  }

  /** @param {Pass} pass */
  #buffersOf(pass) {
    /** @type {GPUBuffer[][]} */
    const sides = [pass.reads, pass.writes];
    const key = sides.map((buffers) => buffers.map(({ label }) => label)).join(" ");
    const bindGroup = this.#bindGroups.get(key) ?? this.#gpu.device.createBindGroup({
      layout: this.#layoutOf(pass),
      entries: sides.flat().map((buffer, binding) => ({ binding, resource: { buffer } })),
    });
    this.#bindGroups.set(key, bindGroup);
    return bindGroup;
  }

  /** With the content of their uniform buffer, in which dispatches share what is equal. @param {Pass[]} passes */
  #bind(passes) {
    /** @type {Map<string, {values: number[], offset: number[]}>} */
    const blocks = new Map();
    let end = 0;
    const place = (/** @type {number[]} */ values) => {
      let block = blocks.get(`${values}`);
      if (!block) {
        blocks.set(`${values}`, (block = { values, offset: [4 * end] }));
        end += UNIFORM_ALIGNMENT * Math.ceil(values.length / UNIFORM_ALIGNMENT);
      }
      return block.offset;
    };
    const bound = passes.map((pass) => {
      const { shader, size: [width, height], numbers, parts, repeats, name = "" } = pass;
      const isRepeated = repeats !== undefined;
      return /** @type {Bound} */ ({
        name,
        pipeline: (this.#pipelines[shader] ??= this.#gpu.device.createComputePipeline(this.#describe(pass))),
        buffers: this.#buffersOf(pass),
        groups: [Math.ceil(width / parts), height],
        offsets: Array.from({ length: repeats ?? parts }, (_, turn) =>
          place([...(isRepeated ? [0, turn] : [turn, 0]), 0, 0, ...numbers])),
        isLong: parts > 1,
      });
    });
    const words = new Int32Array(end);
    blocks.forEach(({ values, offset }) => words.set(values, offset[0] / 4));
    return { bound, words };
  }

  /** @param {Int32Array} words */
  #uniformsWith(words) {
    const gpu = this.#gpu;
    const bytes = words.byteLength + UNIFORM_BYTES;
    if (!this.#uniforms || this.#uniforms.buffer.size < bytes) {
      if (this.#uniforms) gpu.destroy(this.#uniforms.buffer);
      const buffer = gpu.createBuffer(2 * bytes, GPUBufferUsage.UNIFORM);
      const entries = [{ binding: 0, resource: { buffer, size: UNIFORM_BYTES } }];
      this.#uniforms = { buffer, bindGroup: gpu.device.createBindGroup({ layout: this.#uniformLayout, entries }) };
    }
    if (this.#uniforms.words !== words) gpu.upload(this.#uniforms.buffer, (this.#uniforms.words = words));
    return this.#uniforms.bindGroup;
  }

  /** @param {Bound[]} bound @param {GPUBindGroup} uniforms @param {GPUComputePassTimestampWrites} [timestampWrites] */
  #dispatch(bound, uniforms, timestampWrites) {
    const gpu = this.#gpu;
    let encoder = gpu.encoder.beginComputePass({ timestampWrites });
    for (const { pipeline, buffers, groups, offsets, isLong } of bound) {
      for (const offset of offsets) {
        encoder.setPipeline(pipeline);
        encoder.setBindGroup(0, buffers);
        encoder.setBindGroup(1, uniforms, offset);
        encoder.dispatchWorkgroups(...groups);
        if (!isLong) continue;
        encoder.end();
        gpu.flush();
        const ending = timestampWrites && { ...timestampWrites, beginningOfPassWriteIndex: undefined };
        encoder = gpu.encoder.beginComputePass({ timestampWrites: ending });
      }
    }
    encoder.end();
  }

  /**
   * Timestamps belong to compute passes, so each gets its own.
   * @param {Bound[]} bound @param {GPUBindGroup} uniforms @param {Job} job
   */
  #time(bound, uniforms, job) {
    const gpu = this.#gpu;
    const { querySet, resolved } = (this.#clock ??= {
      querySet: gpu.device.createQuerySet({ type: "timestamp", count: 2 * TIMED_AT_ONCE }),
      resolved: gpu.createBuffer(16 * TIMED_AT_ONCE, GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC),
    });
    const timings = this.#timings.get(job) ?? [];
    if (!timings.length) {
      this.#timings.set(job, timings);
      // Apart from the rest of the cleanup, which a callback that throws would cut short.
      job.cleanup.push(() => queueMicrotask(() => job.options.onTimings?.(timings)));
    }
    const own = bound.map((each, at) => {
      const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * at, endOfPassWriteIndex: 2 * at + 1 };
      this.#dispatch([each], uniforms, timestampWrites);
      return { name: each.name, milliseconds: NaN };
    });
    timings.push(...own);
    gpu.encoder.resolveQuerySet(querySet, 0, 2 * bound.length, resolved, 0);
    gpu.download(resolved, 16 * bound.length, job, (bytes) => {
      const nanoseconds = new BigInt64Array(bytes);
      own.forEach((each, at) => {
        each.milliseconds = Math.max(0, Number(nanoseconds[2 * at + 1] - nanoseconds[2 * at]) / 1e6);
      });
    });
  }
}
