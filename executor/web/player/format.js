// The bundle's format, which docs/bundle-format.md defines.

/** @import * as Api from "../texelrt.js" */

export const FORMAT = 2;

/**
 * @typedef {number | [formula: number]} Size  a literal, or a reference into `formulas`
 * @typedef {[operation: string, ...operands: any[]]} Formula
 * @typedef {(string | Size)[]} Message  its parts
 * @typedef {[width: number, height: number]} Extent  of a texture; a buffer's is its bytes and 1
 * @typedef {"f32" | "f16" | "i32" | "bytes"} Format  of a texture's texels; a buffer has "bytes"
 * @typedef {{url: string, bytes: number, crc32?: number}} File
 * @typedef {{blocks: number[], width: number, texels: Size}} Place  row-major values, `texels` of them in each block
 * @typedef {{type: Api.TensorType, dims: Size[], place?: Place}} Result  an empty one has no place
 * @typedef {{size: Size, min?: number, max?: number, not?: number}} Guard
 * @typedef {{name: string, min: Size, max: Size, message: Message, ofType?: boolean}} Check  of a feed's values
 *
 * @typedef {object} Step
 * @property {number} shader
 * @property {number[]} reads
 * @property {number[]} writes
 * @property {Size[]} size
 * @property {Size[]} [numbers]
 * @property {Size} [parts]
 * @property {Size} [repeats]
 * @property {string} [name]
 *
 * @typedef {object} Loop
 * @property {string} node
 * @property {string} names  the prefix of those under which later segments upload its state and its scanned tensors
 * @property {Size} [count]
 * @property {boolean} steady  a body that goes on once always will
 * @property {Segment[]} bodies
 *
 * @typedef {object} Segment
 * @property {string} [key]
 * @property {Guard[]} [guards]
 * @property {string} [error]
 * @property {[block: number, width: Size, height: Size][]} [slots]
 * @property {Check[]} [checks]
 * @property {{name: string, place: Place}[]} [uploads]
 * @property {Place} [random]
 * @property {Step[]} [steps]
 * @property {{place: Place, messages: Message[]}} [faults]
 * @property {Result[]} results
 * @property {Result | boolean} [going]  at the end of a loop's body
 * @property {{node: string, isCount: boolean}} [read]
 * @property {Loop} [loop]
 * @property {Segment[]} [next]
 *
 * @typedef {object} Plans  one backend's
 * @property {Record<string, number>} needs
 * @property {File} weights
 * @property {{format: Format, size?: Extent, offset?: number}[]} blocks  a weight has an offset
 * @property {string[]} shaders
 * @property {number[]} eager  the shaders to compile while loading
 * @property {Formula[]} formulas
 * @property {number} loopTrips
 * @property {Segment[][]} plans  for each signature, the segments that a run may start with
 *
 * @typedef {object} Bundle
 * @property {number} format
 * @property {string} name
 * @property {Api.Signature[]} signatures
 * @property {Partial<Record<Api.Backend, Plans | File>>} backends
 * @property {Api.PictureOptions} [picture]
 * @property {string[]} [labels]
 */

export const sizeOf = (/** @type {readonly number[]} */ dims) => dims.reduce((size, extent) => size * extent, 1);
export const texelsOf = (/** @type {readonly number[]} */ dims) => Math.ceil(sizeOf(dims) / 4);
export const isFloat = (/** @type {Api.TensorType} */ type) => type.startsWith("float");
