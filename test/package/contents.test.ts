/** What can be checked without a registry. install.check.ts does the real thing. */

import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';
import { needProgram } from '../support/outside-programs.js';
import { createSandbox } from '../support/sandbox.js';
import {
  COMPILER_OPTIONS,
  expectApplicationRuns,
  expectAssets,
  ROOT,
  writeApplication,
} from './application.js';

/** Unpacks the package beside links to its declared dependencies alone. */
function unpack(project: string): string {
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
  return installed;
}

test('the packed package has its assets and no strays, and each entry point has its types and loads', ({
  skip,
}) => {
  needProgram('git', skip);
  const project = createSandbox();
  const installed = unpack(project);
  expectAssets(installed);
  const files = readdirSync(installed, { recursive: true, encoding: 'utf8' });
  expect(files.filter((path) => /^(src|test)\/|\.(tsbuildinfo|o|so|node)$/.test(path))).toEqual([]);

  const main = writeApplication(project);
  const { options } = ts.convertCompilerOptionsFromJson(COMPILER_OPTIONS, project);
  const program = ts.createProgram([main], { ...options, typeRoots: [join(project, 'node_modules/@types')] });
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
  expectApplicationRuns(project);
});

test('the packed package builds its addon, and installs all the same where it cannot', () => {
  const installed = unpack(createSandbox());
  const { scripts } = JSON.parse(readFileSync(join(installed, 'package.json'), 'utf8'));
  const chosen = `import('./dist/daemon/net/transports.js').then((it) => console.log(it.transportOf({ transport: 'auto' }).name))`;
  const install = (CC: string) => {
    const options = { cwd: installed, encoding: 'utf8', env: { PATH: process.env.PATH, CC } } as const;
    const { status, stderr } = spawnSync('sh', ['-c', scripts.install], options);
    return [status, stderr, execFileSync(process.execPath, ['-e', chosen], options)];
  };
  expect(install('no-such-compiler')).toEqual([
    0,
    expect.stringContaining('there is no C compiler'),
    'node\n',
  ]);
  expect(install('false')).toEqual([0, expect.stringContaining('did not compile'), 'node\n']);
  expect(install('cc')).toEqual([0, '', 'native\n']);
});
