import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { BrowserContextOptions, Page } from 'playwright-core';
import { expect, onTestFinished, test } from 'vitest';
import type { Results } from '../../../src/bench/compare/results.js';
import { formatHtml } from '../../../src/bench/report/html.js';
import { useBrowser, type Visit } from '../../support/browser.js';
import { fourRounds, resultsOf, resultsSaying } from './examples.js';

const HOSTILE = `</script></title></pre><img src=x onerror=alert(1)><!-- "' &amp; \u2028 \${1} $& \\`;

const open = useBrowser();

function show(results: Results, options?: BrowserContextOptions): Promise<Visit> {
  const directory = mkdtempSync(join(tmpdir(), 'pgtether-'));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  const path = join(directory, 'report.html');
  writeFileSync(path, formatHtml(results));
  return open(pathToFileURL(path).href, options);
}

/** Whether the chart of the rounds has a pixel in the page's present colour for each of four variants. */
function linesDrawn(page: Page): Promise<boolean> {
  return page.locator('canvas').evaluate((canvas: HTMLCanvasElement) => {
    const { data = [] } = canvas.getContext('2d')?.getImageData(0, 0, canvas.width, canvas.height) ?? {};
    const colours = new Set<number>();
    for (let at = 0; at < data.length; at += 4)
      colours.add((data[at] << 16) | (data[at + 1] << 8) | data[at + 2]);
    const style = getComputedStyle(canvas);
    return [0, 1, 2, 3].every((n) =>
      colours.has(Number(style.getPropertyValue(`--series-${n}`).replace('#', '0x'))),
    );
  });
}

function positions(page: Page, selector: string, attribute: string): Promise<number[]> {
  return page
    .locator(selector)
    .evaluateAll((all, name) => all.map((one) => Number.parseFloat(one.getAttribute(name) ?? '')), attribute);
}

test('the verdict comes first, and the charts are drawn in light and in dark from the one file', async () => {
  const { page, requests, problems } = await show(fourRounds(), { colorScheme: 'light' });
  expect(await page.locator('h1 ~ .finding strong').allTextContents()).toEqual([
    'piped is better than plain',
    'There is no clear difference between same and plain',
    'slow is worse than plain',
  ]);
  expect(await page.locator('tr', { hasText: '4.2x on the list' }).textContent()).toContain('4.08x');
  expect(await page.locator('.notice').count()).toBe(0);

  // 1x is in the middle, at 50%.
  const sides = async (end: string) =>
    (await positions(page, '.interval', end)).map((x) => Math.sign(x - 50));
  expect(await sides('x1')).toEqual([1, -1, -1]);
  expect(await sides('x2')).toEqual([1, 1, -1]);

  await expect.poll(() => linesDrawn(page)).toBe(true);
  await page.emulateMedia({ colorScheme: 'dark' });
  await expect.poll(() => linesDrawn(page)).toBe(true);
  expect(await page.content()).toContain('Permission is hereby granted');
  expect(requests).toEqual([page.url()]);
  expect(problems).toEqual([]);
});

test('a variant that aborted comes first, in red and with its error as text', async () => {
  const results = resultsOf({ a: [100, 110, 90], b: [200, 221, 179] });
  const series = results.series.map((one) => ({ ...one, ratios: [] }));
  const { page, problems } = await show({ ...results, series, failure: { variant: 'b', message: HOSTILE } });
  expect(await page.locator('h1 + .finding.worse').textContent()).toBe(
    `b aborted, and is compared with no other variant ${HOSTILE}`,
  );
  expect(await page.locator('.better').count()).toBe(0);
  expect(await page.locator('.notice').textContent()).toContain('Ended by that error after 3 of 4 rounds');
  expect(problems).toEqual([]);
});

test('hostile names and SQL stay text, and fit on a phone', async () => {
  const text = HOSTILE + 'w'.repeat(80);
  const { page, requests, problems } = await show(resultsSaying(text), {
    viewport: { width: 360, height: 640 },
  });
  await expect.poll(() => linesDrawn(page)).toBe(true);
  expect(await page.title()).toBe(`Pipelines${text}`);
  expect(await page.locator('.table td').first().textContent()).toBe(`plain${text}`);
  expect(await page.locator('.u-label').nth(1).textContent()).toBe(`plain${text}`);
  expect(await page.locator('pre').first().textContent()).toBe(`SELECT 1;\n${text}`);
  expect(await page.locator('img').count()).toBe(0);
  expect(await page.locator('script').count()).toBe(1);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
  expect(requests).toEqual([page.url()]);
  expect(problems).toEqual([]);
});

test('were markup to slip in, the policy would let it neither load nor run', async () => {
  const { page, problems } = await show(fourRounds());
  await page.evaluate(() => document.body.insertAdjacentHTML('beforeend', '<img src=x onerror=alert(1)>'));
  await expect.poll(() => problems.join()).toContain('img-src');
  await expect.poll(() => problems.join()).toContain('script-src');
  expect(problems).toHaveLength(2);
});

test.each([
  { a: [], b: [], note: 'before the first round', dots: 0, bars: 0, charts: 0 },
  { a: [1], b: [2], note: 'after 1 of 4 rounds', dots: 1, bars: 0, charts: 0 },
  { a: [1, 1e30], b: [1e30, 1], note: 'after 2 of 4 rounds', dots: 1, bars: 1, charts: 1 },
  { a: [0, 0, 0], b: [0, 0, 0], note: 'after 3 of 4 rounds', dots: 0, bars: 0, charts: 1 },
])('interrupted $note, it shows what there is', async ({ a, b, note, dots, bars, charts }) => {
  const { page, problems } = await show(resultsOf({ a, b }));
  expect(await page.locator('.notice').textContent()).toContain(note);
  expect(await page.locator('circle').count()).toBe(dots);
  expect(await page.locator('.interval').count()).toBe(bars);
  expect(await page.locator('canvas').count()).toBe(charts);
  expect(await page.locator('main').innerHTML()).not.toMatch(/NaN|Infinity|undefined/);
  expect(problems).toEqual([]);
});
