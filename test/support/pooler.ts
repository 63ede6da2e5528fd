/** A pooler that lives as long as the calling test. */

import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { expect, inject, onTestFinished } from 'vitest';
import { loadConfigFile } from '../../src/config/load.js';
import { Supervisor } from '../../src/daemon/supervisor.js';
import type { PoolStatus } from '../../src/pool/pool-status.js';
import type { Text } from './messages.js';
import type { Postgres } from './postgres.js';
import { RawClient } from './raw-client.js';

/** How many workers a pooler has, unless its test says. */
export const WORKERS = inject('workers') ?? 1;

/** Whether a pooler has lazy transactions, unless its test says. */
export const LAZY = process.env.PGTETHER_LAZY_TRANSACTIONS === 'on';

export interface PoolerOptions {
  /** Keys of the [pgtether] section. */
  readonly settings?: Record<string, string | number>;
  /** Lines of [databases], each added to the server's host and port. By default, just `postgres`. */
  readonly databases?: Record<string, string>;
  /** How the pooler reaches the server. By default, over loopback TCP. */
  readonly serverHost?: string;
  /** Lines of [users]. */
  readonly users?: Record<string, string>;
  /** The auth_file. By default, just `postgres`. */
  readonly secrets?: Record<string, string>;
}

export interface TestPooler {
  readonly port: number;
  readonly httpPort: number | undefined;
  readonly closed: Promise<void>;
  /** What the console and the signals do. */
  readonly controls: Supervisor;
  /** Rewrites its file with these in place of the first options, and reloads it. */
  reload(changed: PoolerOptions, server?: Postgres): Promise<unknown>;
  readonly socketDir: string;
  /** What it has logged, debugging aside. */
  readonly logged: readonly string[];
  readonly statistics: Supervisor['statistics'];
  readonly overview: Supervisor['overview'];
  pools(): readonly PoolStatus[];
  /** Throws if there is no such pool. */
  pool(database?: string, user?: string): PoolStatus;
  /** The client hangs up when the test ends. */
  login(parameters?: Record<string, Text>): Promise<RawClient>;
}

/** A directory that is removed when the test ends. */
function scratchDirectory(): string {
  const directory = mkdtempSync(join(tmpdir(), 'pgtether-'));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

function section(name: string, entries: Record<string, string | number>, prefix = ''): string {
  const lines = Object.entries(entries).map(([key, value]) => `${key} = ${prefix}${value}\n`);
  return `[${name}]\n${lines.join('')}`;
}

function iniText(postgres: Postgres, directory: string, options: PoolerOptions): string {
  const authFile = join(directory, 'users.txt');
  const secrets = Object.entries(options.secrets ?? { postgres: '' });
  writeFileSync(authFile, secrets.map(([user, secret]) => `"${user}" "${secret}"\n`).join(''));
  const settings = {
    listen_addr: '127.0.0.1',
    listen_port: 0,
    auth_type: 'trust',
    auth_file: authFile,
    unix_socket_dir: directory,
    workers: WORKERS,
    lazy_transactions: LAZY ? 'on' : 'off',
  };
  return [
    section(
      'databases',
      options.databases ?? { postgres: '' },
      `host=${options.serverHost ?? '127.0.0.1'} port=${postgres.port} `,
    ),
    section('users', options.users ?? {}),
    section('pgtether', { ...settings, ...options.settings }),
  ].join('\n');
}

/** Every test starts its pooler here. */
export async function startTestPooler(postgres: Postgres, options: PoolerOptions = {}): Promise<TestPooler> {
  await postgres.terminateBackends();
  const socketDir = scratchDirectory();
  const logged: string[] = [];
  const keep = (fields: object, message: string) =>
    logged.push(`${message} ${inspect(fields, { breakLength: Infinity })}`);
  const log = { debug: () => {}, info: keep, warn: keep, error: keep };
  const file = join(socketDir, 'pgtether.ini');
  writeFileSync(file, iniText(postgres, socketDir, options));
  const running = await Supervisor.start(loadConfigFile(file).config, log);
  const clients: RawClient[] = [];
  onTestFinished(async () => {
    for (const client of clients) client.vanish();
    await running.close();
    // A pooler recovers from these, which would hide a fault in its own SQL or code.
    expect(
      logged.filter((line) =>
        /internal error|could not follow|read the catalog.*code: '(?:42(?!501)|2[125])|probe failed(?!.*timeout)/.test(
          line,
        ),
      ),
    ).toEqual([]);
  });
  return {
    controls: running,
    reload(changed, server = postgres) {
      writeFileSync(file, iniText(server, socketDir, { ...options, ...changed }));
      return running.reload();
    },
    port: running.port,
    closed: running.closed,
    httpPort: running.httpPort,
    socketDir,
    logged,
    statistics: running.statistics,
    overview: () => running.overview(),
    pools: () => running.pools(),
    pool(database = 'postgres', user = 'postgres') {
      const found = running.pools().find((pool) => pool.database === database && pool.user === user);
      if (!found) throw new Error(`no pool for ${user} on ${database}`);
      return found;
    },
    async login(parameters) {
      const client = await RawClient.login(running.port, parameters);
      clients.push(client);
      return client;
    },
  };
}
