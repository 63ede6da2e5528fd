/** Runs every command of docs/guide, and checks what the pages say that it prints. */

import { copyFileSync, readdirSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { claimPort } from '../../src/cli/postgres/port.js';
import { useCertificates } from '../support/certificates.js';
import { usePostgres } from '../support/postgres.js';
import { createSandbox } from '../support/sandbox.js';
import { GUIDE, Reader } from './reader.js';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));
const DEMO = 'try-it.md';
/** Each goes on where the last has stopped. */
const PATH = ['your-application.md', 'pool-size.md', 'deploy.md', 'rotate-a-password.md'];

const { certify } = useCertificates();
const authority = certify('provider');
const server = certify('server', { ca: 'provider', names: 'IP:127.0.0.1' });

const postgres = usePostgres("CREATE ROLE app LOGIN PASSWORD 'secret'", {
  settings: { ssl: 'on', ssl_cert_file: server.cert, ssl_key_file: server.key },
  hba: 'host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256',
});

/** With pgtether and PostgreSQL's programs installed, and none of the caller's settings for either. */
function environment(): NodeJS.ProcessEnv {
  const directory = createSandbox();
  symlinkSync(join(ROOT, 'dist/cli.js'), join(directory, 'pgtether'));
  const { HOME, PATH, LD_LIBRARY_PATH } = process.env;
  return {
    HOME,
    LD_LIBRARY_PATH,
    PATH: [directory, postgres.cluster.bin, PATH].join(delimiter),
    PG_BIN: postgres.cluster.bin,
    PSQLRC: join(directory, 'none'),
    npm_config_update_notifier: 'false',
  };
}

async function freePort(): Promise<number> {
  const claim = await claimPort();
  onTestFinished(() => claim.release());
  return claim.port;
}

test('no page is left out', () => {
  expect(readdirSync(GUIDE).sort()).toEqual([DEMO, ...PATH].sort());
});

test('the demo does what its page says', async () => {
  const port = () => /:(\d+)\/shop/.exec(reader.terminals.get('1')?.output ?? '')?.[1] ?? 'unknown';
  const reader = new Reader(ROOT, environment(), (text) => text.replaceAll('41585', port));
  await reader.follow(DEMO);
});

test('the pages from an application to a new password can be followed in order', async () => {
  await postgres.admin.rows('CREATE DATABASE shop OWNER app');
  const ours = {
    'db.example.com': '127.0.0.1',
    5432: postgres.port,
    6432: await freePort(),
    9127: await freePort(),
  };
  const localize = (text: string) =>
    text.replace(/db\.example\.com|\b(?:5432|6432|9127)\b/g, (word) => ours[word]);
  // For the commands that leave the port at its default.
  const env = { ...environment(), PGTETHER_LISTEN_PORT: String(ours[6432]) };
  const directory = createSandbox();
  copyFileSync(authority.cert, join(directory, 'provider-ca.pem'));
  const reader = new Reader(directory, env, localize);
  for (const page of PATH) await reader.follow(page);
});
