// Makes the page's elements. Text from the model only ever becomes text nodes.

export const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {(string | false | undefined)[]} parts */
export const note = (...parts) => element("p", "quiet", parts.filter(Boolean).join(" · "));

/** @param {string} text @param {HTMLElement} control */
export const labelled = (text, control) => element("label", "", text, control);

/** @param {string} text @param {() => void} onclick */
export const button = (text, onclick) => Object.assign(element("button", "", text), { onclick });

/** @param {string} ariaLabel @param {Record<string, string>} options texts by value @param {() => void} onchange */
export function menu(ariaLabel, options, onchange) {
  const listed = Object.entries(options).map(([value, text]) => new Option(text, value));
  return Object.assign(element("select", "", ...listed), { ariaLabel, onchange });
}

/** @param {number} width @param {number} height @param {string} ariaLabel */
export function canvasOf(width, height, ariaLabel) {
  const className = Math.max(width, height) < 128 ? "small" : "";
  const canvas = Object.assign(element("canvas", className), { width, height, role: "img", ariaLabel });
  return { canvas, context: /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d")) };
}

/** A long name wraps between its parts, and not within one. @param {string} name */
export const wrappable = (name) => name.split(/(?=[_/.])/).flatMap((part) => [part, element("wbr", "")]);

/** @param {HTMLElement} heading @param {string} name @param {{type: string, dims: readonly number[]}} tensor */
export function describe(heading, name, { type, dims }) {
  heading.replaceChildren(...wrappable(name), " ", element("span", "quiet", `${type} ${dims.join(" × ") || "scalar"}`));
}

/** @param {unknown} error */
export function showError(error) {
  byId("error").hidden = !error;
  byId("error").textContent = error instanceof Error ? error.message : String(error ?? "");
  if (error) byId("error").scrollIntoView({ block: "nearest" });
}

export const rounded = (/** @type {number} */ value) =>
  String(Number.isInteger(value) && Math.abs(value) < 1e10 ? value : +value.toPrecision(5));
export const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(1)}%`;
export const counted = (/** @type {number} */ count) => count.toLocaleString("en");
export const duration = (/** @type {number} */ ms) =>
  (ms < 999 ? `${ms.toPrecision(3)} ms` : `${(ms / 1000).toFixed(1)} s`);
