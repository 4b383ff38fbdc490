// All that the page knows, with its history. Each model's work is kept in the browser, so a reload loses nothing.

import { hash } from "./dom.js";
import { aroundPinned } from "./scenes.js";

const MOST_STEPS = 100;
const PAUSE = 300; // In ms, after which the work is written down.

export const state = {
  models: [],
  model: null,
  /** What undo reaches: { scene, photo }. It is replaced and never changed. */
  work: null,
  past: [],
  future: [],
  /** The selected object's id, and the name of its selected keypoint. */
  selected: null,
  part: null,
  off: null,
  marks: true,
  /** By id, the objects of the picture on show, as the model completed them. */
  drawn: new Map(),
  /** { text, fault }: about the picture on show, and about the last thing that was asked for. */
  report: null,
  message: null,
};

const listeners = [];
let gesture = null;
let beforeGesture = null;
let timer = null;

export const watch = (listener) => listeners.push(listener);

/** As `watch`, but once a frame, so that a request never waits for the page to be brought up to date. */
export function render(listener) {
  let frame = null;
  watch(() => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      listener();
    });
  });
}

export function set(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener();
}

export const job = () => ({ model: state.model, ...state.work, off: state.work.photo ? null : state.off });

export const selection = (scene = state.work.scene) => scene.objects.find((object) => object.id === state.selected);

export const boxOf = (object) => object.box ?? state.drawn.get(object.id)?.box ?? aroundPinned(object);

function become(work, past, future, changes) {
  set({ work, past: past.slice(-MOST_STEPS), future, message: null, ...changes });
  clearTimeout(timer);
  timer = setTimeout(persist, PAUSE);
}

/** `change` works on a copy, and may return further state. Edits in a row with the same `name` are undone as one. */
export function edit(change, name = null) {
  const work = structuredClone(state.work);
  const changes = change(work);
  if (JSON.stringify(work) === JSON.stringify(state.work)) return set(changes);
  if (name === null || name !== gesture) beforeGesture = [state.work, state.past, state.future];
  gesture = name;
  const [first, past] = beforeGesture;
  become(work, [...past, first], [], changes);
}

export function undo() {
  gesture = null;
  if (state.past.length) become(state.past.at(-1), state.past.slice(0, -1), [...state.future, state.work]);
}

export function redo() {
  gesture = null;
  if (state.future.length) become(state.future.at(-1), [...state.past, state.work], state.future.slice(0, -1));
}

/** Take back the edits of this name, as if they had never been made. */
export function abandon(name) {
  if (name !== gesture) return;
  gesture = null;
  become(...beforeGesture);
}

// Two runs may have the same name, and a scene of one may mean nothing to the other.
export const keyOf = (model) => `work ${model.name} ${hash(JSON.stringify([model.labels, model.parts, model.inputs]))}`;

function persist() {
  if (timer === null) return;
  clearTimeout(timer);
  timer = null;
  const { work, past, future } = state;
  for (const record of [{ work, past, future }, { work, past: [], future: [] }]) {
    try {
      return localStorage.setItem(keyOf(state.model), JSON.stringify(record));
    } catch {
      // The storage is full, and the history has to make way.
    }
  }
  set({ message: { text: "The browser has no room to keep this scene. Save it as JSON.", fault: true } });
}

export function stored(model) {
  persist();
  return JSON.parse(localStorage.getItem(keyOf(model)));
}

/** Turn to a model, with its `stored` work or a new one. */
export function turnTo(model, { work, past = [], future = [] }) {
  persist();
  gesture = null;
  sessionStorage.setItem("model", model.name);
  // A lone object is selected from the start, since its keypoints are what there is to play with.
  const [first, second] = work.scene.objects;
  const selected = first && !second ? first.id : null;
  set({ model, work, past, future, selected, part: null, off: null, drawn: new Map(), report: null, message: null });
}

addEventListener("pagehide", persist);
