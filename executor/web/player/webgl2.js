// The WebGL2 backend: blocks are textures, and passes are draws.
import { requireUsable } from "./backend.js";
import { TexelError } from "./errors.js";
import { sizeOf } from "./format.js";
import {
  checkContext, checked, createContext, createFramebuffer, createTexture, saveState, setState, startRead,
} from "./webgl2-context.js";
import COPY from "./webgl2-copy.glsl";
import { aim, writePicture } from "./webgl2-pictures.js";
import { Programs, regionOf, withMacros } from "./webgl2-programs.js";

/** @import { Device, Open } from "./backend.js" */
/** @import { Plans } from "./format.js" */

/**
 * @typedef {object} Texture  a block
 * @property {WebGLTexture} texture
 * @property {keyof TEXELS} format
 * @property {number} serial
 * @property {Map<string, WebGLFramebuffer>} framebuffers  those in which it is the first, by their textures' serials
 */

const TEXELS = /** @type {const} */ ({
  f32: { storage: "RGBA32F", channels: "RGBA", type: "FLOAT", array: Float32Array },
  f16: { storage: "RGBA16F", channels: "RGBA", type: "HALF_FLOAT", array: Uint16Array },
  i32: { storage: "RGBA32I", channels: "RGBA_INTEGER", type: "INT", array: Int32Array },
});

const COPY_FLOATS = withMacros(COPY, { SAMPLER: "sampler2D", TEXEL: "vec4" });
const COPY_INTEGERS = withMacros(COPY, { SAMPLER: "isampler2D", TEXEL: "ivec4" });
const LEAST_TEXTURE_SIZE = 2048; // that WebGL2 allows
const RESTORE_WAIT_MS = 5000;

const pause = () => new Promise((resolve) => setTimeout(resolve));

/** @implements {Device} */
export class WebGl2Device {
  lostMessage = "the WebGL context was lost";
  pieceTexels = LEAST_TEXTURE_SIZE ** 2;
  #plans;
  #isShared;
  #isGone = false;
  #serial = 0;
  /** @type {Set<Texture>} */
  #textures = new Set();
  #sampler;
  #vertexArray;
  #onLost = (/** @type {Event} */ event) => {
    this.#isGone = true;
    if (this.#isShared) event.preventDefault(); // or the browser never restores it
  };

  /** @param {WebGL2RenderingContext} gl @param {Plans} plans @param {boolean} isShared */
  constructor(gl, plans, isShared) {
    this.gl = gl;
    this.#plans = plans;
    this.#isShared = isShared;
    gl.canvas.addEventListener("webglcontextlost", this.#onLost, { once: true });
    this.largest = gl.getParameter(gl.MAX_TEXTURE_SIZE);
    this.programs = new Programs(gl, plans.needs.samplers);
    this.#vertexArray = gl.createVertexArray();
    this.#sampler = gl.createSampler();
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) {
      gl.samplerParameteri(this.#sampler, filter, gl.NEAREST); // any other leaves float textures incomplete
    }
  }

  get usable() {
    return !this.#isGone && !this.gl.isContextLost();
  }

  /** @type {Device["prepare"]} */
  async prepare(download, { signal, onProgress }) {
    const { gl, programs } = this;
    const { needs, shaders, eager } = this.#plans;
    checkContext(gl, needs);
    const parallel = gl.getExtension("KHR_parallel_shader_compile");
    const started = eager.map((index) => programs.compile(shaders[index]));
    gl.flush();
    await download;
    let yielded = -Infinity;
    for (const [done, program] of started.entries()) {
      const busy = () => parallel && gl.getProgramParameter(program, parallel.COMPLETION_STATUS_KHR) === false;
      while (busy() || performance.now() - yielded > 30) {
        onProgress?.({ stage: "shaders", loaded: done, total: started.length });
        await pause();
        signal?.throwIfAborted();
        yielded = performance.now();
      }
      this.entered(() => programs.use(program));
    }
    onProgress?.({ stage: "shaders", loaded: started.length, total: started.length });
  }

  /** @template T @param {() => T} work */
  entered(work) {
    const { gl, programs: { units } } = this;
    requireUsable(this);
    const restore = this.#isShared ? saveState(gl, units) : undefined;
    try {
      setState(gl, units, this.#sampler, this.#vertexArray);
      return work();
    } finally {
      restore?.();
    }
  }

  /** @type {Device["blockFor"]} */
  blockFor(texels, integers) {
    const width = 2 ** Math.ceil(Math.log2(texels) / 2);
    return [integers ? "i32" : "f32", [width, texels / width]];
  }

  /** @type {Device["allocate"]} */
  allocate(format, size, content) {
    const { gl } = this;
    const block = /** @type {Texture} */ ({ format, serial: this.#serial++, framebuffers: new Map() });
    const { storage, channels, type, array } = TEXELS[block.format];
    checked(gl, "device", "the model's textures do not fit on this device", () => {
      block.texture = createTexture(gl, gl[storage], size);
      this.#textures.add(block);
      if (!content) return;
      const texels = new array(/** @type {ArrayBuffer} */ (content.buffer), content.byteOffset, 4 * sizeOf(size));
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, ...size, gl[channels], gl[type], texels);
    });
    return block;
  }

  /** @param {Texture} block */
  free(block) {
    block.framebuffers.forEach((framebuffer) => this.gl.deleteFramebuffer(framebuffer));
    this.gl.deleteTexture(block.texture);
    this.#textures.delete(block);
  }

  /** Whether the framebuffer that it has bound is a new one. @param {Texture[]} blocks */
  bindTargets(blocks) {
    const { gl } = this;
    const [{ framebuffers }, key] = [blocks[0], `${blocks.map((block) => block.serial)}`];
    const known = framebuffers.get(key);
    if (known) gl.bindFramebuffer(gl.FRAMEBUFFER, known);
    else framebuffers.set(key, createFramebuffer(gl, blocks.map((block) => block.texture)));
    return !known;
  }

  /** Binds them too. One texture can always be drawn to. @param {Texture[]} blocks */
  checkTargets(blocks) {
    const { gl } = this;
    if (!this.bindTargets(blocks) || blocks.length === 1) return;
    if (gl.checkFramebufferStatus(gl.FRAMEBUFFER) === gl.FRAMEBUFFER_COMPLETE) return;
    blocks[0].framebuffers.forEach((framebuffer) => gl.deleteFramebuffer(framebuffer));
    blocks[0].framebuffers.clear(); // so that the next run fails too
    const advice = "export the model with fewer --draw-buffers";
    throw new TexelError("device", `this device cannot render to ${blocks.length} of the model's textures; ${advice}`);
  }

  /** @type {Device["write"]} */
  write(piece, values) {
    const { gl } = this;
    const { channels, type, array } = TEXELS[values instanceof Int32Array ? "i32" : "f32"];
    const [width, height] = regionOf(piece);
    const rows = values.length < 4 * width * height ? new array(4 * width * height) : values;
    if (rows !== values) rows.set(values);
    gl.bindTexture(gl.TEXTURE_2D, piece.block.texture);
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, width, height, gl[channels], gl[type], rows);
  }

  /** @type {Device["writePicture"]} */
  writePicture(pieces, picture) {
    return writePicture(this, pieces, picture);
  }

  /** @type {Device["copy"]} */
  copy(from, fromTexel, to, toTexel, texels) {
    const source = to.block.format === "i32" ? COPY_INTEGERS : COPY_FLOATS;
    const numbers = [from.width, fromTexel, to.width, toTexel, texels, 0, 0, 0];
    const region = regionOf({ ...to, texels: toTexel + texels });
    this.bindTargets([to.block]);
    this.programs.draw(source, [from.block.texture], region, numbers, 1, Math.floor(toTexel / to.width));
  }

  /** @type {Device["run"]} */
  run(passes) {
    for (const { shader, reads, writes, size, numbers, parts } of passes) {
      this.checkTargets(writes);
      this.programs.draw(this.#plans.shaders[shader], reads.map((block) => block.texture), size, numbers, parts);
    }
  }

  /** @type {Device["read"]} */
  read(piece, job) {
    const { gl } = this;
    const { channels, type } = TEXELS[piece.block.format === "i32" ? "i32" : "f32"];
    this.bindTargets([piece.block]);
    return startRead(gl, regionOf(piece), gl[channels], gl[type], job.cleanup);
  }

  /** @type {Device["aim"]} */
  aim(output, destination, job) {
    return aim(this, output, destination, job);
  }

  async finished() {
    const { gl } = this;
    requireUsable(this);
    const fence = /** @type {WebGLSync} */ (gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0));
    gl.flush();
    while (this.usable && gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED) await pause();
    if (this.usable) gl.deleteSync(fence);
  }

  release() {
    const { gl } = this;
    // A loss whose event is still to come has to be heard, or a shared context is never restored.
    if (!gl.isContextLost()) gl.canvas.removeEventListener("webglcontextlost", this.#onLost);
    if (this.usable) {
      this.programs.release();
      this.#textures.forEach((block) => this.free(block));
      gl.deleteVertexArray(this.#vertexArray);
      gl.deleteSampler(this.#sampler);
      if (!this.#isShared) gl.getExtension("WEBGL_lose_context")?.loseContext(); // a page may have only a few contexts
    }
    this.#isGone = true;
  }
}

/** A context of our own is replaced. The caller's is waited for. @type {Open} */
export async function open(plans, { gl }, isRecovery) {
  const deadline = performance.now() + RESTORE_WAIT_MS;
  while (gl?.isContextLost() && isRecovery?.() && performance.now() < deadline) await pause();
  if (gl?.isContextLost()) throw new TexelError("device", "the WebGL context is lost, and not restored");
  return new WebGl2Device(gl ?? createContext(), plans, Boolean(gl));
}
