// The Kafka topics that may trigger the namespace's jobs.
import { call } from "../../api/client";
import { useMe, useNamespaces } from "../../api/queries";
import { plural } from "../../lib/format";
import { namespace } from "../../lib/route";
import { Card } from "../../ui/basics";
import { Action, Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";

const changeTopics = (name: string, topics: string[]) =>
  confirm({
    title: `Change the topics of ${name}`,
    verb: "Set",
    body: (
      <>
        <p>
          Whoever can apply jobs here can read these topics. A job whose topic you remove reads no
          further until you allow it again.
        </p>
        <Field label="Allowed topics" hint="one a line">
          <textarea
            class="mono"
            name="topics"
            rows={4}
            spellcheck={false}
            defaultValue={topics.join("\n")}
          />
        </Field>
      </>
    ),
    async act(field) {
      const names = field("topics")
        .split(/[\s,]+/)
        .filter(Boolean);
      // The request sets the quotas too, so it must carry them as they are now.
      const { namespaces } = await call("ListNamespaces", {});
      const current = namespaces.find((known) => known.name === name);
      if (!current) throw new Error(`The namespace ${name} no longer exists.`);
      await call("PutNamespace", { ...current, kafka_topics: { names } });
      return `${name} may read ${plural(names.length, "topic")}.`;
    },
  });

export function Topics() {
  const me = useMe();
  const current = useNamespaces().data?.namespaces.find(({ name }) => name === namespace());
  if (!current) return null;
  const topics = current.kafka_topics?.names ?? [];
  return (
    <Card
      title="Kafka topics"
      note="Those that may trigger jobs here."
      tools={
        <Action
          kind="small"
          refusal={!!me && !me.runsCluster && "Only an admin allows topics"}
          onClick={() => changeTopics(current.name, topics)}
        >
          Change
        </Action>
      }
    >
      {topics.length > 0 ? (
        <p class="lede tags">
          {topics.map((topic) => (
            <code class="tag">{topic}</code>
          ))}
        </p>
      ) : (
        <p class="empty">No topic is allowed.</p>
      )}
    </Card>
  );
}
