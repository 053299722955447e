import { useEffect } from "preact/hooks";
import { go } from "../lib/route";
import { Dialog, closeDialog, openDialog } from "../ui/dialog";
import { openJump } from "./jump";
import { SECTIONS } from "./sections";

const KEYS = [
  ["Ctrl K", "Go to a job, a run or a page"],
  ["/", "Search this page"],
  ["j", "Next row"],
  ["k", "Previous row"],
  ["Ctrl Enter", "Save in the editor"],
  ["?", "This list"],
  ...SECTIONS.map(({ key, name }) => [`g ${key}`, name]),
];

export const openShortcuts = () =>
  openDialog(
    <Dialog label="Keyboard shortcuts">
      <form onSubmit={(event) => (event.preventDefault(), closeDialog())}>
        <h2>Keyboard shortcuts</h2>
        <dl class="shortcuts">
          {KEYS.map(([keys, meaning]) => (
            <div>
              <dt>{meaning}</dt>
              <dd>
                {keys?.split(" ").map((key) => (
                  <kbd>{key}</kbd>
                ))}
              </dd>
            </div>
          ))}
        </dl>
        <footer>
          <div class="actions">
            <button>Close</button>
          </div>
        </footer>
      </form>
    </Dialog>,
  );

function moveRow(by: number) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a, button:enabled)")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, at + by)]?.querySelector<HTMLElement>("a, button:enabled")?.focus();
}

function search() {
  const box = document.querySelector<HTMLElement>("main input[type=search]");
  if (box) box.focus();
  else openJump();
}

const SINGLE = new Map([
  ["/", search],
  ["j", () => moveRow(1)],
  ["k", () => moveRow(-1)],
  ["?", openShortcuts],
]);

export function useShortcuts() {
  useEffect(() => {
    let afterG = false;
    function commandFor(event: KeyboardEvent) {
      const target = event.target as HTMLElement;
      const going = afterG;
      afterG = false;
      if (target.closest("dialog")) return;
      if (event.ctrlKey || event.metaKey) return event.key === "k" ? openJump : undefined;
      if (target.matches("input, textarea, select")) {
        return event.key === "Escape" ? () => target.blur() : undefined;
      }
      if (event.altKey) return;
      const section = going && SECTIONS.find(({ key }) => key === event.key);
      if (section) return () => go([section.path]);
      afterG = event.key === "g";
      return SINGLE.get(event.key);
    }
    function onKey(event: KeyboardEvent) {
      const command = commandFor(event);
      if (!command) return;
      event.preventDefault();
      command();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}
