// What a model holds on one device: its weights, the slots that passes take turns in, and tensors that outlive them.
import { isFloat, texelsOf } from "./format.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Block, Device, Job, Piece } from "./backend.js" */
/** @import { Extent, Place, Plans, Segment } from "./format.js" */
/** @import { Evaluate } from "./formulas.js" */

const GROWTH = 1.5; // so that sizes which keep growing seldom allocate
const IDLE_RUNS = 4; // after these, a block that no tensor has wanted is freed

/** A tensor in blocks of its own. They go back to the pool when its last user lets go. */
export class Kept {
  users = 1;

  /** @param {Memory} memory @param {Api.TensorType} type @param {number[]} dims */
  constructor(memory, type, dims) {
    const { pieceTexels } = memory.device;
    this.memory = memory;
    this.type = type;
    this.dims = dims;
    /** @type {(Piece & {kind: string})[]} */
    this.pieces = [];
    for (let left = texelsOf(dims); left > 0; left -= pieceTexels) {
      this.pieces.push(memory.take(Math.min(left, pieceTexels), !isFloat(type)));
    }
  }

  release() {
    if (--this.users === 0) this.pieces.forEach((piece) => this.memory.giveBack(piece));
  }
}

export class Memory {
  /** @type {Block[]} as the plans number them */
  blocks = [];
  /** @type {Extent[]} */
  #sizes = [];
  /** @type {Map<string, {block: Block, since: number}[]>} by format and size */
  #idle = new Map();
  #runs = 0;
  version = 0; // counts the changes to `blocks`

  /** @param {Device} device @param {Plans} plans */
  constructor(device, plans) {
    this.device = device;
    this.plans = plans;
  }

  /** The weights, and the slots whose size is known before any run. @param {ArrayBuffer} weights */
  fill(weights) {
    const { device, plans, blocks } = this;
    plans.blocks.forEach(({ format, size, offset }, index) => {
      if (!size) return;
      blocks[index] = device.allocate(format, size, offset === undefined ? undefined : new Uint8Array(weights, offset));
      this.#sizes[index] = size;
    });
    for (const { writes } of plans.plans.flatMap(([first]) => first.steps ?? [])) {
      if (writes.every((index) => blocks[index])) device.checkTargets?.(writes.map((index) => blocks[index]));
    }
  }

  /** Grows the slots that it writes, which hold nothing. @param {Segment} segment @param {Evaluate} value */
  provide({ slots = [] }, value) {
    const { device, blocks } = this;
    for (const [index, ...sides] of slots) {
      const had = this.#sizes[index] ?? [0, 0];
      if (sides.every((side, axis) => value(side) <= had[axis])) continue;
      const size = /** @type {Extent} */ (sides.map((side, axis) => {
        const isGrowing = typeof side !== "number" && value(side) > had[axis];
        return Math.max(value(side), Math.min(Math.ceil(had[axis] * (isGrowing ? GROWTH : 1)), device.largest));
      }));
      const block = device.allocate(this.plans.blocks[index].format, size);
      if (blocks[index]) device.free(blocks[index]);
      [blocks[index], this.#sizes[index]] = [block, size];
      this.version++;
    }
  }

  /** @param {Place | undefined} place @param {number} texels @param {Evaluate} value @returns {Piece[]} */
  pieces(place, texels, value) {
    if (!place) return [];
    const each = value(place.texels);
    return place.blocks.map((index, at) =>
      ({ block: this.blocks[index], width: place.width, texels: Math.min(each, texels - at * each) }));
  }

  /** A piece from the pool. @param {number} texels @param {boolean} integers */
  take(texels, integers) {
    const [format, size] = this.device.blockFor(2 ** (32 - Math.clz32(texels - 1)), integers);
    const kind = `${format} ${size}`;
    const block = this.#idle.get(kind)?.pop()?.block ?? this.device.allocate(format, size);
    return { block, width: size[0], texels, kind };
  }

  /** @param {Piece & {kind: string}} piece */
  giveBack({ block, kind }) {
    if (!this.#idle.has(kind)) this.#idle.set(kind, []);
    this.#idle.get(kind)?.push({ block, since: this.#runs });
  }

  beginRun() {
    this.#runs++;
    for (const idle of this.#idle.values()) {
      while (idle[0]?.since < this.#runs - IDLE_RUNS) this.device.free(idle.shift()?.block);
    }
  }

  /** @param {Piece[]} pieces @param {Float32Array | Int32Array} values */
  write(pieces, values) {
    for (const piece of pieces) {
      this.device.write(piece, values.subarray(0, 4 * piece.texels));
      values = values.subarray(4 * piece.texels);
    }
  }

  /** As much as `to` has room for behind `skipped` texels. @param {Piece[]} from @param {Piece[]} to */
  copy(from, to, skipped = 0) {
    let source = skipped; // this and the next are where a piece starts, counted in `to`
    for (const piece of from) {
      let target = 0;
      for (const other of to) {
        const [first, end] = [Math.max(source, target), Math.min(source + piece.texels, target + other.texels)];
        if (first < end) this.device.copy(piece, first - source, other, first - target, end - first);
        target += other.texels;
      }
      source += piece.texels;
    }
  }

  /** The result gives the texels, once the job has waited. @param {Piece[]} pieces @param {Job} job */
  read(pieces, job) {
    const parts = pieces.map((piece) => this.device.read(piece, job));
    job.waits = true;
    return () => {
      const bytes = new ArrayBuffer(pieces.reduce((sum, { texels }) => sum + 16 * texels, 0));
      let offset = 0;
      pieces.forEach(({ texels }, at) => {
        parts[at](new Uint8Array(bytes, offset, 16 * texels));
        offset += 16 * texels;
      });
      return bytes;
    };
  }
}
