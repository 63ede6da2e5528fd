/** What the dashboard leads with when clients are not being served. */

import type { Page } from 'playwright-core';
import { expect, onTestFinished, test } from 'vitest';
import { useBrowser } from '../support/browser.js';
import { query } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { untilServing, useReplicas } from '../support/replicas.js';

const MARKUP = '<img src=x onerror=alert(1)>';

const set = useReplicas(1);
const open = useBrowser();

async function watch(settings = {}) {
  const pooler = await set.startPooler({ settings: { http_port: 0, ...settings } });
  const { page, problems } = await open(pooler.controls.dashboardUrl);
  const troubles = () => page.locator('#troubles').innerText();
  return { pooler, page, problems, troubles };
}

async function idleInTransaction(pooler: TestPooler, application_name: string) {
  const client = await pooler.login({ application_name });
  await client.rows('BEGIN');
  await client.rows(`SELECT 'a literal' AS "${MARKUP}"`);
  return client;
}

/** The cells of one of the first trouble's tables. */
function rowsOf(page: Page, title: string): Promise<string[][]> {
  return page
    .locator(`.trouble:first-child h3:text-is("${title}") + .table tbody tr`)
    .evaluateAll((rows) => rows.map((row) => Array.from(row.children, (cell) => cell.textContent ?? '')));
}

test('a full pool comes first, with who holds it and who waits, all as text', async () => {
  const { pooler, page, problems, troubles } = await watch({ default_pool_size: 2 });
  const waiter = await pooler.login({ application_name: 'web' });
  const holders = [await idleInTransaction(pooler, MARKUP), await idleInTransaction(pooler, 'reports')];
  await expect
    .poll(troubles)
    .toMatch(/postgres on postgres is full.*2 idle in transaction\. No client is waiting/s);
  const backend = await holders[1].value('SELECT pg_backend_pid()');

  waiter.send(query(`CREATE TEMP TABLE "${MARKUP}" ()`));
  await expect.poll(troubles).toContain('1 client has waited');
  expect(await rowsOf(page, 'Holding a server')).toEqual([
    expect.arrayContaining([MARKUP, 'idle in transaction', `SELECT ? AS "${MARKUP}"`]),
    expect.arrayContaining(['reports', backend]),
  ]);
  expect(await rowsOf(page, 'Waiting')).toEqual([
    expect.arrayContaining(['web', `CREATE TEMP TABLE "${MARKUP}" ()`]),
  ]);
  expect(await page.locator('main h2').first().textContent()).toContain('is full');
  await expect
    .poll(() => page.locator('#groups').innerText())
    .toMatch(/reports\tpostgres\tpostgres\t\d+%\t[01]\.\d\d\t1\t0.*\nweb\t.*\t0\t1\t[\d.]+ m?s/s);
  expect(await page.locator('#groups td').allTextContents()).toContain(MARKUP);
  expect(await page.locator('img').count()).toBe(0);
  expect(await page.content()).not.toContain('a literal');

  for (const width of [1280, 820, 768, 360]) {
    await page.setViewportSize({ width, height: 900 });
    await expect.poll(() => page.evaluate(misfits), `${width} pixels wide`).toEqual([]);
  }

  const [[id]] = await rowsOf(page, 'Holding a server');
  await pooler.controls.killClient({ id: Number(id) });
  await waiter.read();
  await holders[1].rows('COMMIT');
  await expect.poll(troubles).toBe('');
  expect(problems).toEqual([]);
});

/** Runs in the page. */
function misfits(): string[] {
  const wide = [...document.querySelectorAll('html, .table')].filter(
    (one) => one.scrollWidth > one.clientWidth,
  );
  const broken = [...document.querySelectorAll('td.address')].filter((cell) => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return range.getClientRects().length > 1;
  });
  return [...wide, ...broken].map(({ textContent }) => textContent?.slice(0, 80) ?? '');
}

test('a pause, a disabled database and a drain are told, with whom they wait for', async () => {
  const { pooler, page, troubles } = await watch();
  const holder = await idleInTransaction(pooler, 'reports');
  const paused = pooler.controls.pause('postgres');
  await pooler.controls.setEnabled('postgres', false);
  await expect.poll(troubles).toMatch(/postgres is paused.*reports.*postgres is disabled/s);
  await holder.rows('COMMIT');
  await paused;
  await pooler.controls.resume('postgres');
  await pooler.controls.shutDown('wait for clients');
  await expect
    .poll(() => page.locator('.trouble h2').allTextContents())
    .toEqual(['The pooler is draining', 'postgres is disabled']);
});

test('a server that refuses, and a replica that is down, are told with the cause', async () => {
  const { pooler, page, troubles } = await watch();
  await untilServing(pooler, await pooler.login(), set.standbys);
  await expect.poll(() => page.locator('#hosts').innerText()).toMatch(/\treplica\t[^\t]+\t[1-9]/);
  onTestFinished(() => set.standby().revive());
  await set.standby().cluster.halt();
  await expect.poll(troubles).toMatch(new RegExp(`${set.standby().address} is down\\s+could not connect`));

  await pooler.reload({ databases: { postgres: '', lost: `dbname='${MARKUP}'` } }, set.primary);
  await expect(pooler.login({ database: 'lost' })).rejects.toThrow();
  await expect.poll(troubles).toContain(`database "${MARKUP}" does not exist`);
});

test('a server that cannot be reached is told with the cause', async () => {
  const pooler = await startTestPooler(set.standby(), { settings: { http_port: 0 } });
  const { page } = await open(pooler.controls.dashboardUrl);
  onTestFinished(() => set.standby().revive());
  await set.standby().cluster.halt();
  await expect(pooler.login()).rejects.toThrow();
  await expect
    .poll(() => page.locator('#troubles').innerText())
    .toMatch(/is unreachable.*could not connect.*turned away: 1/s);

  await set.standby().revive();
  await pooler.login();
  await expect.poll(() => page.locator('#troubles').innerText()).toBe('');
});

test('a table in which text is selected stands still, and says so', async () => {
  const { pooler, page } = await watch();
  await pooler.login();
  const clients = page.locator('#pools [data-title=Clients]');
  await expect.poll(() => clients.textContent()).toBe('1');
  await clients.evaluate((cell) =>
    getSelection()?.selectAllChildren(document.querySelector('#pools td') ?? cell),
  );
  await pooler.login();
  await expect.poll(() => page.locator('#figures').innerText()).toMatch(/Clients\s2/);
  expect(await clients.textContent()).toBe('1');
  expect(await page.locator('.frozen:visible').allTextContents()).toEqual([
    expect.stringMatching(/^Frozen at \d\d:\d\d:\d\d while text is selected$/),
  ]);

  await page.evaluate('getSelection().removeAllRanges()');
  await expect.poll(() => clients.textContent()).toBe('2');
  expect(await page.locator('.frozen:visible').count()).toBe(0);
});
