// Starts the page, and keeps it up with the server's models.

import "./painter.js";
import "./panel.js";
import "./stage.js";
import { actions, attempt, chooseModel } from "./actions.js";
import * as api from "./api.js";
import { byId } from "./dom.js";
import { fileActions } from "./files.js";
import { bindKeys } from "./keys.js";
import { keyOf, set, state } from "./store.js";
import { moreVariations } from "./variations.js";

const POLL = 2000; // In ms.
const root = document.documentElement;

function theme() {
  const dark = (root.style.colorScheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  localStorage.setItem("theme", (root.style.colorScheme = dark ? "light" : "dark"));
}

const everything = { ...actions, ...fileActions, theme, vary: moreVariations, help: () => byId("help").showModal() };

addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do]");
  if (button && state.model) attempt(() => everything[button.dataset.do](button));
  if (target.matches("dialog") && !getSelection().toString()) target.close();
});
bindKeys(everything);

let lost = false;

/** A model that is the same as before keeps its identity, so only a new checkpoint has the picture drawn again. */
async function refresh() {
  const same = (model) => state.models.find((old) => old.name === model.name && old.revision === model.revision);
  const models = (await api.models()).map((model) => (!lost && same(model)) || model);
  // The first is the one that the studio was started for. When that changes, it is what the user has come to see.
  const named = sessionStorage.getItem("first") === models[0].name ? sessionStorage.getItem("model") : null;
  const model = models.find(({ name }) => name === named) ?? models[0];
  sessionStorage.setItem("first", models[0].name);
  lost = false;
  state.models = models;
  if (!state.model || keyOf(model) !== keyOf(state.model)) await chooseModel(model);
  else set({ model });
}

async function poll() {
  if (!document.hidden || !state.model) {
    await refresh().catch((error) => {
      lost = true;
      if (state.model) set({ report: { text: error.message, fault: true } });
      else byId("status").textContent = error.message;
    });
  }
  setTimeout(poll, POLL);
}

root.style.colorScheme = localStorage.getItem("theme") ?? "";
api.forgetPhotos((key) => Object.values(localStorage).some((record) => record.includes(key)));
poll();
