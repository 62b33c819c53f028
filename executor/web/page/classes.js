// Shows scores and indices as classes: a ranking, a class for each position, or a map.
import { counted, element, note, percent, rounded } from "./dom.js";
import { framed, LARGEST_CANVAS_SIDE } from "./pictures.js";
import { product, survey } from "./tensors.js";
import { valuesView } from "./values.js";

/** @import { Numbers } from "./tensors.js" */
/** @typedef {readonly string[] | undefined} Labels */

const CLASSES_RANKED = 5;
const POSITIONS_SHOWN = 64;
const LEGEND_ENTRIES = 12;
const LEAST_MAP_SIDE = 8;

/** @param {number} index @param {Labels} labels */
const labelOf = (index, labels) => element("span", "label", labels?.[index] || `Class ${rounded(index)}`);

/** Neighbouring classes get distant hues. @param {number} index */
const colourOf = (index) => [0, 1, 2].map((lane) => Math.round(135 + 100 * Math.cos(2.4 * index + 2.1 * lane + 2)));

/** The labels if they fit, and otherwise why not. @param {Labels} labels @param {number} [count] */
function fitting(labels, count) {
  if (!labels || (count ?? labels.length) === labels.length) return { names: labels };
  return { misfit: `the ${counted(labels.length)} labels do not fit its ${counted(Number(count))} classes` };
}

/** @param {Float64Array} logits */
function softmax(logits) {
  const most = logits.reduce((a, b) => Math.max(a, b));
  const weights = logits.map((logit) => (logit === most ? 1 : Math.exp(logit - most))); // the most may be infinite
  const total = weights.reduce((a, b) => a + b);
  return weights.map((weight) => weight / total);
}

/** @param {Float64Array} scores @param {boolean} areShares @param {Labels} names */
function ranking(scores, areShares, names) {
  const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a] || a - b).slice(0, CLASSES_RANKED);
  const { least, most } = survey(scores);
  return element("ol", "ranking", ...best.map((index) => {
    const score = scores[index], bar = element("div", "bar");
    bar.style.width = percent(areShares ? score : Math.min(1, (score - least) / (most - least)) || 0);
    const amount = element("span", "", areShares ? percent(score) : rounded(score));
    return element("li", "", labelOf(index, names), amount, element("div", "track", bar));
  }));
}

/** @param {Numbers} indices @param {number} width @param {Labels} names */
function classMap(indices, width, names) {
  const image = new ImageData(width, indices.length / width);
  /** @type {Map<number, {colour: number[], pixels: number}>} */
  const present = new Map();
  indices.forEach((index, pixel) => {
    const entry = present.get(index) ?? { colour: [...colourOf(index), 255], pixels: 0 };
    present.set(index, entry);
    entry.pixels++;
    image.data.set(entry.colour, 4 * pixel);
  });
  const largest = [...present].sort(([, a], [, b]) => b.pixels - a.pixels).slice(0, LEGEND_ENTRIES);
  const legend = largest.map(([index, { colour, pixels }]) => {
    const swatch = element("span", "swatch");
    swatch.style.background = `rgb(${colour.slice(0, 3)})`;
    return element("li", "", swatch, labelOf(index, names), element("span", "quiet", percent(pixels / indices.length)));
  });
  return [framed(image, "A map of the classes"), element("ul", "chips", ...legend)];
}

/**
 * @param {readonly number[]} dims @param {Numbers} indices @param {Labels} names
 * @param {(at: number) => string} [detail]
 */
function classAtEachPosition(dims, indices, names, detail) {
  const sides = dims.filter((size) => size > 1);
  if (sides.length === 2 && dims.length > 2 && sides.every((x) => x >= LEAST_MAP_SIDE && x <= LARGEST_CANVAS_SIDE)) {
    return classMap(indices, sides[1], names);
  }
  const items = Array.from(indices.subarray(0, POSITIONS_SHOWN), (index, at) => {
    const text = detail?.(at) ?? (names?.[index] ? `class ${index}` : "");
    return element("li", "", labelOf(index, names), element("span", "quiet", text));
  });
  const more = indices.length > POSITIONS_SHOWN && `the first ${POSITIONS_SHOWN} of ${counted(indices.length)}`;
  return [element("ol", indices.length === 1 ? "ranking" : "chips", ...items), note(more)];
}

/** @param {readonly number[]} dims @param {Numbers} indices @param {Labels} labels @param {number} [classes] */
export function indicesView(dims, indices, labels, classes) {
  if (!indices.every(Number.isInteger)) return valuesView(dims, indices, "these are not whole numbers");
  const { names, misfit } = fitting(labels, classes);
  return [...classAtEachPosition(dims, indices, names), note(misfit)];
}

/**
 * @param {"logits" | "probabilities" | "scores"} kind @param {readonly number[]} dims @param {Numbers} values
 * @param {number} axis @param {Labels} labels
 */
export function scoresView(kind, dims, values, axis, labels) {
  const { least, most, nans, infinities } = survey(values);
  if (nans) return valuesView(dims, values, "NaN cannot be ranked");
  const count = dims[axis], stride = product(dims.slice(axis + 1));
  const improbable = kind === "probabilities" && (least < -0.001 || most > 1.001 || infinities > 0);
  const areShares = kind !== "scores" && !improbable;
  const scoresAt = (/** @type {number} */ position) => {
    const first = Math.floor(position / stride) * stride * count + (position % stride);
    return new Float64Array(count).map((_, index) => values[first + index * stride]);
  };
  const shownAt = (/** @type {number} */ position) =>
    (kind === "logits" ? softmax(scoresAt(position)) : scoresAt(position));
  const { names, misfit } = fitting(labels, count);
  const doubt = improbable && "not probabilities: some lie outside 0 to 1";
  const remark = note(kind === "logits" && "after softmax", doubt, misfit);
  if (values.length === count) return [ranking(shownAt(0), areShares, names), remark];
  const winners = new Int32Array(values.length / count).map((_, position) =>
    scoresAt(position).reduce((best, score, index, scores) => (score > scores[best] ? index : best), 0));
  const detail = (/** @type {number} */ at) => (areShares ? percent : rounded)(shownAt(at)[winners[at]]);
  const positions = dims.filter((_, at) => at !== axis);
  return [...classAtEachPosition(positions, winners, names, detail), remark];
}
