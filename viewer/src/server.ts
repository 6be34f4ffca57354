// What the server says, and asking it. A key is a path as a query spells it.

export interface Status {
  name: string;
  run: number;
  kind: 'journaled' | 'plain' | 'no file';
  state: 'live' | 'closed' | 'crashed';
  first: number;
  end: number;
  problem: string;
}

/** Which version of the file a request is about. With no step, it is the newest commit. */
export interface Place {
  run: number;
  step?: number;
}

export interface Node {
  key: string;
  name: string;
  kind: 'group' | 'dataset' | 'datatype' | 'soft_link' | 'external_link' | 'other' | 'missing';
  shape?: number[];
}

export interface Details extends Node {
  path: string;
  attributes: { name: string; text: string }[];
  target?: string;
  type?: string;
  canPlot?: boolean;
  /** The far corner of the step's last write to it. */
  written?: number[];
}

export interface Outline {
  groups: Record<string, { size: number; children: Node[] } | undefined>;
  selected: Details;
  logical: string[];
  timeMs?: number;
}

/** An image or a line, cut down as tools/h5stream/view/reduce.hpp describes. */
export interface Reduced {
  rows: number;
  columns: number;
  rowBin: number;
  columnBin: number;
  isSampled: boolean;
  bounds?: { min: number; max: number; positiveMin: number; strictPositiveMin: number };
  buffer: ArrayBuffer;
}

export const HEADING_BYTES = 64;
export const MAX_PIXELS = 8192;
export const ROOT_KEY = '%2F';

export function placeQuery({ run, step }: Place): Record<string, string> {
  return step === undefined ? { run: `${run}` } : { run: `${run}`, step: `${step}` };
}

export async function ask(what: string, place: Place, query: string[], signal?: AbortSignal) {
  const response = await fetch(`${what}?${new URLSearchParams(placeQuery(place))}&${query.join('&')}`, {
    signal,
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({ message: response.statusText }));
  throw new Error(failure.message);
}

export async function askReduced(what: string, place: Place, query: string[]): Promise<Reduced> {
  const buffer = await (await ask(what, place, query)).arrayBuffer();
  const [rows, columns, rowBin, columnBin, sampled, min, max, positive] = new Float64Array(buffer, 0, 8);
  const strictPositiveMin = Number.isNaN(positive) ? Infinity : positive;
  const positiveMin = min <= 0 && max >= 0 ? 0 : strictPositiveMin;
  const bounds = Number.isNaN(min) ? undefined : { min, max, positiveMin, strictPositiveMin };
  return { rows, columns, rowBin, columnBin, isSampled: sampled === 1, bounds, buffer };
}
