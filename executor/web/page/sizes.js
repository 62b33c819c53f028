// Chooses the shapes of a run: one of the exported sets, and a size in each of its ranges.
import { element, labelled, menu } from "./dom.js";
import { planesOf, takesPicture } from "./tensors.js";

/** @import { Signature, SizeRange, TensorInfo } from "../texelrt.js" */
/** @import { InputCard } from "./inputs.js" */
/** @import { Port } from "./tensors.js" */
/** @typedef {Map<string, number>} Chosen  sizes by `keyOf` */

/** Axes of one key have one size. @param {TensorInfo} input @param {number} axis */
const keyOf = ({ name, ranges }, axis) => ranges?.[axis]?.name ?? `${name}[${axis}]`;

/** The terms of a size that follows from others, as "past + 1" does. @param {string} key @param {string[]} keys */
function termsOf(key, keys) {
  const terms = key.split(" + ");
  return terms.length > 1 && terms.every((term) => keys.includes(term) || /^\d+$/.test(term)) ? terms : undefined;
}

/** @param {number} size @param {SizeRange} range */
function nearestIn(size, { min, max, step }) {
  return min + step * Math.max(0, Math.min(Math.round((size - min) / step), Math.floor((max - min) / step)));
}

/** The first of the two axes of a picture's height and width. @param {readonly number[]} dims */
const heightAxis = (dims) => dims.length - (planesOf(dims).channelsLast ? 3 : 2);

/** The model's name for an axis, or else words for it. @param {TensorInfo} input @param {number} axis */
function axisText(input, axis) {
  const { name, dims } = input, key = keyOf(input, axis);
  if (key !== `${name}[${axis}]`) return key;
  const side = dims.length === 4 && takesPicture(dims) && ["Height", "Width"][axis - heightAxis(dims)];
  return `${side || `Axis ${axis}`} of ${name}`;
}

/** @param {TensorInfo} input */
function shapeText({ dims, ranges }) {
  return dims.map((size, axis) => (ranges?.[axis] ? `${ranges[axis].min}..${ranges[axis].max}` : size)).join(" × ");
}

/**
 * Gives the sizes that are still free the photo's proportions, and as near its size as their ranges allow.
 * @param {TensorInfo} input @param {InputCard} card @param {Chosen} chosen
 */
function followPhoto(input, { isPicture, photo }, chosen) {
  const { dims, ranges = [] } = input;
  if (!isPicture || !photo || !takesPicture(dims)) return;
  const first = heightAxis(dims);
  const sides = [photo.image.height, photo.image.width].map((side, at) => {
    const axis = first + at, range = ranges[axis], fixed = range ? chosen.get(keyOf(input, axis)) : dims[axis];
    const { min, max } = fixed === undefined ? /** @type {SizeRange} */ (range) : { min: fixed, max: fixed };
    return { axis, side, least: min / side, most: max / side, isFixed: fixed !== undefined };
  });
  const fitting = Math.min(Math.max(1, ...sides.map(({ least }) => least)), ...sides.map(({ most }) => most));
  const scale = sides.find(({ isFixed }) => isFixed)?.most ?? fitting;
  for (const { axis, side } of sides) {
    const range = ranges[axis], key = keyOf(input, axis);
    if (range && !chosen.has(key)) chosen.set(key, nearestIn(side * scale, range));
  }
}

/** @param {readonly Port[]} ports @param {InputCard[]} cards */
function stretch(ports, cards) {
  return ports.reduce((sum, { dims }, at) => {
    const { isPicture, photo } = cards[at];
    if (isPicture && !takesPicture(dims)) return Infinity;
    if (!isPicture || !photo) return sum;
    const { width, height } = planesOf(dims);
    return sum + Math.abs(Math.log(photo.image.width / width)) + Math.abs(Math.log(photo.image.height / height));
  }, 0);
}

/** One set of shapes, with a field for each range. A size that is typed stays until its field is emptied. */
class ShapeSet {
  #inputs;
  #keys;
  /** @type {Chosen} */
  #typed = new Map();
  /** @type {Map<string, HTMLInputElement>} */
  #fields = new Map();
  element = element("div", "controls");

  /** @param {readonly TensorInfo[]} inputs @param {() => void} onChange */
  constructor(inputs, onChange) {
    this.#inputs = inputs;
    this.#keys = inputs.flatMap((input) => input.dims.map((_, axis) => keyOf(input, axis)));
    inputs.forEach((input) => input.ranges?.forEach((range, axis) => {
      const key = keyOf(input, axis);
      if (!range || this.#fields.has(key) || termsOf(key, this.#keys)) return;
      const { min, max, step } = range;
      const field = Object.assign(element("input", ""), { type: "number", min, max, step });
      field.onchange = () => {
        if (field.value) this.#typed.set(key, nearestIn(Number(field.value), range));
        else this.#typed.delete(key);
        onChange();
      };
      this.#fields.set(key, field);
      this.element.append(labelled(`${axisText(input, axis)} (${min} to ${max})`, field));
    }));
  }

  /** @param {InputCard[]} cards @returns {Port[]} */
  portsFor(cards) {
    const chosen = new Map(this.#typed);
    this.#inputs.forEach((input, at) => followPhoto(input, cards[at], chosen));
    for (const input of this.#inputs) {
      input.dims.forEach((size, axis) => chosen.set(keyOf(input, axis), chosen.get(keyOf(input, axis)) ?? size));
    }
    this.#fields.forEach((field, key) => (field.value = String(chosen.get(key))));
    const sizeOf = (/** @type {string} */ key) =>
      (termsOf(key, this.#keys) ?? [key]).reduce((sum, term) => sum + (chosen.get(term) ?? Number(term)), 0);
    return this.#inputs.map((input) => ({ ...input, dims: input.dims.map((_, axis) => sizeOf(keyOf(input, axis))) }));
  }
}

export class Sizes {
  #sets;
  #menu;

  /** @param {HTMLElement} holder @param {readonly Signature[]} signatures @param {() => void} onChange */
  constructor(holder, signatures, onChange) {
    const texts = signatures.map(({ inputs }) => [...new Set(inputs.map(shapeText))].join(", "));
    this.#sets = signatures.map(({ inputs }) => new ShapeSet(inputs, onChange));
    this.#menu = menu("Shapes", { auto: "Automatic", ...Object.fromEntries(texts.entries()) }, onChange);
    this.#menu.value = "auto";
    if (signatures.length > 1) holder.append(labelled("Shapes", this.#menu));
    holder.append(...this.#sets.map((set) => set.element).filter((fields) => fields.childElementCount));
  }

  /** Unless the user has chosen a set, it is the one that changes the photos least. @param {InputCard[]} cards */
  choose(cards) {
    const candidates = this.#sets.map((set) => set.portsFor(cards));
    const costs = candidates.map((ports) => stretch(ports, cards));
    const chosen = this.#menu.value === "auto" ? costs.indexOf(Math.min(...costs)) : Number(this.#menu.value);
    this.#sets.forEach((set, at) => (set.element.hidden = at !== chosen));
    return candidates[chosen];
  }
}
