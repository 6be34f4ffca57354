// What the two plots share.
import {
  type CustomDomain,
  type Domain,
  getValidDomainForScale,
  type ScaleType,
  useCameraState,
  useSafeDomain,
  useVisCanvasContext,
  useVisDomain,
} from '@h5web/lib';
import { useEffect, useMemo, useState } from 'react';
import type { Plan, Span, Viewport } from './plan';
import { MAX_PIXELS, type Reduced } from './server';

export interface PlotProps {
  step?: number;
  plan: Plan;
  reduced: Reduced;
  /** Where the plot puts its controls. */
  toolbar: HTMLElement | null;
  onViewport: (viewport: Viewport) => void;
}

export const INDEX_AXIS = { isIndexAxis: true, formatTick: String };
const NO_VALUES: Domain = [0.1, 1];

/** The range of the values, the user's bounds on it, and the range that is drawn. */
export function useValueDomain({ bounds }: Reduced, scaleType: ScaleType) {
  const [customDomain, onCustomDomainChange] = useState<CustomDomain>([null, null]);
  const dataDomain = useMemo(
    () => getValidDomainForScale(bounds, scaleType) ?? NO_VALUES,
    [bounds, scaleType],
  );
  const [domain] = useSafeDomain(useVisDomain(customDomain, dataDomain), dataDomain, scaleType);
  return { domain, widget: { dataDomain, customDomain, onCustomDomainChange } };
}

function spanAround([one, other]: Domain, margin: number): Span {
  const begin = Math.max(0, Math.floor(Math.min(one, other)) - margin);
  return [begin, Math.max(begin + 1, Math.ceil(Math.max(one, other)) + margin)];
}

/** Goes in a canvas, and reports what that has in view, with `margin` more elements on each side. */
export function ViewportWatch({ onViewport, margin }: Pick<PlotProps, 'onViewport'> & { margin: number }) {
  const context = useVisCanvasContext();
  const { canvasSize, visSize, getVisibleDomains } = context;
  const viewport = useCameraState(
    (camera): Viewport => {
      const pixels = (side: 'width' | 'height', scale: number) => {
        const shown = Math.min(canvasSize[side], visSize[side] / scale) * devicePixelRatio;
        return Math.max(2, Math.min(Math.floor(shown), MAX_PIXELS));
      };
      const { x, y } = camera.scale;
      const { xVisibleDomain, yVisibleDomain } = getVisibleDomains(camera);
      return {
        width: pixels('width', x),
        height: pixels('height', y),
        x: x < 1 ? spanAround(xVisibleDomain, margin) : undefined,
        y: y < 1 ? spanAround(yVisibleDomain, margin) : undefined,
      };
    },
    [context],
    (one, other) => JSON.stringify(one) === JSON.stringify(other),
  );
  const text = JSON.stringify(viewport);
  useEffect(() => void onViewport(JSON.parse(text)), [text, onViewport]);
  return null;
}

export function reductionText({ rowBin, columnBin, isSampled }: Reduced, bin: string, how: string): string {
  if (rowBin * columnBin === 1) return 'every element';
  return isSampled ? `one in ${bin}` : `${how} of ${bin}`;
}

export function formatValue(value: number): string {
  return Number.isInteger(value) ? `${value}` : `${Number(value.toPrecision(7))}`;
}
