// Stacked bars over time, drawn by uPlot.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { clock, dateTime } from "../lib/format";
import { theme } from "../lib/preferences";
import { Key } from "./basics";

export interface Layer {
  label: string;
  /** The name of a colour in theme.css. */
  tone: string;
  hint?: string;
  /** What the legend shows while the pointer is elsewhere. */
  summary: number;
  values: number[];
  /** What it adds to the layers below, if that is not all of its values. */
  heights?: number[];
}

interface ChartProps {
  label: string;
  /** The start of each interval, and their length, in milliseconds. */
  times: number[];
  step: number;
  /** From the bottom up. The tones must not change. */
  layers: Layer[];
  format: (value: number) => string;
  /** What the values are, which decides where the grid lines fall. */
  unit: "count" | "mean" | "ms";
}

const HEIGHT = 190;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((n) => [1, 2, 5].map((k) => k * 10 ** n));
const MEAN_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, ...WHOLE_STEPS];
const TIME_STEPS = [5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600];
const SPAN_STEPS = [
  0.01,
  0.05,
  0.1,
  0.2,
  0.5,
  ...WHOLE_STEPS.slice(0, 11),
  ...TIME_STEPS.map((seconds) => seconds * 1000),
  ...WHOLE_STEPS.map((days) => days * 86_400_000),
];

const DAY = 86_400_000;
const DAY_STEPS = [0.5, 1, 2, 4, 7, 14, 28, 56, 112].map((days) => days * DAY);

function tick(time: number, step: number) {
  if (step >= DAY / 2) return dateTime(time).slice(5, step >= DAY ? 10 : 16);
  return clock(time).slice(0, step < 60_000 ? 8 : 5);
}

/** A canvas cannot read CSS variables, so they are resolved through an element. */
function colour(host: HTMLElement, name: string) {
  host.style.color = `var(--${name})`;
  return getComputedStyle(host).color;
}

/** Running totals, the tallest first, so that each lower layer is painted over the last. */
function stack({ times, step, layers }: ChartProps): uPlot.AlignedData {
  let totals = times.map(() => 0);
  const rows = layers.map(
    ({ values, heights = values }) => (totals = totals.map((sum, i) => sum + (heights[i] ?? 0))),
  );
  return [times.map((time) => time + step / 2), ...rows.reverse()];
}

function optionsFor(
  host: HTMLElement,
  props: () => ChartProps,
  point: (i?: number) => void,
): uPlot.Options {
  const axis: uPlot.Axis = {
    font: "11px Inter, sans-serif",
    stroke: () => colour(host, "muted"),
    ticks: { show: false },
  };
  const bars = uPlot.paths.bars?.({ size: [0.72, 28, 1] });
  const layer = ({ tone }: Layer) => ({
    fill: () => colour(host, tone),
    width: 0,
    paths: bars,
    points: { show: false },
  });
  const { layers, format, unit } = props();
  return {
    width: host.clientWidth,
    height: HEIGHT,
    padding: [10, 20, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
    scales: {
      x: { time: false, range: (_, min, max) => [min - props().step / 2, max + props().step / 2] },
      y: { range: (_, __, max) => [0, max > 0 ? max * 1.08 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 28,
        space: 70,
        grid: { show: false },
        incrs: [...TIME_STEPS.map((seconds) => seconds * 1000), ...DAY_STEPS],
        values: (_, times, __, ___, step) => times.map((time) => tick(time, step)),
      },
      {
        ...axis,
        size: 68,
        space: 36,
        grid: { stroke: () => colour(host, "line"), width: 1 },
        incrs: { count: WHOLE_STEPS, mean: MEAN_STEPS, ms: SPAN_STEPS }[unit],
        values: (_, values) => values.map(format),
      },
    ],
    series: [{}, ...layers.map(layer).reverse()],
    hooks: { setCursor: [(plot) => point(plot.cursor.idx ?? undefined)] },
  };
}

export function Chart(props: ChartProps) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const latest = useRef(props);
  const [pointed, point] = useState<number>();
  const chosenTheme = theme.useValue();

  useLayoutEffect(() => {
    latest.current = props;
  });
  useEffect(() => {
    const element = host.current!;
    const options = optionsFor(element, () => latest.current, point);
    const chart = (plot.current = new uPlot(options, stack(latest.current), element));
    const sizes = new ResizeObserver(() =>
      chart.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    const dark = matchMedia("(prefers-color-scheme: dark)");
    const repaint = () => chart.redraw();
    sizes.observe(element);
    dark.addEventListener("change", repaint);
    return () => {
      sizes.disconnect();
      dark.removeEventListener("change", repaint);
      chart.destroy();
    };
  }, [chosenTheme]);
  useEffect(() => plot.current?.setData(stack(latest.current)), [props.layers]);

  const time = pointed === undefined ? undefined : props.times[pointed];
  return (
    <figure class="chart">
      <figcaption class="legend">
        {props.layers.map(({ label, tone, hint, summary, values }) => (
          <Key tone={tone} title={hint}>
            {label} <b>{props.format(pointed === undefined ? summary : (values[pointed] ?? 0))}</b>
          </Key>
        ))}
        <span class="muted">
          {time !== undefined && (props.step < 300_000 ? clock : dateTime)(time)}
        </span>
      </figcaption>
      <div ref={host} role="img" aria-label={props.label} style={{ height: `${HEIGHT}px` }} />
    </figure>
  );
}
