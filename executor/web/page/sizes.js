// Chooses the shapes of a run: one of the exported sets.
import { labelled, menu } from "./dom.js";
import { planesOf, takesPicture } from "./tensors.js";

/** @import { Signature } from "../texelrt.js" */
/** @import { InputCard } from "./inputs.js" */
/** @import { Port } from "./tensors.js" */

export class Sizes {
  #signatures;
  #set;

  /** @param {HTMLElement} holder @param {readonly Signature[]} signatures @param {() => void} onChange */
  constructor(holder, signatures, onChange) {
    const texts = signatures.map(({ inputs }) => [...new Set(inputs.map(({ dims }) => dims.join(" × ")))].join(", "));
    this.#signatures = signatures;
    this.#set = menu("Shapes", { auto: "Automatic", ...Object.fromEntries(texts.entries()) }, onChange);
    this.#set.value = "auto";
    if (signatures.length > 1) holder.append(labelled("Shapes", this.#set));
  }

  /**
   * Unless the user has chosen, pictures are stretched as little as may be.
   * @param {InputCard[]} cards @returns {readonly Port[]}
   */
  choose(cards) {
    const sets = this.#signatures.map(({ inputs }) => inputs);
    if (this.#set.value !== "auto") return sets[Number(this.#set.value)];
    return sets.reduce((best, ports) => (stretch(ports, cards) < stretch(best, cards) ? ports : best));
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
