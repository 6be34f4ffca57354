// Everything that is on screen at one time. All of it is fetched for one step before any of it is shown.
import { type Choices, isTransposed, makePlan, type Plan, selectionText } from './plan';
import { ask, askReduced, type Outline, type Place, type Reduced } from './server';

export interface Wishes {
  /** The selected object. With none, the server picks one. */
  key: string;
  open: string[];
  childLimit: number;
  binning: 'mean' | 'max';
  choices: Choices;
}

export interface Frame {
  place: Place;
  outline: Outline;
  plan?: Plan;
  reduced?: Reduced;
  cells?: string[];
  /** Why the selected dataset has no values to show. */
  message?: string;
  /** Where this step, or one that was shown before it, last wrote to that dataset. */
  written?: number[];
}

/** Until a plot has been laid out. */
const FIRST_VIEWPORT = { width: 128, height: 128 };

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

async function loadValues(place: Place, key: string, plan: Plan, wishes: Wishes): Promise<Partial<Frame>> {
  const query = [`path=${key}`, `selection=${selectionText(plan)}`];
  const { width, height } = wishes.choices.viewport ?? FIRST_VIEWPORT;
  if (plan.vis === 'table') return { cells: await (await ask('table', place, query)).json() };
  if (plan.vis === 'line') return { reduced: await askReduced('line', place, [...query, `points=${width}`]) };
  const [rows, columns] = isTransposed(plan) ? [width, height] : [height, width];
  query.push(`rows=${rows}`, `columns=${columns}`, `binning=${wishes.binning}`);
  return { reduced: await askReduced('image', place, query) };
}

function earlierWrite(before: Frame | undefined, place: Place, outline: Outline): number[] | undefined {
  const describe = ({ selected }: Outline) => `${selected.key} ${selected.shape}`;
  if (before?.place.run !== place.run || (before.place.step ?? 0) > (place.step ?? 0)) return undefined;
  return describe(before.outline) === describe(outline) ? before.written : undefined;
}

export async function loadFrame(place: Place, wishes: Wishes, before?: Frame): Promise<Frame> {
  const query = [
    `path=${wishes.key}`,
    `limit=${wishes.childLimit}`,
    ...wishes.open.map((key) => `open=${key}`),
  ];
  const outline: Outline = await (await ask('outline', place, query)).json();
  const { selected } = outline;
  if (selected.kind !== 'dataset') return { place, outline };
  if (!selected.shape || selected.shape.includes(0))
    return { place, outline, message: 'It has no elements.' };
  const written = selected.written ?? earlierWrite(before, place, outline);
  const plan = makePlan(selected, wishes.choices, written);
  const values = await loadValues(place, selected.key, plan, wishes).catch((error) => ({
    message: messageOf(error),
  }));
  return { place, outline, plan, written, ...values };
}
