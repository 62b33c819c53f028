// Plays a loop of a plan. Its state and what it scans stay on the GPU.
import { TexelError, show } from "./errors.js";
import { texelsOf } from "./format.js";

/** @import { Loop, Result } from "./format.js" */
/** @import { Answer, Run, Stored, Waiting } from "./interpreter.js" */
/** @import { Kept } from "./memory.js" */

const FIRST_ITEMS = 16;
const TRIPS_AT_ONCE = 512; // then the page gets a turn

/** A scanned output: each trip's item, padded to whole texels. Its room doubles when it is full. */
class Stack {
  count = 0;

  /** @param {Run} run @param {string} node @param {Stored} first */
  constructor(run, node, { type, dims }) {
    this.run = run;
    this.node = node;
    this.dims = dims;
    this.room = run.hold(type, [FIRST_ITEMS, 4 * texelsOf(dims)]);
  }

  /** @param {Stored} item */
  append({ type, dims, pieces }) {
    const { run, room, count } = this;
    if (`${dims}` !== `${this.dims}`) {
      const change = `a scan output changes its shape from ${show(this.dims)} to ${show(dims)}`;
      throw new TexelError("input", `${this.node}: ${change}`);
    }
    if (count === room.dims[0]) {
      this.room = run.hold(type, [2 * count, room.dims[1]]);
      run.memory.copy(room.pieces, this.room.pieces);
      run.letGo(room);
    }
    run.memory.copy(pieces, this.room.pieces, this.count++ * texelsOf(dims));
  }
}

/** @param {Run} run @param {Loop} loop @param {Result[]} first its state @returns {Waiting<Answer>} */
export function* runLoop(run, { node, names, count, steady, bodies }, first) {
  const { sizes, values } = run;
  const [most, wanted] = [run.memory.plans.loopTrips, count === undefined ? Infinity : run.value(count)];
  /** @type {Stack[]} */
  const stacks = [];
  /** @type {Kept[]} */
  const state = [];
  let trips = 0;
  // A loop within a loop has the same names each time, and what those held before is done with.
  const publish = (/** @type {string} */ name, /** @type {Kept} */ kept) => {
    run.letGo(/** @type {Kept} */ (values.get(name)));
    values.set(name, kept);
    return kept;
  };
  const carry = (/** @type {Stored} */ tensor, /** @type {number} */ at) =>
    (state[at] = publish(`${names} state ${at}`, run.keep(tensor)));
  const answer = (/** @type {{dims: number[]}[]} */ tensors) => ({
    key: `${tensors.map(({ dims }) => dims.length)}`,
    numbers: [trips, ...tensors.flatMap(({ dims }) => dims)],
    refuse: () => new TexelError("input", `${node}: the model was not exported for its sizes after ${trips} trips`),
  });
  first.map((result) => run.stored(result)).forEach(carry);
  for (let going = true; going && trips !== wanted; run.sizes = sizes) {
    if (trips >= most || (steady && trips && wanted > most)) {
      throw new TexelError("input", `${node}: it would loop more than the limit of ${most} times (loop_trips)`);
    }
    const last = yield* run.follow(bodies, answer(state));
    run.execute(last);
    const results = last.results.map((result) => run.stored(result));
    results.splice(0, first.length).forEach(carry);
    results.forEach((item, at) => (stacks[at] ??= new Stack(run, node, item)).append(item));
    going = typeof last.going === "object" ? Boolean(yield* run.scalar(last.going)) : last.going ?? true;
    if (++trips % TRIPS_AT_ONCE === 0) yield* run.wait();
  }
  stacks.forEach(({ room }, at) => (publish(`${names} scanned ${at}`, room).dims[0] = trips));
  return answer([...state, ...stacks]);
}
