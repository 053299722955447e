// The charts of a namespace's, a job's, a worker's or a queue's trends.
import { useMemo } from "preact/hooks";
import type { GetTrendsResponse, Trend } from "../../api/types";
import { count, instantOf, span, spanOf } from "../../lib/format";
import { Card } from "../../ui/basics";
import { Chart, type Layer } from "../../ui/chart";

export const percent = (load: number) =>
  load > 0 && load < 0.01 ? "<0.01%" : `${Number(load.toFixed(load < 1 ? 2 : 1))}%`;
export const slots = (mean: number) =>
  mean > 0 && mean < 0.01 ? "<0.01" : count(Number(mean.toFixed(2)));

type Figure = (trend: Trend) => number;

function layersOf({ points, total }: GetTrendsResponse) {
  const layer = (label: string, tone: string, figure: Figure, below?: Figure): Layer => ({
    label,
    tone,
    summary: total ? figure(total) : 0,
    values: points.map(figure),
    heights: below && points.map((point) => figure(point) - below(point)),
  });
  const ranks = (of: "lateness" | "duration") => {
    const rank = (name: "p50" | "p95" | "p99") => (trend: Trend) => trend[of]?.[`${name}_ms`] ?? 0;
    return [
      layer("p50", "trigger", rank("p50")),
      layer("p95", "dispatch", rank("p95"), rank("p50")),
      layer("p99", "queue", rank("p99"), rank("p95")),
    ];
  };
  const outcome = (
    name: "succeeded" | "failed" | "lost" | "cancelled" | "suspended",
    tone: string,
  ) => layer(name, tone, (trend) => Number(trend[name]));
  return {
    lateness: ranks("lateness"),
    duration: ranks("duration"),
    outcomes: [
      outcome("succeeded", "good"),
      outcome("failed", "bad"),
      outcome("lost", "warn"),
      outcome("cancelled", "idle"),
      ...(Number(total?.suspended ?? 0) ? [outcome("suspended", "held")] : []),
    ],
    load: [layer("in use", "busy", (trend) => trend.load ?? 0)],
    busy: [layer("in use", "busy", (trend) => trend.busy_slots)],
  };
}

export function TrendCharts({ trends }: { trends: GetTrendsResponse }) {
  const layers = useMemo(() => layersOf(trends), [trends]);
  const axis = {
    times: trends.points.map(({ time }) => (time ? instantOf(time) : 0)),
    step: spanOf(trends.step),
  };
  const each = `in each ${span(axis.step)}`;
  return (
    <>
      <div class="halves">
        <Card title="Lateness" note="from due to started">
          <Chart
            label="Lateness over time"
            {...axis}
            layers={layers.lateness}
            format={span}
            unit="ms"
          />
        </Card>
        <Card title="Duration" note="from started to ended">
          <Chart
            label="Duration over time"
            {...axis}
            layers={layers.duration}
            format={span}
            unit="ms"
          />
        </Card>
      </div>
      <div class="halves">
        <Card title="Outcomes" note={`attempts that ended ${each}`}>
          <Chart
            key={layers.outcomes.length}
            label="Outcomes over time"
            {...axis}
            layers={layers.outcomes}
            format={count}
            unit="count"
          />
        </Card>
        {trends.total?.load === undefined ? (
          <Card key="busy" title="Busy slots" note={`mean ${each}`}>
            <Chart
              label="Busy slots over time"
              {...axis}
              layers={layers.busy}
              format={slots}
              unit="mean"
            />
          </Card>
        ) : (
          <Card key="load" title="Load" note="share of the slots' time">
            <Chart
              label="Load over time"
              {...axis}
              layers={layers.load}
              format={percent}
              unit="mean"
            />
          </Card>
        )}
      </div>
    </>
  );
}
