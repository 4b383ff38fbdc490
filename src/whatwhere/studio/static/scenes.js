// Scenes as the page holds them. A seed is a string, since it may not fit a double, and each object has an `id`.

const LEAST_SIDE = 0.01;
export const MIDDLE = [0.35, 0.35, 0.3, 0.3];

export const newSeed = () => String(crypto.getRandomValues(new Uint32Array(1))[0]);

export const parse = (text) => JSON.parse(text.replace(/("seed"\s*:\s*)(\d+)(?=\s*[,}])/g, '$1"$2"'));

export function stringify(scene, indent) {
  const objects = scene.objects.map(({ id, keypoints, ...rest }) =>
    Object.keys(keypoints ?? {}).length ? { ...rest, keypoints } : rest,
  );
  return JSON.stringify({ ...scene, objects }, null, indent).replace(/("seed": ?)"(\d+)"/g, "$1$2");
}

/** A name may be `constructor`, which every plain object seems to have. */
export const own = (record, name) => (record && Object.hasOwn(record, name) ? record[name] : undefined);

export const partsOf = (model, label) => own(model.parts, label) ?? [];

/** The `completed` scene with its seeds and boxes fixed. Poses stay as open as they were in the `given` one. */
export function adopted(model, given, completed) {
  const objects = completed.objects.map((done, number) => {
    const object = { ...done, id: newSeed() };
    if (!partsOf(model, done.label).length) return object;
    const asked = given.objects?.[number] ?? {};
    const pinned = Object.keys(asked.keypoints ?? {}).map((name) => name.trim().normalize());
    object.keypoints = Object.fromEntries(pinned.map((name) => [name, done.keypoints[name]]));
    if (!asked.box) delete object.box;
    return object;
  });
  return { ...completed, objects };
}

export const clamp = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);

export const round = (value) => Math.round(value * 1e4) / 1e4;

/** The box between two corners, inside the picture and never too thin to take hold of. */
export function between(first, second) {
  const [[x, width], [y, height]] = [0, 1].map((axis) => {
    const start = round(clamp(Math.min(first[axis], second[axis]), 0, 1 - LEAST_SIDE));
    return [start, round(clamp(Math.max(first[axis], second[axis]), start + LEAST_SIDE) - start)];
  });
  return [x, y, width, height];
}

/** For a posed object that has no box yet. */
export function aroundPinned(object) {
  const points = Object.values(object.keypoints ?? {}).filter(Boolean);
  const corner = (pick, margin) => [0, 1].map((axis) => pick(...points.map((point) => point[axis])) + margin);
  return points.length ? between(corner(Math.min, -0.05), corner(Math.max, 0.05)) : MIDDLE;
}

export const shifted = (box, by) => box.map((value, n) => (n < 2 ? round(clamp(value + by[n], 0, 1 - box[n + 2])) : value));

/** Take an object from one box to another, with its pinned keypoints. A box that follows them is left to do so. */
export function carry(object, from, to, resized) {
  const pinned = Object.entries(object.keypoints ?? {}).filter(([, point]) => point);
  for (const [name, point] of pinned) {
    object.keypoints[name] = point.map((value, n) => round(clamp(to[n] + ((value - from[n]) * to[n + 2]) / from[n + 2])));
  }
  if (object.box || resized || !pinned.length) object.box = to;
}

/** Several captions, which are averaged, stand one on a line. */
export const captionText = (caption) => [caption ?? []].flat().join("\n");

export function captionOf(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.length > 1 ? lines : lines[0];
}
