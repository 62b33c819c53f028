// One run's walk through a plan's segments. Its generators yield where they have to wait for the GPU.
import { newJob } from "./backend.js";
import { TexelError, show } from "./errors.js";
import { texelsOf } from "./format.js";
import { evaluator, holds, textOf } from "./formulas.js";
import { runLoop } from "./loops.js";
import { Kept } from "./memory.js";
import { narrow, widen } from "./tensors.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Pass, Piece } from "./backend.js" */
/** @import { Check, Result, Segment } from "./format.js" */
/** @import { Memory } from "./memory.js" */

/**
 * @typedef {{type: Api.TensorType, dims: number[], pieces: Piece[]}} Stored
 * @typedef {Stored & {data?: Api.TensorData, extremes?: number[]}} Value  with `data` on the host, or in `pieces`
 * @typedef {{key?: string, numbers: number[], refuse: () => Error}} Answer  it chooses among segments
 */
/** @template T @typedef {Generator<void, T, void>} Waiting */

/** @type {WeakMap<Segment, {memory: Memory, key: string, passes: Pass[]}>} of its latest run */
const RESOLVED = new WeakMap();

export class Run {
  /** @type {number[]} the numbers of every answer so far */
  sizes = [];
  /** @type {Map<string, Value>} the feeds, and what loops have computed */
  values = new Map();
  /** @type {Set<Kept>} */
  held = new Set();
  /** @type {(() => void)[]} what looks at values that are on their way back */
  #pending = [];
  /** @type {Set<string>} a loop's body repeats its checks on every trip */
  #checked = new Set();

  /** @param {Memory} memory @param {Api.RunOptions} options @param {Int32Array} randomKey */
  constructor(memory, options, randomKey) {
    this.memory = memory;
    this.job = newJob(options);
    this.randomKey = randomKey;
    this.value = evaluator([], []);
  }

  /**
   * Runs up to a last segment, and gives that before it has run.
   * @param {Segment[]} segments @param {Answer} answer @returns {Waiting<Segment>}
   */
  *follow(segments, answer) {
    for (;;) {
      const segment = this.#choose(segments, answer);
      if (!segment.next) return segment;
      this.execute(segment);
      answer = segment.loop ? yield* runLoop(this, segment.loop, segment.results) : yield* this.#ask(segment);
      segments = segment.next;
    }
  }

  /** Queues the segment that was chosen last. @param {Segment} segment */
  execute(segment) {
    const { memory, value, job } = this;
    const { checks = [], uploads = [], random, faults } = segment;
    checks.forEach((check) => this.#check(check));
    const passes = this.#resolve(segment);
    for (const { name, place } of uploads) {
      const { type, dims, data, pieces } = /** @type {Value} */ (this.values.get(name));
      const slots = memory.pieces(place, texelsOf(dims), value);
      if (data) memory.write(slots, narrow(type, data));
      else memory.copy(pieces, slots);
    }
    memory.write(memory.pieces(random, 1, value), this.randomKey);
    memory.device.run(passes, job);
    if (!faults) return;
    const fetchFlags = memory.read(memory.pieces(faults.place, texelsOf([faults.messages.length]), value), job);
    this.#pending.push(() => {
      const raised = new Int32Array(fetchFlags());
      const fault = faults.messages.find((_, at) => raised[at]);
      if (fault) throw new TexelError("input", textOf(fault, value));
    });
  }

  /** @param {Result} result */
  dimsOf({ dims }) {
    return dims.map(this.value);
  }

  /** A result of the segment that ran last. @param {Result} result @returns {Stored} */
  stored(result) {
    const dims = this.dimsOf(result);
    return { type: result.type, dims, pieces: this.memory.pieces(result.place, texelsOf(dims), this.value) };
  }

  /** Blocks that last until the run ends, or it lets go. @param {Api.TensorType} type @param {number[]} dims */
  hold(type, dims) {
    const kept = new Kept(this.memory, type, dims);
    this.held.add(kept);
    return kept;
  }

  /** @param {Kept} kept */
  letGo(kept) {
    if (this.held.delete(kept)) kept.release();
  }

  /** A copy that later passes leave alone. @param {Stored} tensor */
  keep({ type, dims, pieces }) {
    const kept = this.hold(type, dims);
    this.memory.copy(pieces, kept.pieces);
    return kept;
  }

  /** The result gives it, after `wait`. @param {Stored} tensor */
  read(tensor) {
    const fetchTexels = this.memory.read(tensor.pieces, this.job);
    return () => widen(tensor, fetchTexels());
  }

  /** Waits for all that is queued, and raises its faults. @returns {Waiting<void>} */
  *wait() {
    yield;
    this.#pending.splice(0).forEach((look) => look());
  }

  /** The one value of a result. @param {Result} result @returns {Waiting<number>} */
  *scalar(result) {
    const fetchValue = this.read(this.stored(result));
    yield* this.wait();
    return Number(fetchValue().data[0]);
  }

  /** @param {Segment} segment @returns {Waiting<Answer>} */
  *#ask({ read, results }) {
    const found = yield* this.scalar(results[0]);
    const refuse = () => new TexelError("input", `${read?.node}: the model was not exported for the value ${found}`);
    return read?.isCount ? { numbers: [Math.max(found, 0)], refuse } : { key: `${found}`, numbers: [], refuse };
  }

  /** @param {Segment[]} segments @param {Answer} answer */
  #choose(segments, { key, numbers, refuse }) {
    this.sizes = [...this.sizes, ...numbers];
    const value = (this.value = evaluator(this.memory.plans.formulas, this.sizes));
    const segment = segments.find((each) => each.key === key && (each.guards ?? []).every((x) => holds(x, value)));
    if (!segment) throw refuse();
    if (segment.error) throw new TexelError("input", segment.error);
    return segment;
  }

  /** @param {Segment} segment */
  #resolve(segment) {
    const { memory, value } = this;
    const known = RESOLVED.get(segment);
    const key = () => `${memory.version} ${this.sizes}`;
    if (known?.memory === memory && known.key === key()) return known.passes;
    memory.provide(segment, value);
    const { steps = [] } = segment;
    const passes = steps.map(({ shader, reads, writes, size, numbers = [], parts = 1, repeats, name }) => ({
      shader,
      reads: reads.map((index) => memory.blocks[index]),
      writes: writes.map((index) => memory.blocks[index]),
      size: size.map(value),
      numbers: numbers.map(value),
      parts: Math.max(1, value(parts)),
      repeats: repeats === undefined ? undefined : value(repeats),
      name,
    }));
    RESOLVED.set(segment, { memory, key: key(), passes });
    return passes;
  }

  /** A feed that is on the GPU is read back for this, unless its type vouches for it. @param {Check} check */
  #check({ name, min, max, message, ofType }) {
    const { value } = this;
    const [feed, least, most] = [/** @type {Value} */ (this.values.get(name)), value(min), value(max)];
    const key = `${least} ${most} ${name}`;
    const inspect = (/** @type {Iterable<number | bigint>} */ values) => {
      for (const found of values) {
        if (found >= least && found <= most) continue;
        throw new TexelError("input", `${textOf(message, value)}: the input ${show(name)} holds ${found}`);
      }
    };
    if (this.#checked.has(key)) return;
    this.#checked.add(key);
    const known = feed.data ?? feed.extremes;
    if (known) inspect(known);
    else if (!ofType) {
      const fetchFeed = this.read(feed);
      this.#pending.push(() => inspect(fetchFeed().data));
    }
  }
}
