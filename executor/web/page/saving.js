// An output as a file.
import { numbersOf } from "./tensors.js";

/** @import { Output } from "../texelrt.js" */

const DOWNLOAD_MS = 60_000; // a browser may read the file only once the user has said where it goes

/** @param {string} name @param {string} extension @param {Blob} content */
export function save(name, extension, content) {
  const href = URL.createObjectURL(content);
  const download = `${name.replace(/[^\p{L}\p{N}-]+/gu, "_")}.${extension}`;
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

/** NumPy's format, version 1.0. @param {Output} output */
export function npyOf({ type, dims, data }) {
  const descr = `<${type[0]}${data.BYTES_PER_ELEMENT}`; // f, i, u and b are also NumPy's letters
  const fields = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${dims.map((size) => `${size},`).join("")})}`;
  const header = `${fields.padEnd(64 * Math.ceil((fields.length + 11) / 64) - 11)}\n`; // the values start on 64 bytes
  const bytes = /** @type {BlobPart} */ (data);
  return new Blob([Uint8Array.of(0x93), "NUMPY", Uint8Array.of(1, 0), Uint16Array.of(header.length), header, bytes]);
}

/** A line for each row of the last axis. Nine digits hold any float32. @param {Output} output */
export function csvOf(output) {
  const values = numbersOf(output), width = output.dims.at(-1) || 1;
  const text = (/** @type {number} */ value) => (Number.isInteger(value) ? value : +value.toPrecision(9));
  const lines = [];
  for (let at = 0; at < values.length; at += width) {
    lines.push(`${Array.from(values.subarray(at, at + width), text)}\n`);
  }
  return new Blob(lines, { type: "text/csv" });
}
