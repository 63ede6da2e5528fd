/** A comparison as one page that needs no other file and no network. */

import { html, type Markup } from '../../page/markup.js';
import { renderPage } from '../../page/page.js';
import { readUplot } from '../../page/uplot.js';
import type { Results, Series, Variant } from '../compare/results.js';
import { findings } from './findings.js';
import { type Grid, gridRows, seriesGrids } from './grids.js';
import { RATIO_CHART_STYLE, ratioChart, verdictClass } from './ratio-chart.js';
import { ROUNDS_CHART_SCRIPT, roundsChart } from './rounds-chart.js';
import {
  caveats,
  circumstances,
  formatFlags,
  intervalName,
  measuredSeries,
  seriesName,
  seriesScale,
} from './wording.js';

const STYLE = `
.finding { margin: 0.5rem 0; padding: 0.6rem 1rem; border-left: 4px solid var(--verdict); background: var(--panel); }
.finding strong { display: block; font-size: 1.1rem; }
.description { white-space: pre-line; }
summary { cursor: pointer; }
`;

function table(grid: Grid): Markup {
  const rows = gridRows(grid, ({ heading, numeric, cells }) => {
    const kind = numeric && html` class="number"`;
    return [html`<th${kind}>${heading}</th>`, ...cells.map((cell) => html`<td${kind}>${cell}</td>`)];
  });
  return html`<div class="table"><table>${rows.map((row) => html`<tr>${row}</tr>\n`)}</table></div>`;
}

function section(results: Results, series: Series): Markup {
  return html`<section>
<h2>${seriesName(results, series)} <span class="muted">(${seriesScale(series)})</span></h2>
${series.ratios.length > 0 && ratioChart(series.ratios)}
${results.rounds.length > 1 && series.samples.length > 0 && html`<h3>Round by round</h3>${roundsChart(results, series)}`}
${seriesGrids(results, series).map(table)}
</section>`;
}

function groupSetup(group: Variant['groups'][number]): Markup {
  // A browser drops the line feed that follows <pre>. This one spares a script's own.
  const scripts = group.scripts.map(
    ({ name, weight, text }) => html`<details>
<summary>${name} <span class="muted">weight ${weight}</span></summary><pre>\n${text}</pre></details>`,
  );
  return html`<p>${group.name}: ${group.driver} on <code>${group.target}</code><br>
<code>${formatFlags(group)}</code></p>${scripts}`;
}

function setup({ name, server, groups }: Variant): Markup {
  return html`<h3>${name} <span class="muted">${server}</span></h3>${groups.map(groupSetup)}`;
}

function method(results: Results): Markup {
  return html`<h2>How to read this</h2>
<p>Each round runs every variant once, and the order changes from round to round. A ratio is the geometric mean of
the ratios within each round, so a drift in the machine's speed mostly cancels. The dot marks it, and the bar is its
${intervalName(results)}. Where the bar includes 1x there is no clear difference: the variants may be equal, or more
rounds may tell them apart. The more ratios a report has, the wider each bar is made, so that the confidence is
that all of them hold.</p>
<details><summary>The order in each round</summary>
<ol>${results.rounds.map((order) => html`<li>${order.join(', ')}</li>`)}</ol></details>`;
}

export function formatHtml(results: Results): string {
  const note = caveats(results);
  const verdicts = findings(results).map(
    ({ tone, claim, evidence }) =>
      html`<p class="finding ${verdictClass(tone)}"><strong>${claim}</strong> ${evidence}</p>`,
  );
  const body = html`<main>
<h1>${results.title}</h1>
${verdicts}
${note && html`<p class="notice">${note}</p>`}
${results.description && html`<p class="description">${results.description}</p>`}
<p class="muted">${circumstances(results)}</p>
${measuredSeries(results).map((series) => section(results, series))}
<h2>What ran</h2>
${results.variants.map(setup)}
${results.rounds.length > 0 && method(results)}
</main>`;
  const uplot = readUplot();
  return renderPage({
    title: results.title,
    body,
    styles: [uplot.style, RATIO_CHART_STYLE, STYLE],
    scripts: [uplot.script, ROUNDS_CHART_SCRIPT],
  });
}
