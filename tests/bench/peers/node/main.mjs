// Usage: main.mjs SYSTEM WORK [JOB]. `run.sh` checks the arguments.
import { argv, exit, stdout } from "node:process";

const [system, ...work] = argv.slice(2);
const { measure } = await import(`./${system}.mjs`);
const figures = await measure(...work);
stdout.write(`${JSON.stringify(figures)}\n`, () => exit());
