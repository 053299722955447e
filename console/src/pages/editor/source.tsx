// A plain textarea over a coloured copy of its text. The textarea keeps undo, selection, input
// methods and screen readers working, and Tab leaves it.
import type { RefObject } from "preact";
import type { FileError } from "../../api/types";
import { YamlLine } from "../../ui/code";

interface SourceProps {
  text: string;
  errors: FileError[];
  warnings: FileError[];
  field: RefObject<HTMLTextAreaElement | null>;
  onChange: (text: string) => void;
}

/** Past this many lines the copy is one block of text, so that typing stays quick. */
const COLOURED_LINES = 2000;

/** Enter keeps the line's indent, and goes one deeper after a key that opens a block. */
function indentOnEnter(event: KeyboardEvent) {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
  const { value, selectionStart } = event.currentTarget as HTMLTextAreaElement;
  const before = value.slice(0, selectionStart);
  const line = before.slice(before.lastIndexOf("\n") + 1);
  const depth = (/^ *(- )?/.exec(line)?.[0].length ?? 0) + (/:( [|>]-?)?$/.test(line) ? 2 : 0);
  // Unlike setting the value, this can be undone.
  if (document.execCommand("insertText", false, `\n${" ".repeat(depth)}`)) event.preventDefault();
}

export function showError(field: HTMLTextAreaElement, { line, column }: FileError) {
  const before = field.value.split("\n").slice(0, Math.max(0, line - 1));
  const at = before.reduce((sum, text) => sum + text.length + 1, Math.max(0, column - 1));
  field.setSelectionRange(at, at);
  field.focus();
  field.previousElementSibling?.children[line - 1]?.scrollIntoView({ block: "nearest" });
}

export function Source({ text, errors, warnings, field, onChange }: SourceProps) {
  const lines = text.split("\n");
  const tones = new Map<number, string>([
    ...warnings.map(({ line }) => [line, "warn"] as const),
    ...errors.map(({ line }) => [line, "bad"] as const),
  ]);
  return (
    <div class="source">
      <div>
        <pre aria-hidden>
          {lines.length > COLOURED_LINES
            ? `${text}\n`
            : lines.map((line, i) => (
                <div data-tone={tones.get(i + 1)}>
                  <YamlLine line={line} />
                </div>
              ))}
        </pre>
        <textarea
          ref={field}
          aria-label="Job file"
          aria-invalid={errors.length > 0}
          spellcheck={false}
          autocapitalize="off"
          wrap="off"
          value={text}
          onInput={(event) => onChange(event.currentTarget.value)}
          onKeyDown={indentOnEnter}
        />
      </div>
    </div>
  );
}
