import { ToggleGroup } from '@h5web/lib';
import { useCallback, useState } from 'react';
import { ErrorBoundary } from 'react-error-boundary';
import { Dimensions } from './Dimensions';
import { type Frame, messageOf, type Wishes } from './frame';
import { ImagePlot } from './ImagePlot';
import { LinePlot } from './LinePlot';
import { possibleVis, type Viewport, type Vis } from './plan';
import type { Player } from './player';
import type { Details } from './server';
import { Table } from './Table';
import { shapeText } from './Tree';

const LABELS = { image: 'Heat map', line: 'Line', table: 'Table' };

function whyNoValues({ kind, target }: Details): string {
  if (kind === 'missing') return 'This step has no such object.';
  if (kind === 'external_link') return `A link to ${target}. Other files are not part of the stream.`;
  if (kind === 'soft_link') return `A link to ${target}, which this step does not have.`;
  return 'Choose a dataset in the tree.';
}

/** The selected object's values. */
export function DatasetView({ player, frame, wishes }: { player: Player; frame: Frame; wishes: Wishes }) {
  const { plan, reduced, cells, message } = frame;
  const { selected } = frame.outline;
  const possible = possibleVis(selected);
  const [toolbar, setToolbar] = useState<HTMLElement | null>(null);
  // A plot that is on its way out must not zoom the next.
  const layout = `${selected.key} ${plan?.vis} ${plan?.x} ${plan?.y}`;
  const onViewport = useCallback(
    (viewport: Viewport) => selected.key === player.state.wishes.key && player.choose({ viewport }),
    [player, selected.key],
  );
  const plot = plan && reduced && { plan, reduced, toolbar, onViewport, step: frame.place.step };

  return (
    <section className="values" aria-label="Values">
      <div className="bar">
        <h2>
          {selected.path}
          <small>{selected.shape && `${selected.type}, ${shapeText(selected.shape)}`}</small>
        </h2>
        {plan && possible.length > 1 && (
          <ToggleGroup
            role="tablist"
            value={plan.vis}
            onChange={(vis) => player.choose({ vis: vis as Vis, viewport: undefined })}
          >
            {possible.map((vis) => (
              <ToggleGroup.Btn key={vis} label={LABELS[vis]} value={vis} />
            ))}
          </ToggleGroup>
        )}
      </div>
      <div className="tools" ref={setToolbar} />
      <ErrorBoundary
        key={layout}
        resetKeys={[frame]}
        fallbackRender={({ error }) => <p className="message">{messageOf(error)}</p>}
      >
        {plot && plan.vis === 'line' && <LinePlot {...plot} />}
        {plot && plan.vis === 'image' && (
          <ImagePlot {...plot} binning={wishes.binning} onBinning={(binning) => player.wish({ binning })} />
        )}
        {plan && cells && <Table plan={plan} cells={cells} />}
        {!reduced && !cells && <p className="message">{message ?? whyNoValues(selected)}</p>}
      </ErrorBoundary>
      {plan && <Dimensions player={player} plan={plan} choices={wishes.choices} />}
    </section>
  );
}
