/** Ratios and their intervals around 1x. The scale is logarithmic, so that half and double lie equally far out. */

import { html, type Markup } from '../../page/markup.js';
import type { Ratio } from '../compare/results.js';
import type { Finding } from './findings.js';
import { formatInterval, formatRatio } from './wording.js';

/** Keeps a difference too small to matter from filling the chart. */
const MIN_REACH = 1.1;
/** An interval that ends further from its ratio than this runs off the edge, and does not squeeze the others. */
const MAX_OVERHANG = 4;
/** How far from the middle the outermost value lies, in percent of the width. The rest is room for labels. */
const HALF_WIDTH = 42;

export const RATIO_CHART_STYLE = `
.better { --verdict: var(--good); }
.worse { --verdict: var(--bad); }
.caution { --verdict: var(--notice); }
.unclear { --verdict: var(--muted); }
.ratios { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 3fr); gap: 0 1rem; margin: 0; }
.ratios p { margin: 0; padding: 0.3rem 0; font-size: 0.9rem; }
.ratios b { color: var(--verdict); }
.ratios svg { width: 100%; height: 100%; min-height: 1.75rem; contain: size; overflow: visible; }
.ratios .axis { grid-column: -2; }
.ratios text { fill: var(--muted); font-size: 0.75rem; text-anchor: middle; }
.ratios .tick { stroke: var(--line); }
.ratios .even { stroke: var(--text); }
.ratios .interval { stroke: var(--verdict); stroke-width: 4; stroke-linecap: round; }
.ratios circle { fill: var(--verdict); }
@media (max-width: 40rem) { .ratios { grid-template-columns: minmax(0, 1fr); } }
`;

export function verdictClass(verdict: Finding['tone']): string {
  return verdict === 'no clear difference' ? 'unclear' : verdict;
}

/** The logarithm of the ratio at the outermost tick. */
function reachOf(ratios: readonly Ratio[]): number {
  const distance = (value: number): number => Math.abs(Math.log(value));
  const needs = ratios.map(({ ratio, interval }) =>
    Math.min(Math.max(...(interval ?? [ratio]).map(distance)), distance(ratio) + distance(MAX_OVERHANG)),
  );
  return Math.max(distance(MIN_REACH), ...needs);
}

export function ratioChart(ratios: readonly Ratio[]): Markup {
  const reach = reachOf(ratios);
  const x = (value: number): string =>
    `${Math.max(0, Math.min(100, 50 + (HALF_WIDTH * Math.log(value)) / reach)).toFixed(2)}%`;
  const ticks = [-1, -0.5, 0, 0.5, 1].map((step) => Math.exp(step * reach));
  const lines = ticks.map(
    (tick) => html`<line class="${tick === 1 ? 'even' : 'tick'}" x1="${x(tick)}" x2="${x(tick)}" y2="100%"/>`,
  );
  const rows = ratios.map(
    ({ variant, baseline, ratio, interval, verdict }) => html`
<p class="${verdictClass(verdict)}">${variant} <span class="muted">against ${baseline}</span><br>
<b>${formatRatio(ratio)}, ${verdict}</b> ${interval && html`<span class="muted">(${formatInterval(interval)})</span>`}</p>
<svg class="${verdictClass(verdict)}" aria-hidden="true">${lines}
${interval && html`<line class="interval" x1="${x(interval[0])}" x2="${x(interval[1])}" y1="50%" y2="50%"/>`}
<circle cx="${x(ratio)}" cy="50%" r="5"/></svg>`,
  );
  const labels = ticks.map((tick) => html`<text x="${x(tick)}" y="18">${formatRatio(tick)}</text>`);
  return html`<figure class="ratios">${rows}<svg class="axis" aria-hidden="true">${labels}</svg></figure>`;
}
