// The boxes and keypoints over the picture, and what a pointer does to them.

import { newObject } from "./actions.js";
import { byId, hue, svg } from "./dom.js";
import { between, carry, clamp, own, partsOf, round, shifted } from "./scenes.js";
import { abandon, boxOf, edit, render, selection, set, state, watch } from "./store.js";

const marks = byId("marks");
const SLACK = 4; // In pixels, up to which a drag is a click.
const MOST_NAMED = 8;
const TAG = 17; // Its height, in pixels.
const GRIPS = { n: [0.5, 0], s: [0.5, 1], w: [0, 0.5], e: [1, 0.5], nw: [0, 0], ne: [1, 0], sw: [0, 1], se: [1, 1] };

const percent = (value) => `${100 * value}%`;
const at = ([x, y]) => ({ cx: percent(x), cy: percent(y) });
const over = ([x, y, width, height]) => ({ x: percent(x), y: percent(y), width: percent(width), height: percent(height) });

// Measuring on a canvas spares the page a layout for each tag.
const ruler = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: `600 11px ${getComputedStyle(marks).fontFamily}` });

/** A name above a box, or `gap` pixels above a point. It turns away from the picture's edges. */
function tag(text, [x, y, across = 0], kind, gap) {
  const width = ruler.measureText(text).width + 10;
  const left = kind === "name" ? -width * clamp(x, 0.2, 0.8) : x > 0.7 ? 1 - width : -1;
  const top = y < 0.05 ? gap : -gap - TAG;
  return svg(
    "svg",
    { class: `tag ${kind}`, x: percent(x > 0.7 ? x + across : x), y: percent(y) },
    svg("rect", { x: left, y: top, width, height: TAG }),
    svg("text", { x: left + 5, y: top + 12.5 }, text),
  );
}

function keypoints(object) {
  return partsOf(state.model, object.label).flatMap((name) => {
    const given = own(object.keypoints, name);
    const point = given === undefined ? own(state.drawn.get(object.id)?.keypoints, name) : given;
    if (!point) return [];
    const chosen = object.id === state.selected && name === state.part;
    const kind = `part ${given ? "pinned" : "free"} ${chosen ? "chosen" : ""}`;
    const dots = ["reach", "dot"].map((role) => svg("circle", { class: role, r: 5, ...at(point) }));
    return svg("g", { class: kind, "data-part": name }, ...dots, tag(name, point, "name", 12));
  });
}

function marked(object, named) {
  const box = boxOf(object);
  const chosen = object.id === state.selected;
  const grips = (role, names) =>
    (chosen ? names : []).map((name) => {
      const place = GRIPS[name].map((share, axis) => box[axis] + share * box[axis + 2]);
      return svg("circle", { class: role, r: 5, "data-grip": name, ...at(place) });
    });
  const kind = `object ${chosen ? "chosen" : ""} ${object.box ? "" : "loose"} ${named ? "named" : ""}`;
  const all = Object.keys(GRIPS);
  // The grips' reach lies beneath the box, so that even a tiny box can be moved.
  return svg(
    "g",
    { class: kind, "data-id": object.id, "--hue": hue(state.model, object.label) },
    ...grips("reach", all),
    svg("rect", { class: "shadow", ...over(box) }),
    svg("rect", { class: "box", ...over(box) }),
    tag(object.label, box, "label", chosen ? 7 : 2),
    ...grips("grip", all.slice(4)),
    ...keypoints(object).sort((a, b) => a.matches(".pinned") - b.matches(".pinned")),
  );
}

render(() => {
  const { objects } = state.work.scene;
  const ordered = objects.toSorted((a, b) => (a.id === state.selected) - (b.id === state.selected));
  const named = objects.length <= MOST_NAMED && state.model.labels.length > 1;
  marks.classList.toggle("bare", !state.marks);
  marks.replaceChildren(...ordered.flatMap((object) => marked(object, named)));
});

function pointOf(event) {
  const { left, top, width, height } = marks.getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height];
}

/** The smallest box wins, or one that lies within another could never be taken. The selected one has an advantage. */
function objectAt([x, y]) {
  const holds = (box) => x >= box[0] && x <= box[0] + box[2] && y >= box[1] && y <= box[1] + box[3];
  const size = (object) => boxOf(object)[2] * boxOf(object)[3] * (object.id === state.selected ? 0.5 : 1);
  return state.work.scene.objects.findLast((object, _, all) => {
    return holds(boxOf(object)) && all.every((other) => !holds(boxOf(other)) || size(other) >= size(object));
  });
}

// Each kind of drag gives the change to the work for a way travelled, which always starts from how things first were.

function reshaping(object, reshaped, resized) {
  const box = boxOf(object);
  return (work, way) => {
    carry(Object.assign(selection(work.scene), structuredClone(object)), box, reshaped(box, way), resized);
  };
}

function resizing(object, grip) {
  const corner = (box, way, end) =>
    [0, 1].map((axis) => box[axis] + end * box[axis + 2] + (GRIPS[grip][axis] === end ? way[axis] : 0));
  return reshaping(object, (box, way) => between(corner(box, way, 0), corner(box, way, 1)), true);
}

function placing(object, name) {
  const point = own(object.keypoints, name) ?? state.drawn.get(object.id).keypoints[name];
  return (work, way) => {
    const moved = point.map((value, axis) => round(clamp(value + way[axis])));
    selection(work.scene).keypoints = { ...object.keypoints, [name]: moved };
  };
}

function drawing(start) {
  let object = null;
  return (work, way) => {
    object ??= newObject();
    const box = between(start, [start[0] + way[0], start[1] + way[1]]);
    work.scene.objects = [...work.scene.objects.filter(({ id }) => id !== object.id), { ...object, box }];
    return { selected: object.id, part: null };
  };
}

let drag = null;

// A run's first model may take the page over at any moment.
watch(() => {
  if (drag && drag.model !== state.model.name) drag = null;
});

marks.addEventListener("pointerdown", (event) => {
  if (drag || event.button !== 0 || !state.model?.inputs.includes("objects")) return;
  const start = pointOf(event);
  const { grip, part } = event.target.closest("[data-grip], [data-part]")?.dataset ?? {};
  const id = event.target.closest("[data-id]")?.dataset.id;
  const object = grip || part ? state.work.scene.objects.find((it) => it.id === id) : !event.shiftKey && objectAt(start);
  const room = state.work.scene.objects.length < state.model.most_objects;
  let change = room ? drawing(start) : () => {};
  if (object) change = part ? placing(object, part) : grip ? resizing(object, grip) : reshaping(object, shifted, false);
  drag = { model: state.model.name, pointer: event.pointerId, start, from: event, change, name: Symbol(), moved: false };
  // Touches are sent to the element that they began on, which is about to be replaced.
  marks.setPointerCapture(event.pointerId);
  set({ selected: object?.id ?? null, part: part ?? null });
});

function follow(event) {
  if (event.pointerId !== drag?.pointer) return;
  drag.moved ||= Math.hypot(event.clientX - drag.from.clientX, event.clientY - drag.from.clientY) > SLACK;
  if (!drag.moved) return;
  const way = pointOf(event).map((value, axis) => value - drag.start[axis]);
  edit((work) => drag.change(work, way), drag.name);
}

function cancel() {
  abandon(drag.name);
  drag = null;
}

// Where there are raw updates, they come up to a frame sooner.
marks.addEventListener("onpointerrawupdate" in marks ? "pointerrawupdate" : "pointermove", follow);
marks.addEventListener("pointerup", (event) => {
  follow(event);
  if (event.pointerId === drag?.pointer) drag = null;
});
marks.addEventListener("pointercancel", (event) => event.pointerId === drag?.pointer && cancel());

// While something is being dragged, the only key is Escape, which puts it back.
addEventListener(
  "keydown",
  (event) => {
    if (!drag) return;
    event.stopImmediatePropagation();
    if (event.key === "Escape") cancel();
  },
  { capture: true },
);
