// The one kind of error that the player raises.

/** @import * as Api from "../texelrt.js" */

export class TexelError extends Error {
  /** @param {Api.TexelError["kind"]} kind @param {string} message */
  constructor(kind, message) {
    super(message);
    this.name = "TexelError";
    this.kind = kind;
  }
}

export const show = JSON.stringify;
