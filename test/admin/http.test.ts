/** The server's own behaviour, in front of a status source that the test controls. */

import { once } from 'node:events';
import { type IncomingMessage, type RequestOptions, request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { MAX_CONNECTIONS, serveHttp } from '../../src/admin/http.js';
import { defaultConfig } from '../../src/config/general.js';
import { parseConfig } from '../../src/config/load.js';
import { StatisticsReader } from '../../src/stats/snapshot.js';
import { allocateStatistics, Statistics } from '../../src/stats/statistics.js';

async function start(httpPort = 0) {
  const memory = allocateStatistics(1);
  const overview = { workers: 2, workersAnswering: 2, pools: [], pinned: [], outages: [], groups: [] };
  const source = {
    config: { ...defaultConfig(), httpPort, statsUsers: ['ann'], secrets: new Map([['ann', 'secret']]) },
    startedAt: new Date(),
    accepting: true,
    statistics: new StatisticsReader(memory),
    adminState: { allPaused: false, paused: [], disabled: [], shutdown: undefined },
    overview: async () => overview,
    activity: async () => ({ rows: [], total: 0 }),
  };
  const { port, dashboardUrl, close } = await serveHttp(source, pino({ level: 'silent' }));
  onTestFinished(close);
  const ask = async (path: string, options: RequestOptions = {}) => {
    const sent = request({ host: '127.0.0.1', port, path, agent: false, ...options }).end();
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  };
  return { port, dashboardUrl, ask, source, overview, statistics: new Statistics(memory, 0) };
}

test('readiness follows the workers and the shutdown, and health does not', async () => {
  const { ask, source, overview } = await start();
  expect(await ask('/readyz?probe=1')).toMatchObject({ status: 200 });
  overview.workersAnswering = 1;
  expect(await ask('/readyz')).toMatchObject({ status: 503, body: '1 of 2 workers answer\n' });
  source.accepting = false;
  expect(await ask('/readyz')).toMatchObject({ status: 503, body: 'not accepting clients\n' });
  expect(await ask('/healthz')).toMatchObject({ status: 200 });
});

test('what it does not serve is refused', async () => {
  const { ask } = await start();
  expect(await ask('/metrics', { method: 'HEAD' })).toMatchObject({ status: 200, body: '' });
  expect(await ask('/metrics', { method: 'POST' })).toMatchObject({ status: 405 });
  for (const path of ['/js/cli.js', '/js/../package.json', '//', '/%'])
    expect(await ask(path)).toMatchObject({ status: 404 });
  expect(await ask('/', { headers: { cookie: 'x'.repeat(17_000) } })).toMatchObject({ status: 431 });
});

test('SQL and addresses need a password, on loopback too', async () => {
  const { ask, source } = await start();
  for (const path of ['/', '/state.json']) {
    const refusal = await ask(path, { auth: 'ann:wrong' });
    expect(refusal.headers['www-authenticate']).toMatch(/^Basic /);
    for (const auth of [undefined, 'nobody:secret'])
      expect(await ask(path, { auth })).toMatchObject({ status: 401, body: refusal.body });
    expect(await ask(path, { auth: 'ann:secret' })).toMatchObject({ status: 200 });
  }
  source.config = { ...source.config, statsUsers: [] };
  expect(await ask('/state.json', { auth: 'ann:secret' })).toMatchObject({ status: 401 });
});

test('the token stands in for a password, and no reply gives it away', async () => {
  const { ask, dashboardUrl } = await start();
  const { search, searchParams } = new URL(dashboardUrl);
  for (const path of ['/', '/state.json', '/metrics']) {
    const reply = await ask(path + search);
    expect(reply).toMatchObject({ status: 200, headers: { 'referrer-policy': 'no-referrer' } });
    expect(JSON.stringify(reply)).not.toContain(searchParams.get('token'));
  }
  for (const query of ['?token=', '?token=%', `${search}x`])
    expect(await ask(`/state.json${query}`)).toMatchObject({ status: 401 });
});

test('where no one has a password, the page and a warning say what to do, and the rest is served', async () => {
  const { ask, source } = await start();
  const { config, warnings } = parseConfig('[pgtether]\nhttp_port = 0\nstats_users = ann', 'f.ini');
  expect(warnings).toContainEqual(expect.stringMatching(/^f\.ini:2: no one can open the dashboard/));
  source.config = config;
  const refusal = await ask('/');
  expect(refusal).toMatchObject({ status: 401, body: expect.stringContaining('a password in auth_file') });
  expect(refusal.headers['www-authenticate']).not.toContain('Basic');
  for (const path of ['/metrics', '/healthz', '/readyz'])
    expect(await ask(path)).toMatchObject({ status: 200 });
});

test('a connection beyond the limit is closed', async () => {
  const { port, ask } = await start();
  for (let count = 0; count < MAX_CONNECTIONS; count++) {
    const socket = connect(port, '127.0.0.1').on('error', () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket, 'connect');
  }
  await expect(ask('/healthz')).rejects.toThrow(/hang up|ECONNRESET|EPIPE/);
});

test('a port that is taken is named', async () => {
  const { port } = await start();
  await expect(start(port)).rejects.toThrow(new RegExp(`could not listen for HTTP: .*EADDRINUSE.*${port}`));
});

test('buckets are exact, and the counts of a pool that goes move to one other series', async () => {
  const { ask, statistics } = await start();
  const series = async (name: string) =>
    (await ask('/metrics')).body.split('\n').filter((line) => line.startsWith(`pgtether_${name}`));
  const meters = [true, false].map((lasting) => {
    const meter = statistics.meter(lasting ? 'listed' : 'other', 'ann', 'primary', lasting);
    meter.follow('db:5432');
    meter.transactions(lasting ? 3 : 4, 1);
    return meter;
  });
  for (const ms of [0.1275, 0.1285, 500_000]) meters[0]?.queries(1, ms);
  const buckets = await series('query_duration_seconds_bucket{database="listed"');
  expect(buckets.map((line) => line.split(' ')[1]).join('')).toBe('1222222222223');
  expect(buckets[0]).toContain('user="ann",server="db:5432",role="primary",le="0.000128"}');

  for (const meter of meters) meter.close();
  expect(await series('transactions_total')).toEqual([
    'pgtether_transactions_total{database="listed",user="",server="",role=""} 3',
    'pgtether_transactions_total{database="",user="",server="",role=""} 4',
  ]);
});
