// What the buttons and keys do to the scene.

import * as api from "./api.js";
import { MIDDLE, adopted, between, captionText, carry, clamp, newSeed, own, parse, partsOf, round, shifted, stringify } from "./scenes.js";
import { boxOf, edit, job, redo, selection, set, state, stored, turnTo, undo, watch } from "./store.js";

const BESIDE = [0.04, 0.04];

export const takes = (input) => state.model.inputs.includes(input);

/** Run something that the user asked for, and show why if it fails. */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    set({ message: { text: error.message, fault: true } });
  }
}

let lastLabel = null;
watch(() => (lastLabel = selection()?.label ?? lastLabel));

/** It has the label that was last selected. */
export function newObject() {
  const { labels } = state.model;
  const label = labels.includes(lastLabel) ? lastLabel : (state.work.scene.objects.at(-1)?.label ?? labels[0]);
  return { id: newSeed(), label, ...(takes("object seeds") && { seed: newSeed() }) };
}

/** A scene's JSON, checked by the server and ready to edit. */
export async function sceneFrom(text, task) {
  const completed = await api.complete(task, text);
  return adopted(task.model, parse(text), completed);
}

export async function chooseModel(model) {
  turnTo(model, stored(model) ?? { work: { scene: await sceneFrom(await api.sample(model), { model }), photo: null } });
}

/** Edit with the server's answer, unless it comes too late: after another model, an undo or, if it `replaces` all, an edit. */
export async function editWith(ask, change, replaces = false) {
  const [task, { work, future }] = [job(), state];
  const answer = await ask(task);
  const late = task.model.name !== state.model.name || state.future.length > future.length || (replaces && state.work !== work);
  if (!late) edit((work) => change(work, answer));
}

export function replaceScene(work, scene) {
  work.scene = scene;
  return { selected: scene.objects.length === 1 ? scene.objects[0].id : null, part: null };
}

/** An action on the selected object. */
export const withObject = (change, name) => () => selection() && edit((work) => change(selection(work.scene), work.scene), name);

function refuseCrowd() {
  const most = state.model.most_objects;
  if (state.work.scene.objects.length >= most) throw new Error(`This model draws at most ${most} objects.`);
}

const reorder = (by) =>
  withObject((object, { objects }) => {
    const from = objects.indexOf(object);
    objects.splice(clamp(from + by, 0, objects.length - 1), 0, ...objects.splice(from, 1));
  });

function stepThrough(by) {
  const { objects } = state.work.scene;
  const from = objects.indexOf(selection());
  set({ selected: objects.at(from < 0 ? Math.min(by, 0) : (from + by) % objects.length)?.id ?? null, part: null });
}

function placeOf(object, name) {
  const [x, y, width, height] = boxOf(object);
  const middle = [round(x + width / 2), round(y + height / 2)];
  return own(object.keypoints, name) ?? own(state.drawn.get(object.id)?.keypoints, name) ?? middle;
}

const setPart = (place, name) =>
  withObject((object) => {
    if (state.part !== null) object.keypoints = { ...object.keypoints, [state.part]: place(object) };
  }, name);

/** Move the selected keypoint or box by about a hundredth of the picture, or resize the box. */
export function nudge(way, resize) {
  const by = way.map((step, axis) => (step * Math.max(Math.round(state.model.size[axis] / 100), 1)) / state.model.size[axis]);
  const name = `nudge ${state.selected} ${state.part} ${resize}`;
  if (state.part !== null) {
    return setPart((object) => placeOf(object, state.part).map((value, n) => round(clamp(value + by[n]))), name)();
  }
  withObject((object) => {
    const box = boxOf(object);
    const end = [0, 1].map((axis) => Math.max(box[axis] + box[axis + 2] + by[axis], box[axis]));
    carry(object, box, resize ? between(box, end) : shifted(box, by), resize);
  }, name)();
}

export const relabel = (label) =>
  withObject((object) => {
    const known = partsOf(state.model, label);
    if (!known.length) object.box = boxOf(object);
    const kept = Object.entries(object.keypoints ?? {}).filter(([name]) => known.includes(name));
    Object.assign(object, { label, keypoints: Object.fromEntries(kept) });
  })();

export const actions = {
  undo,
  redo,
  marks: () => set({ marks: !state.marks }),
  deselect: () => set(state.part === null ? { selected: null } : { part: null }),
  next: () => stepThrough(1),
  previous: () => stepThrough(-1),
  raise: reorder(1),
  lower: reorder(-1),

  sample: () => editWith(async ({ model }) => sceneFrom(await api.sample(model), { model }), replaceScene, true),

  async layout() {
    if (!state.model.layouts) return;
    const { caption } = state.work.scene;
    await editWith(
      async (task) => sceneFrom(await api.layout(task, captionText(caption).split("\n")[0]), task),
      (work, scene) => replaceScene(work, caption ? { ...scene, caption } : scene),
      true,
    );
  },

  // The server chooses the seed, since under a camera that slips only some suit the boxes.
  rerollScene: () =>
    editWith(
      (task) => api.complete(task, stringify({ ...task.scene, seed: undefined })),
      (work, { seed }) => void (work.scene.seed = seed),
    ),

  rerollObject: withObject((object) => void (takes("object seeds") && (object.seed = newSeed()))),

  async add() {
    if (!takes("objects")) return;
    refuseCrowd();
    const object = newObject();
    // A new seed, or each new object would land where the one before it did.
    const wider = ({ scene }) => stringify({ ...scene, seed: newSeed(), objects: [...scene.objects, object] });
    await editWith(
      async (task) => (task.model.layouts ? (await api.complete(task, wider(task))).objects.at(-1).box : MIDDLE),
      (work, box) => {
        work.scene.objects.push({ ...object, box });
        return { selected: object.id, part: null };
      },
    );
  },

  duplicate: withObject((object, { objects }) => {
    refuseCrowd();
    const copy = { ...structuredClone(object), id: newSeed() };
    const box = boxOf(object);
    carry(copy, box, shifted(box, BESIDE.map((way, n) => (box[n] + box[n + 2] + way > 1 ? -way : way))), false);
    objects.splice(objects.indexOf(object) + 1, 0, copy);
    return { selected: copy.id, part: null };
  }),

  remove: withObject((object, { objects }) => {
    objects.splice(objects.indexOf(object), 1);
    return { selected: null, part: null };
  }),

  pinPart: setPart((object) => placeOf(object, state.part)),
  hidePart: setPart(() => null),
  freePart: withObject((object) => void delete object.keypoints?.[state.part]),
  freeAll: withObject((object) => void Object.assign(object, { box: boxOf(object), keypoints: {} })),
  pinAll: withObject((object) => {
    Object.assign(object, { box: boxOf(object), keypoints: { ...state.drawn.get(object.id)?.keypoints, ...object.keypoints } });
  }),
};
