// Raw tensors to onnxruntime-web's and back.

/** @typedef {import("./wire.js").RawTensor} RawTensor */

/** @type {Record<string, any>} */
const ARRAYS = {
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int4: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint4: Uint8Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
};

/**
 * @param {any} ort
 * @param {RawTensor} raw
 */
export function toTensor(ort, { dtype, shape, data }) {
  const Typed = ARRAYS[dtype];
  return new ort.Tensor(dtype, new Typed(data.buffer, data.byteOffset, data.length / Typed.BYTES_PER_ELEMENT), shape);
}

/**
 * @param {string} name
 * @param {any} tensor
 * @returns {Promise<RawTensor>}
 */
export async function toRaw(name, tensor) {
  const values = await tensor.getData(true); // Frees the GPU buffer, if it is in one.
  const data = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  return { name, dtype: tensor.type, shape: tensor.dims, data };
}

/** The types that onnxruntime-web can hold in a GPU buffer. */
export const BUFFER_TYPES = new Set("float32 float16 int32 int64 uint32 uint8 bool uint4 int4".split(" "));

/**
 * @param {any} ort
 * @param {string} dtype
 * @param {readonly number[]} shape
 */
export function zeros(ort, dtype, shape) {
  const count = shape.reduce((product, size) => product * size, 1);
  return new ort.Tensor(dtype, new ARRAYS[dtype](dtype.endsWith("int4") ? Math.ceil(count / 2) : count), shape);
}
