// Makes a picture into exactly the pixels that the model gets, so that the preview is the feed.
import { canvasOf } from "./dom.js";

/** @import { PictureOptions } from "../texelrt.js" */
/** @import { Planes } from "./tensors.js" */
/** @typedef {{name?: string, image: ImageBitmap | HTMLCanvasElement}} Photo  the sample has no name */

/** Upright, whatever its EXIF data says. @param {File} file @returns {Promise<Photo>} */
export async function decode(file) {
  const image = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read.`);
  });
  return { name: file.name, image };
}

/** A landscape, which has edges, gradients and every primary colour. @param {Planes} planes @returns {Photo} */
export function samplePhoto({ width, height }) {
  const { canvas, context } = canvasOf(width, height, "");
  const sky = context.createLinearGradient(0, 0, 0, height);
  sky.addColorStop(0, "#2b62c9");
  sky.addColorStop(0.75, "#ffd9b0");
  context.fillStyle = sky;
  context.fillRect(0, 0, width, height);
  const side = Math.min(width, height);
  const shapes = /** @type {const} */ ([
    ["#e8452c", 0.68, 0.4, 0.16 * side, 0.16 * side],
    ["#58a45c", 0.8, 1.05, 0.6 * width, 0.4 * height],
    ["#1d5c42", 0.15, 1.1, 0.6 * width, 0.42 * height],
  ]);
  for (const [colour, x, y, across, down] of shapes) {
    context.fillStyle = colour;
    context.beginPath();
    context.ellipse(x * width, y * height, across, down, 0, 0, 2 * Math.PI);
    context.fill();
  }
  return { image: canvas };
}

/**
 * The pixels, and words for what was done to them.
 * @param {Photo} photo @param {Planes} planes @param {PictureOptions} options
 */
export function fitPhoto({ image }, { channels, width, height }, { crop, background = "white" }) {
  const { canvas, context } = canvasOf(width, height, "The picture as the model gets it");
  const ratios = [image.width / width, image.height / height];
  const [across, down] = crop ? ratios.map(() => Math.min(...ratios)) : ratios;
  if (channels < 4) {
    context.fillStyle = background;
    context.fillRect(0, 0, width, height);
  }
  const [left, top] = [(image.width - across * width) / 2, (image.height - down * height) / 2];
  context.imageSmoothingQuality = "high";
  context.drawImage(image, left, top, across * width, down * height, 0, 0, width, height);
  const pixels = context.getImageData(0, 0, width, height), { data } = pixels;
  let hadColour = false;
  for (let at = 0; channels === 1 && at < data.length; at += 4) {
    hadColour ||= data[at] !== data[at + 1] || data[at] !== data[at + 2];
    data.fill(0.299 * data[at] + 0.587 * data[at + 1] + 0.114 * data[at + 2], at, at + 3);
  }
  context.putImageData(pixels, 0, 0);
  const reshaped = Math.abs(Math.log(ratios[0] / ratios[1])) > 0.02;
  const scaled = across !== 1 || down !== 1;
  const verb = crop && (reshaped || !scaled)
    ? `cropped${scaled ? " and resized" : ""}`
    : `resized${reshaped ? " and stretched" : ""}`;
  const changes = [
    ratios.some((ratio) => ratio !== 1) && `${verb} from ${image.width}×${image.height} to ${width}×${height}`,
    hadColour && "made grey",
  ];
  return { canvas, pixels, changes };
}
