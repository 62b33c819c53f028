// A loaded model: it takes runs in turn, and recovers from a lost device.
import { endJob, newJob, requireUsable } from "./backend.js";
import { TexelError, show } from "./errors.js";
import { chooseSignature, orderFeeds, wrongShape } from "./feeds.js";
import { Run } from "./interpreter.js";
import { Memory } from "./memory.js";
import { deliver, takeFeed } from "./transfers.js";

/** @import * as Api from "../texelrt.js" */
/** @import { Device } from "./backend.js" */
/** @import { Feed } from "./feeds.js" */
/** @import { Bundle } from "./format.js" */

const ATTEMPTS = 2; // a model that itself brings the GPU down must not do so for ever

/**
 * Compiles while the weights arrive, and then uploads them.
 * @param {Memory} memory @param {Promise<ArrayBuffer>} download @param {Api.LoadOptions} options
 */
export async function prepare(memory, download, options) {
  const [{ device }, job] = [memory, newJob()];
  try {
    await device.prepare(download, options);
    const weights = await download;
    device.entered(() => memory.fill(weights));
    await device.finished(job);
    requireUsable(device);
    endJob(device, job);
  } catch (error) {
    const isLost = !device.usable;
    device.release();
    throw isLost ? new TexelError("device", `${device.lostMessage} while the model loaded`) : error;
  }
}

/** @implements {Api.Model} */
export class Model {
  #bundle;
  #memory;
  #reopen;
  /** @type {Promise<ArrayBuffer> | undefined} kept for a lost device, until the model is disposed of */
  #weights;
  /** @type {Promise<void> | undefined} */
  #recovery;
  /** @type {Promise<void> | undefined} while a run needs the slots: when the last that does will be done with them */
  #turn;
  #seed = Math.random() * 2 ** 32;
  #runs = 0;

  /**
   * @param {Bundle} bundle @param {Api.Backend} backend @param {Memory} memory @param {Promise<ArrayBuffer>} weights
   * @param {(isWanted: () => boolean) => Promise<Device>} reopen
   */
  constructor(bundle, backend, memory, weights, reopen) {
    this.#bundle = bundle;
    this.#memory = memory;
    this.#weights = weights;
    this.#reopen = reopen;
    this.name = bundle.name;
    this.backend = backend;
    this.labels = bundle.labels;
    this.picture = { ...bundle.picture };
    this.signatures = structuredClone(bundle.signatures);
  }

  get gl() {
    return /** @type {WebGL2RenderingContext} */ (this.#memory.device.gl);
  }

  get device() {
    return this.#memory.device.device;
  }

  /** @param {Record<string, Api.Feed>} given @param {Api.RunOptions} options @returns {Promise<any>} */
  async run(given, options = {}) {
    const { signatures } = this.#bundle;
    const feeds = orderFeeds(signatures[0].inputs, given);
    const { index, shapes } = chooseSignature(signatures, feeds);
    const unknown = Object.keys(options.into ?? {}).find((name) => !signatures[0].outputs.some((x) => x.name === name));
    if (unknown !== undefined) throw new TexelError("input", `the model has no output ${show(unknown)}`);
    for (let attempt = 1; ; attempt++) {
      if (this.#recovery || !this.#memory.device.usable) {
        await (this.#recovery ??= this.#recover().finally(() => (this.#recovery = undefined)));
      }
      const { device } = this.#memory;
      try {
        return await this.#execute(index, feeds, shapes, options);
      } catch (error) {
        this.#requireWeights();
        if (device.usable) throw error;
        if (attempt === ATTEMPTS) requireUsable(device);
      }
    }
  }

  dispose() {
    this.#weights = undefined;
    this.#memory.device.release();
  }

  /**
   * A run that asks the GPU nothing on its way is queued whole before the first await, unless another has the slots.
   * @param {number} index of the signature @param {Feed[]} feeds @param {number[][]} shapes
   * @param {Api.RunOptions} options
   */
  async #execute(index, feeds, shapes, options) {
    const { signatures, picture = {} } = this.#bundle;
    const { inputs, outputs } = signatures[index];
    const [memory, before] = [this.#memory, this.#turn];
    const [{ device }, segments] = [memory, memory.plans.plans[index]];
    const run = new Run(memory, options, Int32Array.of(this.#seed, this.#runs++));
    const refuse = () => wrongShape(signatures, shapes.map((dims) => ({ dims })));
    const isDelayed = Boolean(before) || segments.some((each) => each.next) || feeds.some((each) => "image" in each);
    let endTurn = () => {};
    try {
      const arriving = device.entered(() => {
        memory.beginRun();
        return inputs.flatMap((port, at) => takeFeed(run, port, shapes[at], feeds[at], picture, isDelayed) ?? []);
      });
      const turn = (this.#turn = new Promise((resolve) => {
        endTurn = () => {
          if (this.#turn === turn) this.#turn = undefined;
          resolve();
        };
      }));
      if (before || arriving.length) {
        await Promise.allSettled([before, ...arriving]);
        await Promise.all(arriving);
      }
      const walk = (function* () {
        const last = yield* run.follow(segments, { numbers: shapes.flat(), refuse });
        return yield* deliver(run, last, outputs, picture, endTurn);
      })();
      for (;;) {
        const { done, value } = device.entered(() => walk.next());
        requireUsable(device); // one that is lost while it is read gives zeros
        if (done) return value;
        await device.finished(run.job);
      }
    } finally {
      endTurn();
      run.held.forEach((kept) => kept.release());
      endJob(device, run.job);
    }
  }

  async #recover() {
    const { device: lost, plans } = this.#memory;
    this.#requireWeights();
    lost.release();
    try {
      this.#memory = new Memory(await this.#reopen(() => Boolean(this.#weights)), plans);
      if (!this.#weights) this.#memory.device.release();
      await prepare(this.#memory, this.#requireWeights(), {});
    } catch (error) {
      this.#requireWeights();
      throw error;
    }
  }

  #requireWeights() {
    if (!this.#weights) throw new TexelError("input", "the model has been disposed of");
    return this.#weights;
  }
}
