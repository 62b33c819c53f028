import { decode, encode, load } from "./helpers.js";

onmessage = async ({ data: { url, feeds, bitmap } }) => {
  try {
    const model = await load(url);
    const results = [await model.run(decode(feeds)), await model.run({ image: bitmap })];
    model.dispose();
    postMessage(results.map(encode));
  } catch (error) {
    postMessage(error.message);
  }
};
