/** The crate in wasm/, as base64. `build.mjs` writes this module. */
export const wasm: string;
