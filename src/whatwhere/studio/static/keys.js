// The keyboard, and the list of its shortcuts.

import { attempt, nudge } from "./actions.js";
import { byId, html } from "./dom.js";
import { selection, state } from "./store.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// What is shown, what it does, and the action for each key.
const SHORTCUTS = [
  [", .", "Select the previous or the next object", { ",": "previous", ".": "next" }],
  ["Arrows", "Move the selected box or keypoint"],
  ["Shift+Arrows", "Resize the box"],
  ["Shift+Drag", "Draw a box over others"],
  ["N", "Add an object", { n: "add" }],
  ["D", "Duplicate it", { d: "duplicate" }],
  ["Delete", "Delete it, or free its keypoint", { delete: "remove", backspace: "remove" }],
  ["[ ]", "Send it back, or bring it forward", { "[": "lower", "]": "raise" }],
  ["P H", "Pin or hide the keypoint", { p: "pinPart", h: "hidePart" }],
  ["R B", "Re-roll the object, or the background", { r: "rerollObject", b: "rerollScene" }],
  ["L V", "A new layout, or more variations", { l: "layout", v: "vary" }],
  ["M", "Show or hide the boxes", { m: "marks" }],
  ["Esc", "Deselect, or cancel a drag", { escape: "deselect" }],
  ["Ctrl+Z", "Undo. With Shift, redo", { "ctrl z": "undo", "ctrl shift z": "redo", "ctrl y": "redo" }],
  ["Ctrl+S Ctrl+O", "Save the picture, or open a scene", { "ctrl s": "savePicture", "ctrl o": "open" }],
  ["?", "This list", { "?": "help" }],
];
const BOUND = new Map(SHORTCUTS.flatMap(([, , keys]) => Object.entries(keys ?? {})));

for (const [keys, meaning] of SHORTCUTS) {
  byId("keys").append(html("dt", {}, ...keys.split(" ").map((key) => html("kbd", {}, key))), html("dd", {}, meaning));
}

export function bindKeys(actions) {
  addEventListener("keydown", (event) => {
    if (!state.model || !event.key || document.querySelector("dialog[open]")) return;
    // AltGr, with which many keyboards type brackets, may come as Ctrl and Alt.
    const command = (event.ctrlKey && !event.altKey) || event.metaKey;
    const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
    if (typing && !command) return void (event.key === "Escape" && byId("marks").focus());
    const way = ARROWS[event.key];
    const name = BOUND.get(`${command ? `ctrl ${event.shiftKey ? "shift " : ""}` : ""}${event.key.toLowerCase()}`);
    if (way ? command || event.altKey || !selection() : !name) return;
    event.preventDefault();
    attempt(way ? () => nudge(way, event.shiftKey) : actions[name === "remove" && state.part !== null ? "freePart" : name]);
  });
}
