import { KeyRound, Plus } from "lucide-preact";
import { useQuery } from "@tanstack/preact-query";
import { call } from "../api/client";
import type { CreateTokenResponse, Role, RoleIn, Session, Token } from "../api/types";
import { instantOf } from "../lib/format";
import { namespace } from "../lib/route";
import { word } from "../lib/states";
import { useNow } from "../lib/time";
import { Ago, Badge, Card, Clip, Page } from "../ui/basics";
import { Action, Field, SearchBox } from "../ui/controls";
import { Dialog, closeDialog, confirm, openDialog } from "../ui/dialog";
import { Empty, Loaded } from "../ui/feedback";
import { SearchedTable, Table } from "../ui/table";

const ROLES: Role[] = ["ROLE_VIEWER", "ROLE_OPERATOR", "ROLE_ADMIN", "ROLE_WORKER"];
const scope = (namespaces: string[]) => namespaces.join(", ") || "every namespace";
const roleIn = ({ role, namespaces }: RoleIn) => `${word(role)} in ${scope(namespaces)}`;
const seconds = (count: string, unit: number) =>
  count ? `${Math.round(Number(count) * unit)}s` : undefined;

function showSecret({ token, secret }: CreateTokenResponse) {
  openDialog(
    <Dialog label="The token's secret">
      <form onSubmit={(event) => event.preventDefault()}>
        <h2>The secret of {token?.name}</h2>
        <Field label="Secret" hint="copy it now: it is not shown again">
          <input class="mono" readOnly value={secret} onFocus={(it) => it.currentTarget.select()} />
        </Field>
        <footer>
          <div class="actions">
            <button type="button" onClick={closeDialog}>
              Close
            </button>
          </div>
        </footer>
      </form>
    </Dialog>,
  );
}

const create = () =>
  confirm({
    title: "Create a token",
    verb: "Create",
    body: (
      <>
        <Field label="Name">
          <input name="name" required />
        </Field>
        <Field label="Role">
          <select name="role">
            {ROLES.map((role) => (
              <option value={role}>{word(role)}</option>
            ))}
          </select>
        </Field>
        <Field label="Namespaces" hint="with commas between them, or * for every one">
          <input name="namespaces" required defaultValue={namespace()} />
        </Field>
        <Field label="Days until it expires" hint="empty means never">
          <input name="days" type="number" min={1} max={36_500} defaultValue="90" />
        </Field>
      </>
    ),
    async act(field) {
      const [name, names] = [field("name").trim(), field("namespaces").trim()];
      const namespaces = names === "*" ? [] : names.split(",").map((it) => it.trim());
      const [role, lifetime] = [field("role") as Role, seconds(field("days"), 86_400)];
      showSecret(await call("CreateToken", { name, role, namespaces, lifetime }));
      return `Created ${name}.`;
    },
  });

const rotate = ({ name }: Token) =>
  confirm({
    title: `Rotate ${name}`,
    verb: "Rotate",
    body: (
      <Field label="Hours that the old secret stays valid" hint="0 ends it at once">
        <input name="hours" type="number" min={0} max={8760} step="any" required defaultValue="1" />
      </Field>
    ),
    async act(field) {
      showSecret(await call("RotateToken", { name, overlap: seconds(field("hours"), 3600) }));
      return `Rotated ${name}.`;
    },
  });

const revoke = ({ name }: Token) =>
  confirm({
    title: `Revoke ${name}`,
    verb: "Revoke",
    danger: true,
    body: <p>Whoever holds it is refused from now on, and its workers are cut off.</p>,
    act: () => call("RevokeToken", { name }).then(() => `Revoked ${name}.`),
  });

const signOut = ({ name }: Session) =>
  confirm({
    title: `Sign ${name} out`,
    verb: "Sign out",
    danger: true,
    body: <p>All of their sessions end. They can sign in again if the provider lets them.</p>,
    act: () => call("EndSessions", { name }).then(() => `Signed ${name} out.`),
  });

function Expiry({ token: { expires } }: { token: Token }) {
  const now = useNow();
  if (!expires) return <span class="muted">never</span>;
  if (instantOf(expires) > now) return <Ago time={expires} />;
  return (
    <Badge tone="bad">
      expired <Ago time={expires} />
    </Badge>
  );
}

const actions = <span class="unseen">Actions</span>;

const TokenTable = ({ tokens }: { tokens: Token[] }) => (
  <SearchedTable
    rows={tokens}
    id={(token) => token.name}
    text={(token) => `${token.name} ${roleIn(token)}`}
    empty={<Empty icon={KeyRound} title="There are no tokens" />}
    columns={[
      { head: "Token", cell: ({ name }) => <b title={name}>{name}</b> },
      { head: "Role", cell: (token) => <Clip text={roleIn(token)} /> },
      { head: "Created by", cell: (token) => <Clip text={token.creator} muted /> },
      {
        head: "Last used",
        hint: "Of its present secret. It can be some minutes behind.",
        width: 110,
        cell: (token) => <Ago time={token.last_used} />,
      },
      { head: "Expires", width: 160, cell: (token) => <Expiry token={token} /> },
      { head: "Old secret ends", width: 130, cell: (it) => <Ago time={it.overlap_ends} ahead /> },
      {
        head: actions,
        width: 170,
        right: true,
        cell: (token) => (
          <>
            <Action kind="small" onClick={() => rotate(token)}>
              Rotate
            </Action>{" "}
            <Action kind="small" onClick={() => revoke(token)}>
              Revoke
            </Action>
          </>
        ),
      },
    ]}
  />
);

const SessionTable = ({ sessions }: { sessions: Session[] }) => (
  <Table
    rows={sessions}
    id={({ name, created }) => `${name} ${created}`}
    columns={[
      { head: "Person", cell: ({ name }) => <b title={name}>{name}</b> },
      { head: "Roles", cell: ({ roles }) => <Clip text={roles.map(roleIn).join("; ")} /> },
      { head: "Signed in", width: 130, cell: ({ created }) => <Ago time={created} /> },
      { head: "Expires", width: 130, cell: ({ expires }) => <Ago time={expires} ahead /> },
      {
        head: actions,
        width: 170,
        right: true,
        cell: (session) => (
          <Action kind="small" onClick={() => signOut(session)}>
            End sessions
          </Action>
        ),
      },
    ]}
  />
);

export function Tokens() {
  const query = useQuery({
    queryKey: ["ListTokens"],
    queryFn: () => call("ListTokens", {}),
    refetchInterval: 5000,
  });
  return (
    <Page
      title="Tokens"
      about="Who may call this cluster, in all of its namespaces."
      actions={
        <>
          <SearchBox label="Search tokens" />
          <Action kind="primary" icon={Plus} onClick={create}>
            Create a token
          </Action>
        </>
      }
    >
      <Loaded query={query}>
        {({ tokens, sessions }) => (
          <>
            <Card>
              <TokenTable tokens={tokens} />
            </Card>
            {sessions.length > 0 && (
              <Card title="People who are signed in">
                <SessionTable sessions={sessions} />
              </Card>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}
