// Evaluates a plan's formulas and guards at a run's sizes. They are data, and never become code.
import { TexelError } from "./errors.js";

/** @import { Formula, Guard, Message, Size } from "./format.js" */
/** @typedef {(size: Size) => number} Evaluate */

/** @type {Record<string, (operands: number[]) => number>} */
const OPERATIONS = {
  sum: (terms) => terms.reduce((a, b) => a + b),
  product: (factors) => factors.reduce((a, b) => a * b),
  floor: ([a, b]) => Math.floor(a / b),
  min: ([a, b]) => Math.min(a, b),
  max: ([a, b]) => Math.max(a, b),
};

/** @param {Formula[]} formulas @param {number[]} sizes @returns {Evaluate} */
export function evaluator(formulas, sizes) {
  /** @type {Map<number, number>} */
  const known = new Map();
  const compute = (/** @type {Formula} */ [operation, first, ...others]) => {
    if (operation === "size") return sizes[first];
    if (operation !== "table") return OPERATIONS[operation]([first, ...others].map(value));
    const found = first[`${others.map(value)}`];
    if (found === undefined) throw new TexelError("input", `the model was not exported for the sizes ${sizes}`);
    return found;
  };
  /** @type {Evaluate} */
  const value = (size) => {
    if (typeof size === "number") return size;
    if (!known.has(size[0])) known.set(size[0], compute(formulas[size[0]]));
    return /** @type {number} */ (known.get(size[0]));
  };
  return value;
}

/** @param {Guard} guard @param {Evaluate} value */
export function holds({ size, min = -Infinity, max = Infinity, not }, value) {
  const found = value(size);
  return found >= min && found <= max && found !== not;
}

export const textOf = (/** @type {Message} */ message, /** @type {Evaluate} */ value) =>
  message.map((part) => (typeof part === "string" ? part : value(part))).join("");
