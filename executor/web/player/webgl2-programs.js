// Fragment shaders in one context: compiling them, and drawing with them.
import { TexelError } from "./errors.js";
import COVER from "./webgl2-cover.glsl";

/** @import { Piece } from "./backend.js" */

/** The region of a texture that a piece fills. @param {Piece} piece */
export const regionOf = ({ width, texels }) => [width, Math.ceil(texels / width)];

/** One of the player's own shaders. @param {string} body @param {Record<string, unknown>} macros */
export function withMacros(body, macros) {
  const precisions = ["float", "int", "sampler2D", "isampler2D"].map((type) => `precision highp ${type};`);
  const definitions = Object.entries(macros).map(([name, text]) => `#define ${name} ${text}`);
  return ["#version 300 es", ...precisions, ...definitions, body].join("\n");
}

export class Programs {
  /** @type {Map<string, WebGLProgram>} by source */
  #programs = new Map();
  /** @type {Map<WebGLProgram, WebGLUniformLocation | null>} the location of `numbers` in each checked program */
  #linked = new Map();
  #cover;

  /** @param {WebGL2RenderingContext} gl @param {number} units */
  constructor(gl, units) {
    this.gl = gl;
    this.units = units;
    this.#cover = this.#shader(gl.VERTEX_SHADER, COVER);
  }

  /** Starts compiling, and does not wait. @param {string} source */
  compile(source) {
    const { gl } = this;
    let program = this.#programs.get(source);
    if (!program) {
      const shader = this.#shader(gl.FRAGMENT_SHADER, source);
      this.#programs.set(source, (program = gl.createProgram()));
      gl.attachShader(program, this.#cover);
      gl.attachShader(program, shader);
      gl.linkProgram(program);
      gl.deleteShader(shader); // it goes with the program
    }
    return program;
  }

  /** @param {WebGLProgram} program */
  use(program) {
    const { gl } = this;
    if (this.#linked.has(program)) return gl.useProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = (gl.getAttachedShaders(program) ?? []).map((shader) => gl.getShaderInfoLog(shader));
      throw new TexelError("device", `a shader did not compile: ${logs.join("")}${gl.getProgramInfoLog(program)}`);
    }
    gl.useProgram(program);
    for (let unit = 1; unit < this.units; unit++) gl.uniform1i(gl.getUniformLocation(program, `texture${unit}_`), unit);
    this.#linked.set(program, gl.getUniformLocation(program, "numbers"));
  }

  /**
   * One pass into the bound framebuffer. A long one is submitted in `parts`, so that the GPU is not reset.
   * @param {string} source @param {WebGLTexture[]} reads @param {number[]} size @param {number[]} numbers
   */
  draw(source, reads, [width, height], numbers, parts = 1, firstRow = 0) {
    const { gl } = this;
    const program = this.compile(source);
    this.use(program);
    if (numbers.length) gl.uniform4iv(this.#linked.get(program) ?? null, numbers);
    reads.forEach((texture, unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, texture);
    });
    const rows = Math.ceil(height / parts);
    for (let first = firstRow; first < height; first += rows) {
      gl.viewport(0, first, width, Math.min(rows, height - first));
      gl.drawArrays(gl.TRIANGLES, 0, 3);
      if (parts > 1) gl.flush();
    }
  }

  release() {
    this.#programs.forEach((program) => this.gl.deleteProgram(program));
    this.gl.deleteShader(this.#cover);
  }

  /** @param {number} stage @param {string} source */
  #shader(stage, source) {
    const shader = /** @type {WebGLShader} */ (this.gl.createShader(stage));
    this.gl.shaderSource(shader, source);
    this.gl.compileShader(shader);
    return shader;
  }
}
