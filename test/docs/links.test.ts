import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

const ROOT = new URL('../../', import.meta.url);
const MANUAL = readdirSync(new URL('docs/', ROOT), { recursive: true, encoding: 'utf8' })
  .filter((path) => path.endsWith('.md'))
  .map((path) => `docs/${path}`);

function proseOf(page: URL): string {
  return readFileSync(page, 'utf8').replace(/^```.*?^```$/gms, '');
}

/** As GitHub makes them. */
function anchorsOf(page: URL): string[] {
  return Array.from(
    proseOf(page).matchAll(/^#+ (.*)$/gm),
    ([, heading]) =>
      `#${heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-')}`,
  );
}

function linksOf(path: string): URL[] {
  const page = new URL(path, ROOT);
  return Array.from(proseOf(page).matchAll(/\]\(([^)\s]+)/g), ([, target]) => new URL(target, page)).filter(
    ({ protocol }) => protocol === 'file:',
  );
}

test('every link of the manual leads to a file, and to a heading that it has', () => {
  const isSound = (link: URL) =>
    existsSync(link) && (link.hash === '' || anchorsOf(link).includes(link.hash));
  const broken = ['README.md', 'CHANGELOG.md', ...MANUAL].flatMap((path) =>
    linksOf(path)
      .filter((link) => !isSound(link))
      .map(({ href }) => `${path}: ${href.slice(ROOT.href.length)}`),
  );
  expect(broken).toEqual([]);
});

test('the table of contents has every page', () => {
  const listed = ['README.md', 'docs/README.md'].flatMap(linksOf).map(({ pathname }) => pathname);
  expect(MANUAL.filter((path) => !listed.includes(new URL(path, ROOT).pathname))).toEqual([]);
});
