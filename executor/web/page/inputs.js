// An input's card, which holds a picture or sample values and makes the feed.
import { button, describe, element, menu, note, showError } from "./dom.js";
import { decode, fitPhoto, samplePhoto } from "./photos.js";
import { filled, fitsChannels, numbersOf, planesOf, takesPicture } from "./tensors.js";
import { listing } from "./values.js";

/** @import { Feed, PictureOptions, TensorType } from "../texelrt.js" */
/** @import { Photo } from "./photos.js" */
/** @import { Port } from "./tensors.js" */

const SAMPLES_SHOWN = 12;

/** @type {Record<string, (at: number) => number>} */
const SAMPLES = { wave: (at) => 0.5 + 0.5 * Math.sin(at / 7), ones: () => 1, zeros: () => 0 };
const INPUT_KINDS = { picture: "Picture", wave: "Sample wave", ones: "Sample ones", zeros: "Sample zeros" };

export class InputCard {
  /** @type {Photo | undefined} the user's */
  photo;
  #options;
  #onChange;
  #kind;
  #sample;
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
    this.#sample = type.startsWith("float") ? "wave" : "ones"; // ones are valid as indices and as masks
    this.canBePicture = canBePicture;
    const offered = [canBePicture && "picture", this.#sample, "ones", "zeros"];
    const kinds = Object.entries(INPUT_KINDS).filter(([kind]) => offered.includes(kind));
    this.#kind = menu(`Feed ${name} with`, Object.fromEntries(kinds), () => onChange(this));
    this.#kind.value = isPicture ? "picture" : this.#sample;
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
    this.element = element("div", "card", top, this.#pictureParts, this.#values);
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
    if (!asPicture) {
      const tensor = filled(port, SAMPLES[this.isPicture ? this.#sample : this.#kind.value]);
      const remark = this.isPicture && "sample values, since this shape is not one picture";
      this.#values.replaceChildren(listing(numbersOf(tensor), SAMPLES_SHOWN), note(remark));
      return tensor;
    }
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
