// Matches a run's feeds to one of the signatures that the model was exported for.
import { TexelError, show } from "./errors.js";
import { isPicture, pictureLayout, pictureSize } from "./pictures.js";

/** @import * as Api from "../texelrt.js" */
/** @typedef {Api.Tensor | Api.GpuTensor | Api.BufferFeed | Api.PictureFeed} Feed */

/** In the order of the inputs. @param {readonly Api.TensorInfo[]} ports @param {Record<string, Api.Feed>} given */
export function orderFeeds(ports, given) {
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

/** @param {Api.TensorInfo} port @returns {Api.SizeRange[]} */
const rangesOf = ({ dims, ranges }) => dims.map((size, axis) => ranges?.[axis] ?? { min: size, max: size, step: 1 });

const nearest = (/** @type {number} */ size, /** @type {Api.SizeRange} */ { min, max, step }) =>
  Math.max(min, Math.min(max, min + step * Math.round((size - min) / step)));

/**
 * The shape that stretches a picture least, and then scales it least.
 * @param {Api.TensorInfo} port @param {any} image @param {Map<string | undefined, number>} named sizes already chosen
 */
function shapeForPicture(port, image, named) {
  const dims = [...port.dims];
  const ranges = rangesOf(port).map((range) => {
    const size = range.name && named.get(range.name);
    return size ? { min: size, max: size, step: 1 } : range;
  });
  const size = pictureSize(image);
  const layout = pictureLayout(dims);
  if (layout && size[0]) {
    const rows = dims.length - (layout.channels === dims.at(-3) ? 2 : 3);
    const axes = [rows + 1, rows];
    const least = Math.max(...axes.map((axis, side) => ranges[axis].min / size[side]));
    const scale = Math.min(Math.max(1, least), ...axes.map((axis, side) => ranges[axis].max / size[side]));
    axes.forEach((axis, side) => (dims[axis] = scale * size[side]));
  }
  return ranges.map((range, axis) => {
    const found = named.get(range.name) ?? nearest(dims[axis], range);
    if (range.name) named.set(range.name, found);
    return found;
  });
}

/** Each feed's shape, if the signature takes them. @param {Api.Signature} signature @param {Feed[]} feeds */
function shapesIn({ inputs }, feeds) {
  /** @type {Map<string | undefined, number>} */
  const named = new Map();
  const fits = feeds.every(({ dims }, at) => {
    const ranges = rangesOf(inputs[at]);
    return !dims || (dims.length === ranges.length && ranges.every((range, axis) => {
      if (range.name && !named.has(range.name)) named.set(range.name, dims[axis]);
      return dims[axis] === nearest(named.get(range.name) ?? dims[axis], range);
    }));
  });
  return fits && feeds.map((feed, at) =>
    (feed.dims ? [...feed.dims] : shapeForPicture(inputs[at], /** @type {Api.PictureFeed} */ (feed).image, named)));
}

/** @param {readonly Api.Signature[]} signatures @param {{dims?: readonly number[]}[]} feeds */
export function wrongShape(signatures, feeds) {
  const list = (/** @type {string[]} */ shapes) =>
    shapes.map((shape, at) => `${show(signatures[0].inputs[at].name)} ${shape}`).join(", ");
  const spell = (/** @type {Api.SizeRange} */ { name, min, max, step }) =>
    (min === max ? min : `${name ? `${name}=` : ""}${min}..${max}${step > 1 ? `:${step}` : ""}`);
  const given = list(feeds.map(({ dims }) => show(dims) ?? "(a picture)"));
  const shapes = signatures.map(({ inputs }) => list(inputs.map((port) => `[${rangesOf(port).map(spell)}]`)));
  const exported = shapes.join(" or ");
  return new TexelError("input", `wrong shape: the model was given ${given}, but was exported for ${exported}`);
}

/** Pictures take the nearest size. @param {readonly Api.Signature[]} signatures @param {Feed[]} feeds */
export function chooseSignature(signatures, feeds) {
  const fitting = signatures.flatMap((signature, index) => {
    const shapes = shapesIn(signature, feeds);
    return shapes ? [{ index, shapes }] : [];
  });
  if (!fitting.length) throw wrongShape(signatures, feeds);
  const stretch = (/** @type {number[][]} */ shapes) => feeds.reduce((sum, feed, at) => {
    const wanted = pictureLayout(shapes[at]);
    if (!("image" in feed)) return sum;
    if (!wanted) return Number.MAX_VALUE;
    const [width, height] = pictureSize(feed.image);
    return sum + (width ? Math.abs(Math.log(width / wanted.width)) + Math.abs(Math.log(height / wanted.height)) : 0);
  }, 0);
  return fitting.reduce((best, each) => (stretch(each.shapes) < stretch(best.shapes) ? each : best));
}
