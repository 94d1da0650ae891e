// A model as WebAssembly, from `unified-frontend export`. It runs in a browser, a worker or Node.
//
//     const model = await load();
//     const outputs = await model.run({ x: { data: new Float32Array(6), dims: [2, 3] } });

const NO_ROOM = 3; // This status means that an output or the state needs more room.
const FIRST_ROOM = 65536; // elements for an output whose size data decides

export async function load({ wasm, capacity = 4096, seed = Math.random() * 2 ** 53 } = {}) {
  if (!isSize(capacity)) throw new RangeError(`capacity is ${capacity}, which is no size`);
  const source = wasm ?? new URL(`./${MODEL.name}.wasm`, import.meta.url);
  const { instance } = await WebAssembly.instantiate(await bytesOf(source), { env: mathImports() });
  const session = new Session(instance.exports, BigInt(capacity), BigInt(Math.floor(seed)));
  const entries = MODEL.entries.map((entry) => {
    const run = async (inputs) => session.run(entry, inputs);
    return [entry.name, { inputs: entry.inputs, outputs: entry.outputs, run }];
  });
  return {
    ...entries[0][1],
    entries: Object.fromEntries(entries),
    reset: () => session.reset(),
    selfTest: () => session.selfTest(),
  };
}

async function bytesOf(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  const files = "node:fs/promises"; // A bundler leaves an import of a variable alone.
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ files);
    return readFile(/^file:/.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`${source} cannot be loaded: status ${response.status}`);
  return response.arrayBuffer();
}

// Calls the functions of the model's C library, which are the module's exports.
class Session {
  #state = 0;
  #calls = 0n;
  #temporaries = [];
  #rooms = new Map();

  constructor(code, capacity, seed) {
    Object.assign(this, { code, capacity, seed });
  }

  reset() {
    this.code.free(this.#state);
    this.#state = 0;
    this.#calls = 0n;
  }

  selfTest() {
    const problem = this.code[`${MODEL.name}_self_test`]();
    if (problem) throw new Error(`the self-test failed: ${this.#text(problem)}`);
  }

  run(entry, inputs = {}) {
    const isFirst = !this.#state;
    try {
      return this.#run(entry, checkedInputs(entry, inputs));
    } catch (error) {
      if (MODEL.hasState && isFirst) this.reset(); // The next call may choose another batch size.
      throw error;
    } finally {
      for (const address of this.#temporaries.splice(0)) this.code.free(address);
    }
  }

  #run(entry, tensors) {
    const named = dynamicSizes(entry, tensors);
    const sizes = entry.sizes.map((name) => named.get(name) ?? 0n);
    const inputs = entry.inputs.map((spec, i) => this.#input(spec, tensors[i], sizes));
    const limits = MODEL.stateSizes ? [...sizes, this.capacity] : sizes;
    const { workspace } = entry;
    const start = [
      this.#temporary(typeof workspace === "number" ? workspace : this.code[workspace](...limits)),
      ...(MODEL.hasState ? [this.#startedState(named)] : []),
      ...(entry.isSeeded ? [this.seed + this.#calls++] : []),
    ];
    for (;;) {
      const outputs = entry.outputs.map((spec) => this.#output(spec, sizes));
      const passed = outputs.flatMap((x) => (x.shape ? [x.data, x.room, x.shape] : [x.data]));
      const status = this.code[entry.function](...start, ...sizes, ...inputs, ...passed);
      for (const x of outputs) x.dims ??= this.#dims(x.shape, x.spec);
      if (!status) return Object.fromEntries(outputs.map((x) => [x.spec.name, this.#copied(x)]));
      const larger = outputs.filter((x) => status === NO_ROOM && count(x.dims) > x.room);
      if (!larger.length) throw new Error(this.#text(this.code[`${MODEL.name}_error`]()));
      for (const x of larger) this.#rooms.set(x.spec, count(x.dims));
    }
  }

  // The first call decides the sizes that the state shares with inputs, such as the batch size.
  #startedState(named) {
    if (!this.#state) {
      const shared = MODEL.stateSizes?.map((name) => named.get(name) ?? 1n);
      const sizes = shared ? [...shared, this.capacity] : [];
      this.#state = this.#allocated(this.code[`${MODEL.name}_state_bytes`](...sizes));
      this.code[`${MODEL.name}_reset`](this.#state, ...sizes);
    }
    return this.#state;
  }

  #input(spec, { data, dims }, sizes) {
    const expected = this.#shape(spec, sizes);
    if (expected.some((size, axis) => size !== dims[axis])) throw wrongShape(spec, dims, expected);
    const address = this.#temporary(data.byteLength);
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    new Uint8Array(this.code.memory.buffer, address).set(bytes);
    return address;
  }

  #output(spec, sizes) {
    const dims = spec.isResult ? undefined : this.#shape(spec, sizes);
    const room = dims ? count(dims) : this.#rooms.get(spec) ?? FIRST_ROOM;
    const data = this.#temporary(room * globalThis[spec.array].BYTES_PER_ELEMENT);
    return { spec, dims, room, data, shape: dims ? 0 : this.#temporary(8 * spec.dims.length) };
  }

  #copied({ spec, dims, data }) {
    const elements = new globalThis[spec.array](this.code.memory.buffer, data, count(dims));
    return { type: spec.type, data: elements.slice(), dims };
  }

  #shape(spec, sizes) {
    if (!spec.shapeFunction) return [...spec.dims];
    const address = this.#temporary(8 * spec.dims.length);
    this.code[spec.shapeFunction](...sizes, address);
    return this.#dims(address, spec);
  }

  #dims(address, spec) {
    const sizes = new BigInt64Array(this.code.memory.buffer, address, spec.dims.length);
    return Array.from(sizes, (size) => Math.max(Number(size), 0));
  }

  #text(address) {
    const bytes = new Uint8Array(this.code.memory.buffer, address >>> 0);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  #allocated(bytes) {
    const address = bytes < 2 ** 31 && this.code.malloc(bytes) >>> 0;
    if (!address) throw new RangeError("the call needs more memory than there is");
    return address;
  }

  #temporary(bytes) {
    this.#temporaries.push(this.#allocated(bytes));
    return this.#temporaries.at(-1);
  }
}

const count = (dims) => dims.reduce((product, size) => product * size, 1);
const isSize = (size) => Number.isInteger(size) && size >= 0 && size < 2 ** 31;
const quoted = (names) => names.map((name) => `'${name}'`).join(", ");

function wrongShape({ name }, dims, expected) {
  const shapes = `[${dims.join(", ")}], but must have [${expected.join(", ")}]`;
  return new RangeError(`the input '${name}' has the shape ${shapes}`);
}

// Returns the tensors in the order of the entry point's inputs.
function checkedInputs(entry, inputs) {
  const names = entry.inputs.map((spec) => spec.name);
  const unknown = Object.keys(inputs).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`the input '${unknown}' does not exist; the inputs are ${quoted(names)}`);
  }
  const missing = names.filter((name) => !Object.hasOwn(inputs, name));
  if (missing.length) throw new TypeError(`inputs are missing: ${quoted(missing)}`);
  return entry.inputs.map((spec) => {
    const { data, dims } = inputs[spec.name] ?? {}, input = `the input '${spec.name}'`;
    const kind = data?.[Symbol.toStringTag]?.replace("Clamped", "");
    if (kind !== spec.array && !(kind === "Float16Array" && spec.type === "float16")) {
      throw new TypeError(`${input} is ${spec.type}, so its data must be a ${spec.array}`);
    }
    if (!Array.isArray(dims) || !dims.every(isSize)) {
      throw new TypeError(`the dims of ${input} must be an array of sizes`);
    }
    if (dims.length !== spec.dims.length) throw wrongShape(spec, dims, spec.dims);
    if (data.length !== count(dims)) {
      throw new RangeError(`${input} has ${data.length} elements, but its dims have ${count(dims)}`);
    }
    return { data, dims };
  });
}

// Each dynamic size takes its value from the first axis that has its name.
function dynamicSizes(entry, tensors) {
  const pairs = entry.inputs.flatMap((spec, i) =>
    spec.dims.map((name, axis) => [name, BigInt(tensors[i].dims[axis])]));
  return new Map(pairs.reverse());
}

// The C library's math functions. WebAssembly rounds the results of the float versions itself.
function mathImports() {
  const functions = {
    ...Object.fromEntries(Object.getOwnPropertyNames(Math).map((name) => [name, Math[name]])),
    erf,
    erfc,
    exp2: (x) => 2 ** x,
    fma: (a, b, c) => a * b + c,
    fmax: (a, b) => (a > b || b !== b ? a : b),
    fmin: (a, b) => (a < b || b !== b ? a : b),
    fmod: (a, b) => a % b,
    pow: (a, b) => (a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b),
    round: (x) => Math.sign(x) * Math.round(Math.abs(x)),
  };
  for (const [name, value] of Object.entries(functions)) functions[`${name}f`] = value;
  return functions;
}

// A series serves small arguments, and a continued fraction serves the others.
function erf(x) {
  if (Math.abs(x) > 1.5) return Math.sign(x) * (1 - erfc(Math.abs(x)));
  let sum = 1;
  for (let n = 26; n > 0; n--) sum = 1 + (sum * x * x) / (n + 0.5);
  return (2 / Math.sqrt(Math.PI)) * x * Math.exp(-x * x) * sum;
}

function erfc(x) {
  if (!(x > 1.5)) return 1 - erf(x);
  let fraction = x;
  for (let n = 100; n > 0; n--) fraction = x + n / 2 / fraction;
  return Math.exp(-x * x) / Math.sqrt(Math.PI) / fraction;
}
