// Both kinds of module get one copy of the code, so `instanceof` works between them.
export * from "./index.js";
