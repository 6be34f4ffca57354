import { App, type Fetcher, type GetExportURL, H5GroveProvider } from '@h5web/app';
import { memo, useMemo } from 'react';
import type { Frame } from './frame';
import { ask, placeQuery } from './server';

const BASE_URL = new URL('.', location.href).href.slice(0, -1);

/** H5Web's own app, on the step that is shown. */
export const Inspector = memo(({ name, frame }: { name: string; frame: Frame }) => {
  const { run, step } = frame.place;
  const { path, kind } = frame.outline.selected;
  const provider = useMemo(() => {
    const fetcher: Fetcher = async (url, query, options) => {
      const signal = options?.abortSignal;
      return (await ask(url, { run, step }, [`${new URLSearchParams(query)}`], signal)).arrayBuffer();
    };
    const getExportURL: GetExportURL = (format, dataset, selection = '') => {
      const query = new URLSearchParams({
        ...placeQuery({ run, step }),
        path: dataset.path,
        selection,
        format,
      });
      return format === 'npy' ? new URL(`${BASE_URL}/data?${query}`) : undefined;
    };
    return { fetcher, getExportURL };
  }, [run, step]);
  return (
    <div className="inspector">
      <H5GroveProvider url={BASE_URL} filepath={name} {...provider}>
        <App initialPath={kind === 'missing' ? '/' : path} disableDarkMode />
      </H5GroveProvider>
    </div>
  );
});
