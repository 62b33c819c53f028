// What the tests call in the page and in the Worker. Tensors cross to Python as base64.
import { backend } from "./backend.js";
import { load as loadOnAny } from "./texelrt.js";

export { backend };

export const load = (url, options) => loadOnAny(url, { backend, ...options });

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, x]) => [key, change(x)]));

export const decode = (tensors) => mapValues(tensors, ({ type, dims, base64 }) => ({
  dims,
  data: new ARRAYS[type](Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)).buffer),
}));

export const encode = (tensors) => mapValues(tensors, ({ type, dims, data }) => {
  if (!(data instanceof ARRAYS[type])) throw new Error(`${type} came back as ${data.constructor.name}`);
  const bytes = new Uint8Array(data.buffer);
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return { type, dims, base64: btoa(text) };
});

export const newContext = (width = 1, height = 1) => new OffscreenCanvas(width, height).getContext("webgl2");

export const newDevice = async () => (await navigator.gpu.requestAdapter()).requestDevice();

/** The option of `load` that shares a new context or device. */
export const newShared = async () => (backend === "webgpu" ? { device: await newDevice() } : { gl: newContext() });

let shared; // a new one costs more than a small model does

/** The outputs for each set of feeds. The runs overlap, and none may leave a WebGL error. */
export async function runAll(url, feeds) {
  const model = await load(url, (shared ??= await newShared()));
  try {
    const results = await Promise.all(feeds.map((each) => model.run(decode(each))));
    const error = model.gl?.getError();
    if (error) throw new Error(`WebGL error 0x${error.toString(16)}`);
    return results.map(encode);
  } finally {
    model.dispose();
  }
}

/**
 * Runs `steps` in turn. `carried` maps outputs to the inputs that they become, and those never leave the GPU until the
 * end. Gives each step's other outputs, and then the last of the carried ones.
 */
export async function runCarrying(url, first, steps, carried) {
  const model = await load(url, (shared ??= await newShared()));
  const [into, results] = [mapValues(carried, () => "gpu"), []];
  let state = decode(first);
  for (const step of steps) {
    const running = model.run({ ...decode(step), ...state }, { into });
    Object.values(state).forEach((tensor) => tensor.dispose?.());
    const outputs = Object.entries(await running);
    state = Object.fromEntries(outputs.flatMap(([name, tensor]) => (name in carried ? [[carried[name], tensor]] : [])));
    results.push(Object.fromEntries(outputs.filter(([name]) => !(name in carried))));
  }
  const last = await Promise.all(Object.entries(state).map(async ([name, tensor]) => [name, await tensor.read()]));
  model.dispose();
  return [...results, Object.fromEntries(last)].map(encode);
}

/** How a promise was rejected. */
export const failure = (promise) => promise.then(() => "no error", (error) => `${error.kind}: ${error.message}`);

export const once = (target, type) => new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));

export const imageData = (pixels) =>
  new ImageData(new Uint8ClampedArray(pixels.flat(2)), pixels[0].length, pixels.length);

export function canvasOf(image) {
  const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** With the default filters and no mipmaps, as a careless caller would leave it. */
export function textureOf(gl, image) {
  const texture = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, image);
  return texture;
}

export function readTexture(gl, { texture, width, height }) {
  const values = new Float32Array(4 * width * height);
  gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
  gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  gl.readPixels(0, 0, width, height, gl.RGBA, gl.FLOAT, values);
  return [...values];
}

export function pixelsOf(canvas) {
  const context = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  context.drawImage(canvas, 0, 0);
  return [...context.getImageData(0, 0, canvas.width, canvas.height).data];
}

/** Puts a context in a state in which no pass would work. */
export function disturb(gl) {
  const program = gl.createProgram();
  const sources = [
    [gl.VERTEX_SHADER, "#version 300 es\nvoid main() { gl_Position = vec4(0); }"],
    [gl.FRAGMENT_SHADER, "#version 300 es\nvoid main() {}"],
  ];
  for (const [type, source] of sources) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.transformFeedbackVaryings(program, ["gl_Position"], gl.SEPARATE_ATTRIBS);
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.bindBufferBase(gl.TRANSFORM_FEEDBACK_BUFFER, 0, gl.createBuffer());
  gl.bufferData(gl.TRANSFORM_FEEDBACK_BUFFER, 64, gl.STATIC_DRAW);
  gl.beginTransformFeedback(gl.POINTS);
  gl.bindVertexArray(gl.createVertexArray());
  gl.enableVertexAttribArray(0);
  gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, gl.createFramebuffer());
  gl.bindFramebuffer(gl.READ_FRAMEBUFFER, gl.createFramebuffer());
  for (const target of [gl.PIXEL_PACK_BUFFER, gl.PIXEL_UNPACK_BUFFER]) gl.bindBuffer(target, gl.createBuffer());
  for (const name of ["BLEND", "CULL_FACE", "DEPTH_TEST", "RASTERIZER_DISCARD", "SCISSOR_TEST", "STENCIL_TEST"]) {
    gl.enable(gl[name]);
  }
  for (const name of ["ROW_LENGTH", "SKIP_PIXELS", "SKIP_ROWS", "ALIGNMENT"]) {
    for (const way of ["PACK", "UNPACK"]) gl.pixelStorei(gl[`${way}_${name}`], 8);
  }
  gl.pixelStorei(gl.UNPACK_FLIP_Y_WEBGL, true);
  gl.pixelStorei(gl.UNPACK_PREMULTIPLY_ALPHA_WEBGL, true);
  gl.cullFace(gl.FRONT_AND_BACK);
  gl.colorMask(true, false, true, false);
  gl.viewport(1, 2, 3, 4);
  for (let unit = 0; unit < 16; unit++) {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.bindSampler(unit, gl.createSampler());
  }
  gl.activeTexture(gl.TEXTURE3);
}

/** Every parameter that the context will report, and each unit's bindings. */
export function stateOf(gl) {
  const state = new Map();
  for (const name in gl) {
    if (typeof gl[name] !== "number") continue;
    const value = gl.getParameter(gl[name]);
    state.set(name, ArrayBuffer.isView(value) || Array.isArray(value) ? `${value}` : value);
  }
  for (let unit = 0; unit < 16; unit++) {
    gl.activeTexture(gl.TEXTURE0 + unit);
    for (const name of ["TEXTURE_BINDING_2D", "SAMPLER_BINDING"]) state.set(name + unit, gl.getParameter(gl[name]));
  }
  gl.activeTexture(state.get("ACTIVE_TEXTURE"));
  while (gl.getError()); // most constants are not parameters
  return state;
}
