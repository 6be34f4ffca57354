// H5Web's curve, with the axis of the whole series and the points of only the part in view.
import {
  AXIS_SCALE_TYPES,
  type AxisScaleType,
  CurveType,
  DataCurve,
  DefaultInteractions,
  DomainWidget,
  extendDomain,
  getValueToIndexScale,
  ResetZoomButton,
  ScaleSelector,
  ScaleType,
  Separator,
  Toolbar,
  TooltipMesh,
  VisCanvas,
} from '@h5web/lib';
import { useMemo, useState } from 'react';
import { createPortal } from 'react-dom';
import {
  formatValue,
  INDEX_AXIS,
  type PlotProps,
  reductionText,
  useValueDomain,
  ViewportWatch,
} from './plot';
import { HEADING_BYTES } from './server';

/** Up to this many points are each marked. */
const MAX_MARKED_POINTS = 50;

export function LinePlot({ plan, reduced, toolbar, onViewport }: PlotProps) {
  const [scaleType, setScaleType] = useState<AxisScaleType>(ScaleType.Linear);
  const { domain, widget } = useValueDomain(reduced, scaleType);
  const [abscissas, ordinates] = useMemo(() => {
    const pairs = new Float64Array(reduced.buffer, HEADING_BYTES);
    return [0, 1].map((half) => pairs.filter((_, at) => at % 2 === half));
  }, [reduced]);
  const last = Math.max(plan.shape[plan.x ?? 0] - 1, 1);

  function tooltip(x: number) {
    const nearest = getValueToIndexScale(abscissas, true)(x);
    return `x=${abscissas[nearest]}: ${formatValue(ordinates[nearest])}`;
  }

  const controls = (
    <Toolbar>
      <DomainWidget {...widget} scaleType={scaleType} />
      <Separator />
      <ScaleSelector value={scaleType} onScaleChange={setScaleType} options={AXIS_SCALE_TYPES} />
    </Toolbar>
  );

  return (
    <figure aria-label="Line">
      {toolbar && createPortal(controls, toolbar)}
      <VisCanvas
        abscissaConfig={{ visDomain: extendDomain([0, last], 0.01), ...INDEX_AXIS, showGrid: true }}
        ordinateConfig={{ visDomain: extendDomain(domain, 0.05, scaleType), scaleType, showGrid: true }}
      >
        {/* Only x zooms. The other axis fits what is in view. */}
        <DefaultInteractions
          zoom={false}
          yAxisZoom={false}
          selectToZoom={false}
          ySelectToZoom={false}
          xAxisZoom={{ modifierKey: [] }}
          xSelectToZoom={{ modifierKey: 'Control' }}
        />
        <ResetZoomButton />
        <ViewportWatch onViewport={onViewport} margin={1} />
        <TooltipMesh guides="vertical" renderTooltip={tooltip} />
        <DataCurve
          abscissas={abscissas}
          ordinates={ordinates}
          color="darkblue"
          curveType={abscissas.length > MAX_MARKED_POINTS ? CurveType.LineOnly : CurveType.LineAndGlyphs}
        />
      </VisCanvas>
      <figcaption>{reductionText(reduced, `${reduced.columnBin}`, 'least and greatest')}</figcaption>
    </figure>
  );
}
