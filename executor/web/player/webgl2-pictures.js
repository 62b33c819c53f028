// Pictures into tensors, and tensors into textures and canvases, on WebGL2.
import { TexelError } from "./errors.js";
import { isFloat } from "./format.js";
import { isCanvas, isTexture } from "./pictures.js";
import { checked, createFramebuffer, createTexture, startRead } from "./webgl2-context.js";
import FROM_PICTURE from "./webgl2-from-picture.glsl";
import { regionOf, withMacros } from "./webgl2-programs.js";
import TO_PICTURE from "./webgl2-to-picture.glsl";

/** @import { Aimed, Draw, Job, Piece } from "./backend.js" */
/** @import { Look, Picture, PictureLayout } from "./pictures.js" */
/** @import { WebGl2Device } from "./webgl2.js" */

/** What both shaders' numbers start with. @param {Look} look @param {PictureLayout} layout */
const pictureNumbers = ({ gain, bias }, { channels, height, width, strides }) =>
  [...new Int32Array(Float32Array.of(...gain, ...bias).buffer), channels, height, width, 0, ...strides];

/** @param {WebGl2Device} device @param {Piece[]} pieces @param {Picture} picture */
function drawFromPicture(device, pieces, picture) {
  const { gl } = device;
  const { image, subject, layout, integers, background } = picture;
  const source = withMacros(FROM_PICTURE, {
    TEXEL: integers ? "ivec4" : "vec4",
    ROUNDED: integers ? "roundEven" : "vec4",
    BLENDS: layout.channels < 4 && Boolean(background),
    BEHIND: Number(background === "white"),
    FLIPS: Boolean(picture.flipY),
    CROPS: Boolean(picture.crop),
    BGR: Boolean(picture.bgr),
  });
  if (isTexture(image) && !(image instanceof WebGLTexture)) {
    throw new TexelError("input", `${subject} is a GPUTexture, which only the backend "webgpu" takes`);
  }
  const texture = isTexture(image) ? image : gl.createTexture();
  const causes = isTexture(image) ? "is deleted, holds integers or is of another context" : "is closed or too large";
  try {
    checked(gl, "input", `the picture for ${subject} ${causes}`, () => {
      gl.bindTexture(gl.TEXTURE_2D, texture);
      if (texture !== image) gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, image);
      let first = 0;
      for (const piece of pieces) {
        const numbers = [...pictureNumbers(picture, layout), first, piece.width, 0, 0, 0];
        device.bindTargets([piece.block]);
        device.programs.draw(source, [texture], regionOf(piece), numbers);
        first += piece.texels;
      }
    });
  } finally {
    if (texture !== image) gl.deleteTexture(texture);
  }
}

/** @param {WebGl2Device} device @param {Piece[]} pieces @param {Picture} picture */
export function writePicture(device, pieces, picture) {
  if (!(picture.image instanceof ImageBitmap)) return drawFromPicture(device, pieces, picture);
  // WebGL takes a bitmap's colours as they are, and nothing tells whether they have been multiplied by alpha.
  return createImageBitmap(picture.image, { premultiplyAlpha: "none", colorSpaceConversion: "none" }).then((image) => {
    try {
      device.entered(() => drawFromPicture(device, pieces, { ...picture, image }));
    } finally {
      image.close();
    }
  });
}

/**
 * Asking whether a framebuffer is complete waits for what is queued, so it is asked before the passes are.
 * @param {WebGl2Device} device @param {Aimed} output @param {any} destination @param {Job} job @returns {Draw}
 */
export function aim(device, { subject, type, dims, layout }, destination, job) {
  const { gl, programs } = device;
  const size = /** @type {[number, number]} */ ([layout.width, layout.height]);
  /** @param {Piece[]} pieces @param {Look} look @param {WebGLFramebuffer | null} target @param {number[]} viewport */
  const draw = (pieces, look, target, viewport, flips = false) => {
    if (pieces.length > programs.units) throw new TexelError("input", `${subject} is [${dims}], which cannot be drawn`);
    const names = pieces.map((_, unit) => `texture${unit}_`);
    const source = withMacros(TO_PICTURE, {
      SAMPLER: isFloat(type) ? "sampler2D" : "isampler2D",
      VALUE: type.startsWith("uint") ? "uint" : "float",
      TEXTURES: names,
      PIECES: names.map((name) => `PIECE(${name})`).join(" "),
      FLIPS: flips,
      BGR: Boolean(look.bgr),
    });
    const numbers = [...pictureNumbers(look, layout), 0, ...viewport, pieces[0].width, pieces[0].texels];
    gl.bindFramebuffer(gl.FRAMEBUFFER, target);
    programs.draw(source, pieces.map(({ block }) => block.texture), viewport, numbers);
    return () => {};
  };
  if (destination === gl.canvas) {
    return (pieces, look) => draw(pieces, look, null, [gl.drawingBufferWidth, gl.drawingBufferHeight], true);
  }
  const context = isCanvas(destination) ? destination.getContext("2d") : null;
  const isGiven = destination instanceof WebGLTexture;
  if (!context && destination !== "texture" && !isGiven) {
    const places = `"gpu", "texture", a texture, a 2D canvas or the model's canvas`;
    throw new TexelError("input", `${subject} can go into ${places}`);
  }
  const texture = isGiven ? destination : createTexture(gl, context ? gl.RGBA8 : gl.RGBA32F, size);
  let isHandedOver = isGiven;
  const target = createFramebuffer(gl, [texture]);
  job.cleanup.push(() => gl.deleteFramebuffer(target), () => isHandedOver || gl.deleteTexture(texture));
  const complete = gl.checkFramebufferStatus(gl.FRAMEBUFFER) === gl.FRAMEBUFFER_COMPLETE;
  const question = gl.FRAMEBUFFER_ATTACHMENT_COMPONENT_TYPE;
  const kind = complete && gl.getFramebufferAttachmentParameter(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, question);
  if (kind !== gl.FLOAT && kind !== gl.UNSIGNED_NORMALIZED) {
    throw new TexelError("input", `${subject} needs a renderable, non-integer texture of ${size.join(" x ")} texels`);
  }
  return (pieces, look) => {
    draw(pieces, look, target, size, !context && Boolean(job.options.flipY));
    if (!context) return () => ((isHandedOver = true), { texture });
    const fetchPixels = startRead(gl, size, gl.RGBA, gl.UNSIGNED_BYTE, job.cleanup);
    job.waits = true;
    return () => {
      const pixels = new ImageData(...size);
      fetchPixels(pixels.data);
      [destination.width, destination.height] = size;
      context.putImageData(pixels, 0, 0);
    };
  };
}
