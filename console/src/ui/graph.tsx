// Boxes from left to right, each after those that it follows, laid out by dagre.
import {
  Graph,
  layout,
  type EdgeLabel,
  type GraphLabel,
  type NodeLabel,
  type Point,
} from "@dagrejs/dagre";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import type { Tone } from "../lib/states";

const NODE = { width: 168, height: 58 };
const MARGIN = 16;

type Shape = [name: string, after: string[]][];

/** Level at both ends, so that edges leave and enter their boxes squarely. */
const curve = (points: Point[]) =>
  points
    .map(({ x, y }, i) => {
      const last = points[i - 1];
      if (!last) return `M${x} ${y}`;
      const middle = (last.x + x) / 2;
      return `C${middle} ${last.y} ${middle} ${y} ${x} ${y}`;
    })
    .join("");

function arrange(shape: Shape) {
  const graph = new Graph<GraphLabel, NodeLabel, EdgeLabel>();
  graph.setGraph({ rankdir: "LR", nodesep: 14, ranksep: 56, marginx: MARGIN, marginy: MARGIN });
  // Nodes go by position, so that no name can collide with an object's own properties.
  const ids = new Map(shape.map(([name], i) => [name, `n${i}`]));
  for (const id of ids.values()) graph.setNode(id, { ...NODE });
  for (const [name, after] of shape) {
    for (const before of after) graph.setEdge(ids.get(before) ?? "", ids.get(name) ?? "", {});
  }
  layout(graph);
  const side = (id: string, sign: number) => {
    const { x = 0, y = 0 } = graph.node(id);
    return { x: x + (sign * NODE.width) / 2, y };
  };
  const edges = graph.edges().map((edge) => {
    // Every other inner point is a column that the edge must cross between two boxes.
    const crossings = (graph.edge(edge).points ?? []).slice(1, -1).filter((_, i) => i % 2);
    const lanes = crossings.flatMap(({ x, y }) =>
      [-1, 1].map((sign) => ({ x: x + (sign * NODE.width) / 2, y })),
    );
    return [side(edge.v, 1), ...lanes, side(edge.w, -1)];
  });
  const { width = 0, height = 0 } = graph.graph();
  // dagre's bounds leave out the edges that go round the outermost boxes.
  const top = edges.flat().reduce((top, { y }) => Math.min(top, y - MARGIN), 0);
  const bottom = edges.flat().reduce((bottom, { y }) => Math.max(bottom, y + MARGIN), height);
  const place = ({ x, y }: Point) => ({ x, y: y - top });
  return {
    width,
    height: bottom - top,
    edges: edges.map((points) => curve(points.map(place))),
    corners: [...ids.values()].map((id) => place(side(id, -1))),
  };
}

export interface Box {
  name: string;
  /** The names of other boxes. */
  after: string[];
  tone: Tone;
  caption: string;
  /** For what did not run. */
  faded?: boolean;
  more?: ComponentChildren;
}

export interface Choosing {
  chosen?: string;
  onChoose?: (name: string) => void;
}

export function BoxGraph({ boxes, chosen, onChoose }: Choosing & { boxes: Box[] }) {
  const shape = JSON.stringify(boxes.map(({ name, after }) => [name, after]));
  const { width, height, edges, corners } = useMemo(
    () => arrange(JSON.parse(shape) as Shape),
    [shape],
  );
  const Node = onChoose ? "button" : "div";
  return (
    <div class="scroll graph">
      <div style={{ width: `${width}px`, height: `${height}px` }}>
        <svg width={width} height={height} aria-hidden>
          {edges.map((path) => (
            <path d={path} />
          ))}
        </svg>
        {boxes.map(({ name, after, tone, caption, faded, more }, i) => (
          <Node
            key={name}
            class={faded ? "step faded" : "step"}
            data-tone={tone}
            aria-pressed={onChoose && name === chosen}
            title={after.length ? `${name}, after ${after.join(", ")}` : name}
            style={{
              left: `${corners[i]?.x}px`,
              top: `${(corners[i]?.y ?? 0) - NODE.height / 2}px`,
              width: `${NODE.width}px`,
              height: `${NODE.height}px`,
            }}
            onClick={() => onChoose?.(name)}
          >
            <b>{name}</b>
            <small>{caption}</small>
            {more}
          </Node>
        ))}
      </div>
    </div>
  );
}
