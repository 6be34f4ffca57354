// From what the user has chosen, and a dataset's shape at one step, to the part of it that is shown.
import type { Details } from './server';

export type Vis = 'image' | 'line' | 'table';
export type Span = [begin: number, end: number];

/** What a plot has room for, and has in view. A span that is left out is the whole axis. */
export interface Viewport {
  width: number;
  height: number;
  x?: Span;
  y?: Span;
}

/** The choices for one dataset. What is left out follows from the data. */
export interface Choices {
  vis?: Vis;
  x?: number;
  y?: number;
  indices?: Record<number, number | undefined>;
  viewport?: Viewport;
}

export interface Plan {
  vis: Vis;
  shape: number[];
  /** The dimensions that run along each axis of the screen. A table of one dimension has only `y`. */
  x?: number;
  y?: number;
  /** For each dimension, an index or a span. */
  selection: (number | Span)[];
}

export const TABLE_ROWS = 100;
export const TABLE_COLUMNS = 20;

export function possibleVis({ shape = [], canPlot }: Details): Vis[] {
  if (!canPlot || shape.length === 0) return ['table'];
  return shape.length === 1 ? ['line', 'table'] : ['image', 'line', 'table'];
}

function chooseAxes(vis: Vis, shape: number[], choices: Choices): Pick<Plan, 'x' | 'y'> {
  const rank = shape.length;
  const valid = (dim?: number) => (dim !== undefined && dim < rank ? dim : undefined);
  if (rank === 0) return {};
  if (vis === 'table' && rank === 1) return { y: 0 };
  const x = valid(choices.x) ?? rank - 1;
  if (vis === 'line') return { x };
  const y = valid(choices.y);
  return { x, y: y !== undefined && y !== x ? y : x === rank - 2 ? rank - 1 : rank - 2 };
}

function within([begin, end]: Span, size: number): Span {
  return begin < size ? [begin, Math.min(end, size)] : [0, size];
}

/** `earlier` is where an earlier step last wrote to a dataset of this shape. */
export function makePlan(details: Details, choices: Choices, earlier?: number[]): Plan {
  const shape = details.shape ?? [];
  const possible = possibleVis(details);
  const vis = choices.vis && possible.includes(choices.vis) ? choices.vis : possible[0];
  const { x, y } = chooseAxes(vis, shape, choices);
  const selection = shape.map((size, dim): number | Span => {
    const newest = (details.written ?? earlier)?.[dim] ?? size - 1;
    const index = Math.max(0, Math.min(choices.indices?.[dim] ?? newest, size - 1));
    if (dim !== x && dim !== y) return index;
    if (vis !== 'table') return within(choices.viewport?.[dim === x ? 'x' : 'y'] ?? [0, size], size);
    const length = dim === y ? TABLE_ROWS : TABLE_COLUMNS;
    const end = dim === x && choices.indices?.[dim] === undefined ? 0 : index + 1;
    return within([Math.max(0, end - length), Math.max(end, length)], size);
  });
  return { vis, shape, x, y, selection };
}

export function spanOf(plan: Plan, dim: number | undefined): Span {
  const entry = dim === undefined ? 0 : plan.selection[dim];
  return typeof entry === 'number' ? [entry, entry + 1] : entry;
}

/** The server sends elements in the file's order. */
export function isTransposed({ x, y }: Plan): boolean {
  return x !== undefined && y !== undefined && x < y;
}

export function selectionText(plan: Plan): string {
  return plan.selection.map((entry) => (typeof entry === 'number' ? entry : entry.join(':'))).join(',');
}
