/** A comparison as GitHub's Markdown, for a pull request or a job's summary. */

import { escapeControls } from '../../wire/describe.js';
import type { Results, Variant } from '../compare/results.js';
import { findings } from './findings.js';
import { type Grid, gridRows, seriesGrids } from './grids.js';
import { caveats, circumstances, formatFlags, measuredSeries, seriesName, seriesScale } from './wording.js';

/** One line that opens no emphasis, link, tag, formula or cell, nor a list or a rule if it comes first. */
function text(value: string): string {
  return escapeControls(value)
    .trim()
    .replace(/[\\`*_~[\]<>&|#$@]|^[-+=]|(?<=^\d+)[.)](?= |$)|:(?=\/\/)|(?<=www)\./gi, '\\$&');
}

/** The fence is longer than any run of backticks inside, so nothing there can close it. */
function codeBlock(language: string, code: string): string {
  const longest = (code.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = '`'.repeat(longest + 1);
  return `${fence}${language}\n${code.trimEnd().replace(/[^\t\r\n]+/g, escapeControls)}\n${fence}`;
}

function table(grid: Grid): string {
  return gridRows(grid, ({ heading, numeric, cells }) => [
    text(heading),
    numeric ? '--:' : '---',
    ...cells.map(text),
  ])
    .map((row) => `| ${row.join(' | ')} |`)
    .join('\n');
}

function setup({ name, server, groups }: Variant): (string | undefined)[] {
  return [
    `### ${text(name)}`,
    server && text(`Server: ${server}`),
    ...groups.flatMap((group) => [
      text(`${group.name}: ${group.driver} on ${group.target}`),
      group.flags.length > 0 ? codeBlock('text', formatFlags(group)) : undefined,
      ...group.scripts.flatMap((script) => [
        text(`${script.name}, weight ${script.weight}`),
        codeBlock('sql', script.text),
      ]),
    ]),
  ];
}

export function formatMarkdown(results: Results): string {
  const note = caveats(results);
  const blocks = [
    `# ${text(results.title)}`,
    findings(results)
      .map(({ claim, evidence }) => `- ${text(`${claim}: ${evidence}.`)}`)
      .join('\n'),
    note && `> ${note}`,
    results.description?.split(/\r?\n/).map(text).join('\n'),
    text(`${circumstances(results)}.`),
    ...measuredSeries(results).flatMap((series) => [
      `## ${text(`${seriesName(results, series)} (${seriesScale(series)})`)}`,
      ...seriesGrids(results, series).map(table),
    ]),
    ...(results.variants.length > 0 ? ['## What ran', ...results.variants.flatMap(setup)] : []),
  ];
  return `${blocks.filter(Boolean).join('\n\n')}\n`;
}
