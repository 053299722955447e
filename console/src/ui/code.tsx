// Job files, diffs and values. Everything is rendered as text nodes.
import { Download } from "lucide-preact";
import { saveFile } from "../lib/download";
import { count, indented } from "../lib/format";

/** Indent and dashes, a key with its colon, the value, and a comment. */
const YAML_LINE = /^(\s*(?:- +)*)([\w.-]+:(?=\s|$))?(.*)$/s;

export function YamlLine({ line }: { line: string }) {
  const [, indent, key, rest = ""] = YAML_LINE.exec(line) ?? [];
  return (
    <>
      <span class="faint">{indent}</span>
      {key && <span class="yaml-key">{key}</span>}
      {rest.trimStart().startsWith("#") ? <span class="muted">{rest}</span> : rest}
    </>
  );
}

export const Yaml = ({ text }: { text: string }) => (
  <pre class="code" tabIndex={0}>
    {text
      .trimEnd()
      .split("\n")
      .map((line) => (
        <div>
          <YamlLine line={line} />
        </div>
      ))}
  </pre>
);

const DIFF_TONES: Record<string, string> = { "+": "good", "-": "bad", "@": "idle" };

export const Diff = ({ text }: { text: string }) => (
  <pre class="code diff" tabIndex={0}>
    {text
      .replace(/^--- .*\n\+\+\+ .*\n/, "")
      .trimEnd()
      .split("\n")
      .map((line) => (
        <div data-tone={DIFF_TONES[line.charAt(0)]}>{line}</div>
      ))}
  </pre>
);

/** A browser takes seconds to lay out megabytes of text. */
const VALUE_CHARACTERS = 100_000;

/** A result, an input or a job's state: JSON, usually. Of a large one, the rest is a download. */
export function Value({ text }: { text: string }) {
  const whole = text.length <= VALUE_CHARACTERS;
  return (
    <>
      <pre class="code" tabIndex={0}>
        {whole ? indented(text) : text.slice(0, VALUE_CHARACTERS)}
      </pre>
      {!whole && (
        <p class="pager">
          <span>
            The first {count(VALUE_CHARACTERS)} of {count(text.length)} characters
          </span>
          <button type="button" onClick={() => saveFile("value.txt", [text])}>
            <Download size={14} /> Download
          </button>
        </p>
      )}
    </>
  );
}
