import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import {
  DATABASE_SETTINGS,
  PEER_SETTINGS,
  SHARING_SETTINGS,
  type Table,
  USER_SETTINGS,
} from '../../src/config/line-settings.js';
import { defaultOf, type Setting } from '../../src/config/setting.js';
import { SETTINGS, SUBJECTS } from '../../src/config/settings.js';

const PAGE = fileURLToPath(new URL('../../docs/settings.md', import.meta.url));

/** Laid out as the formatter wants it. */
function table(head: string[], rows: string[][]) {
  const widths = head.map((_, column) => Math.max(...[head, ...rows].map((cells) => cells[column].length)));
  return [head, widths.map((width) => '-'.repeat(width)), ...rows]
    .map((cells) => `| ${cells.map((text, column) => text.padEnd(widths[column])).join(' | ')} |`)
    .join('\n');
}

const keysWithoutMeaning = (rows: [string, { meaning: string | undefined }][]) =>
  rows.flatMap(([key, { meaning }]) => (meaning === undefined ? `\`${key}\`` : [])).join(', ');

const cell = (value: string) => (value === '' ? 'empty' : value.length > 40 ? 'a query' : `\`${value}\``);

function generalRow([key, setting]: [string, Setting]) {
  const [ours, theirs] = [defaultOf(setting, 'pgtether'), defaultOf(setting, 'pgbouncer')];
  const name = `\`${key}\`${setting.fixed ? ' *' : ''}`;
  return [name, cell(ours), theirs === ours ? '' : cell(theirs), setting.meaning];
}

function general() {
  const head = ['Key', 'Default', 'With [pgbouncer]', 'Meaning'];
  return [
    ...Object.entries(SUBJECTS).flatMap(([subject, rows]) => [
      `### ${subject}`,
      table(head, Object.entries(rows).map(generalRow)),
    ]),
    '### Without effect',
    "These are accepted, with a warning unless the value is 0, empty or PgBouncer's default:",
    `${keysWithoutMeaning([...SETTINGS])}.`,
  ].join('\n\n');
}

function line(settings: Table) {
  const all = Object.entries(settings);
  const rows = all.flatMap(([key, { meaning }]) => (meaning ? [[`\`${key}\``, meaning]] : []));
  const overrides = keysWithoutMeaning(all.filter(([, { zeroIsGeneral }]) => !zeroIsGeneral));
  if (overrides) rows.push([overrides, 'In place of the general setting']);
  const unlessZero = keysWithoutMeaning(all.filter(([, { zeroIsGeneral }]) => zeroIsGeneral));
  if (unlessZero) rows.push([unlessZero, 'The same, but 0 leaves the general setting in force']);
  return table(['Key', 'Meaning'], rows);
}

// Run with --update to write them.
test('the tables of docs/settings.md are those of the source', async () => {
  const parts = {
    general: general(),
    databases: line(DATABASE_SETTINGS),
    users: line(USER_SETTINGS),
    applications: line(SHARING_SETTINGS),
    peers: line(PEER_SETTINGS),
  };
  let page = readFileSync(PAGE, 'utf8');
  for (const [name, text] of Object.entries(parts)) {
    const region = new RegExp(`(?<=<!-- generated: ${name} -->).*?(?=<!-- end -->)`, 's');
    expect(page).toMatch(region);
    page = page.replace(region, () => `\n\n${text}\n\n`);
  }
  await expect(page).toMatchFileSnapshot(PAGE);
});
