/** Dense and row-major. A Tensor of onnxruntime-web is one. */
export interface Tensor<Data> {
  readonly data: Data;
  readonly dims: readonly number[];
}

/** An input or an output. A dynamic size is a name. */
export interface Spec {
  readonly name: string;
  readonly type: string;
  readonly array: string;
  readonly dims: readonly (number | string)[];
}

export interface Entry<Inputs, Outputs> {
  readonly inputs: readonly Spec[];
  readonly outputs: readonly Spec[];
  /** Rejects wrong inputs and failed checks, and then leaves the state as it was. */
  run(inputs: Inputs): Promise<Outputs>;
}

/** The model itself runs its first entry point. */
export interface Model extends First {
  readonly entries: Entries;
  /** Starts the state and the random numbers over. */
  reset(): void;
  /** Throws unless stored inputs give the outputs that they gave when the model was exported. */
  selfTest(): void;
}

export interface Options {
  /** The WebAssembly file's address or bytes. By default it lies beside this module. */
  wasm?: string | URL | BufferSource;
  /** How many positions a KV cache can hold. The default is 4096. */
  capacity?: number;
  /** What the numbers of random operators follow from. */
  seed?: number;
}

export function load(options?: Options): Promise<Model>;
