import { useEffect } from "preact/hooks";
import { hasCode } from "../api/client";
import { outOfDate, useLive } from "../api/queries";
import { clock } from "../lib/format";
import { useSlow } from "../lib/time";
import { Notice, errorOf } from "../ui/feedback";

/** Says, above every page, that the master is gone, silent or without a leader. */
export function Outage() {
  const status = useLive("GetStatus", {});
  const { data } = status;
  const failure = errorOf(status);
  const error = data && !hasCode(failure, "unauthenticated") ? failure : undefined;
  const slow = useSlow(status.isFetching);
  const leaderless = !!data && !data.leader;
  const trouble = !!error || slow || leaderless;
  useEffect(() => outOfDate.set(trouble), [trouble]);

  const masters = data?.masters.map(({ name, address }) => `${name} at ${address}`) ?? [];
  const age = `This page is as it was at ${clock(status.dataUpdatedAt)}, and will catch up by itself.`;
  return (
    <div class="outage" role="status" aria-label="Connection">
      {error ? (
        <Notice tone="bad" title={error.message} alert>
          {age}
          {hasCode(error, "unreachable") &&
            masters.length > 1 &&
            ` Every master serves the console: ${masters.join(", ")}.`}
        </Notice>
      ) : leaderless ? (
        <Notice tone="bad" title="No master leads this namespace.">
          {data.findings[0]?.sentence} This page may be out of date, and will catch up by itself.
        </Notice>
      ) : (
        slow && (
          <Notice tone="warn" title="The master has not answered for several seconds.">
            {data && age}
          </Notice>
        )
      )}
    </div>
  );
}
