// What the tests of the WebGPU backend call in the page.

export const newGpuDevice = async () => (await navigator.gpu.requestAdapter()).requestDevice();

/** The buffers that are made from now on, until they are destroyed. */
export function liveBuffers(device) {
  const [live, create] = [new Set(), device.createBuffer.bind(device)];
  device.createBuffer = (descriptor) => {
    const buffer = create(descriptor);
    const destroy = buffer.destroy.bind(buffer);
    live.add(buffer);
    return Object.assign(buffer, { destroy: () => (live.delete(buffer), destroy()) });
  };
  return live;
}

export function bufferOf(device, values) {
  const usage = GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
  const buffer = device.createBuffer({ size: values.byteLength, usage });
  device.queue.writeBuffer(buffer, 0, values);
  return buffer;
}

export function gpuTextureOf(device, { width, height, data }, format = "rgba8unorm") {
  const usage = GPUTextureUsage.TEXTURE_BINDING | GPUTextureUsage.COPY_DST | GPUTextureUsage.RENDER_ATTACHMENT;
  const texture = device.createTexture({ size: [width, height], format, usage });
  device.queue.writeTexture({ texture }, data, { bytesPerRow: 4 * width }, [width, height]);
  return texture;
}

async function readFloats(device, size, copy) {
  const buffer = device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  copy(encoder, buffer);
  device.queue.submit([encoder.finish()]);
  await buffer.mapAsync(GPUMapMode.READ);
  return [...new Float32Array(buffer.getMappedRange())];
}

export const readBuffer = (device, source) =>
  readFloats(device, source.size, (encoder, buffer) => encoder.copyBufferToBuffer(source, 0, buffer, 0, source.size));

/** Of four floats to a texel, and at most 16 texels to a row. */
export async function readGpuTexture(device, texture) {
  const { width, height } = texture;
  const rows = await readFloats(device, 256 * height, (encoder, buffer) =>
    encoder.copyTextureToBuffer({ texture }, { buffer, bytesPerRow: 256 }, [width, height]));
  return rows.filter((_, at) => at % 64 < 4 * width);
}

/** A playing video that shows what the canvas does. */
export async function videoOf(canvas) {
  const video = Object.assign(document.createElement("video"), { muted: true, srcObject: canvas.captureStream() });
  const playing = video.play();
  canvas.getContext("2d").drawImage(canvas, 0, 0); // the stream has a frame only when the canvas is drawn to
  await playing;
  return video;
}
