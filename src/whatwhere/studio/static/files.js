// Scenes, pictures and photos on their way in and out.

import { attempt, chooseModel, editWith, replaceScene, sceneFrom } from "./actions.js";
import * as api from "./api.js";
import { byId, html } from "./dom.js";
import { sceneIn } from "./png.js";
import { stringify } from "./scenes.js";
import { edit, job, set, state } from "./store.js";

const MOST_BYTES = 50e6;

function download(file, name) {
  const href = URL.createObjectURL(file);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

/** What the server calls the request's body is the user's file. */
const about = (name, error) => new Error(error.message.replace(/^(body\b)?/, (body) => (body ? name : `${name}: `)));

/** With the model on show if that can draw it, and otherwise with the first that can. */
async function openScene(text, name) {
  let fault = null;
  for (const model of new Set([state.model, ...state.models])) {
    const scene = await sceneFrom(text, { model }).catch((error) => void (fault ??= error));
    if (!scene) continue;
    if (model.name !== state.model.name) await chooseModel(model);
    return edit((work) => replaceScene(work, scene));
  }
  throw about(name, fault);
}

async function usePhoto(file) {
  if (!state.model.backgrounds) throw new Error(`${file.name} holds no scene, and this model cannot draw onto photos.`);
  const keep = ({ model }) => api.keepPhoto(model, file).catch((error) => Promise.reject(about(file.name, error)));
  await editWith(keep, (work, photo) => void (work.photo = photo));
}

async function take(file, as) {
  if (file.size > MOST_BYTES) throw new Error(`${file.name} is too large: the limit is ${MOST_BYTES / 1e6} MB.`);
  if (as === "photo") return usePhoto(file);
  if (!file.type.startsWith("image/")) return openScene(await file.text(), file.name);
  const text = await sceneIn(await file.arrayBuffer());
  if (text === null && as === "scene") throw new Error(`${file.name} holds no scene. To draw onto it, choose Photo.`);
  return text === null ? usePhoto(file) : openScene(text, file.name);
}

for (const as of ["scene", "photo"]) {
  byId(`${as}-file`).addEventListener("change", ({ target }) => {
    const [file] = target.files;
    target.value = "";
    if (file) attempt(() => take(file, as));
  });
}

function receive(event, [file]) {
  if (!file) return;
  event.preventDefault();
  attempt(() => take(file));
}

addEventListener("paste", (event) => receive(event, event.clipboardData.files));
addEventListener("drop", (event) => receive(event, event.dataTransfer.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", kind === "dragover");
  });
}

async function copy(id, button) {
  await navigator.clipboard.writeText(byId(id).textContent);
  button.lastChild.textContent = "Copied";
  setTimeout(() => (button.lastChild.textContent = "Copy"), 1500);
}

const SAVERS = { "scene.json": "JSON", "background.png": "the arrow beside the photo's name" };

export const fileActions = {
  open: () => byId("scene-file").click(),
  addPhoto: () => byId("photo-file").click(),
  removePhoto: () => edit((work) => void (work.photo = null)),
  savePhoto: async () => download(await api.photoAsUsed(job()), "background.png"),
  savePicture: async () => download((await api.draw(job())).file, "picture.png"),

  saveScene() {
    const text = stringify(state.work.scene, 2).replace(/\[\n[-+.\de,\s]+\]/g, (list) => list.replace(/\n */g, "").replaceAll(",", ", "));
    download(new Blob([text, "\n"], { type: "application/json" }), "scene.json");
    if (state.work.photo) set({ message: { text: "A scene does not hold its photo. Save that too, beside its name." } });
  },

  async code() {
    const { command, python, needs } = await api.code(job());
    byId("command").textContent = command;
    byId("python").textContent = python;
    byId("needs").textContent = needs.map((name) => `First save ${name}, with ${SAVERS[name]}.`).join(" ");
    byId("code").showModal();
  },

  copyCommand: (button) => copy("command", button),
  copyPython: (button) => copy("python", button),
};
