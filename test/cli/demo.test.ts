import { execSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { moduleLibrary } from '../support/module.js';
import { createSandbox } from '../support/sandbox.js';
import { alteredInstallation } from './altered-installation.js';
import { startDemo } from './demo-process.js';

test('shows sharing, pinning and a replica, gives a psql line and a dashboard that work, and removes everything on Ctrl-C', async () => {
  // Meant for the user's own servers: none of it may reach the demo's.
  const demo = startDemo({ PGOPTIONS: '-c default_transaction_read_only=on', PGSSLMODE: 'require' });
  await demo.printed('Ctrl-C');

  const output = demo.output();
  expect(output).toMatch(/^With the pgtether module/m);
  expect(output).toMatch(/200 clients at once placed 2000 orders over [1-5] server connections/);
  expect(output).toMatch(
    /bob: +SHOW timezone +(?!Pacific\/Chatham)\S+\n.*alice: +SHOW timezone +Pacific\/Chatham/,
  );
  expect(output).toMatch(/CREATE TEMP TABLE.* 1 of \d servers pinned \(temp objects\)/);
  expect(output).toMatch(
    /bob: .*basket.* NULL\n.*alice: .*basket +20\n.*DROP TABLE.* 0 of \d servers pinned\n/,
  );
  expect(output).toMatch(
    /bob: .* 41\.99, from the .*\n.*alice: +UPDATE.*\n.*bob: .* 51\.99, from the replica\n/,
  );
  expect(output).toMatch(/alice: +SELECT max.* 0 of \d servers in use\n.*UPDATE.* 1 of \d servers in use\n/);

  const psqlLine = /^ +(.*psql'? postgres:.*)$/m.exec(output)?.[1];
  expect(execSync(`${psqlLine} -XAt -c 'select count(*) from orders'`, { encoding: 'utf8' })).toBe('2000\n');

  const consoleLine = /^ +(.*'SHOW POOLS')$/m.exec(output)?.[1];
  expect(execSync(`${consoleLine} -XAt`, { encoding: 'utf8' })).toMatch(/^shop\|postgres\|/m);

  const [, dashboard, query] = /^ +(http:\/\/127\.0\.0\.1:\d+\/)(\?token=\S+)$/m.exec(output) ?? [];
  expect(await (await fetch(`${dashboard}state.json${query}`)).text()).toMatch(/insert into orders/i);
  expect((await fetch(`${dashboard}state.json`)).status).toBe(401);

  const preloaded = execSync(`${psqlLine} -XAt -c 'show shared_preload_libraries'`, { encoding: 'utf8' });
  expect(preloaded).toContain(moduleLibrary());

  expect(demo.leftovers()).not.toEqual([]);
  demo.child.kill('SIGINT');
  expect(await demo.status).toBe(0);
  expect(demo.leftovers()).toEqual([]);
});

test.each([
  ['has no headers', { 'INCLUDEDIR-SERVER': '/nonexistent' }, 'needs the server headers'],
  ['cannot be compiled for', { DOCDIR: '/never/built/for' }, 'error:'],
])('where the server %s, it says so in a line and runs without the module', async (_, entries, cause) => {
  const { bin } = alteredInstallation(entries);
  // PGXS passes COPT to the compiler.
  const demo = startDemo({ PG_BIN: bin, COPT: '-Dextern=@' });
  await demo.printed('Ctrl-C');
  expect(demo.output()).toMatch(
    new RegExp(`^Starting.*\\nWithout the pgtether module.*${cause}.*\\n\\nMany`),
  );
  expect(demo.output()).toContain('pinned (temp objects)');
  demo.child.kill('SIGINT');
  expect(await demo.status).toBe(0);
  expect(demo.leftovers()).toEqual([]);
});

test.each([
  ['the server starts', 'Starting'],
  ['the replica starts', 'the pgtether module'],
  ['the tour runs', 'Many clients'],
])('SIGTERM while %s removes everything', async (_stage, text) => {
  const demo = startDemo();
  await demo.printed(text);
  demo.child.kill('SIGTERM');
  expect(await demo.status).toBe(0);
  expect(demo.output()).toContain('everything is removed');
  expect(demo.leftovers()).toEqual([]);
});

test('even SIGKILL leaves nothing behind', async () => {
  const demo = startDemo();
  await demo.printed('Ctrl-C');
  demo.child.kill('SIGKILL');
  await expect.poll(demo.leftovers).toEqual([]);
});

test('a PG_BIN without a server is named in the error', async () => {
  const demo = startDemo({ PG_BIN: createSandbox() });
  expect(await demo.status).toBe(1);
  expect(demo.output()).toMatch(/PG_BIN is .*, but it has no postgres/);
});
