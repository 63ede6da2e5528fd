/** Metrics, dashboard and log of a real pooler. */

import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { configFromUrl } from '../../src/config/url.js';
import { ProcessLog } from '../../src/daemon/log.js';
import { startPooler } from '../../src/daemon/pooler.js';
import { useBrowser } from '../support/browser.js';
import { needProgram } from '../support/outside-programs.js';
import { RawClient } from '../support/raw-client.js';
import { PATIENT_WAIT, untilServing, useReplicas } from '../support/replicas.js';
import { until } from '../support/until.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const HOSTILE = `${MARKUP}"} 1\nforged\\`;
const QUOTED = `"${HOSTILE.replaceAll('"', '""')}"`;

const set = useReplicas(1);

async function busyPooler(workers = 1) {
  const pooler = await set.startPooler({
    settings: { http_port: 0, replica_wait_timeout: PATIENT_WAIT, workers },
  });
  const reader = await pooler.login();
  await untilServing(pooler, reader, set.standbys);
  const holder = await pooler.login({ application_name: 'checkout' });
  await holder.rows("CREATE TEMP TABLE basket AS SELECT 'a literal'");
  await until(() => pooler.pool().pinned === 1);
  return { pooler, reader, holder, url: `http://127.0.0.1:${pooler.httpPort}/` };
}

/** Its one client is pinned, and has hostile text wherever a client can put any. */
async function hostilePooler(log?: ProcessLog) {
  const config = configFromUrl(`postgres://postgres@127.0.0.1:${set.primary.port}/postgres`, {
    listenPort: 0,
    httpPort: 0,
  });
  const databases = new Map([...config.databases.values()].map((one) => [HOSTILE, one]));
  await set.primary.admin.rows(`DROP ROLE IF EXISTS ${QUOTED}; CREATE ROLE ${QUOTED} LOGIN`);
  const pooler = await startPooler({ ...config, databases, secrets: new Map([[HOSTILE, '']]) }, { log });
  const client = await RawClient.login(pooler.port, {
    user: HOSTILE,
    database: HOSTILE,
    application_name: MARKUP,
  });
  onTestFinished(() => pooler.close());
  await client.rows(`PREPARE ${QUOTED} AS SELECT`);
  await until(() => pooler.pools()[0]?.pinned === 1);
  return { pooler, url: `http://127.0.0.1:${pooler.httpPort}/` };
}

async function scrape(url: string): Promise<string> {
  return (await fetch(`${url}metrics`)).text();
}

function sum(metrics: string, name: string, label = ''): number {
  const lines = metrics
    .split('\n')
    .filter((line) => line.startsWith(`pgtether_${name}{`) && line.includes(label));
  return lines.reduce((total, line) => total + Number(line.split(' ').at(-1)), 0);
}

describe('metrics', () => {
  test('the very next scrape has every transaction of every worker', async () => {
    const { pooler, url } = await busyPooler(2);
    const clients = await Promise.all([1, 2, 3, 4].map(() => pooler.login()));
    const before = sum(await scrape(url), 'transactions_total');
    for (let round = 0; round < 25; round++) await Promise.all(clients.map((one) => one.rows('SELECT 1')));
    const metrics = await scrape(url);
    expect(sum(metrics, 'transactions_total') - before).toBe(100);
    expect(sum(metrics, 'clients')).toBe(6);
    expect(sum(metrics, 'pins', 'temp objects')).toBe(1);
    expect(sum(metrics, 'host_role', `server="${set.standby().address}",role="replica"`)).toBe(1);
    expect(sum(metrics, 'replica_reads_total', 'role="replica"')).toBeGreaterThan(0);
    expect(metrics).toContain('\npgtether_workers_answering 2\n');
    expect(metrics).not.toMatch(/basket|checkout/);

    const manual = readFileSync(new URL('../../docs/monitoring.md', import.meta.url), 'utf8');
    for (const [, name] of metrics.matchAll(/^# TYPE pgtether_(\w+)/gm))
      expect(manual).toContain(`\`${name}\``);
  });

  test('promtool accepts them, with hostile names too', async ({ skip }) => {
    const promtool = needProgram('promtool', skip);
    for (const start of [busyPooler, hostilePooler]) {
      const input = await scrape((await start()).url);
      expect(input).toContain('pgtether_transactions_total{');
      const checked = spawnSync(promtool, ['check', 'metrics'], { input, encoding: 'utf8' });
      expect(checked).toMatchObject({ status: 0, stdout: '', stderr: '' });
    }
  });
});

test('hostile names forge no line of the metrics or the log', async () => {
  let logged = '';
  const write = vi.spyOn(process.stderr, 'write').mockImplementation((line) => {
    logged += line;
    return true;
  });
  onTestFinished(() => write.mockRestore());
  const log = new ProcessLog({ logfile: undefined, logFormat: 'text', verbose: 1 }, {});
  const metrics = await scrape((await hostilePooler(log)).url);
  // For these characters, the escapes of both are JSON's.
  const escaped = JSON.stringify(HOSTILE);
  expect(metrics).toContain(`pgtether_clients{database=${escaped},user=${escaped}} 1\n`);
  expect(logged).toContain(`database=${escaped} user=${escaped}`);
  expect(metrics + logged).not.toMatch(/^forged/m);
});

describe('the dashboard', () => {
  const open = useBrowser();

  test('follows a pooler live, and asks nothing of any other host', async () => {
    const { pooler, reader, holder, url } = await busyPooler();
    const { page, requests, problems } = await open(pooler.controls.dashboardUrl);
    expect(await (await page.waitForRequest(/state\.json/)).allHeaders()).not.toHaveProperty('referer');
    const textOf = (selector: string) => () => page.locator(selector).innerText();
    await expect
      .poll(textOf('#pinned'))
      .toMatch(
        /checkout\s127\.0\.0\.1:\d+\spostgres\spostgres\stemp objects\sCREATE TEMP TABLE basket.*\d:\d\d/i,
      );
    expect(await textOf('#hosts')()).toContain(`${set.standby().address}\treplica`);
    expect(await textOf('#statements')()).toMatch(/basket.*temp objects/);
    expect(await page.content()).not.toContain('a literal');

    await holder.rows('DROP TABLE basket');
    await expect
      .poll(async () => {
        await reader.rows('SELECT 1');
        return textOf('.charts')();
      })
      .toMatch(/transactions\s*[1-9].*query p50\s*[\d.]+ [µm]?s/s);
    await expect.poll(textOf('#pinned')).toContain('No client is pinned');
    await page.setViewportSize({ width: 375, height: 700 });
    await expect.poll(() => page.evaluate('document.documentElement.scrollWidth')).toBe(375);
    expect(requests.filter((request) => !request.startsWith(url))).toEqual([]);
    expect(problems).toEqual([]);
  });

  test('shows hostile text as text, and says when the pooler has gone', async () => {
    const { pooler } = await hostilePooler();
    const { page, problems } = await open(pooler.dashboardUrl, { colorScheme: 'dark' });
    await expect
      .poll(() => page.locator('#pinned td').allTextContents())
      .toEqual(expect.arrayContaining([MARKUP, HOSTILE, expect.stringContaining(`"${MARKUP}`)]));
    expect(await page.locator('#statements').textContent()).toContain(MARKUP);
    expect(await page.locator('img').count()).toBe(0);
    expect(problems).toEqual([]);

    await page.setViewportSize({ width: 800, height: 300 });
    await page.evaluate('scrollTo(0, document.body.scrollHeight)');
    await pooler.close();
    const notice = page.locator('#notice');
    await expect
      .poll(() => notice.innerText())
      .toMatch(/cannot be reached.*out of date.*from \d\d:\d\d:\d\d/);
    expect(await notice.boundingBox()).toMatchObject({ y: 0 });
  });

  test('works behind a password', async () => {
    const pooler = await set.startPooler({
      settings: { http_port: 0, stats_users: 'ann' },
      secrets: { ann: 'secret' },
    });
    const { page } = await open(`http://127.0.0.1:${pooler.httpPort}/`, {
      httpCredentials: { username: 'ann', password: 'secret' },
    });
    await expect.poll(() => page.locator('#pools').innerText()).toContain('No client has connected');
  });
});
