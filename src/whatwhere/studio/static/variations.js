// The strip of variations: of the selected object, or else of the whole scene. It draws only while the scene rests.

import { takes } from "./actions.js";
import { draw } from "./api.js";
import { byId, html } from "./dom.js";
import { clamp, newSeed } from "./scenes.js";
import { edit, job, selection, state, watch } from "./store.js";

const COUNT = 6;
const REST = 200; // In ms.
const SIDE = 128;
const AROUND = 1.3; // How much of an object's surroundings is shown, by its longer side.

const strip = byId("strip");
let asked = [];
let round = 0;
let timer = null;

const varied = () => (takes("object seeds") && selection()?.id) || null;

/** Each slot keeps its seeds while the scene is edited. The server chooses the scene's, to suit the boxes. */
function vary(scene, slot, only) {
  const objects = scene.objects.map((object) => {
    if (!takes("object seeds") || (only && object.id !== only)) return object;
    if (!slot.seeds.has(object.id)) slot.seeds.set(object.id, newSeed());
    return { ...object, seed: slot.seeds.get(object.id) };
  });
  return { ...scene, seed: only ? scene.seed : slot.seeds.get("scene"), objects };
}

const slots = Array.from({ length: COUNT }, (_, number) => {
  const slot = { seeds: new Map(), canvas: html("canvas", { width: SIDE, height: SIDE }) };
  const onclick = () => edit((work) => void (work.scene = vary(work.scene, slot, varied())));
  slot.button = html("button", { "aria-label": `Use variation ${number + 1}`, disabled: "", onclick }, slot.canvas);
  return slot;
});
strip.append(...slots.map((slot) => slot.button));

/** The part of the picture that shows a box. It has the picture's shape. */
function cut({ width, height }, [x, y, across, down]) {
  const share = Math.min(AROUND * Math.max(across, down), 1);
  const start = (middle) => clamp(middle - share / 2, 0, 1 - share);
  return [start(x + across / 2) * width, start(y + down / 2) * height, share * width, share * height];
}

async function fill() {
  const [mine, task, only] = [round, job(), varied()];
  for (const slot of slots) {
    const { file, completed } = await draw({ ...task, scene: vary(task.scene, slot, only) });
    const bitmap = await createImageBitmap(file);
    if (mine !== round) return bitmap.close();
    if (!only) slot.seeds.set("scene", completed.seed);
    const box = completed.objects[task.scene.objects.findIndex(({ id }) => id === only)]?.box;
    slot.canvas.width = Math.round((SIDE * bitmap.width) / bitmap.height);
    const pen = Object.assign(slot.canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    pen.drawImage(bitmap, ...cut(bitmap, box ?? [0, 0, 1, 1]), 0, 0, slot.canvas.width, SIDE);
    bitmap.close();
    slot.button.disabled = false;
  }
  strip.setAttribute("aria-busy", false);
}

/** A slot can be chosen only while it shows what it would give. */
const disable = () => slots.forEach((slot) => (slot.button.disabled = true));

function restart() {
  round += 1;
  strip.setAttribute("aria-busy", true);
  clearTimeout(timer);
  // If the scene cannot be drawn, the picture itself says why.
  timer = setTimeout(() => fill().catch(disable), REST);
}

export function moreVariations() {
  for (const slot of slots) slot.seeds.clear();
  disable();
  restart();
}

watch(() => {
  const now = [state.model, state.work, state.off, varied()];
  if (now.every((value, number) => value === asked[number])) return;
  const another = state.model.name !== asked[0]?.name;
  if (varied() !== asked[3]) disable();
  asked = now;
  byId("varied").textContent = varied() ? "Variations of the selected object" : "Variations";
  (another ? moreVariations : restart)();
});
