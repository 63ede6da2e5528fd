/** The dashboard. This folder runs in the browser, and dashboard.ts lists the modules that it may import. */

import type { DashboardState } from '../dashboard-state.js';
import { Chart } from './chart.js';
import { formatClock, formatCount, formatDuration, formatShare, NOTHING } from './format.js';
import { type Rates, ratesBetween } from './rates.js';
import { element, Region } from './region.js';
import { table } from './table.js';
import { GROUP_COLUMNS, HOST_COLUMNS, PIN_COLUMNS, POOL_COLUMNS, STATEMENT_COLUMNS } from './tables.js';
import { troubleCard } from './troubles.js';
import { Usage } from './usage.js';

const POLL_INTERVAL_MS = 1_000;
const POLL_TIMEOUT_MS = 5_000;
/** A relative URL would take over a password from the page's own, and fetch refuses those. The query has the token. */
const STATE_URL = new URL(`state.json${location.search}`, location.origin + location.pathname);

function part(id: string): HTMLElement {
  return document.getElementById(id) as HTMLElement;
}

const charts = [
  new Chart(
    part('throughput'),
    [
      { label: 'transactions', of: 'transactions', colour: '--series-0' },
      { label: 'queries', of: 'queries', colour: '--series-1', dash: [5, 5] },
      { label: 'on replicas', of: 'replicaReads', colour: '--series-2' },
      { label: 'errors', of: 'errors', colour: '--bad' },
    ],
    formatCount,
  ),
  new Chart(
    part('latency'),
    [
      { label: 'query p50', of: 'medianMs', colour: '--series-0' },
      { label: 'query p99', of: 'p99Ms', colour: '--series-1' },
      { label: 'wait p99', of: 'waitP99Ms', colour: '--series-3' },
    ],
    formatDuration,
  ),
];
const usage = new Usage();
const troubles = new Region(part('troubles'));
const pools = new Region(part('pools'));
const groups = new Region(part('groups'));
const pinned = new Region(part('pinned'));
const hosts = new Region(part('hosts'));
const statements = new Region(part('statements'));

function showTroubles({ nowMs, troubles: { rows, total } }: DashboardState): void {
  const rest =
    total > rows.length ? [element('p', `and ${formatCount(total - rows.length)} more`, 'muted')] : [];
  troubles.show(nowMs, ...rows.map(troubleCard), ...rest);
  document.title = total === 0 ? 'pgtether' : `(${total}) pgtether`;
}

function showFigures(state: DashboardState, rates: Rates | undefined): void {
  const figures = Object.entries({
    'Transactions/s': rates ? formatCount(rates.transactions) : NOTHING,
    'Median query': rates?.medianMs ? formatDuration(rates.medianMs) : NOTHING,
    '99th percentile': rates?.p99Ms ? formatDuration(rates.p99Ms) : NOTHING,
    Clients: formatCount(state.clients),
    Waiting: formatCount(state.waiting),
    Pinned: formatCount(state.pinned.total),
    ...(state.lazyTransactions > 0 && { Lazy: formatShare(state.lazyTransactions, state.transactions) }),
    ...(state.lazyCandidates > 0 && {
      'Would be lazy': formatShare(state.lazyCandidates, state.transactions),
    }),
  }).map(([name, value]) => {
    const figure = element('div');
    figure.append(element('dt', name), element('dd', value));
    return figure;
  });
  part('figures').replaceChildren(...figures);
}

function show(state: DashboardState, rates: Rates | undefined): void {
  const { workers, workersAnswering, nowMs } = state;
  part('summary').textContent = [
    `up ${formatDuration(nowMs - state.startedAtMs)}`,
    workers === 1 ? '1 worker' : `${workers} workers`,
    `${formatCount(state.transactions)} transactions`,
  ].join(' · ');
  showTroubles(state);
  showFigures(state, rates);
  for (const chart of charts) chart.add(nowMs, rates);
  pools.show(nowMs, ...table(POOL_COLUMNS, state.pools, 'No client has connected lately.'));
  groups.show(nowMs, ...table(GROUP_COLUMNS, usage.add(state), 'No client has used a server lately.'));
  hosts.show(nowMs, ...table(HOST_COLUMNS, state.hosts, 'No pool has replicas.'));
  statements.show(nowMs, ...table(STATEMENT_COLUMNS, state.statements, 'No statement has run.'));
  const pins = state.pinned.rows.flatMap((client) =>
    client.pins.map((pin) => ({ ...client, ...pin, sinceMs: nowMs - pin.ageMs })),
  );
  const total = pins.length + state.pinned.total - state.pinned.rows.length;
  pinned.show(nowMs, ...table(PIN_COLUMNS, { rows: pins, total }, 'No client is pinned.'));
  warn(
    workersAnswering < workers
      ? `Only ${workersAnswering} of ${workers} workers answer. The clients of the others are missing below.`
      : '',
  );
}

function warn(text: string): void {
  const notice = part('notice');
  // A screen reader announces each write.
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = text === '';
}

/** Gives the state, or why there is none. */
async function fetchState(): Promise<DashboardState | string> {
  try {
    const response = await fetch(STATE_URL, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
    if (response.ok) return (await response.json()) as DashboardState;
    if (response.status === 401) return 'The password or token no longer holds. A restart changes the token.';
    return `The pooler's figures were refused with status ${response.status}.`;
  } catch {
    return 'The pooler cannot be reached.';
  }
}

/** `shownAtMs` is when the figures on the page were taken. */
async function poll(before?: DashboardState, shownAtMs?: number): Promise<void> {
  const state = await fetchState();
  const failed = typeof state === 'string';
  setTimeout(() => (failed ? poll(undefined, shownAtMs) : poll(state, state.nowMs)), POLL_INTERVAL_MS);
  document.body.classList.toggle('stale', failed);
  if (!failed) show(state, before && ratesBetween(before, state));
  else if (shownAtMs === undefined) warn(`${state} Trying again.`);
  else warn(`${state} This page is out of date: it is from ${formatClock(shownAtMs)}. Trying again.`);
}

void poll();
