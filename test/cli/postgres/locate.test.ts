import { mkdirSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { isRoot } from '../../../src/cli/postgres/account.js';
import { installAdvice, installPlans } from '../../../src/cli/postgres/install.js';
import { locatePostgres } from '../../../src/cli/postgres/locate.js';
import { createSandbox } from '../../support/sandbox.js';

const SERVER = ['postgres', 'initdb', 'psql', 'pgbench'];

function fakeBin(programs: string[], version = '16.2 (Debian 16.2-1)', mode = 0o755) {
  const bin = join(realpathSync(createSandbox()), 'bin');
  mkdirSync(bin, { mode });
  for (const program of programs) {
    writeFileSync(join(bin, program), `#!/bin/sh\necho '${program} (PostgreSQL) ${version}'\n`, {
      mode: 0o755,
    });
  }
  return bin;
}

describe('finding PostgreSQL', () => {
  test('PG_BIN comes before PATH', () => {
    const bin = fakeBin(SERVER, '18beta1');
    expect(locatePostgres({ PG_BIN: bin, PATH: fakeBin(SERVER) })).toEqual({ bin, version: 18 });
  });

  test('client tools and old servers on PATH are passed over', () => {
    const bin = fakeBin(SERVER);
    const PATH = [fakeBin(['psql', 'pgbench']), fakeBin(SERVER, '13.9'), bin].join(':');
    expect(locatePostgres({ PATH })).toEqual({ bin, version: 16 });
  });

  test('a link on PATH leads to the whole installation', () => {
    const [bin, links] = [fakeBin(SERVER), fakeBin([])];
    symlinkSync(join(bin, 'postgres'), join(links, 'postgres'));
    expect(locatePostgres({ PATH: links })?.bin).toBe(bin);
  });

  test('a PG_BIN that will not do is an error, with the reason', () => {
    expect(() => locatePostgres({ PG_BIN: fakeBin(['psql', 'pgbench']) })).toThrow('no postgres, initdb');
    expect(() => locatePostgres({ PG_BIN: fakeBin(SERVER, '13.9') })).toThrow('14 or later');
  });

  test.runIf(isRoot())('a server that only root can run will not do', () => {
    expect(() => locatePostgres({ PG_BIN: fakeBin(SERVER, '16.2', 0o700) })).toThrow('other than root');
  });
});

describe('where there is none', () => {
  test('apt-get is used only by root, and micromamba by anyone', () => {
    const plans = installPlans({ PATH: fakeBin(['apt-get', 'micromamba']) });
    expect(plans.map((commands) => commands[0][0])).toEqual(
      isRoot() ? ['apt-get', 'micromamba'] : ['micromamba'],
    );
    expect(installPlans({ PATH: fakeBin([]) })).toEqual([]);
  });

  test.each([
    ['apt-get', 'sudo apt-get install postgresql'],
    ['dnf', 'sudo dnf install postgresql-server'],
    ['brew', 'brew install postgresql'],
    ['unknown', 'export PG_BIN='],
  ])('the advice suits the package manager: %s', (program, command) => {
    expect(installAdvice({ PATH: fakeBin([program]) })).toContain(command);
  });
});
