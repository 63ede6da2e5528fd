/** What building the module takes, and how to get what is missing. */

import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { findOnPath } from './locate.js';
import type { PgConfig } from './pg-config.js';

/** Something missing, with the packages that supply it. */
export interface Lack {
  readonly what: string;
  readonly apt: readonly string[];
  readonly dnf: readonly string[];
  /** Whether Apple's command line tools supply it. */
  readonly xcode?: boolean;
}

const MAKE: Lack = { what: 'make', apt: ['make'], dnf: ['make'], xcode: true };
const COMPILER: Lack = { what: 'a C compiler', apt: ['gcc', 'libc6-dev'], dnf: ['gcc'], xcode: true };

/** The server's headers include these if it was configured so, but its packages do not always pull them in. */
const LIBRARY_HEADERS = [
  {
    configured: /--with-gssapi/,
    header: 'gssapi/gssapi.h',
    lack: { what: 'the Kerberos headers', apt: ['libkrb5-dev'], dnf: ['krb5-devel'] },
  },
  {
    configured: /--with-(ssl=)?openssl/,
    header: 'openssl/ssl.h',
    lack: { what: 'the OpenSSL headers', apt: ['libssl-dev'], dnf: ['openssl-devel'] },
  },
] as const;

/** The one that the Makefile will choose: that which built the server, or else the system's. */
export function findCompiler(config: PgConfig, env: NodeJS.ProcessEnv = process.env): string | undefined {
  return [config.compiler, 'cc'].find((command) => {
    const [program = ''] = words(command);
    return isAbsolute(program) ? existsSync(program) : program !== '' && findOnPath(program, env).length > 0;
  });
}

export function findLacks(config: PgConfig, env: NodeJS.ProcessEnv = process.env): Lack[] {
  const compiler = findCompiler(config, env);
  const hasHeader = (header: string): boolean => {
    if (compiler !== undefined) return canInclude(header, `${compiler} ${config.preprocessorFlags}`, env);
    return ['/usr/include', join(config.bin, '../include')].some((path) => existsSync(join(path, header)));
  };

  const lacks: Lack[] = [];
  if (findOnPath('make', env).length === 0) lacks.push(MAKE);
  if (compiler === undefined || !hasHeader('stdio.h')) lacks.push(COMPILER);
  if (!existsSync(join(config.serverHeaders, 'postgres.h')) || !existsSync(config.pgxs)) {
    lacks.push(developmentFiles(config, `the server headers of PostgreSQL ${config.version}`));
  }
  for (const { configured, header, lack } of LIBRARY_HEADERS) {
    if (configured.test(config.configureFlags) && !hasHeader(header)) lacks.push(lack);
  }
  return lacks;
}

/** A system package helps only a server that came from the same packaging, which its directory shows. */
export function developmentFiles({ bin, version }: Pick<PgConfig, 'bin' | 'version'>, what: string): Lack {
  const apt = bin.startsWith('/usr/lib/postgresql/') ? [`postgresql-server-dev-${version}`] : [];
  if (bin.startsWith('/usr/pgsql-')) return { what, apt, dnf: [`postgresql${version}-devel`] };
  return { what, apt, dnf: bin === '/usr/bin' ? ['postgresql-server-devel'] : [] };
}

/** One line: what is missing, and the command that supplies all of it if there is one. */
export function describeLacks(lacks: readonly Lack[], env: NodeJS.ProcessEnv = process.env): string {
  const missing = new Intl.ListFormat('en-GB').format(lacks.map(({ what }) => what));
  const command = supplyCommand(lacks, env);
  return `building the module needs ${missing}${command ? `; run: ${command}` : ''}`;
}

function supplyCommand(lacks: readonly Lack[], env: NodeJS.ProcessEnv): string | undefined {
  for (const [program, key] of [
    ['apt-get', 'apt'],
    ['dnf', 'dnf'],
  ] as const) {
    if (findOnPath(program, env).length > 0 && lacks.every((lack) => lack[key].length > 0)) {
      return `sudo ${program} install ${lacks.flatMap((lack) => lack[key]).join(' ')}`;
    }
  }
  const isMac = findOnPath('xcode-select', env).length > 0;
  return isMac && lacks.every(({ xcode }) => xcode) ? 'xcode-select --install' : undefined;
}

function canInclude(header: string, command: string, env: NodeJS.ProcessEnv): boolean {
  const [program = '', ...flags] = words(command);
  const { status } = spawnSync(program, [...flags, '-E', '-x', 'c', '-'], {
    env,
    input: `#include <${header}>\n`,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  return status === 0;
}

function words(command: string): string[] {
  return command.split(' ').filter((word) => word !== '');
}
