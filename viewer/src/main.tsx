import '@h5web/app/styles.css';
import './main.css';
import { enableBigIntSerialization } from '@h5web/app';
import { memo, useEffect, useState, useSyncExternalStore } from 'react';
import { createRoot } from 'react-dom/client';
import { Attributes } from './Attributes';
import { DatasetView } from './DatasetView';
import type { Frame, Wishes } from './frame';
import { Inspector } from './Inspector';
import { Player, type PlayerState } from './player';
import { StepBar } from './StepBar';
import { Tree } from './Tree';

function Badge({ state: { status, isSilent } }: { state: PlayerState }) {
  const state = isSilent ? 'disconnected' : (status?.state ?? 'connecting');
  const meaning = {
    live: 'The writer has the stream open',
    closed: 'The writer has closed the stream',
    crashed: 'The writer died. Every step that it committed is whole',
    disconnected: 'h5stream view has ended, or cannot reach its relay',
    connecting: '',
  };
  return (
    <span className={`badge ${state}`} role="status" title={meaning[state]}>
      {state}
    </span>
  );
}

/** It is not drawn again when only the top bar changes. */
const Body = memo(({ player, frame, wishes }: { player: Player; frame: Frame; wishes: Wishes }) => (
  <main>
    <aside>
      <Tree player={player} outline={frame.outline} wishes={wishes} />
      <Attributes details={frame.outline.selected} />
    </aside>
    <DatasetView player={player} frame={frame} wishes={wishes} />
  </main>
));

function Page({ player }: { player: Player }) {
  const state = useSyncExternalStore(player.subscribe, () => player.state);
  const { status, frame, mode } = state;
  const [wantsInspector, setWantsInspector] = useState(false);
  const isInspecting = wantsInspector && mode === 'paused';
  const name = status?.name ?? '';
  const shortName = name.slice(name.lastIndexOf('/') + 1);
  const problem = status?.problem || state.error;

  useEffect(() => {
    if (shortName) document.title = `${shortName} · h5stream view`;
  }, [shortName]);
  useEffect(() => {
    if (mode !== 'paused') setWantsInspector(false);
  }, [mode]);

  return (
    <>
      <header>
        <h1 title={name}>{shortName}</h1>
        <Badge state={state} />
        <StepBar player={player} state={state} />
        <button
          type="button"
          aria-pressed={isInspecting}
          disabled={!frame}
          title="This step in H5Web's own app: NeXus plots, search and export, at full resolution"
          onClick={() => {
            player.pause();
            setWantsInspector(!isInspecting);
          }}
        >
          Open in H5Web
        </button>
      </header>
      {problem && <p role="alert">{problem}</p>}
      {!frame && <p className="message">{status && 'The stream has no step yet.'}</p>}
      {frame && isInspecting && <Inspector name={name} frame={frame} />}
      {frame && !isInspecting && <Body player={player} frame={frame} wishes={state.wishes} />}
    </>
  );
}

enableBigIntSerialization();
createRoot(document.getElementById('root') as HTMLElement).render(<Page player={new Player()} />);
