// Lifts a bundle of format 1, which has one plan of literals for each signature, to the present format.

/** @import { Bundle, Place, Segment } from "./format.js" */

/** @param {any[]} pieces @returns {Place | undefined} */
function placeOf(pieces = []) {
  const [first] = pieces;
  return first && { blocks: pieces.map((piece) => piece.texture), width: first.size[0], texels: first.texels };
}

/** @param {any} plan @returns {Segment} */
function segmentOf({ inputs, outputs, steps, faults, random }) {
  /** @type {any[]} */
  const used = inputs.filter((/** @type {any} */ port) => port.pieces.length);
  return {
    checks: used.flatMap(({ name, ranges }) =>
      ranges.map((/** @type {any} */ range) => ({ ...range, name, message: [range.message] }))),
    uploads: used.map(({ name, pieces }) => ({ name, place: /** @type {Place} */ (placeOf(pieces)) })),
    random: placeOf(random),
    steps,
    faults: faults && { place: placeOf(faults.pieces), messages: faults.messages.map((/** @type {any} */ x) => [x]) },
    results: outputs.map((/** @type {any} */ port) => ({ ...port, place: placeOf(port.pieces) })),
  };
}

/** @param {any} old @returns {Bundle} */
export function lift(old) {
  const { needs, weights, textures: blocks, shaders } = old;
  /** @type {any[]} */
  const listed = old.plans;
  const describe = (/** @type {any[]} */ ports) => ports.map(({ name, type, dims }) => ({ name, type, dims }));
  const signatures = listed.map(({ inputs, outputs }) => ({ inputs: describe(inputs), outputs: describe(outputs) }));
  const plans = listed.map((plan) => [segmentOf(plan)]);
  const webgl2 = { needs, weights, blocks, shaders, eager: [...shaders.keys()], formulas: [], loopTrips: 0, plans };
  return { ...old, signatures, backends: { webgl2 } };
}
