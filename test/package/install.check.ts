/** `npm run test:package`: installs the package as a user would, which takes a registry and a few minutes. */

import { execFile, spawn } from 'node:child_process';
import { cpSync, existsSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { startDemo } from '../cli/demo-process.js';
import { blocksOf, GUIDE } from '../docs/reader.js';
import { createSandbox } from '../support/sandbox.js';
import {
  COMPILER_OPTIONS,
  expectApplicationRuns,
  expectAssets,
  ROOT,
  writeApplication,
} from './application.js';
import { assembleImage, runBuildStage } from './image.js';

/** Without what `npm run` adds to describe this checkout. The user's own settings, such as a registry, stay. */
const ENVIRONMENT = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(?!config_)|^npm_config_local_prefix$/.test(name)),
);
const QUIETLY = ['--no-audit', '--no-fund', '--prefer-offline'];

const run = runWith.bind(undefined, ENVIRONMENT);

async function runWith(
  env: NodeJS.ProcessEnv,
  cwd: string,
  program: string,
  ...args: string[]
): Promise<string> {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env }).catch((error) => {
    throw new Error(error.message + error.stdout);
  });
  return stdout;
}

/** A repository of the checkout as it stands, uncommitted changes included, with nothing installed or built. */
async function freshClone(): Promise<string> {
  const clone = createSandbox();
  const listing = await run(ROOT, 'git', 'ls-files', '--cached', '--others', '--exclude-standard');
  for (const path of listing.trim().split('\n')) {
    if (existsSync(join(ROOT, path))) cpSync(join(ROOT, path), join(clone, path));
  }
  const settings = ['user.name=test', 'user.email=test@example.com', 'commit.gpgSign=false'];
  await run(clone, 'git', 'init');
  await run(clone, 'git', 'add', '.');
  await run(clone, 'git', ...settings.flatMap((setting) => ['-c', setting]), 'commit', '-qm', 'All');
  return clone;
}

async function archiveOf(clone: string): Promise<string> {
  const [{ filename }] = JSON.parse(await run(clone, 'npm', 'pack', '--json'));
  return join(clone, filename);
}

async function gitUrlOf(clone: string): Promise<string> {
  return `git+${pathToFileURL(clone)}`;
}

/** Every program on PATH but the compilers and make. */
function withoutCompiler(): NodeJS.ProcessEnv {
  const PATH = createSandbox();
  const folders = (process.env.PATH ?? '')
    .split(':')
    .filter((folder) => existsSync(folder) && !folder.startsWith(ROOT));
  const programs = new Map(
    folders.reverse().flatMap((folder) => readdirSync(folder).map((name) => [name, join(folder, name)])),
  );
  for (const [name, path] of programs) {
    if (!/(^|-)(g?cc|[gc]\+\+|c[89]9|clang(\+\+)?|g?make)(-[\d.]+)?$/.test(name))
      symlinkSync(path, join(PATH, name));
  }
  return { ...ENVIRONMENT, PATH, CC: undefined };
}

/** Which transport an installed pooler takes. No client connects, so its server is an empty socket directory. */
async function transportOf(project: string, program: string): Promise<string | undefined> {
  const child = spawn(program, [`postgres://u:p@/d?host=${project}`, '--port', '0'], { env: ENVIRONMENT });
  let log = '';
  try {
    for await (const text of child.stderr) {
      log += text;
      if (log.includes('listening')) break;
    }
  } finally {
    child.kill('SIGKILL');
  }
  return /transport=(\w+)/.exec(log)?.[1];
}

/** Fetches a module and all that it imports, as a browser would. */
async function fetchModules(origin: string, path: string, seen = new Set<string>()): Promise<Set<string>> {
  if (seen.has(path)) return seen;
  seen.add(path);
  const response = await fetch(new URL(path, origin));
  expect(response.status, path).toBe(200);
  for (const [, imported] of (await response.text()).matchAll(/^import .* from '(.*)';$/gm)) {
    await fetchModules(origin, posix.join(posix.dirname(path), imported), seen);
  }
  return seen;
}

/** The module's cache goes by the contents of its sources, so a build of the checkout's cannot hide a lack. */
async function expectDemoRuns(program: string, env: NodeJS.ProcessEnv, hasCompiler: boolean): Promise<void> {
  const demo = startDemo(env, program);
  await demo.printed('Ctrl-C');
  if (hasCompiler) expect(demo.output()).toMatch(/^With the pgtether module/m);
  expect(demo.output()).toContain('placed 2000 orders');
  const dashboard = /^ +(http:\S+)$/m.exec(demo.output())?.[1] ?? '';
  expect(await (await fetch(dashboard)).text()).toContain('uPlot');
  expect(await fetchModules(dashboard, 'js/admin/browser/main.js')).toContain('js/stats/counters.js');
  demo.child.kill('SIGINT');
  expect(await demo.status).toBe(0);
}

test.each([
  ['npm pack', 'with', archiveOf],
  ['a git URL', 'with', gitUrlOf],
  ['npm pack', 'without', archiveOf],
  ['a git URL', 'without', gitUrlOf],
])(
  'installed from %s %s a compiler, it has its types and assets, and the demo runs',
  async (_, how, sourceOf) => {
    const hasCompiler = how === 'with';
    const env = hasCompiler ? ENVIRONMENT : withoutCompiler();
    const project = createSandbox();
    writeFileSync(join(project, 'package.json'), '{}');
    const nodeTypes = `@types/node@${Number.parseInt(process.versions.node, 10)}`;
    await runWith(env, project, 'npm', 'install', ...QUIETLY, await sourceOf(await freshClone()), nodeTypes);
    expectAssets(join(project, 'node_modules/pgtether'));

    const tsconfig = { compilerOptions: COMPILER_OPTIONS, files: [writeApplication(project)] };
    writeFileSync(join(project, 'tsconfig.json'), JSON.stringify(tsconfig));
    await run(project, join(ROOT, 'node_modules/.bin/tsc'));
    expectApplicationRuns(project);

    const program = join(project, 'node_modules/.bin/pgtether');
    expect(await transportOf(project, program)).toBe(hasCompiler ? 'native' : 'node');
    await expectDemoRuns(program, env, hasCompiler);
  },
);

test("the Dockerfile's commands build what its last stage starts, with the addon", async () => {
  const built = runBuildStage(ENVIRONMENT);
  expect(existsSync(join(built, 'node_modules/typescript'))).toBe(false);
  const pooler = assembleImage(built).start(['pgtether'], {
    DATABASE_URL: `postgres://u:p@/d?host=${built}`,
    PGTETHER_TRANSPORT: 'native',
    PGTETHER_LISTEN_ADDR: '127.0.0.1',
    PGTETHER_LISTEN_PORT: '0',
    PGTETHER_HTTP_PORT: '0',
  });
  await pooler.port('listening');
  pooler.child.kill('SIGTERM');
  expect(await pooler.status).toBe(0);
});

test("the guide's command installs the program from a fresh checkout", async () => {
  const blocks = readdirSync(GUIDE).flatMap(blocksOf);
  const [prefix, clone] = [createSandbox(), await freshClone()];
  for (const { text } of blocks.filter(({ marks }) => marks.has('package')))
    await runWith({ ...ENVIRONMENT, npm_config_prefix: prefix }, clone, 'sh', '-ec', text);
  expect(await transportOf(prefix, join(prefix, 'bin/pgtether'))).toBe('native');
});

test('npm ci in a checkout builds nothing, and so works without the compiler', async () => {
  const clone = await freshClone();
  await run(clone, 'npm', 'ci', '--omit=dev', ...QUIETLY);
  expect(['dist', 'node_modules/typescript'].filter((path) => existsSync(join(clone, path)))).toEqual([]);
});
