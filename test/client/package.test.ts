import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { expect, test } from 'vitest';
import { createSandbox } from '../support/sandbox.js';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));

/** Each expected error shows that a type is there, and is not `any`. */
const APPLICATION = `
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
    return client.facts?.tempObjects ? rows[0]?.id : undefined;
  }
  console.log(typeof startPooler, typeof connect, typeof parseLsn);
`;

/** Unpacks the package beside links to its declared dependencies alone. */
function install(project: string): void {
  const pack = ['pack', '--silent', '--offline', '--ignore-scripts', '--pack-destination', project];
  const archive = execFileSync('npm', pack, { cwd: ROOT, encoding: 'utf8' }).trim();
  const installed = join(project, 'node_modules/pgtether');
  mkdirSync(installed, { recursive: true });
  execFileSync('tar', ['-xzf', join(project, archive), '-C', installed, '--strip-components=1']);
  const { dependencies } = JSON.parse(readFileSync(join(installed, 'package.json'), 'utf8'));
  for (const name of [...Object.keys(dependencies), '@types/node']) {
    const link = join(project, 'node_modules', name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(ROOT, 'node_modules', name), link);
  }
}

test('each entry point of the packed package has its types, and loads', () => {
  const project = createSandbox();
  install(project);
  const main = join(project, 'main.mts');
  writeFileSync(main, APPLICATION);
  const program = ts.createProgram([main], {
    strict: true,
    module: ts.ModuleKind.NodeNext,
    lib: ['lib.es2022.d.ts'],
    typeRoots: [join(project, 'node_modules/@types')],
  });
  // The package's own declarations are checked too. Those of Node and of the dependencies would only take time.
  const faults = program
    .getSourceFiles()
    .filter(({ fileName }) => fileName === main || fileName.includes('/node_modules/pgtether/'))
    .flatMap((file) => program.getSemanticDiagnostics(file))
    .map(
      ({ file, messageText }) => `${file?.fileName}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`,
    );
  expect(faults).toEqual([]);

  program.emit(program.getSourceFile(main));
  expect(execFileSync(process.execPath, [join(project, 'main.mjs')], { encoding: 'utf8' })).toBe(
    'function function function\n',
  );
});
