// texelrt's player: replays a model that `texelrt export` compiled to WebGL2 fragment passes. MIT licence.
// texelrt.d.ts describes the interface. In order: the format, downloading, feeds, pictures, the device, the model.

/** @import * as Api from "./texelrt.js" */
/** @typedef {WebGL2RenderingContext} GL */

// ---- The bundle's format

const FORMAT = 1;

/**
 * @typedef {[width: number, height: number]} Size
 * @typedef {{format: "f32" | "f16" | "i32", size: Size, offset?: number}} TextureInfo  weights have an offset
 * @typedef {{texture: number, size: Size, texels: number}} Piece  row-major values, four to a texel
 * @typedef {{min: number, max: number, message: string}} Range
 * @typedef {Api.TensorInfo & {pieces: Piece[], ranges?: Range[]}} Port  an input or an output
 * @typedef {{shader: number, reads: number[], writes: number[], size: Size, numbers?: number[], parts?: number}} Step
 * @typedef {{pieces: Piece[], messages: string[]}} Faults  a flag for each message
 * @typedef {{inputs: Port[], steps: Step[], outputs: Port[], faults?: Faults, random?: Piece[]}} Plan
 * @typedef {object} Bundle
 * @property {number} format
 * @property {string} name
 * @property {{textureSize: number, samplers: number, drawBuffers: number}} needs
 * @property {{url: string, bytes: number}} weights
 * @property {TextureInfo[]} textures
 * @property {string[]} shaders
 * @property {Plan[]} plans
 * @property {Api.PictureOptions} [picture]
 * @property {string[]} [labels]
 */

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

const TEXELS = /** @type {const} */ ({
  f32: { storage: "RGBA32F", channels: "RGBA", type: "FLOAT", array: Float32Array },
  f16: { storage: "RGBA16F", channels: "RGBA", type: "HALF_FLOAT", array: Uint16Array },
  i32: { storage: "RGBA32I", channels: "RGBA_INTEGER", type: "INT", array: Int32Array },
});

export class TexelError extends Error {
  /** @param {Api.TexelError["kind"]} kind @param {string} message */
  constructor(kind, message) {
    super(message);
    this.name = "TexelError";
    this.kind = kind;
  }
}

const show = JSON.stringify;
const sizeOf = (/** @type {readonly number[]} */ dims) => dims.reduce((size, extent) => size * extent, 1);
const isFloat = (/** @type {Port} */ port) => port.type.startsWith("float");
const isTexture = (/** @type {unknown} */ value) => value instanceof WebGLTexture;
const pause = () => new Promise((resolve) => setTimeout(resolve));

// ---- Downloading

/** @param {URL} url @param {AbortSignal} signal */
async function request(url, signal) {
  const response = await fetch(url, { signal }).catch((error) => {
    signal.throwIfAborted();
    const hint = url.protocol === "file:" ? "; a page opened as a file cannot, so use `texelrt serve`" : "";
    throw new TexelError("bundle", `cannot fetch ${url} (${error.message})${hint}`);
  });
  if (!response.ok) throw new TexelError("bundle", `cannot fetch ${url} (HTTP ${response.status})`);
  return response;
}

/** @param {Response} response @returns {Promise<Bundle>} */
async function parseBundle(response) {
  const bundle = await response.json().catch(() => null);
  if (bundle?.format > FORMAT) {
    const advice = "use the texelrt.js that was exported with it";
    throw new TexelError("bundle", `the bundle has format ${bundle.format}, newer than ${FORMAT}; ${advice}`);
  }
  const lists = [bundle?.textures, bundle?.shaders, bundle?.plans];
  if (bundle?.format !== FORMAT || !bundle.needs || !bundle.weights || !lists.every(Array.isArray)) {
    throw new TexelError("bundle", `${response.url} is damaged, or is not a texelrt model.json`);
  }
  return bundle;
}

/** @param {URL} url @param {number} total @param {AbortSignal} signal @param {Api.LoadOptions["onProgress"]} report */
async function fetchWeights(url, total, signal, report) {
  const reader = (await request(url, signal)).body?.getReader();
  const bytes = new Uint8Array(total);
  let loaded = 0;
  while (reader) {
    const chunk = await reader.read().catch(() => signal.throwIfAborted()); // a broken connection ends it early
    if (!chunk?.value) break;
    if (loaded + chunk.value.length > total) {
      throw new TexelError("bundle", `${url} is longer than the ${total} bytes of this model's weights`);
    }
    bytes.set(chunk.value, loaded);
    loaded += chunk.value.length;
    report?.({ stage: "weights", loaded, total });
  }
  if (loaded < total) throw new TexelError("bundle", `${url} is truncated: it has ${loaded} of ${total} bytes`);
  return bytes.buffer;
}

// ---- Feeds and results

/** @typedef {Api.Tensor | Api.PictureFeed} Feed */

/** The feeds in the order of the model's inputs. @param {Port[]} ports @param {Record<string, Api.Feed>} given */
function orderFeeds(ports, given) {
  const names = ports.map((port) => port.name);
  const unknown = Object.keys(given ?? {}).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TexelError("input", `the model has no input ${show(unknown)}; its inputs are ${show(names)}`);
  }
  return names.map((name) => {
    const feed = /** @type {any} */ (given && Object.hasOwn(given, name) ? given[name] : null);
    if (!feed) throw new TexelError("input", `the input ${show(name)} is missing`);
    if (isPicture(feed)) return /** @type {Feed} */ ({ image: feed });
    if ("image" in Object(feed) ? isPicture(feed.image) : Array.isArray(feed.dims)) return /** @type {Feed} */ (feed);
    throw new TexelError("input", `the input ${show(name)} must be { data, dims }, a picture or { image }`);
  });
}

/** The plan for the feeds' shapes. Pictures take the nearest size. @param {Plan[]} plans @param {Feed[]} feeds */
function choosePlan(plans, feeds) {
  const fits = (/** @type {Port} */ port, /** @type {number} */ at) =>
    !feeds[at].dims || show(feeds[at].dims) === show(port.dims);
  const fitting = plans.filter((plan) => plan.inputs.every(fits));
  if (!fitting.length) {
    const list = (/** @type {{dims?: readonly number[]}[]} */ tensors) =>
      tensors.map(({ dims }, at) => `${show(plans[0].inputs[at].name)} ${show(dims) ?? "(a picture)"}`).join(", ");
    const exported = plans.map((plan) => list(plan.inputs)).join(" or ");
    throw new TexelError("input", `wrong shape: the model was given ${list(feeds)}, but was exported for ${exported}`);
  }
  const stretch = (/** @type {Plan} */ plan) => feeds.reduce((sum, feed, at) => {
    const wanted = pictureLayout(plan.inputs[at].dims);
    if (!("image" in feed)) return sum;
    if (!wanted) return Number.MAX_VALUE;
    const [width, height] = pictureSize(feed.image);
    return sum + (width ? Math.abs(Math.log(width / wanted.width)) + Math.abs(Math.log(height / wanted.height)) : 0);
  }, 0);
  return fitting.reduce((best, plan) => (stretch(plan) < stretch(best) ? plan : best));
}

/** @param {Port} port @param {Iterable<number | bigint>} values */
function checkRanges(port, values) {
  for (const { min, max, message } of port.ranges ?? []) {
    for (const value of values) {
      if (value >= min && value <= max) continue;
      throw new TexelError("input", `${message}: the input ${show(port.name)} holds ${value}`);
    }
  }
}

/** A feed's values as the GPU stores them, in 32 bits. @param {Port} port @param {Api.TensorData} data */
function narrow(port, data) {
  const subject = `the input ${show(port.name)}`;
  const array = ARRAYS[port.type].name;
  const found = Object.prototype.toString.call(data).slice(8, -1).replace("Clamped", ""); // holds across frames
  if (found !== array) throw new TexelError("input", `${subject} takes ${array} data (${port.type}), not ${found}`);
  if (data.length !== sizeOf(port.dims)) {
    throw new TexelError("input", `${subject} has ${data.length} values, not the ${sizeOf(port.dims)} of its dims`);
  }
  checkRanges(port, data);
  if (port.type === "float32") return /** @type {Float32Array} */ (data);
  const numbers = /** @type {ArrayLike<number>} */ (data);
  if (isFloat(port)) return new Float32Array(numbers);
  return port.type.endsWith("64") ? Int32Array.from(numbers, Number) : new Int32Array(numbers);
}

/** An output in its own type. @param {Port} port @param {ArrayBuffer} texels @returns {Api.TensorData} */
function widen(port, texels) {
  const Stored = isFloat(port) ? Float32Array : port.type.startsWith("uint") ? Uint32Array : Int32Array;
  const values = new Stored(texels.slice(0, 4 * sizeOf(port.dims))); // so that `data.buffer` has no padding
  const Wanted = /** @type {any} */ (ARRAYS[port.type]);
  if (Wanted === Stored) return values;
  return port.type.endsWith("int64") ? Wanted.from(values, BigInt) : new Wanted(values);
}

// ---- Pictures

/** @typedef {{channels: number, height: number, width: number, strides: number[]}} PictureLayout */

/** @param {any} value */
function isPicture(value) {
  return isTexture(value) || /Image|Canvas|Video/.test(Object.prototype.toString.call(value));
}

/** Undefined for a texture, whose size only a shader can ask for. @param {any} image @returns {Size} */
function pictureSize(image) {
  return [
    image.videoWidth ?? image.naturalWidth ?? image.displayWidth ?? image.width,
    image.videoHeight ?? image.naturalHeight ?? image.displayHeight ?? image.height,
  ];
}

/** How a tensor holds one picture, if it does. @param {readonly number[]} dims @returns {PictureLayout | undefined} */
function pictureLayout(dims) {
  if (dims.length !== 3 && (dims.length !== 4 || dims[0] !== 1)) return undefined;
  const [a, b, c] = dims.slice(-3);
  if ([1, 3, 4].includes(a)) return { channels: a, height: b, width: c, strides: [b * c, c, 1] };
  if ([1, 3, 4].includes(c)) return { channels: c, height: a, width: b, strides: [1, b * c, c] };
  return undefined;
}

/** Any other tensor is shown as grey rows of its last axis. @param {readonly number[]} dims @returns {PictureLayout} */
function outputLayout(dims) {
  const width = dims.at(-1) ?? 1;
  return pictureLayout(dims) ?? { channels: 1, height: sizeOf(dims.slice(0, -1)), width, strides: [0, width, 1] };
}

const whiteOf = (/** @type {Port} */ port, /** @type {Api.PictureOptions} */ options) =>
  options.scale ?? (isFloat(port) || port.type === "bool" ? 1 : 255);
const floatBits = (/** @type {number[]} */ values) => [...new Int32Array(new Float32Array(values).buffer)];

/** The bits of each channel's gain, then of its bias. @param {Port} port @param {Api.PictureOptions} options */
function normalisation(port, options) {
  const channels = pictureLayout(port.dims)?.channels;
  const [mean, std] = [options.mean ?? [0], options.std ?? [1]].map((given) => {
    if (given.length === 1 || given.length === channels) return [0, 1, 2, 3].map((at) => given[at % given.length]);
    throw new TexelError("input", `mean and std must be lists of 1 or ${channels} numbers for ${show(port.name)}`);
  });
  const gain = std.map((each) => whiteOf(port, options) / each);
  const bias = std.map((each, at) => -mean[at] / each);
  const extremes = [...bias, ...gain.map((each, at) => each + bias[at])];
  if (!extremes.every(Number.isFinite)) {
    throw new TexelError("input", "mean, std and scale must be finite, and std must not be 0");
  }
  checkRanges(port, extremes.map(Math.round));
  return floatBits([...gain, ...bias]);
}

const COVER = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0); }`;

const HEADER = `#version 300 es
precision highp float; precision highp int; precision highp sampler2D; precision highp isampler2D;`;

/**
 * Fills a piece of an input from a picture. Resizing uses a triangle filter that widens as the picture shrinks.
 * @param {Port} port @param {PictureLayout} layout @param {Api.PictureFeed} options
 */
function pictureToTensor(port, { channels, height, width, strides }, { bgr, crop, flipY, background }) {
  const behind = `vec3(${background === "white" ? 1 : 0})`;
  return `${HEADER}
uniform sampler2D texture0_;
uniform ivec4 numbers[3]; // gain; bias; the piece's first texel and width
out ${isFloat(port) ? "vec4" : "ivec4"} result;
vec4 colourAt(ivec2 pixel) {
  vec4 colour = texelFetch(texture0_, pixel, 0);
  if (${channels < 4 && Boolean(background)}) colour.rgb = mix(${behind}, colour.rgb, colour.a);
  return colour;
}
vec4 resized(vec2 pixel) {
  vec2 size = vec2(textureSize(texture0_, 0)), wanted = vec2(${width}, ${height}), ratio = size / wanted;
  if (${Boolean(flipY)}) pixel.y = wanted.y - 1.0 - pixel.y;
  if (size == wanted) return colourAt(ivec2(pixel));
  if (${Boolean(crop)}) ratio = vec2(min(ratio.x, ratio.y));
  vec2 centre = (pixel + 0.5 - wanted / 2.0) * ratio + size / 2.0, radius = max(ratio, 1.0);
  ivec2 first = ivec2(max(centre - radius + 0.5, 0.0)), end = ivec2(min(centre + radius + 0.5, size));
  ivec2 skip = ivec2(ceil(radius / 8.0)); // at most 17 x 17 fetches
  vec4 sum = vec4(0);
  float total = 0.0;
  for (int y = first.y; y < end.y; y += skip.y) for (int x = first.x; x < end.x; x += skip.x) {
    vec2 weight = max(1.0 - abs(vec2(x, y) + 0.5 - centre) / radius, 0.0);
    sum += weight.x * weight.y * colourAt(ivec2(x, y));
    total += weight.x * weight.y;
  }
  return sum / total;
}
float element(int offset) {
  ivec3 at = offset / ivec3(${strides}) % ivec3(${channels}, ${height}, ${width});
  vec4 colour = resized(vec2(at.zy));
  if (${channels === 1}) colour.r += 0.587 * (colour.g - colour.r) + 0.114 * (colour.b - colour.r);
  else if (${Boolean(bgr)}) colour = colour.bgra;
  return (colour * intBitsToFloat(numbers[0]) + intBitsToFloat(numbers[1]))[at.x];
}
void main() {
  int first = 4 * (numbers[2].x + int(gl_FragCoord.y) * numbers[2].y + int(gl_FragCoord.x));
  vec4 values = vec4(element(first), element(first + 1), element(first + 2), element(first + 3));
  result = ${isFloat(port) ? "values" : "ivec4(roundEven(values))"};
}`;
}

/**
 * Draws an output over the viewport.
 * @param {Port} port @param {PictureLayout} layout @param {{bgr?: boolean, flipY?: boolean}} options
 */
function tensorToPicture(port, { channels, height, width, strides }, { bgr, flipY }) {
  const sampler = isFloat(port) ? "sampler2D" : "isampler2D";
  const convert = port.type.startsWith("uint") ? "uint" : "float";
  const fetches = port.pieces.map(({ texels, size: [row] }, unit) => `
  if (texel < ${texels}) {
    return float(${convert}(texelFetch(texture${unit}_, ivec2(texel % ${row}, texel / ${row}), 0)[offset % 4]));
  }
  texel -= ${texels};`);
  const lanes = (channels === 1 ? [0, 0, 0] : bgr ? [2, 1, 0, 3] : [0, 1, 2, 3]).slice(0, Math.max(channels, 3));
  const colour = lanes.map((channel) => `element(first + ${channel * strides[0]}) / white`);
  return `${HEADER}
uniform ${sampler} ${port.pieces.map((_, unit) => `texture${unit}_`)};
uniform ivec4 numbers[1]; // the viewport's size; white
out vec4 result;
float element(int offset) {
  int texel = offset / 4;${fetches.join("")}
  return 0.0;
}
void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy) * ivec2(${width}, ${height}) / numbers[0].xy;
  if (${Boolean(flipY)}) pixel.y = ${height - 1} - pixel.y;
  int first = pixel.y * ${strides[1]} + pixel.x * ${strides[2]};
  float white = intBitsToFloat(numbers[0].z);
  result = vec4(${colour}${channels < 4 ? ", 1" : ""});
}`;
}

// ---- The device

const SWITCHED_OFF = /** @type {const} */ ([
  "BLEND", "CULL_FACE", "DEPTH_TEST", "DITHER", "RASTERIZER_DISCARD", "SAMPLE_ALPHA_TO_COVERAGE", "SAMPLE_COVERAGE",
  "SCISSOR_TEST", "STENCIL_TEST",
]);

const PIXEL_STORE = /** @type {const} */ ([
  ["PACK_ALIGNMENT", 4], ["PACK_ROW_LENGTH", 0], ["PACK_SKIP_PIXELS", 0], ["PACK_SKIP_ROWS", 0],
  ["UNPACK_ALIGNMENT", 4], ["UNPACK_ROW_LENGTH", 0], ["UNPACK_SKIP_PIXELS", 0], ["UNPACK_SKIP_ROWS", 0],
  ["UNPACK_FLIP_Y_WEBGL", 0], ["UNPACK_PREMULTIPLY_ALPHA_WEBGL", 0], ["UNPACK_COLORSPACE_CONVERSION_WEBGL", 0],
]);

/** Notes all the state that the player touches, and returns what puts it back. @param {GL} gl @param {number} units */
function saveState(gl, units) {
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

function createContext() {
  const options = { antialias: false, depth: false, powerPreference: /** @type {const} */ ("high-performance") };
  const gl = globalThis.document
    ? document.createElement("canvas").getContext("webgl2", options)
    : globalThis.OffscreenCanvas && new OffscreenCanvas(1, 1).getContext("webgl2", options);
  if (!gl) throw new TexelError("device", "this browser has no WebGL2, or has it switched off");
  return /** @type {GL} */ (gl);
}

/** @param {GL} gl @param {Bundle["needs"]} needs */
function checkDevice(gl, needs) {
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

/** A bundle's objects in one context, until that is lost. Methods that bind anything run within `entered`. */
class Device {
  /** @param {GL} gl @param {Bundle} bundle @param {boolean} shared */
  constructor(gl, bundle, shared) {
    this.gl = gl;
    this.bundle = bundle;
    this.shared = shared;
    this.lost = false;
    this.released = false;
    this.onLost = (/** @type {Event} */ event) => {
      this.lost = true;
      if (shared) event.preventDefault(); // or the browser never restores it
    };
    gl.canvas.addEventListener("webglcontextlost", this.onLost);
    /** @type {Map<string, WebGLProgram>} by source */
    this.programs = new Map();
    /** @type {Map<WebGLProgram, WebGLUniformLocation | null>} the location of `numbers` in each checked program */
    this.linked = new Map();
    /** @type {WebGLTexture[]} */
    this.textures = [];
    /** @type {Map<string, WebGLFramebuffer>} by the textures attached */
    this.framebuffers = new Map();
    this.vertexArray = gl.createVertexArray();
    this.sampler = gl.createSampler();
    this.cover = gl.createShader(gl.VERTEX_SHADER);
  }

  get usable() {
    return !this.lost && !this.released && !this.gl.isContextLost();
  }

  requireUsable() {
    if (!this.usable) throw new TexelError("device", "the WebGL context was lost");
  }

  /**
   * Shaders compile while the weights arrive.
   * @param {Promise<ArrayBuffer>} download @param {Api.LoadOptions} options
   */
  async prepare(download, { signal, onProgress }) {
    const { gl, bundle, sampler, cover } = this;
    this.requireUsable();
    checkDevice(gl, bundle.needs);
    const parallel = gl.getExtension("KHR_parallel_shader_compile");
    gl.samplerParameteri(sampler, gl.TEXTURE_MIN_FILTER, gl.NEAREST); // any other leaves float textures incomplete
    gl.samplerParameteri(sampler, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    gl.shaderSource(/** @type {WebGLShader} */ (cover), COVER);
    gl.compileShader(/** @type {WebGLShader} */ (cover));
    const programs = bundle.shaders.map((source) => this.compile(source));
    gl.flush();
    const weights = await download;
    let yielded = -Infinity;
    for (const [done, program] of programs.entries()) {
      const busy = () => parallel && gl.getProgramParameter(program, parallel.COMPLETION_STATUS_KHR) === false;
      while (busy() || performance.now() - yielded > 30) {
        onProgress?.({ stage: "shaders", loaded: done, total: programs.length });
        await pause();
        signal?.throwIfAborted();
        yielded = performance.now();
      }
      this.entered(() => this.use(program));
    }
    onProgress?.({ stage: "shaders", loaded: programs.length, total: programs.length });
    this.entered(() => this.checked("device", "the model's textures do not fit on this device", () => {
      for (const { format, size, offset } of bundle.textures) {
        const { storage, channels, type, array } = TEXELS[format];
        this.textures.push(this.createTexture(gl[storage], size));
        if (offset === undefined) continue;
        const texels = new array(weights, offset, 4 * sizeOf(size));
        gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, ...size, gl[channels], gl[type], texels);
      }
      for (const step of bundle.plans.flatMap((plan) => plan.steps)) this.framebuffer(step.writes);
    }));
  }

  /** Runs `work` in the state that the passes need. @template T @param {() => T} work */
  entered(work) {
    const { gl } = this;
    this.requireUsable();
    const units = this.bundle.needs.samplers;
    const restore = this.shared ? saveState(gl, units) : undefined;
    try {
      for (const name of SWITCHED_OFF) gl.disable(gl[name]);
      for (const [name, value] of PIXEL_STORE) gl.pixelStorei(gl[name], value);
      for (let unit = 0; unit < units; unit++) gl.bindSampler(unit, this.sampler);
      gl.colorMask(true, true, true, true);
      gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, null);
      gl.bindVertexArray(this.vertexArray);
      gl.activeTexture(gl.TEXTURE0);
      return work();
    } finally {
      restore?.();
    }
  }

  /** WebGL does not throw. @param {Api.TexelError["kind"]} kind @param {string} message @param {() => void} work */
  checked(kind, message, work) {
    while (this.gl.getError()); // not ours
    work();
    const error = this.gl.getError();
    if (error) throw new TexelError(kind, `${message} (WebGL error 0x${error.toString(16)})`);
  }

  /** Starts compiling, and does not wait. @param {string} source */
  compile(source) {
    const { gl } = this;
    let program = this.programs.get(source);
    if (!program) {
      const shader = /** @type {WebGLShader} */ (gl.createShader(gl.FRAGMENT_SHADER));
      this.programs.set(source, (program = gl.createProgram()));
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, /** @type {WebGLShader} */ (this.cover));
      gl.attachShader(program, shader);
      gl.linkProgram(program);
      gl.deleteShader(shader); // it goes with the program
    }
    return program;
  }

  /** @param {WebGLProgram} program */
  use(program) {
    const { gl } = this;
    if (this.linked.has(program)) return gl.useProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = (gl.getAttachedShaders(program) ?? []).map((shader) => gl.getShaderInfoLog(shader));
      throw new TexelError("device", `a shader did not compile: ${logs.join("")}${gl.getProgramInfoLog(program)}`);
    }
    gl.useProgram(program);
    for (let unit = 1; unit < this.bundle.needs.samplers; unit++) {
      gl.uniform1i(gl.getUniformLocation(program, `texture${unit}_`), unit);
    }
    this.linked.set(program, gl.getUniformLocation(program, "numbers"));
  }

  /** It is left bound. @param {number} storage @param {Size} size */
  createTexture(storage, size) {
    const { gl } = this;
    const texture = gl.createTexture();
    gl.bindTexture(gl.TEXTURE_2D, texture);
    gl.texStorage2D(gl.TEXTURE_2D, 1, storage, ...size);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    return texture;
  }

  /** A new framebuffer, left bound. @param {WebGLTexture[]} textures */
  attach(textures) {
    const { gl } = this;
    const framebuffer = gl.createFramebuffer();
    gl.bindFramebuffer(gl.FRAMEBUFFER, framebuffer);
    textures.forEach((texture, at) => {
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0 + at, gl.TEXTURE_2D, texture, 0);
    });
    gl.drawBuffers(textures.map((_, at) => gl.COLOR_ATTACHMENT0 + at));
    return framebuffer;
  }

  /** Binds the framebuffer of some of the bundle's textures. @param {number[]} indices */
  framebuffer(indices) {
    const { gl } = this;
    const known = this.framebuffers.get(`${indices}`);
    if (known) return gl.bindFramebuffer(gl.FRAMEBUFFER, known);
    this.framebuffers.set(`${indices}`, this.attach(indices.map((index) => this.textures[index])));
    if (gl.checkFramebufferStatus(gl.FRAMEBUFFER) !== gl.FRAMEBUFFER_COMPLETE) {
      const advice = indices.length > 1 ? "; export the model with fewer --draw-buffers" : "";
      throw new TexelError("device", `this device cannot render to ${indices.length} of the model's textures${advice}`);
    }
  }

  /**
   * One pass into the bound framebuffer. A long one is submitted in `parts`, so that the GPU is not reset.
   * @param {string} source @param {WebGLTexture[]} reads @param {Size} size @param {number[]} [numbers]
   */
  draw(source, reads, size, numbers, parts = 1) {
    const { gl } = this;
    const program = this.compile(source);
    this.use(program);
    if (numbers) gl.uniform4iv(this.linked.get(program) ?? null, numbers);
    reads.forEach((texture, unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, texture);
    });
    const [width, height] = size;
    const rows = Math.ceil(height / Math.max(1, parts));
    for (let first = 0; first < height; first += rows) {
      gl.viewport(0, first, width, Math.min(rows, height - first));
      gl.drawArrays(gl.TRIANGLES, 0, 3);
      if (parts > 1) gl.flush();
    }
  }

  /** @param {Step[]} steps */
  replay(steps) {
    for (const { shader, reads, writes, size, numbers, parts } of steps) {
      this.framebuffer(writes);
      this.draw(this.bundle.shaders[shader], reads.map((index) => this.textures[index]), size, numbers, parts);
    }
  }

  /** @param {Piece[]} pieces @param {Float32Array | Int32Array} values */
  write(pieces, values) {
    const { gl } = this;
    const { channels, type, array } = TEXELS[values instanceof Int32Array ? "i32" : "f32"];
    for (const { texture, size, texels } of pieces) {
      let rows = values.subarray(0, 4 * texels);
      if (rows.length < 4 * sizeOf(size)) {
        rows = new array(4 * sizeOf(size));
        rows.set(values.subarray(0, 4 * texels));
      }
      gl.bindTexture(gl.TEXTURE_2D, this.textures[texture]);
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, ...size, gl[channels], gl[type], rows);
      values = values.subarray(4 * texels);
    }
  }

  /** @param {Port} port @param {Api.PictureFeed} feed */
  writePicture(port, feed) {
    const { gl } = this;
    const { image } = feed;
    const subject = `the input ${show(port.name)}`;
    const layout = pictureLayout(port.dims);
    if (!layout) throw new TexelError("input", `${subject} is ${show(port.dims)}, not a picture of 1, 3 or 4 channels`);
    if (pictureSize(image).includes(0)) throw new TexelError("input", `the picture for ${subject} has not loaded`);
    const options = { ...this.bundle.picture, ...feed };
    options.background = isTexture(image) ? feed.background : options.background ?? "white";
    const numbers = normalisation(port, options);
    const texture = isTexture(image) ? image : gl.createTexture();
    const causes = isTexture(image) ? "is deleted, holds integers or is of another context" : "is closed or too large";
    try {
      this.checked("input", `the picture for ${subject} ${causes}`, () => {
        gl.bindTexture(gl.TEXTURE_2D, texture);
        if (texture !== image) {
          gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, /** @type {TexImageSource} */ (image));
        }
        let first = 0;
        for (const { texture: index, size, texels } of port.pieces) {
          this.framebuffer([index]);
          this.draw(pictureToTensor(port, layout, options), [texture], size, [...numbers, first, size[0], 0, 0]);
          first += texels;
        }
      });
    } finally {
      if (texture !== image) gl.deleteTexture(texture);
    }
  }

  /**
   * Starts copying the bound framebuffer to a buffer. The result fetches it, once `finished`.
   * @param {Size} size @param {number} channels @param {number} type @param {(() => void)[]} cleanup
   */
  startRead(size, channels, type, cleanup) {
    const { gl } = this;
    const buffer = gl.createBuffer();
    cleanup.push(() => gl.deleteBuffer(buffer));
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
    gl.bufferData(gl.PIXEL_PACK_BUFFER, sizeOf(size) * (type === gl.UNSIGNED_BYTE ? 4 : 16), gl.STREAM_READ);
    gl.readPixels(0, 0, ...size, channels, type, 0);
    return (/** @type {ArrayBufferView} */ destination) => {
      gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
      gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, 0, destination);
    };
  }

  /** @param {Piece[]} pieces @param {(() => void)[]} cleanup */
  read(pieces, cleanup) {
    const parts = pieces.map(({ texture, size }) => {
      const { channels, type } = TEXELS[this.bundle.textures[texture].format === "i32" ? "i32" : "f32"];
      this.framebuffer([texture]);
      return this.startRead(size, this.gl[channels], this.gl[type], cleanup);
    });
    return () => {
      const bytes = new ArrayBuffer(pieces.reduce((sum, { texels }) => sum + 16 * texels, 0));
      let offset = 0;
      pieces.forEach(({ texels }, at) => {
        parts[at](new Uint8Array(bytes, offset, 16 * texels));
        offset += 16 * texels;
      });
      return bytes;
    };
  }

  /**
   * Checks a destination before the passes are queued, when asking does not wait for them. The result draws there.
   * @param {Port} port @param {Api.Destination} destination @param {boolean} flipY @param {(() => void)[]} cleanup
   * @returns {() => {texture?: WebGLTexture, paint?: () => void}}
   */
  aim(port, destination, flipY, cleanup) {
    const { gl } = this;
    const subject = `the output ${show(port.name)}`;
    const layout = outputLayout(port.dims);
    const size = /** @type {Size} */ ([layout.width, layout.height]);
    const canvas = /** @type {HTMLCanvasElement} */ (destination);
    const isCanvas = typeof canvas?.getContext === "function";
    const picture = isCanvas ? this.bundle.picture ?? {} : { scale: 1 }; // a texture gets the values as they are
    const draw = (/** @type {WebGLFramebuffer | null} */ target, /** @type {Size} */ viewport, flip = false) => {
      const reads = port.pieces.map((piece) => this.textures[piece.texture]);
      const numbers = [...viewport, ...floatBits([whiteOf(port, picture), 0])];
      gl.bindFramebuffer(gl.FRAMEBUFFER, target);
      this.draw(tensorToPicture(port, layout, { ...picture, flipY: flip }), reads, viewport, numbers);
    };
    if (!port.pieces.length || port.pieces.length > this.bundle.needs.samplers) {
      throw new TexelError("input", `${subject} is ${show(port.dims)}, which cannot be drawn`);
    }
    if (destination === gl.canvas) {
      return () => (draw(null, [gl.drawingBufferWidth, gl.drawingBufferHeight], true), {});
    }
    const context = isCanvas ? canvas.getContext("2d") : null;
    if (!context && destination !== "texture" && !isTexture(destination)) {
      throw new TexelError("input", `${subject} can go into "texture", a texture, a 2D canvas or the model's canvas`);
    }
    const texture = isTexture(destination) ? destination : this.createTexture(context ? gl.RGBA8 : gl.RGBA32F, size);
    if (context) cleanup.push(() => gl.deleteTexture(texture));
    const target = this.attach([texture]);
    cleanup.push(() => gl.deleteFramebuffer(target));
    const complete = gl.checkFramebufferStatus(gl.FRAMEBUFFER) === gl.FRAMEBUFFER_COMPLETE;
    const question = gl.FRAMEBUFFER_ATTACHMENT_COMPONENT_TYPE;
    const holds = complete && gl.getFramebufferAttachmentParameter(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, question);
    if (holds !== gl.FLOAT && holds !== gl.UNSIGNED_NORMALIZED) {
      throw new TexelError("input", `${subject} needs a renderable, non-integer texture of ${size.join(" x ")} texels`);
    }
    if (!context) return () => (draw(target, size, flipY), { texture });
    return () => {
      draw(target, size);
      const fetchPixels = this.startRead(size, gl.RGBA, gl.UNSIGNED_BYTE, cleanup);
      const paint = () => {
        const pixels = new ImageData(...size);
        fetchPixels(pixels.data);
        [canvas.width, canvas.height] = size;
        context.putImageData(pixels, 0, 0);
      };
      return { paint };
    };
  }

  /** Waits for the GPU without blocking the page. */
  async finished() {
    const { gl } = this;
    const fence = /** @type {WebGLSync} */ (gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0));
    gl.flush();
    while (this.usable && gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED) await pause();
    if (!this.lost) gl.deleteSync(fence);
    this.requireUsable();
  }

  release() {
    const { gl } = this;
    gl.canvas.removeEventListener("webglcontextlost", this.onLost);
    if (this.usable) {
      this.programs.forEach((program) => gl.deleteProgram(program));
      this.framebuffers.forEach((framebuffer) => gl.deleteFramebuffer(framebuffer));
      this.textures.forEach((texture) => gl.deleteTexture(texture));
      gl.deleteVertexArray(this.vertexArray);
      gl.deleteSampler(this.sampler);
      gl.deleteShader(this.cover);
      if (!this.shared) gl.getExtension("WEBGL_lose_context")?.loseContext(); // a page may have only a few contexts
    }
    this.released = true;
  }
}

// ---- The model

const RESTORE_WAIT_MS = 5000;
const ATTEMPTS = 2; // a model that itself brings the GPU down must not do so for ever

/** @implements {Api.Model} */
class Model {
  #bundle;
  #device;
  /** @type {Promise<ArrayBuffer> | undefined} kept for a lost context, until the model is disposed of */
  #weights;
  /** @type {Promise<void> | undefined} */
  #recovery;
  #randomKey = Int32Array.of(Math.random() * 2 ** 32, 0);

  /** @param {Bundle} bundle @param {Promise<ArrayBuffer>} weights @param {Device} device */
  constructor(bundle, weights, device) {
    const describe = (/** @type {Port[]} */ ports) =>
      ports.map(({ name, type, dims }) => ({ name, type, dims: [...dims] }));
    this.#bundle = bundle;
    this.#weights = weights;
    this.#device = device;
    this.name = bundle.name;
    this.labels = bundle.labels;
    this.picture = { ...bundle.picture };
    this.signatures = bundle.plans.map((plan) => ({ inputs: describe(plan.inputs), outputs: describe(plan.outputs) }));
  }

  get gl() {
    return this.#device.gl;
  }

  /** @param {Record<string, Api.Feed>} given @param {Api.RunOptions} options @returns {Promise<any>} */
  async run(given, options = {}) {
    const feeds = orderFeeds(this.#bundle.plans[0].inputs, given);
    const plan = choosePlan(this.#bundle.plans, feeds);
    const unknown = Object.keys(options.into ?? {}).find((name) => !plan.outputs.some((port) => port.name === name));
    if (unknown !== undefined) throw new TexelError("input", `the model has no output ${show(unknown)}`);
    for (let attempt = 1; ; attempt++) {
      if (this.#recovery || !this.#device.usable) {
        await (this.#recovery ??= this.#recover().finally(() => (this.#recovery = undefined)));
      }
      const device = this.#device;
      try {
        return await this.#execute(device, plan, feeds, options);
      } catch (error) {
        this.#requireWeights();
        if (device.usable) throw error;
        if (attempt === ATTEMPTS) device.requireUsable();
      }
    }
  }

  dispose() {
    this.#weights = undefined;
    this.#device.release();
  }

  /**
   * All is queued before the first await, reads included, so a later run cannot overwrite this one's results.
   * @param {Device} device @param {Plan} plan @param {Feed[]} feeds @param {Api.RunOptions} options
   */
  async #execute(device, plan, feeds, { into = {}, flipY = false }) {
    /** @type {(() => void)[]} */
    const cleanup = [];
    const placed = plan.outputs.filter((port) => Object.hasOwn(into, port.name));
    const fetched = plan.outputs.filter((port) => !placed.includes(port));
    try {
      const { drawn, reads, flags } = device.entered(() => {
        plan.inputs.forEach((port, at) => {
          const feed = feeds[at];
          if ("image" in feed) device.writePicture(port, feed);
          else device.write(port.pieces, narrow(port, feed.data));
        });
        device.write(plan.random ?? [], this.#randomKey);
        this.#randomKey[1]++;
        const aimed = placed.map((port) => device.aim(port, into[port.name], flipY, cleanup));
        device.replay(plan.steps);
        return {
          drawn: aimed.map((draw) => draw()),
          reads: fetched.map((port) => device.read(port.pieces, cleanup)),
          flags: device.read(plan.faults?.pieces ?? [], cleanup),
        };
      });
      if (reads.length || plan.faults || drawn.some(({ paint }) => paint)) await device.finished();
      const results = device.entered(() => {
        const raised = new Int32Array(flags());
        const fault = plan.faults?.messages.find((_, at) => raised[at]);
        if (fault !== undefined) throw new TexelError("input", fault);
        return plan.outputs.map((port) => {
          const described = { type: port.type, dims: [...port.dims] };
          if (fetched.includes(port)) return { ...described, data: widen(port, reads[fetched.indexOf(port)]()) };
          const { texture, paint } = drawn[placed.indexOf(port)];
          const { width, height } = outputLayout(port.dims);
          paint?.();
          return { ...described, width, height, texture };
        });
      });
      device.requireUsable(); // a context lost while reading gives zeros
      return Object.fromEntries(results.map((result, at) => [plan.outputs[at].name, result]));
    } finally {
      if (!device.lost) cleanup.forEach((release) => release());
    }
  }

  /** A context of our own is replaced. The caller's is waited for. */
  async #recover() {
    const { gl, shared } = this.#device;
    const deadline = performance.now() + RESTORE_WAIT_MS;
    while (shared && this.#weights && gl.isContextLost()) {
      if (performance.now() > deadline) throw new TexelError("device", "the WebGL context is lost, and not restored");
      await pause();
    }
    const weights = this.#requireWeights();
    this.#device.release();
    const device = (this.#device = new Device(shared ? gl : createContext(), this.#bundle, shared));
    await device.prepare(weights, {}).catch((error) => {
      if (device.usable) device.release();
      this.#requireWeights();
      throw error;
    });
  }

  #requireWeights() {
    if (!this.#weights) throw new TexelError("input", "the model has been disposed of");
    return this.#weights;
  }
}

/** @type {typeof Api.load} */
export async function load(url, { gl, onProgress, signal } = {}) {
  if (gl !== undefined && !gl?.texStorage2D) throw new TexelError("input", "gl must be a WebGL2 context");
  signal?.throwIfAborted();
  const downloads = new AbortController();
  const abort = () => downloads.abort(signal?.reason);
  signal?.addEventListener("abort", abort);
  /** @type {Device | undefined} */
  let device;
  try {
    const address = new URL(url, globalThis.document?.baseURI ?? globalThis.location.href);
    const response = await request(address, downloads.signal);
    const bundle = await parseBundle(response);
    const weightsUrl = new URL(bundle.weights.url, response.url || address);
    const weights = fetchWeights(weightsUrl, bundle.weights.bytes, downloads.signal, onProgress);
    weights.catch(() => {}); // `prepare` reports it, unless that has failed first
    device = new Device(gl ?? createContext(), bundle, Boolean(gl));
    await device.prepare(weights, { onProgress, signal });
    signal?.throwIfAborted();
    return new Model(bundle, weights, device);
  } catch (error) {
    const lost = device && !device.usable;
    device?.release();
    downloads.abort();
    signal?.throwIfAborted();
    throw lost ? new TexelError("device", "the WebGL context was lost while the model loaded") : error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
