// Shows a tensor as a picture, with controls for the values of black and white.
import { canvasOf, element, labelled, menu, note, percent, rounded } from "./dom.js";
import { fitsChannels, planesOf, product, survey } from "./tensors.js";
import { summary } from "./values.js";

/** @import { PictureOptions, TensorType } from "../texelrt.js" */
/** @import { Numbers } from "./tensors.js" */
/** @typedef {{range?: [number, number], stretch?: boolean, denormalize?: boolean}} Intent  from the export */

export const LARGEST_CANVAS_SIDE = 16384;

const RANGES = { "0,1": "0 to 1", "-1,1": "−1 to 1", "0,255": "0 to 255", fit: "Least to most", custom: "Custom" };

/** A batch's pictures lie one below the other. @param {readonly number[]} dims */
export function drawnSize(dims) {
  const { height, width } = planesOf(dims);
  return [width, height * product(dims.slice(0, -3))];
}

/** @param {ImageData} image @param {string} label */
export function framed(image, label) {
  const { canvas, context } = canvasOf(image.width, image.height, label);
  context.putImageData(image, 0, 0);
  return element("div", "frame", canvas);
}

export class PictureView {
  #intent;
  #options;
  #isChosen = false; // by the user, whose range then stays
  #range;
  #ends;
  #undo;
  #undoLabel;

  /** @param {Intent} intent @param {PictureOptions} options @param {() => void} redraw */
  constructor(intent, options, redraw) {
    const choose = () => {
      this.#isChosen = true;
      redraw();
    };
    const oninput = () => {
      this.#range.value = "custom";
      if (this.#ends.every((end) => end.value)) choose();
    };
    this.#intent = intent;
    this.#options = options;
    this.#range = menu("Range", RANGES, choose);
    this.#ends = ["Black", "White"].map((ariaLabel) =>
      Object.assign(element("input", ""), { type: "number", step: "any", required: true, ariaLabel, oninput }));
    this.#undo = Object.assign(element("input", ""), { type: "checkbox", checked: Boolean(intent.denormalize) });
    this.#undo.onchange = () => {
      this.#isChosen = false; // the values now have other units
      redraw();
    };
    this.#undoLabel = element("label", "", this.#undo, "Undo mean and std");
    const ends = element("span", "controls", labelled("Black", this.#ends[0]), labelled("White", this.#ends[1]));
    this.controls = element("div", "controls", labelled("Range", this.#range), ends, this.#undoLabel);
  }

  /** @param {TensorType} type @param {readonly number[]} dims of 1, 3 or 4 channels @param {Numbers} given */
  draw(type, dims, given) {
    const { channels, height, width, channelsLast } = planesOf(dims);
    const [area, { mean, std, bgr }] = [height * width, this.#options];
    const channelOf = (/** @type {number} */ at) => (channelsLast ? at : Math.floor(at / area)) % channels;
    this.#undoLabel.hidden = !(mean || std) || !fitsChannels(this.#options, channels);
    const undone = this.#undo.checked && !this.#undoLabel.hidden;
    const pick = (/** @type {readonly number[]} */ list, /** @type {number} */ at) => list[channelOf(at) % list.length];
    const values = undone
      ? Float32Array.from(given, (value, at) => value * pick(std ?? [1], at) + pick(mean ?? [0], at))
      : given;
    const found = survey(values);
    const [black, white] = this.#chooseRange(type, values, found, undone);
    const [columns, rows] = drawnSize(dims);
    const image = new ImageData(columns, rows);
    image.data.fill(255);
    let clipped = 0;
    values.forEach((value, at) => {
      const channel = channelOf(at), level = (255 * (value - black)) / (white - black);
      const pixel = channelsLast ? Math.floor(at / channels) : Math.floor(at / (area * channels)) * area + (at % area);
      if (channels === 1) image.data.fill(level, 4 * pixel, 4 * pixel + 3);
      else image.data[4 * pixel + (bgr && channel < 3 ? 2 - channel : channel)] = level;
      if (level < -0.5 || level > 255.5) clipped++;
    });
    const remark = note(summary(found), clipped > 0 && `${percent(clipped / values.length)} beyond black or white`);
    return [framed(image, "The output picture"), remark];
  }

  /**
   * Also brings the controls up to date.
   * @param {TensorType} type @param {Numbers} values @param {ReturnType<typeof survey>} found @param {boolean} undone
   */
  #chooseRange(type, values, { least, most }, undone) {
    const extremes = least < most ? [least, most] : [Math.min(least, 0), Math.max(most, 0) || 1];
    let range = this.#range.value.split(",").map(Number);
    if (!this.#isChosen) {
      const stated = undone ? undefined : this.#intent.range;
      const white = this.#options.scale ?? (type.startsWith("float") || type === "bool" ? 1 : 255);
      range = stated ?? [0, white];
      // The input's range is only a guess at the output's. It gives way where it would leave next to nothing to see.
      let far = 0;
      for (const value of values) far += Number(value < -white || value > 2 * white);
      const misses = far > 0.9 * values.length || (white > 2 && most <= 0.01 * white && least < most);
      const fits = !stated && (misses || (this.#intent.stretch && !undone));
      this.#range.value = fits ? "fit" : `${range}` in RANGES ? `${range}` : "custom";
    } else if (this.#range.value === "custom") {
      return this.#ends.map((end) => Number(end.value));
    }
    if (this.#range.value === "fit") range = extremes;
    this.#ends.forEach((end, at) => (end.value = rounded(range[at])));
    return range;
  }
}
