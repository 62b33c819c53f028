// Loads the model, and runs it whenever an input changes.
import { load } from "../texelrt.js";
import { byId, showError } from "./dom.js";
import { InputCard } from "./inputs.js";
import { OutputCard } from "./outputs.js";
import { Sizes } from "./sizes.js";
import { takesPicture } from "./tensors.js";

/** @import { Model } from "../texelrt.js" */
/** @import { OutputIntent } from "./outputs.js" */
/** @typedef {{inputs: Record<string, {kind: string}>, outputs: Record<string, OutputIntent>}} Presentation */

const PLAN_URL = "./model.json";

const duration = (/** @type {number} */ ms) => (ms < 999 ? `${ms.toPrecision(3)} ms` : `${(ms / 1000).toFixed(1)} s`);
const megabytes = (/** @type {number} */ bytes) => (bytes / 1e6).toFixed(1);

/** A model's cards, and its runs, of which there is one at a time. */
class Bench {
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

/** From the start, since a browser would leave the page to show a dropped file. @param {Bench["take"]} take */
function listenForFiles(take) {
  const offer = (/** @type {DataTransfer | null} */ transfer, /** @type {Event} */ { target }) => {
    if (transfer?.files.length) take([...transfer.files], target);
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
    });
  }
  document.addEventListener("drop", (event) => offer(event.dataTransfer, event));
  document.addEventListener("paste", (event) => offer(event.clipboardData, event));
}

async function loadModel() {
  const progress = /** @type {HTMLProgressElement} */ (byId("progress"));
  const start = performance.now();
  byId("status").textContent = "Loading…";
  progress.hidden = false;
  try {
    const model = await load(PLAN_URL, {
      onProgress({ stage, loaded, total }) {
        progress.value = stage === "weights" ? (0.8 * loaded) / (total || 1) : 0.8 + (0.2 * loaded) / (total || 1);
        byId("status").textContent = stage === "weights"
          ? `Downloading weights: ${megabytes(loaded)} of ${megabytes(total)} MB`
          : `Compiling shaders: ${loaded} of ${total}`;
      },
    });
    byId("status").textContent = `Loaded in ${duration(performance.now() - start)}`;
    return model;
  } finally {
    progress.hidden = true;
  }
}

async function start() {
  /** @type {Bench | undefined} */
  let bench = undefined;
  /** @type {File[]} */
  let early = [];
  listenForFiles((files, target) => {
    if (bench) return bench.take(files, target);
    early = files;
    byId("waiting").hidden = false;
    byId("waiting").textContent = `${files[0].name} will be used once the model has loaded.`;
  });
  const model = await loadModel(); // first, since the player has the words for a missing or damaged file
  const { presentation } = await (await fetch(PLAN_URL)).json();
  document.title = byId("name").textContent = model.name || "texelrt";
  bench = new Bench(model, presentation);
  byId("waiting").hidden = true;
  /** @type {HTMLElement} */ (document.querySelector("main")).hidden = false;
  bench.run();
  if (early.length) bench.take(early, null);
}

start().catch((error) => {
  byId("status").textContent = "The model could not be loaded.";
  byId("waiting").style.display = "none"; // for good
  showError(error);
});
