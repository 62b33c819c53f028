// Shows a tensor as numbers.
import { counted, element, note, rounded } from "./dom.js";
import { survey } from "./tensors.js";

/** @import { Numbers } from "./tensors.js" */

const VALUES_SHOWN = 1024;
const LONGEST_ROW = 16; // that gets a line of its own, as a box's does

/** @param {ReturnType<typeof survey>} found */
export function summary({ least, most, infinities, nans }) {
  const parts = [
    least <= most && `from ${rounded(least)} to ${rounded(most)}`,
    infinities && `${counted(infinities)} infinite`,
    nans && `${counted(nans)} NaN`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Numbers} values @param {number} limit @param {number} [width] of a line */
export function listing(values, limit, width = Infinity) {
  const texts = Array.from(values.subarray(0, limit), (value, at) => {
    const separator = at % width ? ", " : "\n";
    return (at ? separator : "") + rounded(value);
  });
  return element("p", "values", texts.join("") || "empty", values.length > limit ? ", …" : "");
}

/** @param {readonly number[]} dims @param {Numbers} values @param {string} [remark] */
export function valuesView(dims, values, remark) {
  const width = dims.at(-1) ?? 1;
  const shown = values.length > VALUES_SHOWN && `the first ${counted(VALUES_SHOWN)} of ${counted(values.length)}`;
  return [
    listing(values, VALUES_SHOWN, width > 1 && width <= LONGEST_ROW ? width : Infinity),
    note(remark, shown, values.length > 1 && summary(survey(values))),
  ];
}
