// The caller's pictures, buffers, textures and canvases, into tensors and out of them, on WebGPU.
import { TexelError } from "./errors.js";
import { isFloat, sizeOf } from "./format.js";
import { isCanvas, isTexture, pictureSize } from "./pictures.js";
import FROM_PICTURE from "./webgpu-from-picture.wgsl";
import TO_PICTURE from "./webgpu-to-picture.wgsl";

/** @import { Aimed, Draw, Job, Piece } from "./backend.js" */
/** @import { Look, Picture, PictureLayout } from "./pictures.js" */
/** @import { WebGpuDevice } from "./webgpu.js" */

const FOREIGN = "destroyed, mapped or of another device";
const GROUP = 256; // as in webgpu-from-picture.wgsl
const DRAWN_PIECES = 4; // as in webgpu-to-picture.wgsl

/** @type {WeakSet<GPUCanvasContext>} those that the player has configured, and so may resize or take over */
const OWN_CONTEXTS = new WeakSet();
/** @type {OffscreenCanvas | undefined} where pictures for 2D canvases are drawn */
let backstage;

/**
 * Binds a shader's `Settings`, of which `more` follow the shape, and then its `resources`.
 * @param {WebGpuDevice} gpu @param {GPUComputePipeline | GPURenderPipeline} pipeline @param {Look} look
 * @param {PictureLayout} layout @param {unknown[]} more @param {GPUBindingResource[]} resources @param {Job} job
 */
function bindGroupFor(gpu, pipeline, { gain, bias, bgr }, { channels, height, width, strides }, more, resources, job) {
  const floats = new Int32Array(Float32Array.of(...gain, ...bias).buffer);
  const words = Int32Array.from([...floats, ...strides, bgr, channels, height, width, ...more], (x) => Number(x ?? 0));
  const buffer = gpu.temporary(job, words.byteLength, GPUBufferUsage.UNIFORM);
  gpu.upload(buffer, words);
  const entries = [{ buffer }, ...resources].map((resource, binding) => ({ binding, resource }));
  return gpu.device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
}

/** @param {GPUDevice} device @param {number[]} size @param {GPUTextureFormat} format */
function newTexture(device, size, format) {
  const { TEXTURE_BINDING, RENDER_ATTACHMENT, COPY_SRC, COPY_DST } = GPUTextureUsage;
  return device.createTexture({ size, format, usage: TEXTURE_BINDING | RENDER_ATTACHMENT | COPY_SRC | COPY_DST });
}

const firstLevel = (/** @type {GPUTexture} */ texture) => texture.createView({ mipLevelCount: 1 });

/** @param {WebGpuDevice} gpu @param {Piece[]} pieces @param {Picture} picture @param {Job} job */
export function writePicture(gpu, pieces, picture, job) {
  const { device, helpers } = gpu;
  const { image, subject, layout, integers, background, crop, flipY } = picture;
  if (isTexture(image) && !(image instanceof GPUTexture)) {
    throw new TexelError("input", `${subject} is a WebGLTexture, which only the backend "webgl2" takes`);
  }
  const causes = isTexture(image) ? "is destroyed, holds integers or is of another device" : "is closed or too large";
  const message = `the picture for ${subject} ${causes}`;
  if (!helpers.has("input")) {
    const module = device.createShaderModule({ code: FROM_PICTURE });
    helpers.set("input", device.createComputePipeline({ layout: "auto", compute: { module } }));
  }
  const pipeline = helpers.get("input");
  gpu.checked(job, message, () => {
    const size = pictureSize(image);
    const texture = isTexture(image) ? image : newTexture(device, size, "rgba8unorm");
    if (texture !== image) {
      job.cleanup.push(() => texture.destroy());
      try {
        device.queue.copyExternalImageToTexture({ source: image }, { texture }, size);
      } catch (error) {
        throw new TexelError("input", `${message} (${/** @type {Error} */ (error).message})`);
      }
    }
    const blends = layout.channels < 4 && Boolean(background);
    let first = 0;
    for (const { block, texels } of pieces) {
      const more = [flipY, first, texels, integers, crop, blends, background === "white"];
      const resources = [firstLevel(texture), { buffer: block }];
      const bindGroup = bindGroupFor(gpu, pipeline, picture, layout, more, resources, job);
      const pass = gpu.encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, bindGroup);
      pass.dispatchWorkgroups(Math.ceil(texels / GROUP));
      pass.end();
      first += texels;
    }
  });
}

/** @param {any} buffer @param {"COPY_SRC" | "COPY_DST"} usage @param {number} bytes @param {string} subject */
function requireBuffer(buffer, usage, bytes, subject) {
  if (buffer instanceof GPUBuffer && buffer.usage & GPUBufferUsage[usage] && buffer.size >= bytes) return;
  throw new TexelError("input", `${subject} needs a GPUBuffer of at least ${bytes} bytes with the usage ${usage}`);
}

/**
 * A copy, so that a fault of the caller's buffer spoils no other command.
 * @param {WebGpuDevice} gpu @param {any} buffer @param {number} texels @param {string} subject @param {Job} job
 */
export function borrow(gpu, buffer, texels, subject, job) {
  const bytes = 16 * texels;
  requireBuffer(buffer, "COPY_SRC", bytes, subject);
  const block = gpu.temporary(job, bytes, GPUBufferUsage.COPY_SRC);
  const message = `the buffer for ${subject} is ${FOREIGN}`;
  gpu.checked(job, message, () => gpu.encoder.copyBufferToBuffer(buffer, 0, block, 0, bytes));
  return [{ block, width: 0, texels: Math.ceil(texels) }];
}

/**
 * A new object is the caller's only if the run succeeds.
 * @param {{destroy(): void} | false} made @param {object} result @param {Job} job
 */
function handOver(made, result, job) {
  job.cleanup.push(() => made && made.destroy());
  return () => ((made = false), result);
}

/** @param {WebGpuDevice} gpu @param {Aimed} output @param {GPUBuffer | null} given @param {Job} job @returns {Draw} */
function aimAtBuffer(gpu, { subject, dims }, given, job) {
  const bytes = 4 * sizeOf(dims);
  if (given) requireBuffer(given, "COPY_DST", bytes, subject);
  return (pieces) => gpu.checked(job, `the buffer for ${subject} is too large, ${FOREIGN}`, () => {
    const { STORAGE, VERTEX, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const usage = STORAGE | VERTEX | COPY_SRC | COPY_DST;
    const buffer = given ?? gpu.device.createBuffer({ size: 16 * Math.ceil(bytes / 16), usage });
    let offset = 0;
    for (const { block, texels } of pieces) {
      gpu.encoder.copyBufferToBuffer(block, 0, buffer, offset, Math.min(16 * texels, bytes - offset));
      offset += 16 * texels;
    }
    return handOver(!given && buffer, { buffer }, job);
  });
}

/**
 * One triangle over all of a texture.
 * @param {WebGpuDevice} gpu @param {Aimed} output @param {Piece[]} pieces @param {Look} look @param {GPUTexture} target
 * @param {{flips?: boolean, premultiplies?: boolean}} options @param {Job} job
 */
function draw(gpu, { subject, type, dims, layout }, pieces, look, target, { flips, premultiplies }, job) {
  const { device, helpers } = gpu;
  const { format, width, height } = target;
  if (pieces.length > DRAWN_PIECES) throw new TexelError("input", `${subject} is [${dims}], which cannot be drawn`);
  if (!helpers.has(format)) {
    const module = device.createShaderModule({ code: TO_PICTURE });
    const fragment = { module, targets: [{ format }] };
    helpers.set(format, device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment }));
  }
  const pipeline = helpers.get(format);
  const more = [flips, width, height, pieces[0].texels, !isFloat(type), type.startsWith("uint"), premultiplies];
  const buffers = Array.from({ length: DRAWN_PIECES }, (_, at) => ({ buffer: (pieces[at] ?? pieces[0]).block }));
  const bindGroup = bindGroupFor(gpu, pipeline, look, layout, more, buffers, job);
  const pass = gpu.encoder.beginRenderPass({
    colorAttachments: [{ view: firstLevel(target), loadOp: "clear", storeOp: "store" }],
  });
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, bindGroup);
  pass.draw(3);
  pass.end();
}

/**
 * A canvas that the caller has configured for the device keeps its size and format. Any other takes the output's size.
 * @param {WebGpuDevice} gpu @param {Aimed} output @param {any} canvas @param {Job} job @returns {Draw | undefined}
 */
function aimAtCanvas(gpu, output, canvas, job) {
  const { subject, layout: { width, height } } = output;
  const { device } = gpu;
  /** @type {CanvasRenderingContext2D | null} */
  const flat = canvas.getContext("webgpu") ? null : canvas.getContext("2d");
  /** @type {GPUCanvasContext | null} */
  const context = (flat ? (backstage ??= new OffscreenCanvas(1, 1)) : canvas).getContext("webgpu");
  if (!context) return undefined;
  const theirs = OWN_CONTEXTS.has(context) ? null : context.getConfiguration();
  const resize = (/** @type {{width: number, height: number}} */ each) => Object.assign(each, { width, height });
  return (pieces, look) => {
    gpu.checked(job, `the canvas for ${subject} is too large, or is configured for another device`, () => {
      if (!theirs) {
        if (context.canvas.width !== width || context.canvas.height !== height) resize(context.canvas);
        context.configure({ device, format: navigator.gpu.getPreferredCanvasFormat(), alphaMode: "premultiplied" });
        OWN_CONTEXTS.add(context);
      }
      const premultiplies = theirs?.alphaMode !== "opaque";
      draw(gpu, output, pieces, look, context.getCurrentTexture(), { premultiplies }, job);
    });
    if (!flat) return () => {};
    const bitmap = /** @type {OffscreenCanvas} */ (backstage).transferToImageBitmap();
    job.cleanup.push(() => bitmap.close());
    return () => {
      resize(canvas);
      flat.drawImage(bitmap, 0, 0);
    };
  };
}

/** @param {WebGpuDevice} gpu @param {Aimed} output @param {GPUTexture | null} given @param {Job} job @returns {Draw} */
function aimAtTexture(gpu, output, given, job) {
  const { subject, layout: { width, height } } = output;
  const message = `${subject} needs a renderable, non-integer texture of ${width} x ${height} texels`;
  if (given && (given.width !== width || given.height !== height)) throw new TexelError("input", message);
  return (pieces, look) => gpu.checked(job, message, () => {
    const texture = given ?? newTexture(gpu.device, [width, height], "rgba32float");
    const finish = handOver(!given && texture, { texture }, job);
    draw(gpu, output, pieces, look, texture, { flips: job.options.flipY }, job);
    return finish;
  });
}

/** @param {WebGpuDevice} gpu @param {Aimed} output @param {any} destination @param {Job} job @returns {Draw} */
export function aim(gpu, output, destination, job) {
  const given = typeof destination === "string" ? null : destination;
  if (destination === "buffer" || given instanceof GPUBuffer) return aimAtBuffer(gpu, output, given, job);
  if (destination === "texture" || given instanceof GPUTexture) return aimAtTexture(gpu, output, given, job);
  const aimed = isCanvas(given) && aimAtCanvas(gpu, output, given, job);
  if (aimed) return aimed;
  const places = `"gpu", "buffer", "texture", a GPUBuffer, a GPUTexture, or a canvas that is not WebGL's`;
  throw new TexelError("input", `${output.subject} can go into ${places}`);
}
