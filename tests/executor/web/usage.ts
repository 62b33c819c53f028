// What programs write. It is type-checked with WebGPU's typings and without them, and is never run.
import { load, type Destination, type GpuTensor, type RunOptions } from "../../../executor/web/texelrt.js";

export async function onWebGl2(gl: WebGL2RenderingContext, video: HTMLVideoElement, options: RunOptions<"y">) {
  const model = await load("model.json", { gl });
  const { y, other } = await model.run({ x: video }, { into: { y: "texture" } });
  model.gl.bindTexture(gl.TEXTURE_2D, y.texture ?? null);
  const into: Record<"y", Destination> = { y: gl.canvas };
  const drawn = await model.run({ x: { image: video, flipY: true } }, { into, range: [-1, 1], denormalize: true });
  const named = await model.run<"y">({ x: video }, options);
  return [y.width, drawn.y.height, named.y.width, other.data.length];
}

export async function carrying(chunk: Float32Array, before: GpuTensor) {
  const model = await load("model.json", { backend: "auto" });
  const feeds = { input: { data: chunk, dims: [1, 576] }, state: before };
  const { output, stateN } = await model.run(feeds, { into: { stateN: "gpu" } });
  stateN.dispose();
  // @ts-expect-error: an output that was read back has nothing to dispose of
  output.dispose();
  // @ts-expect-error: a string is no device
  await load("model.json", { device: "gpu" });
  return [output.data[0], (await before.read()).data, model.device, model.backend];
}
