/** Plays a model that `texelrt export` compiled for WebGL2 and WebGPU. */

export type Backend = "webgl2" | "webgpu";

/** A class of WebGPU where the project has its typings, and otherwise the little that is needed of one. */
type WebGpu<Name extends string, Otherwise> =
  typeof globalThis extends Record<Name, { prototype: infer Instance }> ? Instance : Otherwise;

export type WebGpuDevice = WebGpu<"GPUDevice", { readonly queue: object }>;
export type WebGpuBuffer = WebGpu<"GPUBuffer", { readonly size: number; readonly mapState: string }>;
export type WebGpuTexture = WebGpu<"GPUTexture", { readonly width: number; readonly mipLevelCount: number }>;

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

/** An output that was left on the GPU. It never changes, and any run on the same device takes it as a feed. */
export interface GpuTensor {
  readonly type: TensorType;
  readonly dims: readonly number[];
  read(): Promise<Output>;
  /** Runs that were given it are not disturbed. */
  dispose(): void;
}

/** On WebGPU: row-major values of 32 bits each, in a buffer of the model's device that has the usage COPY_SRC. */
export interface BufferFeed {
  buffer: WebGpuBuffer;
  dims: readonly number[];
}

/** The sizes `min`, `min + step` and so on, up to `max`. */
export interface SizeRange {
  min: number;
  max: number;
  step: number;
  /** Axes of one name have one size. */
  name?: string;
}

export interface TensorInfo {
  name: string;
  type: TensorType;
  /** Where there are ranges, a typical shape. */
  dims: readonly number[];
  /** Of an input whose shape may change: for each axis its range, or null. */
  ranges?: readonly (SizeRange | null)[];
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
  /** What lies behind transparent pixels. By default white, and a texture's alpha is ignored. */
  background?: "white" | "black";
}

/** An image, canvas, video, video frame, ImageData, or a non-integer 2D texture of the model's context or device. */
export type Picture = TexImageSource | WebGLTexture | WebGpuTexture;

export interface PictureFeed extends PictureOptions {
  image: Picture;
  /** Which of the exported shapes to resize to. By default, the nearest to the picture's size. */
  dims?: readonly number[];
  /** The picture's first row is its bottom one, as in a texture that was rendered to. */
  flipY?: boolean;
}

export type Feed = Tensor | GpuTensor | BufferFeed | Picture | PictureFeed;

/**
 * "gpu" gives a `GpuTensor`. "texture" makes a new float32 RGBA texture, and on WebGPU "buffer" a new buffer, which are
 * the caller's to delete. A given texture must have the output's size.
 */
export type Destination =
  | "gpu" | "texture" | "buffer"
  | WebGLTexture | WebGpuTexture | WebGpuBuffer | HTMLCanvasElement | OffscreenCanvas;

export interface PassTiming {
  /** The nodes that the pass computes. */
  name: string;
  milliseconds: number;
}

export interface RunOptions<Placed extends string = string> {
  /** Outputs to leave on the GPU or draw to a canvas, instead of reading them back. */
  into?: Record<Placed, Destination>;
  /** Write textures bottom row first. */
  flipY?: boolean;
  /** On a canvas: the values of black and white. "auto" takes the least and greatest finite ones. */
  range?: readonly [black: number, white: number] | "auto";
  /** On a canvas: undo the export's mean and std first. */
  denormalize?: boolean;
  /** Called before the run ends, on a WebGPU device that has timestamps. */
  onTimings?: (passes: PassTiming[]) => void;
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
  /** On WebGPU it is a GPUTexture. */
  texture?: WebGLTexture & WebGpuTexture;
  buffer?: WebGpuBuffer;
}

/** What a run gives for each of its `into`. */
export type Delivered<Into> = { [Name in keyof Into]: Into[Name] extends "gpu" ? GpuTensor : PlacedOutput };

export interface Model {
  readonly name: string;
  readonly signatures: readonly Signature[];
  readonly labels: readonly string[] | undefined;
  readonly picture: PictureOptions;
  readonly backend: Backend;
  /** Only on WebGL2: the caller's context, or the model's own, which is replaced if it is lost. */
  readonly gl: WebGL2RenderingContext;
  /** The same on WebGPU. */
  readonly device: WebGpuDevice | undefined;
  /** Runs may overlap. */
  run(feeds: Record<string, Feed>): Promise<Record<string, Output>>;
  run<const Into extends Record<string, Destination>>(
    feeds: Record<string, Feed>,
    options: RunOptions & { into: Into },
  ): Promise<Delivered<Into> & Record<string, Output>>;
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
  /** "auto", the default, is WebGPU where the bundle and the browser have it. `gl` or `device` chooses its own. */
  backend?: Backend | "auto";
  /** A WebGPU device to share. */
  device?: WebGpuDevice;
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
