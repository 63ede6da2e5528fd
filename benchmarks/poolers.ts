import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Account, serverAccount } from '../dist/cli/postgres/account.js';
import { SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { findOnPath } from '../dist/cli/postgres/locate.js';
import { claimPort, LOOPBACK } from '../dist/cli/postgres/port.js';
import { Workspace } from '../dist/cli/postgres/workspace.js';

export const POOL_SIZE = 16;
const MAX_CLIENTS = 2000;

/** How to run a pooler that reads PgBouncer's ini format. */
export interface PoolerProgram {
  readonly path: string;
  /** They come before the ini file. */
  readonly args: readonly string[];
  readonly account: Account;
}

export interface RunningPooler {
  readonly port: number;
  readonly pid: number;
  stop(): Promise<void>;
}

export const PGTETHER: PoolerProgram = {
  path: process.execPath,
  args: [fileURLToPath(new URL('../dist/cli.js', import.meta.url))],
  account: {},
};

export function findPgbouncer(given: string | undefined): PoolerProgram {
  // Debian puts it in /usr/sbin, which is not on a normal user's PATH.
  const candidates = given ? [resolve(given)] : [...findOnPath('pgbouncer'), '/usr/sbin/pgbouncer'];
  const path = candidates.find((candidate) => existsSync(candidate));
  if (path === undefined) {
    throw new Error(
      `${given ?? 'PgBouncer'} was not found. Install it (apt-get install pgbouncer), name it with ` +
        '--pgbouncer PATH, or leave it out with --targets direct,pgtether',
    );
  }
  // Like PostgreSQL, it refuses to run as root.
  return { path, args: [], account: serverAccount() };
}

export function versionOf({ path, args }: PoolerProgram): string {
  return execFileSync(path, [...args, '--version'], { encoding: 'utf8' }).split('\n')[0] ?? '';
}

/** PgBouncer keeps prepared statements in transaction mode from 1.21 on. */
export function keepsStatements(pgbouncer: PoolerProgram): boolean {
  return Number(/ 1\.(\d+)/.exec(versionOf(pgbouncer))?.[1]) >= 21;
}

/** Starts a pooler in its own process, in transaction mode. All of them get the same file but for `ini`. */
export function launchPooler(
  program: PoolerProgram,
  server: { readonly port: number; readonly replicaPort?: number },
  ini: readonly string[] = [],
): Promise<RunningPooler> {
  return launch(program, (workspace, port) => {
    const replicas = server.replicaPort ? ` replicas=${LOOPBACK}:${server.replicaPort}` : '';
    const lines = [
      '[databases]',
      `postgres = host=${LOOPBACK} port=${server.port}${replicas}`,
      '[pgbouncer]',
      `listen_addr = ${LOOPBACK}`,
      `listen_port = ${port}`,
      'unix_socket_dir =',
      'auth_type = trust',
      `auth_file = ${workspace.write('users.txt', `"${SUPERUSER}" ""\n`)}`,
      'pool_mode = transaction',
      `default_pool_size = ${POOL_SIZE}`,
      `max_client_conn = ${MAX_CLIENTS}`,
      // With such a file each would log every connection, at a cost that is no part of relaying.
      'log_connections = 0',
      'log_disconnections = 0',
      ...ini,
    ];
    return [workspace.write('pooler.ini', `${lines.join('\n')}\n`)];
  });
}

export function launchDelayLine(server: { readonly port: number }): Promise<RunningPooler> {
  const args = [fileURLToPath(new URL('delay-line.js', import.meta.url))];
  return launch({ path: process.execPath, args, account: {} }, (_, port) => [port, server.port].map(String));
}

async function launch(
  program: PoolerProgram,
  lastArgs: (workspace: Workspace, port: number) => readonly string[],
): Promise<RunningPooler> {
  const { port, release } = await claimPort();
  const workspace = new Workspace(program.account);
  const stop = (): Promise<void> => workspace.remove().then(release);
  const args = [...program.args, ...lastArgs(workspace, port)];
  const child = workspace.start(program.path, args, { account: program.account });
  child.process.stdout.resume();
  try {
    await child.until('it listened', () => isListening(port));
  } catch (error) {
    await stop();
    throw error;
  }
  return { port, pid: Number(child.process.pid), stop };
}

function isListening(port: number): Promise<boolean> {
  return new Promise((answer) => {
    const socket = connect(port, LOOPBACK, () => {
      socket.destroy();
      answer(true);
    });
    socket.once('error', () => answer(false));
  });
}
