import { readFileSync, readdirSync } from "node:fs";
import { defineConfig } from "vite";

/** Ships the licence of every package that can end up in the bundle. */
const licences = {
  name: "licences",
  generateBundle() {
    const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
    const shipped = Object.keys(packages).filter((path) => path && !packages[path].dev);
    const texts = shipped.map((path) => {
      const file = readdirSync(path).find((name) => /^licen[cs]e/i.test(name));
      const text = readFileSync(`${path}/${file}`, "utf8").trim();
      return `# ${path.replace("node_modules/", "")}\n\n${text}\n`;
    });
    this.emitFile({ type: "asset", fileName: "assets/licenses.txt", source: texts.join("\n") });
  },
};

const master = process.env.DUELY_SERVER ?? "127.0.0.1:7420";

export default defineConfig({
  // Relative addresses let a proxy serve the console under any prefix.
  base: "./",
  plugins: [licences],
  build: {
    outDir: "../crates/console/dist",
    emptyOutDir: true,
    // The content policy allows no data: address and no inline script.
    assetsInlineLimit: 0,
    modulePreload: false,
    cssTarget: ["chrome123", "firefox120", "safari17.5"],
    rolldownOptions: {
      // crates/console embeds the files by name.
      output: { entryFileNames: "assets/console.js", assetFileNames: "assets/[name][extname]" },
    },
    cssCodeSplit: false,
  },
  server: { host: "127.0.0.1", proxy: { "/v1": { target: `http://${master}` } } },
});
