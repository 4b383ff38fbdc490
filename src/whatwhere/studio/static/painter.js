// Keeps the picture up with the scene. One request is under way at a time, and only the newest waits behind it.

import { draw } from "./api.js";
import { byId } from "./dom.js";
import { job, set, state, watch } from "./store.js";

const canvas = byId("picture");
const stage = byId("stage");
let asked = [];
let waiting = null;
let busy = false;

async function show(task) {
  const { file, completed, notes } = await draw(task);
  const bitmap = await createImageBitmap(file);
  if (task.model.name === state.model.name) {
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
      document.body.style.setProperty("--aspect", bitmap.width / bitmap.height);
    }
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    const drawn = new Map(task.scene.objects.map((object, number) => [object.id, completed.objects[number]]));
    set({ drawn, report: notes.length ? { text: notes.join(" ") } : null });
  }
  bitmap.close();
}

async function work() {
  busy = true;
  stage.setAttribute("aria-busy", true);
  while (waiting) {
    const task = waiting;
    waiting = null;
    await show(task).catch((error) => waiting || set({ report: { text: error.message, fault: true } }));
  }
  busy = false;
  stage.setAttribute("aria-busy", false);
}

watch(() => {
  const now = [state.model, state.work, state.off];
  if (now.every((value, number) => value === asked[number])) return;
  asked = now;
  waiting = job();
  if (!busy) work();
});
