import { Keyboard, LogOut, Monitor, Moon, Search, Sun } from "lucide-preact";
import { signOut } from "../api/client";
import { useLive, useMe, useNamespaces } from "../api/queries";
import { count, plural } from "../lib/format";
import { theme, zone } from "../lib/preferences";
import { go, href, namespace, route } from "../lib/route";
import { toneOf, word } from "../lib/states";
import { forgetSession } from "../lib/store";
import { Segmented, Select } from "../ui/controls";
import { Dialog, Refusal, openDialog } from "../ui/dialog";
import { openJump } from "./jump";
import { openShortcuts } from "./keys";
import { SECTIONS } from "./sections";

export const Brand = () => (
  <a class="brand" href={href([])}>
    <img src="assets/icon.svg" alt="" width={24} height={24} /> Duely
  </a>
);

/** Leaves nothing for the next person: no draft, no answer in memory, and no place in the URL. */
function startAfresh() {
  forgetSession();
  location.replace(location.pathname + location.search);
}

// The cookie is shared, so signing out in one tab signs out all of them.
const otherTabs = new BroadcastChannel("duely.sign-out");
otherTabs.onmessage = startAfresh;

async function leave() {
  try {
    await signOut();
    otherTabs.postMessage(null);
    startAfresh();
  } catch (error) {
    openDialog(
      <Dialog label="Still signed in">
        <Refusal error={error as Error} />
      </Dialog>,
    );
  }
}

export function Sidebar() {
  const me = useMe();
  const sections = SECTIONS.filter(({ admin, wholeCluster }) =>
    wholeCluster ? me?.runsCluster : !admin || !me || me.role === "ROLE_ADMIN",
  );
  const [here = ""] = route.useValue().path;
  const current = SECTIONS.find(({ path, also }) => here === path || here === also);
  const status = useLive("GetStatus", {}).data;
  const toApprove = Number(status?.runs_awaiting_approval ?? 0);
  const namespaces = useNamespaces().data?.namespaces ?? [];
  return (
    <aside class="sidebar">
      <Brand />
      <Select
        label="Namespace"
        value={namespace()}
        choices={namespaces.map(({ name }) => [name, name])}
        onChange={(ns) => go([current?.path ?? ""], { ns })}
      />
      <button class="jump" onClick={openJump}>
        <Search size={14} /> Go to… <kbd>Ctrl K</kbd>
      </button>
      <nav aria-label="Sections">
        {sections.map((section) => (
          <>
            {section.heading && <h2>{section.heading}</h2>}
            <a href={href([section.path])} aria-current={section === current ? "page" : undefined}>
              <section.icon size={16} /> {section.name}
              {!section.path && status && (
                <i
                  class="dot"
                  data-tone={toneOf(status.health)}
                  title={`Health: ${word(status.health)}`}
                />
              )}
              {section.path === "approvals" && toApprove > 0 && (
                <span
                  class="badge"
                  data-tone="busy"
                  title={`${plural(toApprove, "run")} to approve`}
                >
                  {count(toApprove)}
                </span>
              )}
            </a>
          </>
        ))}
      </nav>
      <footer>
        {me && (
          <div class="me">
            <p>
              <strong title={me.name}>{me.name}</strong>
              <span class="muted">{me.role ? word(me.role) : "no role here"}</span>
            </p>
            <button
              class="quiet"
              aria-label="Sign out"
              title="Sign out"
              onClick={() => void leave()}
            >
              <LogOut size={14} />
            </button>
          </div>
        )}
        <button class="quiet" onClick={openShortcuts}>
          <Keyboard size={14} /> Shortcuts
        </button>
        <div class="preferences">
          <Segmented
            label="Theme"
            value={theme.useValue()}
            onChange={theme.set}
            choices={[
              ["system", <Monitor size={13} />, "System theme"],
              ["light", <Sun size={13} />, "Light theme"],
              ["dark", <Moon size={13} />, "Dark theme"],
            ]}
          />
          <Segmented
            label="Time zone"
            value={zone.useValue()}
            onChange={zone.set}
            choices={[
              ["local", "Local"],
              ["utc", "UTC"],
            ]}
          />
        </div>
      </footer>
    </aside>
  );
}
