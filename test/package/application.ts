/** What an application that depends on the package does with it. */

import { execFileSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';

export const ROOT = fileURLToPath(new URL('../../', import.meta.url));

/** Each expected error shows that a type is there, and is not `any`. The last shows that none brings in the DOM. */
const SOURCE = `
  import { startPooler } from 'pgtether';
  import { connect } from 'pgtether/client';
  import { parseLsn } from 'pgtether/wire';

  export async function use(): Promise<number | undefined> {
    // @ts-expect-error
    await startPooler(1);
    // @ts-expect-error
    parseLsn(1);
    const client = await connect('', { rich: true });
    const { rows } = await client.sql<{ id: number }>\`SELECT 1 AS id\`;
    // @ts-expect-error
    rows[0].name;
    // @ts-expect-error
    document.title;
    return client.facts?.tempObjects ? rows[0]?.id : undefined;
  }
  console.log(typeof startPooler, typeof connect, typeof parseLsn);
`;

/** As a tsconfig.json has them. */
export const COMPILER_OPTIONS = {
  strict: true,
  exactOptionalPropertyTypes: true,
  verbatimModuleSyntax: true,
  skipLibCheck: false,
  module: 'NodeNext',
  lib: ['ES2022'],
  types: ['node'],
};

export function writeApplication(project: string): string {
  const main = join(project, 'main.mts');
  writeFileSync(main, SOURCE);
  return main;
}

/** Takes the project once it is compiled. */
export function expectApplicationRuns(project: string): void {
  const output = execFileSync(process.execPath, [join(project, 'main.mjs')], { encoding: 'utf8' });
  expect(output).toBe('function function function\n');
}

/** The files that are read at run time or that the manual names, which no import would miss. */
export function expectAssets(installed: string): void {
  const listing = [
    'ls-files',
    'extension',
    'scenarios',
    'examples',
    'CHANGELOG.md',
    'src/admin/browser/*.ts',
    ':!*.gitignore',
  ];
  const assets = execFileSync('git', listing, { cwd: ROOT, encoding: 'utf8' })
    .trim()
    .split('\n')
    .map((path) => path.replace(/^src(.*)\.ts$/, 'dist$1.js'));
  expect(assets).toEqual(expect.arrayContaining(['extension/Makefile', 'dist/admin/browser/main.js']));
  expect(assets.filter((path) => !existsSync(join(installed, path)))).toEqual([]);
}
