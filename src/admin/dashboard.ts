/** The dashboard's page and scripts. They are the same for everyone: all figures come from /state.json. */

import { readFileSync } from 'node:fs';
import { html } from '../page/markup.js';
import { renderPage } from '../page/page.js';
import { readUplot } from '../page/uplot.js';

const ENTRY = 'admin/browser/main.js';
/** All that the entry imports, as the compiler left it. None of these may import anything of Node's. */
const MODULES = [
  ENTRY,
  'admin/browser/chart.js',
  'admin/browser/format.js',
  'admin/browser/rates.js',
  'admin/browser/region.js',
  'admin/browser/table.js',
  'admin/browser/tables.js',
  'admin/browser/troubles.js',
  'admin/browser/usage.js',
  'stats/counters.js',
  'stats/scale.js',
];
const COMPILED = new URL('../../dist/', import.meta.url);

const STYLE = `
body { max-width: 78rem; }
header { display: flex; flex-wrap: wrap; gap: 0 1rem; align-items: baseline; justify-content: space-between; }
header p { margin: 0 0 1rem; font-size: 0.9rem; }
h2 { margin: 1.75rem 0 0; padding: 0; border: 0; font-size: 1.05rem; }
.stale main { opacity: 0.5; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(7rem, 1fr)); gap: 0.75rem; margin: 0; }
.figures div { padding: 0.6rem 0.7rem; border-radius: 6px; background: var(--panel); }
.figures dt { color: var(--muted); font-size: 0.85rem; }
.figures dd { margin: 0; font-size: clamp(1.1rem, 2.5vw, 1.5rem); font-weight: 600; font-variant-numeric: tabular-nums; }
.charts { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 0 2rem; }
.u-legend { font-size: 0.8rem; font-variant-numeric: tabular-nums; }
.u-legend .u-series:first-child { display: none; }
.u-legend .u-series th { font-weight: normal; }
.u-legend .u-marker { width: 0.8em; height: 0.8em; border-radius: 2px; }
.table { margin: 0.25rem 0; }
.table th { vertical-align: bottom; }
.table th.number { white-space: normal; }
.table td { vertical-align: baseline; }
.table .text, .table .sql { max-width: 20rem; overflow-wrap: break-word; }
.table .sql { min-width: 12rem; max-width: 32rem; overflow-wrap: anywhere; font: 0.8rem/1.45 ui-monospace, monospace; }
.table .address { white-space: nowrap; }
.table .good { color: var(--good); }
.table .bad { color: var(--bad); font-weight: 600; }
.table .bar {
  min-width: 8rem; background: no-repeat left bottom 0.2rem / calc(100% * var(--fraction)) 4px;
  background-image: linear-gradient(var(--series-0), var(--series-0));
}
section { position: relative; }
section p { margin: 0.25rem 0; font-size: 0.9rem; }
.frozen {
  position: absolute; top: 0; right: 0; padding: 0.1rem 0.6rem; border-radius: 6px;
  background: var(--notice); color: var(--page); font-size: 0.8rem; user-select: none;
}
#notice { position: sticky; top: 0; z-index: 1; margin: 0 0 1rem; box-shadow: 0 1px 6px #0006; }
.trouble { --tone: var(--bad); margin-bottom: 1rem; padding: 0.75rem 1rem; border-left: 4px solid var(--tone); background: var(--panel); }
.trouble.chosen { --tone: var(--notice); }
.trouble h2 { margin: 0; color: var(--tone); }
.trouble h3 { margin: 0.75rem 0 0; font-size: 0.9rem; }
@media (max-width: 64rem) {
  .figures dt { font-size: 0.75rem; }
  .table table { font-size: 0.8rem; }
  .table th, .table td { padding: 0.35rem; }
  .table .sql { min-width: 9rem; font-size: 0.75rem; }
}
@media (max-width: 44rem) { .charts { grid-template-columns: minmax(0, 1fr); } }
.stacked table, .stacked tbody { display: block; }
.stacked thead, .stacked td.blank { display: none; }
.stacked tr { display: flex; flex-wrap: wrap; gap: 0.25rem 1.25rem; padding: 0.6rem 0; border-top: 1px solid var(--line); }
.stacked tr td[class] { min-width: 0; max-width: 100%; padding: 0; border: 0; background: none; text-align: left; }
.stacked td.sql { flex-basis: 100%; order: 1; }
.stacked td::before { content: attr(data-title); display: block; color: var(--muted); font: 0.75rem system-ui, sans-serif; }
`;

const BODY = html`<header><h1>pgtether</h1><p id="summary" class="muted"></p></header>
<p id="notice" class="notice" role="alert" hidden></p>
<noscript><p class="notice">The dashboard needs JavaScript. The counts are also at /metrics.</p></noscript>
<main>
<section id="troubles"></section>
<dl id="figures" class="figures"></dl>
<div class="charts">
<section id="throughput"><h2>Throughput <span class="muted">per second</span></h2></section>
<section id="latency"><h2>Latency</h2></section>
</div>
<section id="pools"><h2>Pools</h2></section>
<section id="groups"><h2>Server time by application <span class="muted">over 10 seconds</span></h2></section>
<section id="pinned"><h2>Pinned clients</h2></section>
<section id="hosts"><h2>Primaries and replicas</h2></section>
<section id="statements"><h2>Top statements <span class="muted">by total time</span></h2></section>
</main>`;

export interface DashboardFile {
  readonly path: string;
  readonly type: string;
  readonly body: string;
}

export function dashboardFiles(): { page: DashboardFile; scripts: DashboardFile[] } {
  const uplot = readUplot();
  const page = renderPage({
    title: 'pgtether',
    body: BODY,
    styles: [uplot.style, STYLE],
    scripts: [uplot.script],
    // Relative, so that a proxy may serve the page under any path.
    module: `js/${ENTRY}`,
  });
  const scripts = MODULES.map((path) => ({
    path: `/js/${path}`,
    type: 'text/javascript',
    body: readFileSync(new URL(path, COMPILED), 'utf8'),
  }));
  return { page: { path: '/', type: 'text/html', body: page }, scripts };
}
