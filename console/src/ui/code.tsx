// Job files, diffs and values. Everything is rendered as text nodes.
import { indented } from "../lib/format";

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

/** A result, an input or a job's state: JSON, usually. */
export const Value = ({ text }: { text: string }) => (
  <pre class="code" tabIndex={0}>
    {indented(text)}
  </pre>
);
