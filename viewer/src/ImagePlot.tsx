// H5Web's heat map, with the axes of the whole image and a mesh that covers only the part in view.

import { applyMapping } from '@h5web/app';
import {
  COLOR_SCALE_TYPES,
  ColorBar,
  type ColorMap,
  ColorMapSelector,
  type ColorScaleType,
  DefaultInteractions,
  type Domain,
  DomainWidget,
  HeatmapMesh,
  type HeatmapMeshProps,
  ResetZoomButton,
  ScaleSelector,
  ScaleType,
  Separator,
  ToggleBtn,
  Toolbar,
  TooltipMesh,
  toTypedNdArray,
  useVisCanvasContext,
  VisCanvas,
} from '@h5web/lib';
import ndarray from 'ndarray';
import { useMemo, useRef, useState } from 'react';
import { createPortal } from 'react-dom';
import { type Material, type ShaderMaterial, type Texture, Vector3 } from 'three';
import type { Wishes } from './frame';
import { isTransposed, spanOf } from './plan';
import {
  formatValue,
  INDEX_AXIS,
  type PlotProps,
  reductionText,
  useValueDomain,
  ViewportWatch,
} from './plot';
import { HEADING_BYTES } from './server';

interface Props extends PlotProps {
  binning: Wishes['binning'];
  onBinning: (binning: Wishes['binning']) => void;
}

/** An image that is longer than this for its width, such as a few values a step, fills the canvas. */
const MAX_SQUARE_RATIO = 4;
const ONE_PIXEL = ndarray(new Float32Array(1), [1, 1]);
const ANY_DOMAIN: Domain = [1, 2];
const UNIT = { width: 1, height: 1 };

function Patch(props: HeatmapMeshProps & { from: Vector3; to: Vector3; step?: number }) {
  const { from, to, step, ...mesh } = props;
  const { dataToWorld, visCanvas } = useVisCanvasContext();
  const [one, other] = [dataToWorld(from), dataToWorld(to)];
  const texture = useRef<Texture>();

  // H5Web leaves old textures to the garbage collector, which does not see a graphics card's memory fill up.
  function onDrawn(material: Material) {
    const drawn: Texture = (material as ShaderMaterial).uniforms.data.value;
    if (drawn !== texture.current) texture.current?.dispose();
    texture.current = drawn;
    visCanvas.dataset.drawn = `${step}`;
  }

  return (
    <HeatmapMesh
      {...mesh}
      size={UNIT}
      position={[(one.x + other.x) / 2, (one.y + other.y) / 2, 0]}
      scale={[other.x - one.x, other.y - one.y, 1]}
      onAfterRender={(_renderer, _scene, _camera, _geometry, material) => onDrawn(material)}
    />
  );
}

/**
 * H5Web replaces its material whenever the values change, and three.js drops a shader along with its last
 * material. This mesh has no size and never changes, so the shader is not compiled again for each frame.
 */
function ShaderKeeper({ scaleType }: { scaleType: ColorScaleType }) {
  return (
    <HeatmapMesh values={ONE_PIXEL} domain={ANY_DOMAIN} colorMap="Viridis" scaleType={scaleType} scale={0} />
  );
}

export function ImagePlot({ step, plan, reduced, toolbar, onViewport, binning, onBinning }: Props) {
  const [colorMap, setColorMap] = useState<ColorMap>('Viridis');
  const [invertColorMap, setInverted] = useState(false);
  const [scaleType, setScaleType] = useState<ColorScaleType>(ScaleType.Linear);
  const [isFlipped, setFlipped] = useState(false);
  const [keepsRatio, setKeepsRatio] = useState<boolean>();
  const { domain, widget } = useValueDomain(reduced, scaleType);
  const colors = { domain, scaleType, colorMap, invertColorMap };

  const transposed = isTransposed(plan);
  const values = useMemo(() => {
    const sent = ndarray(new Float32Array(reduced.buffer, HEADING_BYTES), [reduced.rows, reduced.columns]);
    return transposed ? toTypedNdArray(applyMapping(sent, ['x', 'y']), Float32Array) : sent;
  }, [reduced, transposed]);
  const [xBin, yBin] = transposed ? [reduced.rowBin, reduced.columnBin] : [reduced.columnBin, reduced.rowBin];
  const [width, height] = [plan.x, plan.y].map((dim) => plan.shape[dim ?? 0]);
  const from = new Vector3(spanOf(plan, plan.x)[0], spanOf(plan, plan.y)[0]);
  const to = new Vector3(from.x + values.shape[1] * xBin, from.y + values.shape[0] * yBin);
  const isSquare = keepsRatio ?? Math.max(width / height, height / width) <= MAX_SQUARE_RATIO;
  const reduction = reductionText(reduced, `${xBin} × ${yBin}`, binning);

  function tooltip(x: number, y: number) {
    if (x < from.x || x >= to.x || y < from.y || y >= to.y) return undefined;
    const value = values.get(Math.floor((y - from.y) / yBin), Math.floor((x - from.x) / xBin));
    const note = xBin * yBin > 1 ? ` (${reduction})` : '';
    return `x=${Math.floor(x)}, y=${Math.floor(y)}: ${formatValue(value)}${note}`;
  }

  const controls = (
    <Toolbar>
      <DomainWidget {...widget} scaleType={scaleType} />
      <Separator />
      <ColorMapSelector
        value={colorMap}
        onValueChange={setColorMap}
        invert={invertColorMap}
        onInversionChange={() => setInverted(!invertColorMap)}
      />
      <ScaleSelector value={scaleType} onScaleChange={setScaleType} options={COLOR_SCALE_TYPES} />
      <Separator />
      <ToggleBtn
        label="Peaks"
        title="Show the greatest of the elements under each pixel, not their mean"
        value={binning === 'max'}
        onToggle={() => onBinning(binning === 'max' ? 'mean' : 'max')}
      />
      <ToggleBtn label="Flip y" value={isFlipped} onToggle={() => setFlipped(!isFlipped)} />
      <ToggleBtn label="Keep ratio" value={isSquare} onToggle={() => setKeepsRatio(!isSquare)} />
    </Toolbar>
  );

  return (
    <figure aria-label="Heat map">
      {toolbar && createPortal(controls, toolbar)}
      <VisCanvas
        aspect={isSquare ? 'equal' : 'auto'}
        abscissaConfig={{ visDomain: [0, width], ...INDEX_AXIS }}
        ordinateConfig={{ visDomain: [0, height], ...INDEX_AXIS, flip: isFlipped }}
      >
        <DefaultInteractions />
        <ResetZoomButton />
        <ViewportWatch onViewport={onViewport} margin={0} />
        <TooltipMesh guides="both" renderTooltip={tooltip} />
        <ShaderKeeper scaleType={scaleType} />
        <Patch {...colors} values={values} from={from} to={to} step={step} />
      </VisCanvas>
      <ColorBar {...colors} withBounds />
      <figcaption>{reduction}</figcaption>
    </figure>
  );
}
