// A model's cards, and its runs, of which there is one at a time.
import { byId, duration, showError } from "./dom.js";
import { InputCard } from "./inputs.js";
import { OutputCard } from "./outputs.js";
import { Sizes } from "./sizes.js";
import { takesPicture } from "./tensors.js";

/** @import { Model } from "../texelrt.js" */
/** @import { OutputIntent } from "./outputs.js" */
/** @typedef {{inputs: Record<string, {kind: string}>, outputs: Record<string, OutputIntent>}} Presentation */

export class Bench {
  #model;
  #inputs;
  #outputs;
  #sizes;
  #isRunning = false;
  #isFirstRun = true;
  #revealResult = false;
  /** @type {Parameters<Model["run"]>[0] | undefined} the newest that have not been run */
  #feeds;

  /** @param {Model} model @param {Presentation} presentation */
  constructor(model, presentation) {
    const [{ inputs, outputs }] = model.signatures;
    this.#model = model;
    this.#sizes = new Sizes(byId("sizes"), model.signatures, () => this.run());
    this.#inputs = inputs.map((input, at) => {
      const canBePicture = model.signatures.some((signature) => takesPicture(signature.inputs[at].dims));
      const isPicture = presentation.inputs[input.name].kind === "picture";
      return new InputCard(input, canBePicture, isPicture, model.picture, (card) => {
        this.#revealResult = card.isPicture && Boolean(card.photo);
        this.run();
      });
    });
    this.#outputs = new Map(outputs.map(({ name }) => [name, new OutputCard(name, presentation.outputs[name], model)]));
    byId("feeds").replaceChildren(...this.#inputs.map((card) => card.element));
    byId("results").replaceChildren(...[...this.#outputs.values()].map((card) => card.element));
    byId("again").onclick = () => this.run();
  }

  /** Goes on with the same model on another backend. @param {Model} model */
  replace(model) {
    this.#model.dispose();
    this.#model = model;
    this.#isFirstRun = true;
    this.run();
  }

  /**
   * A file goes to the card that it was dropped on, or else to the first picture that is still a sample.
   * @param {File[]} files @param {EventTarget | null} target
   */
  take(files, target) {
    const able = this.#inputs.filter((card) => card.canBePicture);
    const aimed = able.filter((card) => card.element.contains(/** @type {Node} */ (target)));
    const pictures = this.#inputs.filter((card) => card.isPicture);
    const cards = [...new Set([...aimed, ...pictures.filter((card) => card.isUnused), ...pictures])];
    if (!cards.length) {
      const advice = able.length ? " Choose “Picture” beside one to change that." : "";
      showError(`None of this model's inputs is a picture.${advice}`);
    }
    cards.slice(0, files.length).forEach((card, at) => card.take(files[at]));
  }

  /** The inputs are shown at once. Of those that change during a run, only the last are run. */
  async run() {
    const ports = this.#sizes.choose(this.#inputs);
    this.#feeds = Object.fromEntries(ports.map((port, at) => [port.name, this.#inputs[at].feed(port)]));
    showError(null);
    if (this.#isRunning) return;
    this.#isRunning = true;
    byId("timing").textContent = "Running…";
    byId("results").classList.add("stale");
    while (this.#feeds) await this.#runOnce(this.#feeds);
    this.#isRunning = false;
  }

  /** @param {Parameters<Model["run"]>[0]} feeds */
  async #runOnce(feeds) {
    const start = performance.now(), remark = this.#isFirstRun ? " (first run)" : "";
    this.#feeds = undefined;
    this.#isFirstRun = false;
    try {
      const outputs = await this.#model.run(feeds);
      if (this.#feeds) return;
      byId("timing").textContent = duration(performance.now() - start) + remark;
      this.#outputs.forEach((card, name) => card.show(outputs[name]));
      byId("results").classList.remove("stale");
      if (this.#revealResult) byId("results").querySelector(".view")?.scrollIntoView({ block: "nearest" });
      this.#revealResult = false;
    } catch (error) {
      if (this.#feeds) return;
      byId("timing").textContent = "Failed";
      showError(error);
    }
  }
}
