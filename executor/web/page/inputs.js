// An input's card, which holds a picture or values and makes the feed.
import { button, describe, element, menu, note, showError } from "./dom.js";
import { decode, fitPhoto, samplePhoto } from "./photos.js";
import { filled, fitsChannels, numbersOf, planesOf, takesPicture } from "./tensors.js";
import { listing } from "./values.js";

/** @import { Feed, PictureOptions, TensorType } from "../texelrt.js" */
/** @import { Photo } from "./photos.js" */
/** @import { Port } from "./tensors.js" */

const SAMPLES_SHOWN = 12;
const VALUE_KINDS = { sample: "Sample", typed: "Typed values" };

/** A smooth wave, or ones, which are valid as indices and as masks. @param {TensorType} type @param {number} at */
const sampleAt = (type, at) => (type.startsWith("float") ? 0.5 + 0.5 * Math.sin(at / 7) : 1);

/** @param {string} text @param {string} name @param {TensorType} type */
function parseValues(text, name, type) {
  return (text.match(/[^\s,[\]]+/g) ?? ["0"]).map((word) => {
    const value = Number(word), isWhole = Number.isInteger(value) && (type !== "bool" || value < 2);
    const fits = type.startsWith("float")
      ? !Number.isNaN(value)
      : isWhole && numbersOf(filled({ name, type, dims: [] }, () => value))[0] === value;
    if (!fits) throw new Error(`${name} holds ${type}, which “${word}” is not.`);
    return value;
  });
}

export class InputCard {
  /** @type {Photo | undefined} the user's */
  photo;
  #options;
  #onChange;
  #kind;
  #field;
  #typed = [0];
  #filesGiven = 0;
  #heading = element("h3", "");
  #values = element("div", "view");
  #frame = element("div", "frame");
  #caption = element("div", "");
  #pictureParts;

  /**
   * @param {{name: string, type: TensorType}} input @param {boolean} canBePicture @param {boolean} isPicture
   * @param {PictureOptions} options @param {(card: InputCard) => void} onChange
   */
  constructor({ name, type }, canBePicture, isPicture, options, onChange) {
    this.#options = options;
    this.#onChange = onChange;
    this.canBePicture = canBePicture;
    const kinds = canBePicture ? { picture: "Picture", ...VALUE_KINDS } : VALUE_KINDS;
    this.#kind = menu(`Feed ${name} with`, kinds, () => onChange(this));
    this.#kind.value = isPicture ? "picture" : "sample";
    const placeholder = "Numbers, repeated to fill it";
    this.#field = Object.assign(element("input", ""), { type: "text", ariaLabel: `Values of ${name}`, placeholder });
    this.#field.onchange = () => {
      try {
        this.#typed = parseValues(this.#field.value, name, type);
        onChange(this);
      } catch (error) {
        showError(error);
      }
    };
    const chooser = Object.assign(element("input", ""), { type: "file", accept: "image/*", hidden: true });
    chooser.onchange = () => {
      if (chooser.files?.[0]) this.take(chooser.files[0]);
      chooser.value = ""; // so that the same file can be chosen again
    };
    const choose = button("Choose image", (this.#frame.onclick = () => chooser.click()));
    Object.assign(choose, { className: "first", ariaLabel: `Choose image for ${name}` });
    const actions = element("div", "controls", choose, element("span", "quiet hint", "or drop or paste one"), chooser);
    this.#pictureParts = element("div", "photo", this.#frame, element("div", "details", this.#caption, actions));
    const top = element("div", "row", this.#heading, this.#kind);
    this.element = element("div", "card", top, this.#pictureParts, this.#field, this.#values);
  }

  get isPicture() {
    return this.#kind.value === "picture";
  }

  /** Whether it has been given no file, not even one that is still being read. */
  get isUnused() {
    return !this.#filesGiven;
  }

  /** The last file to be given stays, even if an earlier one takes longer to decode. @param {File} file */
  async take(file) {
    const number = ++this.#filesGiven;
    try {
      const photo = await decode(file);
      if (number !== this.#filesGiven) return;
      this.photo = photo;
      this.#kind.value = "picture";
      this.#onChange(this);
    } catch (error) {
      if (number === this.#filesGiven) showError(error);
    }
  }

  /** Makes the feed for one shape, and shows it. @param {Port} port @returns {Feed} */
  feed(port) {
    const { name, dims } = port;
    const asPicture = this.isPicture && takesPicture(dims);
    describe(this.#heading, name, port);
    this.#pictureParts.hidden = !asPicture;
    this.#values.hidden = asPicture;
    this.#field.hidden = this.#kind.value !== "typed";
    return asPicture ? this.#pictureFeed(dims) : this.#valuesFeed(port);
  }

  /** @param {Port} port */
  #valuesFeed(port) {
    const typed = this.#kind.value === "typed" ? this.#typed : undefined;
    const tensor = filled(port, (at) => typed?.[at % typed.length] ?? sampleAt(port.type, at));
    const { length } = tensor.data;
    const surplus = typed && typed.length > length && `only ${length} of the ${typed.length} values fit`;
    const remark = note(surplus, this.isPicture && "sample values, since this shape is not one picture");
    this.#values.replaceChildren(listing(numbersOf(tensor), SAMPLES_SHOWN), remark);
    return tensor;
  }

  /** @param {readonly number[]} dims */
  #pictureFeed(dims) {
    const planes = planesOf(dims);
    const { canvas, pixels, changes } = fitPhoto(this.photo ?? samplePhoto(planes), planes, this.#options);
    const fits = fitsChannels(this.#options, planes.channels); // a mask beside a photo does not share its mean
    const { mean, std } = this.#options;
    const normalised = (mean || std) && (fits ? "then normalised" : "not normalised");
    this.#frame.replaceChildren(canvas);
    const title = element("p", "", this.photo?.name ?? "A sample picture");
    this.#caption.replaceChildren(title, note(...changes, normalised));
    return { image: pixels, dims, ...(fits ? {} : { mean: [0], std: [1] }) };
  }
}
