// Decides which step is shown. One frame is fetched at a time, and then whichever is wanted by then, so the
// page skips steps rather than fall behind.
import { type Frame, loadFrame, messageOf, type Wishes } from './frame';
import type { Choices } from './plan';
import { type Place, ROOT_KEY, type Status } from './server';

export type Mode = 'following' | 'playing' | 'paused';

export interface PlayerState {
  mode: Mode;
  wishes: Wishes;
  /** The step that is wanted, unless following. */
  step: number;
  stepsPerSecond: number;
  status?: Status;
  isSilent: boolean;
  frame?: Frame;
  error?: string;
}

/** The server says something every second. */
const SILENCE_MS = 3000;
const FIRST_CHILD_LIMIT = 200;

function ancestors(key: string): string[] {
  const names = key.split(ROOT_KEY);
  return [ROOT_KEY, ...names.slice(2).map((_, depth) => names.slice(0, depth + 2).join(ROOT_KEY))];
}

export class Player {
  state: PlayerState = {
    mode: 'following',
    wishes: { key: '', open: [ROOT_KEY], childLimit: FIRST_CHILD_LIMIT, binning: 'mean', choices: {} },
    step: 0,
    stepsPerSecond: 10,
    isSilent: false,
  };

  private readonly listeners = new Set<() => void>();
  private newest?: Status;
  private events?: EventSource;
  private silence?: number;
  private playback?: number;
  private wake = () => {};
  private isStale = true;
  private tried = '';

  constructor() {
    // A hidden page does not listen, so it costs the server nothing.
    document.addEventListener('visibilitychange', () => this.listen());
    window.addEventListener('hashchange', () => this.select(location.hash.slice(1)));
    this.select(location.hash.slice(1));
    this.listen();
    void this.keepUp();
  }

  subscribe = (listener: () => void) => {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  };

  select(key: string) {
    const { wishes } = this.state;
    if (key === wishes.key) return;
    history.replaceState(null, '', `#${key}`);
    this.wish({ key, open: [...new Set([...wishes.open, ...ancestors(key)])], choices: {} });
  }

  wish(wishes: Partial<Wishes>) {
    this.change({ wishes: { ...this.state.wishes, ...wishes } });
  }

  choose(choices: Choices) {
    this.wish({ choices: { ...this.state.wishes.choices, ...choices } });
  }

  follow() {
    this.change({ mode: 'following' });
  }

  pause(step = this.state.frame?.place.step ?? 0) {
    this.change({ mode: 'paused', step });
  }

  /** From the step that is shown, or from the first if that is the last. */
  play(stepsPerSecond = this.state.stepsPerSecond) {
    const { first = 0, end = 0 } = this.newest ?? {};
    const shown = this.state.frame?.place.step ?? first;
    const from = shown + 1 < end ? shown : first;
    const began = performance.now();
    this.change({ mode: 'playing', step: from, stepsPerSecond });
    clearInterval(this.playback);
    this.playback = setInterval(
      () => {
        const step = from + Math.round(((performance.now() - began) * stepsPerSecond) / 1000);
        if (this.state.mode !== 'playing') clearInterval(this.playback);
        else if (step < (this.newest?.end ?? 0)) this.change({ step });
        else this.follow();
      },
      Math.max(1000 / stepsPerSecond, 16),
    );
  }

  change(state: Partial<PlayerState>) {
    this.publish(state);
    this.markStale();
  }

  private publish(state: Partial<PlayerState>) {
    this.state = { ...this.state, ...state };
    for (const listener of this.listeners) listener();
  }

  private markStale() {
    this.isStale = true;
    this.wake();
  }

  private listen() {
    this.events?.close();
    clearTimeout(this.silence);
    if (document.hidden) return;
    const expectMore = () => {
      clearTimeout(this.silence);
      this.silence = setTimeout(() => this.publish({ isSilent: true }), SILENCE_MS);
    };
    this.events = new EventSource('events');
    this.events.onmessage = ({ data }) => {
      this.newest = JSON.parse(data);
      if (this.state.isSilent) this.publish({ isSilent: false });
      expectMore();
      this.markStale();
    };
    expectMore();
  }

  private wantedPlace({ run, first, end, state, kind }: Status): Place | undefined {
    if (first === end) return state === 'live' || kind === 'no file' ? undefined : { run };
    const { mode, step } = this.state;
    if (mode === 'following') return { run, step: end - 1 };
    return { run, step: kind === 'no file' ? step : Math.max(first, Math.min(step, end - 1)) };
  }

  private async refresh(status: Status) {
    const { wishes, frame: before, error } = this.state;
    const place = this.wantedPlace(status);
    const request = JSON.stringify([place, wishes]);
    if (request === this.tried && !error) return this.publish({ status });
    this.tried = request;
    try {
      const frame = place && (await loadFrame(place, wishes, before));
      this.publish({ status, frame, error: undefined });
      const picked = frame?.outline.selected;
      if (picked?.kind === 'dataset' && !this.state.wishes.key) this.select(picked.key);
    } catch (failure) {
      this.publish({ status, error: messageOf(failure) });
    }
  }

  private async keepUp() {
    for (;;) {
      if (!this.isStale) await new Promise<void>((resolve) => (this.wake = resolve));
      this.isStale = false;
      const nextPaint = new Promise(requestAnimationFrame);
      if (this.newest) await this.refresh(this.newest);
      await nextPaint;
    }
  }
}
