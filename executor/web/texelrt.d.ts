/** Plays a model that `texelrt export` compiled to WebGL2. */

export type TensorType =
  | "float32" | "float64" | "bool"
  | "int8" | "int16" | "int32" | "int64"
  | "uint8" | "uint16" | "uint32" | "uint64";

/** The array of a tensor's own type. `bool` is a Uint8Array of 0 and 1. */
export type TensorData =
  | Float32Array | Float64Array
  | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint16Array | Uint32Array | BigUint64Array;

export interface Tensor {
  /** In row-major order. */
  data: TensorData;
  dims: readonly number[];
}

export interface TensorInfo {
  name: string;
  type: TensorType;
  dims: readonly number[];
}

/** One set of shapes that the model was exported for. */
export interface Signature {
  inputs: readonly TensorInfo[];
  outputs: readonly TensorInfo[];
}

/** A pixel in 0..1 is fed as `(pixel * scale - mean) / std`. What is left out is as it was exported. */
export interface PictureOptions {
  /** One number, or one for each channel. */
  mean?: readonly number[];
  std?: readonly number[];
  /** The value of white: by default 1, or 255 for integer tensors. */
  scale?: number;
  /** The model's channels are blue, green, red. */
  bgr?: boolean;
  /** Cut out the centre instead of stretching. */
  crop?: boolean;
  /** What lies behind transparent pixels. By default white, and a WebGLTexture's alpha is ignored. */
  background?: "white" | "black";
}

/** An image, canvas, video, video frame, ImageData, or a non-integer 2D texture of the model's context. */
export type Picture = TexImageSource | WebGLTexture;

export interface PictureFeed extends PictureOptions {
  image: Picture;
  /** Which of the exported shapes to resize to. By default, the nearest to the picture's size. */
  dims?: readonly number[];
  /** The picture's first row is its bottom one, as in a texture that was rendered to. */
  flipY?: boolean;
}

export type Feed = Tensor | Picture | PictureFeed;

/** "texture" makes a new RGBA32F texture, which is the caller's to delete. A given one must have the output's size. */
export type Destination = "texture" | WebGLTexture | HTMLCanvasElement | OffscreenCanvas;

export interface RunOptions<Placed extends string = string> {
  /** Outputs to leave in a texture or draw to a canvas, instead of reading them back. */
  into?: Record<Placed, Destination>;
  /** Write textures bottom row first. */
  flipY?: boolean;
}

export interface Output extends Tensor {
  type: TensorType;
}

/** An output that was named in `into`. */
export interface PlacedOutput {
  type: TensorType;
  dims: readonly number[];
  width: number;
  height: number;
  texture?: WebGLTexture;
}

export interface Model {
  readonly name: string;
  readonly signatures: readonly Signature[];
  readonly labels: readonly string[] | undefined;
  readonly picture: PictureOptions;
  /** The caller's context, or the model's own, which is replaced if it is lost. */
  readonly gl: WebGL2RenderingContext;
  /** Runs may overlap. */
  run(feeds: Record<string, Feed>): Promise<Record<string, Output>>;
  run<Placed extends string>(
    feeds: Record<string, Feed>,
    options: RunOptions<Placed>,
  ): Promise<Record<Placed, PlacedOutput> & Record<string, Output>>;
  /** Frees what the model holds on the GPU. Runs in progress are rejected. */
  dispose(): void;
}

export interface Progress {
  /** Bytes of weights, then shaders compiled. */
  stage: "weights" | "shaders";
  loaded: number;
  total: number;
}

export interface LoadOptions {
  /** A context to share. Its state is the same after every call as before. */
  gl?: WebGL2RenderingContext;
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
}

export class TexelError extends Error {
  /** What is at fault: the bundle's files, this browser or GPU, or the arguments and their values. */
  readonly kind: "bundle" | "device" | "input";
}

/** `url` is that of a bundle's model.json. */
export function load(url: string | URL, options?: LoadOptions): Promise<Model>;
