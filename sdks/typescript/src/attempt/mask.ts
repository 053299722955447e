import { inspect } from "node:util";

// The shortest line of a secret of several lines that is masked by itself too.
const TELLING_LINE = 8;

/** Hides secrets: as they are, line by line, and as they look in JSON, a URL and `util.inspect`. */
export class Mask {
  readonly #forms: string[];

  constructor(values: Iterable<string>) {
    const forms = [...values].flatMap((value) => [
      value,
      JSON.stringify(value).slice(1, -1),
      encodeURIComponent(value),
      new URLSearchParams({ "": value }).toString().slice(1),
      inspect(value, { breakLength: Infinity, maxStringLength: null }).slice(1, -1),
      ...value
        .split("\n")
        .flatMap((line) => (line.trim().length < TELLING_LINE ? [] : line.trim())),
    ]);
    this.#forms = [...new Set(forms)].filter(Boolean);
  }

  text(text: string): string {
    const found: [start: number, end: number][] = [];
    for (const form of this.#forms) {
      for (let at = text.indexOf(form); at >= 0; at = text.indexOf(form, at + 1)) {
        found.push([at, at + form.length]);
      }
    }
    let masked = "";
    let done = 0;
    for (const [start, end] of found.sort(([a], [b]) => a - b)) {
      if (start >= done) masked += `${text.slice(done, start)}***`;
      done = Math.max(done, end);
    }
    return masked + text.slice(done);
  }

  /** Masks within the strings of JSON, which stays valid. */
  json(json: string): string {
    if (!this.#forms.length) return json;
    let masked = "";
    let done = 0;
    for (let start = json.indexOf('"'); start >= 0; start = json.indexOf('"', done)) {
      let end = start + 1;
      while (json[end] !== '"') end += json[end] === "\\" ? 2 : 1;
      const text = JSON.parse(json.slice(start, end + 1)) as string;
      masked += json.slice(done, start) + JSON.stringify(this.text(text));
      done = end + 1;
    }
    return masked + json.slice(done);
  }
}
