/** What a workload can ask of the server and the poolers beyond their defaults. */

import { serverAccount } from '../dist/cli/postgres/account.js';
import { type Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { Workspace } from '../dist/cli/postgres/workspace.js';
import { PASSWORD } from './pgbench.js';
import type { Condition } from './workloads.js';

interface Needs {
  readonly server: Readonly<Record<string, string>>;
  readonly ini: readonly string[];
}

const NEEDS: Record<Condition, (cluster: Cluster, workspace: Workspace) => Promise<Needs>> = {
  fsync: async () => ({ server: { fsync: 'on' }, ini: [] }),
  tls: async (_, workspace) => {
    const request = 'req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -keyout key.pem -out cert.pem';
    await workspace.start('openssl', request.split(' '), { account: serverAccount() }).output();
    const [key, cert] = [`${workspace.directory}/key.pem`, `${workspace.directory}/cert.pem`];
    return {
      server: { ssl_key_file: key, ssl_cert_file: cert, ssl: 'on' },
      ini: [
        'server_tls_sslmode = require',
        'client_tls_sslmode = require',
        `client_tls_key_file = ${key}`,
        `client_tls_cert_file = ${cert}`,
      ],
    };
  },
  // The poolers have a verifier, so neither derives keys. The server goes on trusting them.
  scram: async (cluster, workspace) => {
    await cluster.sql(`alter role ${SUPERUSER} password '${PASSWORD}'`);
    const verifier = await cluster.sql(`select rolpassword from pg_authid where rolname = '${SUPERUSER}'`);
    const users = workspace.write('users.txt', `"${SUPERUSER}" "${verifier.trim()}"\n`);
    return { server: {}, ini: ['auth_type = scram-sha-256', `auth_file = ${users}`] };
  },
};

/** Calls `run` with the lines for the poolers' files, and then puts the server back as it was. */
export async function under(
  condition: Condition | undefined,
  cluster: Cluster,
  run: (ini: readonly string[]) => Promise<void>,
): Promise<void> {
  if (condition === undefined) return run([]);
  const workspace = new Workspace(serverAccount());
  const { server, ini } = await NEEDS[condition](cluster, workspace);
  for (const [name, value] of Object.entries(server))
    await cluster.sql(`alter system set ${name} = '${value}'`);
  await cluster.sql('select pg_reload_conf()');
  await run(ini);
  await cluster.sql('alter system reset all');
  await cluster.sql('select pg_reload_conf()');
  await workspace.remove();
}
