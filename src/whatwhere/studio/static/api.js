// The server. A job is what decides a picture: { model, scene, photo, off }.

import { sceneIn } from "./png.js";
import { newSeed, parse, stringify } from "./scenes.js";

const PHOTOS = "photos";
const GONE = 410;

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function call(path, query = {}, body = undefined) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(`api/${path}?${search}`, { method: body === undefined ? "GET" : "POST", body }).catch(() => {
    throw new Refusal("The studio does not answer. Start it again: your scene is kept.", 0);
  });
  if (response.ok) return response;
  const fault = await response.json().catch(() => ({ detail: `The studio failed with status ${response.status}.` }));
  throw new Refusal(fault.detail, response.status);
}

// The browser keeps each photo, so that it outlives both the page and the server.
const uploads = new Map();

async function upload(model, photo, again = false) {
  const longest = Math.max(...model.size);
  const key = `${photo.key} ${longest}`;
  if (again || !uploads.has(key)) {
    const kept = await (await caches.open(PHOTOS)).match(photo.key);
    if (!kept) throw new Refusal("The browser no longer has this photo. Remove it, or add it again.", 404);
    uploads.set(key, (await (await call("photos", { longest }, await kept.blob())).json()).id);
  }
  return uploads.get(key);
}

export async function keepPhoto(model, file) {
  const photo = { key: `photo-${newSeed()}`, name: file.name };
  await (await caches.open(PHOTOS)).put(photo.key, new Response(file));
  await upload(model, photo);
  return photo;
}

export async function forgetPhotos(isUsed) {
  const cache = await caches.open(PHOTOS);
  for (const request of await cache.keys()) {
    if (!isUsed(request.url.split("/").pop())) await cache.delete(request);
  }
}

async function withPhoto({ model, photo }, send) {
  if (!photo) return send();
  try {
    return await send(await upload(model, photo));
  } catch (error) {
    if (error.status !== GONE) throw error;
    return send(await upload(model, photo, true));
  }
}

const about = (job, verb, query, body) =>
  withPhoto(job, (background) =>
    call(`models/${encodeURIComponent(job.model.name)}/${verb}`, { ...query, background }, body),
  );

export const models = async () => (await call("models")).json();

export const sample = async (model) => (await about({ model }, "sample")).text();

export const complete = async (job, text) => parse(await (await about(job, "complete", {}, text)).text());

export const layout = async (job, caption) => (await about(job, "layout", { seed: newSeed(), caption })).text();

export const code = async (job) => (await about(job, "code", { off: job.off }, stringify(job.scene))).json();

export const photoAsUsed = async (job) => (await withPhoto(job, (id) => call(`photos/${id}`))).blob();

export async function draw(job) {
  const response = await about(job, "draw", { off: job.off }, stringify(job.scene));
  const buffer = await response.arrayBuffer();
  return {
    file: new Blob([buffer], { type: "image/png" }),
    completed: parse(await sceneIn(buffer)),
    notes: JSON.parse(response.headers.get("Whatwhere-Notes")),
  };
}
