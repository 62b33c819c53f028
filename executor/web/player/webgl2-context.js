// A WebGL2 context: making one, checking what it offers, and the state that the passes need.
import { TexelError } from "./errors.js";

/** @typedef {WebGL2RenderingContext} GL */

const SWITCHED_OFF = /** @type {const} */ ([
  "BLEND", "CULL_FACE", "DEPTH_TEST", "DITHER", "RASTERIZER_DISCARD", "SAMPLE_ALPHA_TO_COVERAGE", "SAMPLE_COVERAGE",
  "SCISSOR_TEST", "STENCIL_TEST",
]);

const PIXEL_STORE = /** @type {const} */ ([
  ["PACK_ALIGNMENT", 4], ["PACK_ROW_LENGTH", 0], ["PACK_SKIP_PIXELS", 0], ["PACK_SKIP_ROWS", 0],
  ["UNPACK_ALIGNMENT", 4], ["UNPACK_ROW_LENGTH", 0], ["UNPACK_SKIP_PIXELS", 0], ["UNPACK_SKIP_ROWS", 0],
  ["UNPACK_FLIP_Y_WEBGL", 0], ["UNPACK_PREMULTIPLY_ALPHA_WEBGL", 0], ["UNPACK_COLORSPACE_CONVERSION_WEBGL", 0],
]);

export function createContext() {
  const options = { antialias: false, depth: false, powerPreference: /** @type {const} */ ("high-performance") };
  const gl = globalThis.document
    ? document.createElement("canvas").getContext("webgl2", options)
    : globalThis.OffscreenCanvas && new OffscreenCanvas(1, 1).getContext("webgl2", options);
  if (!gl) throw new TexelError("device", "this browser has no WebGL2, or has it switched off");
  return /** @type {GL} */ (gl);
}

/** @param {GL} gl @param {Record<string, number>} needs */
export function checkContext(gl, needs) {
  if (!gl.getExtension("EXT_color_buffer_float")) {
    throw new TexelError("device", "this device lacks the WebGL2 extension EXT_color_buffer_float");
  }
  const limits = /** @type {const} */ ([
    [needs.textureSize, gl.MAX_TEXTURE_SIZE, "texels on a texture's side", "--texture-size"],
    [needs.samplers, gl.MAX_TEXTURE_IMAGE_UNITS, "samplers", "--samplers"],
    [needs.drawBuffers, gl.MAX_DRAW_BUFFERS, "draw buffers", "--draw-buffers"],
  ]);
  for (const [needed, name, what, option] of limits) {
    const offered = gl.getParameter(name);
    if (needed <= offered) continue;
    const advice = `export it with ${option} ${offered}`;
    throw new TexelError("device", `the model needs ${needed} ${what}, and this device has ${offered}; ${advice}`);
  }
}

/** Notes all the state that the player touches, and returns what puts it back. @param {GL} gl @param {number} units */
export function saveState(gl, units) {
  /** @type {(() => void)[]} */
  const undo = [];
  const keep = (/** @type {number} */ name, /** @type {(value: any) => void} */ set) => {
    const value = gl.getParameter(name);
    undo.push(() => set(value));
  };
  if (gl.getParameter(gl.TRANSFORM_FEEDBACK_ACTIVE) && !gl.getParameter(gl.TRANSFORM_FEEDBACK_PAUSED)) {
    gl.pauseTransformFeedback();
    undo.push(() => gl.resumeTransformFeedback());
  }
  keep(gl.CURRENT_PROGRAM, (program) => gl.useProgram(program));
  keep(gl.VERTEX_ARRAY_BINDING, (array) => gl.bindVertexArray(array));
  keep(gl.DRAW_FRAMEBUFFER_BINDING, (target) => gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, target));
  keep(gl.READ_FRAMEBUFFER_BINDING, (target) => gl.bindFramebuffer(gl.READ_FRAMEBUFFER, target));
  keep(gl.PIXEL_PACK_BUFFER_BINDING, (buffer) => gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer));
  keep(gl.PIXEL_UNPACK_BUFFER_BINDING, (buffer) => gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, buffer));
  keep(gl.VIEWPORT, (box) => gl.viewport(box[0], box[1], box[2], box[3]));
  keep(gl.COLOR_WRITEMASK, (mask) => gl.colorMask(mask[0], mask[1], mask[2], mask[3]));
  for (const name of SWITCHED_OFF) keep(gl[name], (on) => on && gl.enable(gl[name]));
  for (const [name] of PIXEL_STORE) keep(gl[name], (value) => gl.pixelStorei(gl[name], value));
  keep(gl.ACTIVE_TEXTURE, (unit) => gl.activeTexture(unit));
  for (let unit = 0; unit < units; unit++) {
    gl.activeTexture(gl.TEXTURE0 + unit);
    keep(gl.SAMPLER_BINDING, (sampler) => gl.bindSampler(unit, sampler));
    keep(gl.TEXTURE_BINDING_2D, (texture) => gl.bindTexture(gl.TEXTURE_2D, texture));
    undo.push(() => gl.activeTexture(gl.TEXTURE0 + unit));
  }
  return () => undo.reverse().forEach((step) => gl.isContextLost() || step());
}

/** @param {GL} gl @param {number} units @param {WebGLSampler} sampler @param {WebGLVertexArrayObject} vertexArray */
export function setState(gl, units, sampler, vertexArray) {
  for (const name of SWITCHED_OFF) gl.disable(gl[name]);
  for (const [name, value] of PIXEL_STORE) gl.pixelStorei(gl[name], value);
  for (let unit = 0; unit < units; unit++) gl.bindSampler(unit, sampler);
  gl.colorMask(true, true, true, true);
  gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, null);
  gl.bindVertexArray(vertexArray);
  gl.activeTexture(gl.TEXTURE0);
}

/**
 * WebGL does not throw.
 * @param {GL} gl @param {TexelError["kind"]} kind @param {string} message @param {() => void} work
 */
export function checked(gl, kind, message, work) {
  while (gl.getError()); // not ours
  work();
  const error = gl.getError();
  if (error) throw new TexelError(kind, `${message} (WebGL error 0x${error.toString(16)})`);
}

/** It is left bound. @param {GL} gl @param {number} storage @param {number[]} size */
export function createTexture(gl, storage, [width, height]) {
  const texture = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texStorage2D(gl.TEXTURE_2D, 1, storage, width, height);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
  return texture;
}

/** It is left bound. @param {GL} gl @param {WebGLTexture[]} textures */
export function createFramebuffer(gl, textures) {
  const framebuffer = gl.createFramebuffer();
  gl.bindFramebuffer(gl.FRAMEBUFFER, framebuffer);
  textures.forEach((texture, at) => {
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0 + at, gl.TEXTURE_2D, texture, 0);
  });
  gl.drawBuffers(textures.map((_, at) => gl.COLOR_ATTACHMENT0 + at));
  return framebuffer;
}

/**
 * Starts copying the bound framebuffer to a buffer. The result fetches it, once the GPU has finished.
 * @param {GL} gl @param {number[]} size @param {number} channels @param {number} type @param {(() => void)[]} cleanup
 */
export function startRead(gl, [width, height], channels, type, cleanup) {
  const buffer = gl.createBuffer();
  cleanup.push(() => gl.deleteBuffer(buffer));
  gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
  gl.bufferData(gl.PIXEL_PACK_BUFFER, width * height * (type === gl.UNSIGNED_BYTE ? 4 : 16), gl.STREAM_READ);
  gl.readPixels(0, 0, width, height, channels, type, 0);
  return (/** @type {ArrayBufferView} */ destination) => {
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
    gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, 0, destination);
    gl.deleteBuffer(buffer);
  };
}
