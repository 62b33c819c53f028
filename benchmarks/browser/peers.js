// Each runtime opens a workload and gives a function from input values to output values, upload and readback included.

function include(source) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error(`cannot load ${source}`));
    document.head.append(Object.assign(document.createElement("script"), { src: source, onload: resolve, onerror }));
  });
}

const floats = async (url) => new Float32Array(await (await fetch(url)).arrayBuffer());

const RUNTIMES = {
  async texelrt({ bundle, input, dims, backend = "webgl2" }) {
    const { load } = await import(`./${bundle}/texelrt.js`);
    const model = await load(`./${bundle}/model.json`, { backend });
    return async (data) => Object.values(await model.run({ [input]: { data, dims } }))[0].data;
  },

  async onnxruntime({ model, input, dims, provider }) {
    await include(`ort.${provider}.min.js`);
    const { InferenceSession, Tensor } = globalThis.ort;
    const session = await InferenceSession.create(model, { executionProviders: [provider] });
    return async (data) => Object.values(await session.run({ [input]: new Tensor("float32", data, dims) }))[0].data;
  },

  /** One convolution, in TF.js's own layouts: channels last, and a [height, width, in, out] filter. */
  async tfjs({ filter, filterDims, dims }) {
    await include("tf-core.min.js");
    await include("tf-backend-webgl.min.js");
    const { tf } = globalThis;
    tf.env().set("SOFTWARE_WEBGL_ENABLED", true); // it refuses a software renderer otherwise
    if (!(await tf.setBackend("webgl"))) throw new Error("TF.js has no WebGL backend here");
    const weights = tf.tensor4d(await floats(filter), filterDims);
    return async (data) => {
      const result = tf.tidy(() => tf.conv2d(tf.tensor4d(data, dims), weights, 1, "same"));
      const values = await result.data();
      result.dispose();
      return values;
    };
  },
};

function relativeError(actual, expected) {
  const norm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  if (actual.length !== expected.length) return Infinity;
  return norm(expected.map((value, at) => value - actual[at])) / norm(expected);
}

/** The first result counts fetching the runtime's script and the model. Every timed run's output is checked. */
export async function measure(runtime, workload, runs) {
  const [feeds, expected] = await Promise.all(
    [workload.feeds, workload.expected].map((urls) => Promise.all(urls.map(floats))),
  );
  const times = [];
  const errors = [];
  let start = performance.now();
  const run = await RUNTIMES[runtime](workload);
  for (let number = 0; number <= runs; number++) {
    const output = await run(feeds[number % feeds.length]);
    times.push(performance.now() - start);
    errors.push(relativeError(output, expected[number % feeds.length]));
    start = performance.now();
  }
  return { first: times[0], times: times.slice(1), error: Math.max(...errors) };
}

export function describeDevice() {
  const gl = document.createElement("canvas").getContext("webgl2");
  const renderer = gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL);
  return { renderer, drawBuffers: gl.getParameter(gl.MAX_DRAW_BUFFERS) };
}
