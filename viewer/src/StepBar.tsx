import type { Player, PlayerState } from './player';

const SPEEDS = [1, 10, 30, 100, 1000];

/** The controls that move between steps, and which one is shown. */
export function StepBar({ player, state }: { player: Player; state: PlayerState }) {
  const { status, frame, mode, stepsPerSecond } = state;
  const { first = 0, end = 0 } = status ?? {};
  const shown = frame?.place.step;
  const hasHistory = end - first > 1;
  const { timeMs, logical = [] } = frame?.outline ?? {};
  return (
    <nav aria-label="Steps">
      <button
        type="button"
        className="play"
        disabled={mode === 'paused' && !hasHistory}
        onClick={() => (mode === 'paused' ? player.play() : player.pause())}
      >
        {mode === 'paused' ? 'Play' : 'Pause'}
      </button>
      <select
        aria-label="Steps played a second"
        value={stepsPerSecond}
        disabled={!hasHistory}
        onChange={({ target }) => {
          if (mode === 'playing') player.play(Number(target.value));
          else player.change({ stepsPerSecond: Number(target.value) });
        }}
      >
        {SPEEDS.map((speed) => (
          <option key={speed} value={speed}>{`${speed}/s`}</option>
        ))}
      </select>
      <input
        type="range"
        aria-label="Step"
        min={first}
        max={Math.max(first, end - 1)}
        value={mode === 'following' ? (shown ?? first) : state.step}
        disabled={!hasHistory}
        onChange={({ target }) => player.pause(target.valueAsNumber)}
      />
      <span className="step" data-step={shown} data-time={timeMs}>
        <b>{shown === undefined ? 'no step' : `step ${shown}`}</b>
        {hasHistory && ` of ${first}–${end - 1}`}
        <small>
          {status?.kind === 'plain' && 'a file with no history'}
          {timeMs ? new Date(timeMs).toLocaleString() : ''}
          {logical.length > 0 && ` · logical ${logical.slice(0, 3).join(', ')}`}
          {status?.kind === 'no file' && ' · only what it wrote'}
        </small>
      </span>
      <button
        type="button"
        aria-pressed={mode === 'following'}
        onClick={() => (mode === 'following' ? player.pause() : player.follow())}
      >
        Follow live
      </button>
    </nav>
  );
}
