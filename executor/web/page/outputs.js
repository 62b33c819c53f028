// An output's card. Its controls outlive runs, so that choices and the keyboard's focus stay.
import { indicesView, scoresView } from "./classes.js";
import { button, describe, element, menu, note } from "./dom.js";
import { drawnSize, LARGEST_CANVAS_SIDE, PictureView } from "./pictures.js";
import { csvOf, npyOf, save } from "./saving.js";
import { COLOUR_CHANNELS, numbersOf, planesOf } from "./tensors.js";
import { valuesView } from "./values.js";

/** @import { Model, Output } from "../texelrt.js" */
/** @typedef {import("./pictures.js").Intent & {kind: string, axis?: number, classes?: number}} OutputIntent */

const OUTPUT_KINDS = {
  probabilities: "Probabilities", logits: "Logits", scores: "Scores", indices: "Class indices",
  picture: "Picture", values: "Values",
};

export class OutputCard {
  #name;
  #intent;
  #labels;
  #kind;
  #picture;
  #savePicture;
  #heading = element("h3", "");
  #view = element("div", "view");
  /** @type {Output | undefined} */
  #output;

  /** @param {string} name @param {OutputIntent} intent @param {Pick<Model, "labels" | "picture">} model */
  constructor(name, intent, { labels, picture }) {
    this.#name = name;
    this.#intent = intent;
    this.#labels = labels;
    this.#kind = menu(`Show ${name} as`, OUTPUT_KINDS, () => this.#draw());
    this.#kind.value = intent.kind;
    this.#picture = new PictureView(intent, picture, () => this.#draw());
    this.#savePicture = button("Save PNG", () => {
      this.#view.querySelector("canvas")?.toBlob((blob) => blob && save(name, "png", blob));
    });
    const saveValues = Object.entries({ csv: csvOf, npy: npyOf }).map(([extension, encode]) =>
      button(`Save ${extension.toUpperCase()}`, () => this.#output && save(name, extension, encode(this.#output))));
    const saving = element("div", "controls", this.#savePicture, ...saveValues);
    const top = element("div", "row", this.#heading, this.#kind);
    this.element = element("div", "card", top, this.#view, this.#picture.controls, saving);
    this.element.hidden = true;
  }

  /** @param {Output} output */
  show(output) {
    this.#output = output;
    describe(this.#heading, this.#name, output);
    this.#draw();
    this.element.hidden = false;
  }

  #draw() {
    if (!this.#output) return;
    const { view, hasRange = false } = this.#viewOf(this.#output);
    this.#view.replaceChildren(...view);
    this.#picture.controls.hidden = !hasRange;
    this.#savePicture.hidden = !this.#view.querySelector("canvas");
  }

  /** @param {Output} output @returns {{view: HTMLElement[], hasRange?: boolean}} */
  #viewOf(output) {
    const kind = /** @type {keyof typeof OUTPUT_KINDS} */ (this.#kind.value);
    const values = numbersOf(output), dims = output.dims.length ? output.dims : [1];
    if (kind === "values" || !values.length) return { view: valuesView(dims, values) };
    if (kind === "indices") return { view: indicesView(dims, values, this.#labels, this.#intent.classes) };
    if (kind !== "picture") return { view: scoresView(kind, dims, values, this.#intent.axis ?? 0, this.#labels) };
    if (Math.max(...drawnSize(dims)) > LARGEST_CANVAS_SIDE) {
      return { view: valuesView(dims, values, "too large to draw") };
    }
    if (COLOUR_CHANNELS.includes(planesOf(dims).channels)) {
      return { view: this.#picture.draw(output.type, dims, values), hasRange: true };
    }
    const stack = dims.length === 3 ? [1, ...dims] : dims;
    const view = scoresView("scores", stack, values, stack.length - 3, undefined);
    return { view: [...view, note("each pixel's greatest channel")] };
  }
}
