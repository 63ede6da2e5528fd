/** The programs that tests run, other than Node's, PostgreSQL's and a compiler. */

import type { TestContext } from 'vitest';
import { installWithApt } from '../../src/cli/postgres/install.js';
import { findOnPath } from '../../src/cli/postgres/locate.js';

/** With their Debian packages. Fixtures of many files need these, so they are installed. */
const ESSENTIAL = { openssl: 'openssl', ps: 'procps', tar: 'tar' };

/** Each serves a few tests. They are not installed, since most are large or would start a service. */
const OPTIONAL = {
  chromium: 'chromium',
  git: 'git',
  haproxy: 'haproxy',
  pgbouncer: 'pgbouncer',
  prlimit: 'util-linux',
  'prometheus-pgbouncer-exporter': 'prometheus-pgbouncer-exporter',
  promtool: 'prometheus',
  runuser: 'util-linux',
  slapd: 'slapd',
  tini: 'tini',
};

type Optional = keyof typeof OPTIONAL;

/** CHROMIUM and PGBOUNCER name those programs, by a path or by another name. */
export function findProgram(name: Optional, env = process.env): string | undefined {
  const find = (one: string) => findOnPath(one, { PATH: `${env.PATH}:/usr/sbin` })[0];
  const chosen = name === 'chromium' ? env.CHROMIUM : name === 'pgbouncer' ? env.PGBOUNCER : undefined;
  if (chosen) return find(chosen) ?? chosen;
  return find(name) ?? (name === 'chromium' ? find('chromium-browser') : undefined);
}

/** The program's path. Without one the test is skipped, but fails in CI. */
export function needProgram(name: Optional, skip: TestContext['skip'], env = process.env): string {
  const path = findProgram(name, env);
  if (path !== undefined) return path;
  if (env.CI) throw new Error(`${absence(name)}, and CI skips nothing`);
  return skip(absence(name));
}

/** Installs the essential ones or throws, and names the others that are missing: Vitest shows no reason for a skip. */
export async function preparePrograms(): Promise<void> {
  const lacking = () =>
    Object.entries(ESSENTIAL).flatMap(([name, apt]) => (findOnPath(name).length === 0 ? apt : []));
  await installWithApt('programs for the tests', lacking());
  if (lacking().length > 0) throw new Error(`The tests need these packages: ${lacking().join(' ')}`);

  for (const name of Object.keys(OPTIONAL) as Optional[]) {
    if (findProgram(name) === undefined)
      console.warn(`${absence(name)}, so its tests ${process.env.CI ? 'fail' : 'are skipped'}`);
  }
}

function absence(name: Optional): string {
  return `${name} is not on PATH (Debian has it in the package ${OPTIONAL[name]})`;
}
