// The controls around the picture. Each shows only if the model can honour it.

import { attempt, chooseModel, relabel, takes, withObject } from "./actions.js";
import { byId, html, hue, refill } from "./dom.js";
import { between, captionOf, captionText, carry, clamp, own, partsOf } from "./scenes.js";
import { boxOf, edit, render, selection, set, state } from "./store.js";

const button = (action) => document.querySelector(`[data-do="${action}"]`);
const boxInputs = [...byId("box").querySelectorAll("input")];

function conditions(object) {
  const { model, work, part } = state;
  const parts = object ? partsOf(model, object.label) : [];
  return {
    objects: takes("objects"),
    objectSeeds: takes("object seeds"),
    caption: takes("caption"),
    objectCaptions: takes("object captions"),
    layouts: model.layouts,
    backgrounds: model.backgrounds,
    photo: work.photo,
    ownGround: !work.photo,
    pathways: model.pathways.length && !work.photo,
    selected: object,
    unselected: !object,
    posed: parts.length,
    part: parts.includes(part),
  };
}

function chip(text, pressed, onclick, attributes) {
  return html("button", { "aria-pressed": pressed, title: text, onclick, ...attributes }, html("span", {}, text));
}

function showModels() {
  const names = state.models.map((model) => model.name);
  const choose = (name) => attempt(() => chooseModel(state.models.find((model) => model.name === name)));
  refill(byId("models"), [names, state.model.name], () => names.map((name) => chip(name, name === state.model.name, () => choose(name))));
  const { preset, size, steps, credit, terms } = state.model;
  byId("about").textContent = `${preset}, ${size.join("×")}, ${steps.toLocaleString("en")} steps of training`;
  byId("terms").textContent = [credit, terms].filter(Boolean).join(" — ");
}

function showObjects() {
  const rows = state.work.scene.objects.map(({ id, label }) => [id, label, id === state.selected]);
  refill(byId("objects"), rows, () =>
    rows.map(([id, label, chosen]) => chip(label, chosen, () => set({ selected: id, part: null }), { "--hue": hue(state.model, label) })),
  );
}

/** One list for each attribute group, or one of all labels. Labels are in the order of the groups' combinations. */
function showLabels(object) {
  const { attributes, labels } = state.model;
  const groups = Object.keys(attributes).length ? Object.entries(attributes) : [["label", labels]];
  const choose = () => relabel(labels[[...byId("labels").children].reduce((sum, list) => sum * list.length + list.selectedIndex, 0)]);
  refill(byId("labels"), groups, () =>
    (labels.length > 1 ? groups : []).map(([name, values]) =>
      html("select", { "aria-label": name, title: name, onchange: choose }, ...values.map((value) => html("option", {}, value))),
    ),
  );
  let number = labels.indexOf(object.label);
  for (const list of [...byId("labels").children].reverse()) {
    list.selectedIndex = number % list.length;
    number = Math.floor(number / list.length);
  }
}

function showParts(object) {
  const stateOf = (given) => (given === undefined ? "free" : given ? "pinned" : "hidden");
  const rows = partsOf(state.model, object.label).map((name) => [name, stateOf(own(object.keypoints, name)), name === state.part]);
  refill(byId("parts"), rows, () => rows.map(([name, kind, chosen]) => chip(name, chosen, () => set({ part: chosen ? null : name }), { class: kind })));
  const kind = stateOf(own(object.keypoints, state.part));
  for (const [action, meant] of Object.entries({ pinPart: "pinned", freePart: "free", hidePart: "hidden" })) {
    button(action).setAttribute("aria-pressed", kind === meant);
  }
  byId("loose").checked = !object.box;
}

/** What is being typed is left alone, as long as it means the same. */
function showCaption(field, caption) {
  if (captionText(captionOf(field.value)) !== captionText(caption)) field.value = captionText(caption);
}

render(() => {
  const { scene, photo } = state.work;
  const object = selection();
  const holds = conditions(object);
  for (const node of document.querySelectorAll("[data-if]")) node.hidden = !holds[node.dataset.if];
  for (const view of byId("views").children) view.setAttribute("aria-pressed", view.dataset.off === (state.off ?? ""));
  button("marks").setAttribute("aria-pressed", state.marks);
  button("undo").disabled = !state.past.length;
  button("redo").disabled = !state.future.length;
  button("rerollScene").lastChild.textContent = state.model.backgrounds ? "Background" : "Re-roll";
  byId("photo-name").textContent = photo?.name ?? "";
  const said = state.message ?? state.report;
  if (byId("status").textContent !== (said?.text ?? "")) byId("status").textContent = said?.text ?? "";
  byId("status").classList.toggle("fault", Boolean(said?.fault));
  byId("stage").classList.toggle("outdated", Boolean(state.report?.fault));
  showModels();
  showObjects();
  showCaption(byId("caption"), scene.caption);
  if (!object) return;
  showLabels(object);
  showParts(object);
  showCaption(byId("object-caption"), object.caption);
  button("lower").disabled = object === scene.objects[0];
  button("raise").disabled = object === scene.objects.at(-1);
  boxInputs.forEach((input, number) => {
    if (input !== document.activeElement) input.value = boxOf(object)[number].toFixed(3);
  });
});

byId("views").addEventListener("click", ({ target }) => "off" in target.dataset && set({ off: target.dataset.off || null }));

byId("caption").addEventListener("input", ({ target }) =>
  edit((work) => void Object.assign(work.scene, { caption: captionOf(target.value), text_vector: undefined }), "caption"),
);

byId("object-caption").addEventListener("input", ({ target }) =>
  withObject((object) => void (object.caption = captionOf(target.value)), `caption ${state.selected}`)(),
);

byId("loose").addEventListener("change", ({ target }) =>
  withObject((object) => void (object.box = target.checked ? undefined : boxOf(object)))(),
);

boxInputs.forEach((input, number) => {
  input.addEventListener("blur", () => set({}));
  // The browser's own step would be 1, which is the whole picture.
  input.addEventListener("keydown", (event) => {
    const step = { ArrowUp: 0.01, ArrowDown: -0.01 }[event.key];
    if (!step) return;
    event.preventDefault();
    input.value = clamp(input.valueAsNumber + step).toFixed(3);
    input.dispatchEvent(new Event("input"));
  });
  input.addEventListener("input", () => {
    if (!input.validity.valid || input.value === "") return;
    const change = (object) => {
      const box = boxOf(object).with(number, input.valueAsNumber);
      if (number < 2) box[number] = Math.min(box[number], 1 - box[number + 2]);
      if (box[2] && box[3]) carry(object, boxOf(object), between(box, [box[0] + box[2], box[1] + box[3]]), true);
    };
    withObject(change, `box ${state.selected} ${number}`)();
  });
});
