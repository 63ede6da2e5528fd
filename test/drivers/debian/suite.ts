/**
 * Drivers in other languages, from Debian's packages. Each program is given a workload's name, runs it on many
 * clients at once, fails if a value is not the client's own, and prints what each client saw.
 */

import { execFile, execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, describe, expect, test } from 'vitest';
import { useCertificates } from '../../support/certificates.js';
import { usePostgres } from '../../support/postgres.js';
import { type Address, CLIENTS, expectSameAsDirect } from '../stage.js';

const cwd = import.meta.dirname;
const PROGRAM_TIMEOUT_MS = 180_000;
const JDBC = '/usr/share/java/postgresql.jar';
const classes = mkdtempSync(join(tmpdir(), 'pgtether-'));
afterAll(() => rmSync(classes, { recursive: true }));
execFileSync('/usr/bin/javac', ['-J-XX:TieredStopAtLevel=1', '-cp', JDBC, '-d', classes, 'WithJdbc.java'], {
  cwd,
});

// Debian's modules are for Debian's Python, which need not be the first on PATH.
const PYTHON = ['/usr/bin/python3', '-B'];
const PROGRAMS = {
  'psycopg 3': [...PYTHON, 'with_psycopg.py'],
  asyncpg: [...PYTHON, 'with_asyncpg.py'],
  Django: [...PYTHON, 'with_django.py'],
  JDBC: ['/usr/bin/java', '-XX:TieredStopAtLevel=1', '-cp', `${JDBC}:${classes}`, 'WithJdbc'],
  PDO: ['/usr/bin/php', 'with_pdo.php'],
};

const postgres = usePostgres('', { settings: { max_prepared_transactions: String(CLIENTS) } });

// All of these drivers take TLS where it is offered.
const { key, cert } = useCertificates().certify('localhost');
const tls = { client_tls_sslmode: 'require', client_tls_key_file: key, client_tls_cert_file: cert };

describe.each(Object.entries(PROGRAMS))('%s', (_, [program, ...args]) => {
  // Without a name, a program lists its workloads.
  const workloads = execFileSync(program, args, { cwd, env: {}, encoding: 'utf8' }).trim().split('\n');

  async function run(workload: string, { host, port, user, password, database }: Address) {
    const env = {
      PGHOST: host,
      PGPORT: String(port),
      PGUSER: user,
      PGPASSWORD: password,
      PGDATABASE: database,
    };
    const options = { cwd, env, timeout: PROGRAM_TIMEOUT_MS, maxBuffer: 16 << 20 };
    const { stdout } = await promisify(execFile)(program, [...args, workload, String(CLIENTS)], options);
    const seen = stdout.trim().split('\n');
    expect(seen).toHaveLength(CLIENTS);
    return seen;
  }

  test.each(workloads)('%s', { timeout: 2 * PROGRAM_TIMEOUT_MS }, (workload) => {
    // Without it the first calls can fail, before the pooler knows that this application makes them.
    return expectSameAsDirect(postgres, (address) => run(workload, address), tls);
  });
});
