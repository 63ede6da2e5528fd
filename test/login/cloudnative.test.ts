/** The files of a CloudNativePG pooler, as its operator shapes them. Only paths, addresses and ports differ. */

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useCertificates } from '../support/certificates.js';
import { portIn, startProgram } from '../support/pooler-process.js';
import { usePostgres } from '../support/postgres.js';
import { psql } from '../support/programs.js';
import { createSandbox } from '../support/sandbox.js';

const AUTH_USER = 'cnpg_pooler_pgbouncer';
const files = useCertificates();
const ca = files.certify('ca');
const server = files.certify('cluster-rw', { ca: 'ca', names: 'DNS:cluster-rw' });
const authUser = files.certify(AUTH_USER, { ca: 'ca' });

const postgres = usePostgres(
  `CREATE ROLE app LOGIN PASSWORD 'sesame'; CREATE ROLE ${AUTH_USER} LOGIN;
   CREATE FUNCTION public.user_search(uname text) RETURNS TABLE (usename name, passwd text) LANGUAGE sql SECURITY DEFINER
     AS 'SELECT usename, passwd FROM pg_catalog.pg_shadow WHERE usename = $1'`,
  {
    settings: { ssl: 'on', ssl_key_file: server.key, ssl_cert_file: server.cert, ssl_ca_file: ca.cert },
    hba: `host all postgres 127.0.0.1/32 trust\nhostssl all ${AUTH_USER} all cert\nhostssl all all all scram-sha-256`,
  },
);

test('clients are served, and the console answers by peer login', async () => {
  const directory = createSandbox();
  const hba = '\nlocal pgbouncer pgbouncer peer\n\n\n\nhost all all 0.0.0.0/0 md5\nhost all all ::/0 md5\n';
  writeFileSync(join(directory, 'pg_hba.conf'), hba);
  writeFileSync(
    join(directory, 'pgbouncer.ini'),
    `
[databases]
* = host=127.0.0.1 port=${postgres.port}

[pgbouncer]
pool_mode = transaction
auth_user = ${AUTH_USER}
auth_query = SELECT usename, passwd FROM public.user_search($1)
auth_dbname = postgres

admin_users = pgbouncer
auth_hba_file = ${directory}/pg_hba.conf
auth_type = hba
client_tls_ca_file = ${ca.cert}
client_tls_cert_file = ${server.cert}
client_tls_key_file = ${server.key}
client_tls_sslmode = prefer
ignore_startup_parameters = extra_float_digits,options
listen_addr = 127.0.0.1
listen_port = 0
log_stats = 0
server_tls_ca_file = ${ca.cert}
server_tls_cert_file = ${authUser.cert}
server_tls_key_file = ${authUser.key}
server_tls_sslmode = verify-ca
unix_socket_dir = ${directory}
`,
  );
  const { output } = startProgram(['pgbouncer.ini'], directory);
  const port = await portIn(() => output.stderr);
  expect(output.stderr).not.toContain('WARN');

  const app = { port, user: 'app', database: 'template1' };
  expect((await psql(postgres, { ...app, password: 'sesame' }, 'SELECT current_user')).stdout).toBe('app\n');
  expect((await psql(postgres, { ...app, password: 'wrong' }, 'SELECT 1')).stderr).toContain(
    'authentication failed',
  );

  // What the operator's manager and exporter send.
  const admin = { port, host: directory, user: 'pgbouncer', database: 'pgbouncer' };
  const answers = await psql(postgres, admin, 'SHOW LISTS; SHOW POOLS; SHOW STATS; PAUSE; RESUME; RELOAD;');
  expect(answers).toMatchObject({ ok: true, stdout: expect.stringContaining('template1|app|') });
  expect((await psql(postgres, { ...admin, host: '127.0.0.1' }, 'SHOW LISTS')).ok).toBe(false);
});
