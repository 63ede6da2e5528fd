/** Debian's slapd on loopback, with a directory that is written as files. It lives as long as the calling test. */

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished, type TestContext } from 'vitest';
import { claimPort } from '../../src/cli/postgres/port.js';
import { needProgram } from './outside-programs.js';
import { RawClient } from './raw-client.js';
import { until } from './until.js';

export const BASE = 'o=shop';

/** Debian keeps the standard schemas in /etc, which a package that was only unpacked lacks. */
const SCHEMA = `
attributetype ( 2.5.4.10 NAME 'o' SUP name )
attributetype ( 2.5.4.11 NAME 'ou' SUP name )
objectclass ( 1.1.2.2.1 NAME 'thing' SUP top STRUCTURAL MAY ( o $ ou $ cn $ uid $ description $ userPassword ) )`;

export interface Entry {
  readonly dn: string;
  readonly [attribute: string]: string;
}

/** Only `cn=reader` may search. A bind with a name and no password succeeds, as in Active Directory. */
export async function startSlapd(
  skip: TestContext['skip'],
  entries: readonly Entry[],
  tls: { key: string; cert: string },
  settings = '',
): Promise<{ port: number; tlsPort: number }> {
  const slapd = needProgram('slapd', skip);
  const folder = mkdtempSync(join(tmpdir(), 'pgtether-ldap-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'slapd.conf');
  mkdirSync(join(folder, 'data'));
  writeFileSync(
    file,
    `${SCHEMA}
allow bind_anon_dn
${settings}
TLSCertificateFile ${tls.cert}
TLSCertificateKeyFile ${tls.key}
database ldif
suffix ${BASE}
directory ${join(folder, 'data')}
access to * by dn.exact=cn=reader,${BASE} read by * auth
`,
  );
  const libraries = join(slapd, '../../lib');
  const folders = readdirSync(libraries).filter((name) => name.includes('-linux-'));
  const env = { LD_LIBRARY_PATH: folders.map((name) => join(libraries, name)).join(':') };
  const line = ([name, value]: [string, string]) => `${name}:: ${Buffer.from(value).toString('base64')}\n`;
  const all = [{ dn: BASE }, { dn: `cn=reader,${BASE}`, userPassword: 'read, only' }, ...entries];
  const input = all
    .map((entry) => `${Object.entries(entry).map(line).join('')}objectClass: thing\n`)
    .join('\n');
  execFileSync(slapd, ['-T', 'add', '-f', file], { env, input, stdio: 'pipe' });

  const claims = [await claimPort(), await claimPort()];
  for (const claim of claims) onTestFinished(() => claim.release());
  const [port, tlsPort] = claims.map((claim) => claim.port);
  const urls = `ldap://127.0.0.1:${port} ldaps://127.0.0.1:${tlsPort}`;
  const child = spawn(slapd, ['-d', '0', '-f', file, '-h', urls], { env, stdio: 'inherit' });
  const exited = once(child, 'exit');
  onTestFinished(async () => void (child.kill('SIGKILL') && (await exited)));
  await until(() =>
    RawClient.open(tlsPort).then(
      (client) => Boolean(client.socket.destroy()),
      () => false,
    ),
  );
  return { port, tlsPort };
}
