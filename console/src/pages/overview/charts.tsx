import { useMemo } from "preact/hooks";
import type { GetLatencyResponse, Sample } from "../../api/types";
import { count, instantOf, span, spanOf } from "../../lib/format";
import { setQuery, useQueryString } from "../../lib/route";
import { MEANINGS, WAITS, drawn, headOf } from "../../lib/segments";
import { Chart } from "../../ui/chart";
import { Segmented } from "../../ui/controls";

const WINDOWS = [
  ["5m", "5 min", 300],
  ["15m", "15 min", 900],
  ["1h", "1 h", 3600],
] as const;

/** The window that the URL names, as the API takes it, and the control that changes it. */
export function useWindow() {
  const { window } = useQueryString();
  const [name, words, seconds] = WINDOWS.find(([name]) => name === window) ?? WINDOWS[0];
  const control = (
    <Segmented
      label="Window"
      value={name}
      choices={WINDOWS.map(([name, words]) => [name, words])}
      onChange={(window) => setQuery({ window })}
    />
  );
  return { duration: `${seconds}s`, words, control };
}

const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const ended = (sample: Sample) => sample.succeeded + sample.failed;

const axisOf = ({ samples, step }: GetLatencyResponse) => ({
  times: samples.map(({ time }) => (time ? instantOf(time) : 0)),
  step: spanOf(step),
});

export function Throughput({ latency }: { latency: GetLatencyResponse }) {
  const layers = useMemo(() => {
    const layer = (label: "succeeded" | "failed", tone: string) => {
      const values = latency.samples.map((sample) => sample[label]);
      return { label, tone, values, summary: sum(values) };
    };
    return [layer("succeeded", "good"), layer("failed", "bad")];
  }, [latency]);
  return (
    <Chart
      label="Attempts ended over time"
      {...axisOf(latency)}
      layers={layers}
      format={count}
      unit="count"
    />
  );
}

export function Lateness({ latency }: { latency: GetLatencyResponse }) {
  const layers = useMemo(() => {
    const { samples } = latency;
    return WAITS.map((wait) => ({
      label: headOf(wait),
      tone: wait,
      hint: MEANINGS[wait],
      values: samples.map((sample) => sample[`${wait}_ms`]),
      heights: samples.map((sample) => drawn(wait, (part) => sample[`${part}_ms`])),
      summary: sum(samples.map((s) => s[`${wait}_ms`] * ended(s))) / (sum(samples.map(ended)) || 1),
    }));
  }, [latency]);
  return (
    <Chart
      label="Mean lateness by segment"
      {...axisOf(latency)}
      layers={layers}
      format={span}
      unit="ms"
    />
  );
}
