// The text chunk `scene` of a drawn PNG.

const SIGNATURE = 0x89504e47;
const KEYWORD = "scene\0";

const latin1 = (bytes) => Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");

async function inflated(bytes) {
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** The scene's JSON, or null if this is no PNG or holds none. */
export async function sceneIn(buffer) {
  const view = new DataView(buffer);
  const bytes = new Uint8Array(buffer);
  if (bytes.length < 8 || view.getUint32(0) !== SIGNATURE) return null;
  for (let at = 8; at + 12 <= bytes.length; at += 12 + view.getUint32(at)) {
    if (latin1(bytes.subarray(at + 8, at + 8 + KEYWORD.length)) !== KEYWORD) continue;
    const kind = latin1(bytes.subarray(at + 4, at + 8));
    const data = bytes.subarray(at + 8 + KEYWORD.length, at + 8 + view.getUint32(at));
    if (kind === "tEXt") return latin1(data);
    if (kind === "zTXt") return latin1(await inflated(data.subarray(1)));
    if (kind === "iTXt") {
      const text = data.subarray(data.indexOf(0, data.indexOf(0, 2) + 1) + 1);
      return new TextDecoder().decode(data[0] ? await inflated(text) : text);
    }
  }
  return null;
}
