import { existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { isRoot } from '../../../src/cli/postgres/account.js';
import { ensureBuildTools } from '../../../src/cli/postgres/install.js';
import { buildModule } from '../../../src/cli/postgres/module.js';
import { readPgConfig } from '../../../src/cli/postgres/pg-config.js';
import { describeLacks, findCompiler, findLacks } from '../../../src/cli/postgres/toolchain.js';
import { moduleLibrary } from '../../support/module.js';
import { createSandbox } from '../../support/sandbox.js';
import { alteredInstallation, realInstallation } from '../altered-installation.js';

/** One that no build has been cached for. */
const unseenInstallation = () => alteredInstallation({ DOCDIR: createSandbox() });

describe('building', () => {
  test('a second call finds the first build, and needs no tools', async () => {
    const installation = realInstallation();
    const { ino } = statSync(moduleLibrary());
    vi.stubEnv('PATH', '');
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(statSync(await buildModule(installation)).ino).toBe(ino);
  });

  test('another installation gets a build of its own, also when two ask at once', async () => {
    const installation = unseenInstallation();
    const [first, second] = await Promise.all([buildModule(installation), buildModule(installation)]);
    expect(first).not.toBe(moduleLibrary());
    onTestFinished(() => rmSync(dirname(first), { recursive: true }));
    expect(second).toBe(first);
    expect(existsSync(first)).toBe(true);
  });

  test('an abandoned build leaves nothing behind', async () => {
    const [installation, scratch] = [unseenInstallation(), createSandbox()];
    vi.stubEnv('TMPDIR', scratch);
    onTestFinished(() => void vi.unstubAllEnvs());
    const interruption = new AbortController();
    const build = buildModule(installation, { signal: interruption.signal });
    expect(readdirSync(scratch)).toHaveLength(1);
    interruption.abort(new Error('interrupted'));
    await expect(build).rejects.toThrow('interrupted');
    expect(readdirSync(scratch)).toEqual([]);
  });

  test('a server without pg_config is named', async () => {
    const bin = createSandbox();
    await expect(buildModule({ bin, version: 16 })).rejects.toThrow(`needs pg_config in ${bin}`);
  });
});

describe('what is missing', () => {
  const real = () => readPgConfig(join(realInstallation().bin, 'pg_config'));
  const bare = (bin) => ({ ...real(), bin, version: 16, serverHeaders: '/nonexistent', configureFlags: '' });

  function pathWith(scripts) {
    const PATH = createSandbox();
    for (const [name, body] of Object.entries(scripts)) {
      writeFileSync(join(PATH, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
    }
    return { PATH };
  }

  test.each([
    [
      'apt-get',
      '/usr/lib/postgresql/16/bin',
      '; run: sudo apt-get install make gcc libc6-dev postgresql-server-dev-16',
    ],
    ['dnf', '/usr/pgsql-16/bin', '; run: sudo dnf install make gcc postgresql16-devel'],
    ['apt-get', '/usr/local/pgsql/bin', ''],
  ])('with %s and a server in %s, the advice suits both', (manager, bin, advice) => {
    const env = pathWith({ [manager]: '' });
    expect(describeLacks(findLacks({ ...bare(bin), compiler: 'gcc' }, env), env)).toBe(
      `building the module needs make, a C compiler and the server headers of PostgreSQL 16${advice}`,
    );
  });

  test('root has apt-get install it, and anyone else is told the command', async () => {
    const headers = createSandbox();
    const installation = alteredInstallation({
      BINDIR: '/usr/lib/postgresql/any/bin',
      'INCLUDEDIR-SERVER': headers,
    });
    const name = `postgresql-server-dev-${installation.version}`;
    const { PATH } = pathWith({ 'apt-get': `case $* in install*${name}) : >'${headers}/postgres.h'; esac` });
    vi.stubEnv('PATH', `${PATH}:${process.env.PATH}`);
    onTestFinished(() => void vi.unstubAllEnvs());

    if (isRoot()) await ensureBuildTools(installation);
    else await expect(ensureBuildTools(installation)).rejects.toThrow(`sudo apt-get install ${name}`);
    expect(readdirSync(headers)).toEqual(isRoot() ? ['postgres.h'] : []);
  });

  test('Kerberos headers are asked for only if the server was built with them', () => {
    const env = pathWith({ make: '', cc: 'read -r line; case $line in *gssapi*) exit 1; esac' });
    const packages = (configureFlags) =>
      findLacks({ ...real(), compiler: 'cc', configureFlags }, env).flatMap(({ apt }) => apt);
    expect(packages("'--with-gssapi' '--with-openssl'")).toEqual(['libkrb5-dev']);
    expect(packages("'--with-openssl'")).toEqual([]);
  });

  test("the system's compiler stands in when the server's own is absent", () => {
    const env = pathWith({ cc: '', 'gcc-12': '' });
    expect(findCompiler({ ...real(), compiler: 'gcc-12 -std=gnu99' }, env)).toBe('gcc-12 -std=gnu99');
    expect(findCompiler({ ...real(), compiler: 'x86_64-conda-linux-gnu-cc' }, env)).toBe('cc');
  });
});
