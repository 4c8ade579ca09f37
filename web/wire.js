// The job protocol's frames: the twin of native/wire.py, which describes them.

/** @typedef {{name: string, dtype: string, shape: readonly number[], data: Uint8Array<ArrayBuffer>}} RawTensor */
/** @typedef {{header: any, blobs?: RawTensor[]}} Frame */

const ALIGNMENT = 8;
const SPACE = 0x20;
const padding = (/** @type {number} */ length) => (ALIGNMENT - (length % ALIGNMENT)) % ALIGNMENT;

/** The frame in pieces, with no tensor copied. @param {Frame} frame */
export function encode({ header, blobs = [] }) {
  const tensors = blobs.map((blob) => [blob.name, blob.dtype, blob.shape, blob.data.byteLength]);
  const text = new TextEncoder().encode(JSON.stringify({ ...header, tensors }));
  const spaces = new Uint8Array(padding(text.length + 4)).fill(SPACE);
  const data = blobs.flatMap((blob) => [blob.data, new Uint8Array(padding(blob.data.byteLength))]);
  return [new Uint8Array(Uint32Array.of(text.length + spaces.length).buffer), text, spaces, ...data];
}

/** @param {Uint8Array[]} pieces */
export const sizeOf = (pieces) => pieces.reduce((sum, piece) => sum + piece.length, 0);

/** @param {Uint8Array[]} pieces */
export function joined(pieces) {
  const whole = new Uint8Array(sizeOf(pieces));
  pieces.reduce((offset, piece) => (whole.set(piece, offset), offset + piece.length), 0);
  return whole;
}

/** @param {ArrayBuffer} buffer */
function readHeader(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const { tensors, ...header } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  return { header, tensors: /** @type {[string, string, number[], number][]} */ (tensors), end: 4 + length };
}

/** Of the whole frame. @param {ArrayBuffer} buffer Its start, up to the end of its header. */
export function frameSize(buffer) {
  const { tensors, end } = readHeader(buffer);
  return tensors.reduce((sum, [, , , size]) => sum + size + padding(size), end);
}

/**
 * @param {ArrayBuffer} buffer
 * @returns {Required<Frame>}
 */
export function decode(buffer) {
  const { header, tensors, end } = readHeader(buffer);
  const blobs = [];
  let offset = end;
  for (const [name, dtype, shape, size] of tensors) {
    blobs.push({ name, dtype, shape, data: new Uint8Array(buffer, offset, size) });
    offset += size + padding(size);
  }
  return { header, blobs };
}
