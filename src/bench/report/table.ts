/** A comparison for a terminal. The verdict comes last, where the eye is when the output stops. */

import { escapeControls } from '../../wire/describe.js';
import type { Results } from '../compare/results.js';
import { findings } from './findings.js';
import { type Grid, gridRows, seriesGrids } from './grids.js';
import { caveats, circumstances, measuredSeries, seriesName, seriesScale } from './wording.js';

function align(grid: Grid): string[] {
  return gridRows(grid, ({ heading, numeric, cells }) => {
    // Escaped here already, since that changes a cell's width.
    const texts = [heading, ...cells].map(escapeControls);
    const width = Math.max(...texts.map((text) => text.length));
    return texts.map((text) => (numeric ? text.padStart(width) : text.padEnd(width)));
  }).map((row) => `  ${row.join('  ')}`.trimEnd());
}

export function formatTable(results: Results): string {
  const note = caveats(results);
  const paragraphs = [
    [results.title, ...(results.description?.split(/\r?\n/) ?? []), circumstances(results)],
    ...measuredSeries(results).flatMap((series) => {
      const [figures = [], ...rest] = seriesGrids(results, series).map(align);
      return [[`${seriesName(results, series)} (${seriesScale(series)})`, ...figures], ...rest];
    }),
    findings(results).map(({ claim, evidence }) => `${claim}: ${evidence}.`),
    note === undefined ? [] : [note],
  ];
  return paragraphs
    .filter((lines) => lines.length > 0)
    .map((lines) => `${lines.map(escapeControls).join('\n')}\n`)
    .join('\n');
}
