// Starts the page, and takes the files that are dropped or pasted on it.
import { Bench } from "./bench.js";
import { byId, showError, wrappable } from "./dom.js";
import { loadModel, PLAN_URL, showBackend } from "./loading.js";

/** From the start, since a browser would leave the page to show a dropped file. @param {Bench["take"]} take */
function listenForFiles(take) {
  const offer = (/** @type {DataTransfer | null} */ transfer, /** @type {Event} */ { target }) => {
    if (transfer?.files.length) take([...transfer.files], target);
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
    });
  }
  document.addEventListener("drop", (event) => offer(event.dataTransfer, event));
  document.addEventListener("paste", (event) => offer(event.clipboardData, event));
}

async function start() {
  /** @type {Bench | undefined} */
  let bench = undefined;
  /** @type {File[]} */
  let early = [];
  listenForFiles((files, target) => {
    if (bench) return bench.take(files, target);
    early = files;
    byId("waiting").hidden = false;
    byId("waiting").textContent = `${files[0].name} will be used once the model has loaded.`;
  });
  const model = await loadModel("auto"); // first, since the player has the words for a missing or damaged file
  const { presentation, backends } = await (await fetch(PLAN_URL)).json();
  const title = (document.title = model.name || "texelrt");
  byId("name").replaceChildren(...wrappable(title));
  bench = new Bench(model, presentation);
  showBackend(model.backend, "webgpu" in backends, (other) => bench.replace(other));
  byId("waiting").hidden = true;
  /** @type {HTMLElement} */ (document.querySelector("main")).hidden = false;
  bench.run();
  if (early.length) bench.take(early, null);
}

start().catch((error) => {
  byId("status").textContent = "The model could not be loaded.";
  byId("waiting").style.display = "none"; // for good
  showError(error);
});
