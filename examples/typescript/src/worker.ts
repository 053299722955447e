import { app } from "./orders.js";

await app.run();
