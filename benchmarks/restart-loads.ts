/** The clients of the restart benchmark. Each writes numbered rows under a tag of its own, and times what it sends. */

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import type { Cluster } from '../dist/cli/postgres/cluster.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import type { Workspace } from '../dist/cli/postgres/workspace.js';

export const USER = 'app';
export const PASSWORD = 'benchmark';
const PAUSE_MS = 10;
/** Long enough to outlast a restart now and then. */
const PIN_MS = 2_500;
const INSERT = 'INSERT INTO ledger VALUES ($1, $2)';

export interface Outcome {
  readonly name: string;
  readonly errors: string[];
  /** By tag, how many commits were acknowledged. They are numbered from 1. */
  readonly commits: Map<string, number>;
  /** When each transaction ended, in milliseconds since the epoch, and how long it took. */
  readonly waits: [atMs: number, tookMs: number][];
}

export class Loads {
  private running = true;
  private readonly work: Promise<Outcome>[] = [];
  private readonly stoppers: (() => void)[] = [];

  constructor(
    private readonly cluster: Cluster,
    private readonly workspace: Workspace,
    private readonly port: number,
  ) {}

  stop(): Promise<Outcome[]> {
    this.running = false;
    for (const stop of this.stoppers) stop();
    return Promise.all(this.work);
  }

  pgbench(name: string, sslmode: string, rate: number): void {
    const { cluster, workspace, port } = this;
    const script = `\\set n :n + 1\nBEGIN;\nINSERT INTO ledger VALUES ('${sslmode}' || :client_id::int, :n);\nCOMMIT;\n`;
    // It blocks a thread while it prepares. Clients that shared one could hold every server, and wait for each other.
    const child = cluster.client('pgbench', [
      ...[
        '-n',
        '-c8',
        '-j8',
        '-T3600',
        `-R${rate}`,
        '-Mprepared',
        '-Dn=0',
        '-f',
        workspace.write(`${sslmode}.sql`, script),
      ],
      ...['--log', '--log-prefix', join(workspace.directory, `${sslmode}-log`)],
      `host=${LOOPBACK} port=${port} user=${USER} password=${PASSWORD} dbname=postgres sslmode=${sslmode}`,
    ]);
    // This is how pgbench learns that its time is up.
    this.stoppers.push(() => child.process.kill('SIGALRM'));
    this.run(name, async ({ errors, commits, waits }) => {
      await child
        .output()
        .catch(({ message }: Error) =>
          errors.push(...(message.match(/client \d+.*aborted.*/g) ?? [message])),
        );
      const logs = readdirSync(workspace.directory).filter((file) => file.startsWith(`${sslmode}-log`));
      const text = logs.map((log) => readFileSync(join(workspace.directory, log), 'latin1')).join('');
      for (const line of text.trim().split('\n')) {
        const [client, , micros = 0, , seconds = 0, fraction = 0, lag = 0] = line.split(' ').map(Number);
        commits.set(sslmode + client, (commits.get(sslmode + client) ?? 0) + 1);
        waits.push([seconds * 1000 + fraction / 1000, (micros - lag) / 1000]);
      }
    });
  }

  /** With prepared statements, and a setting that each client checks. */
  pool(): void {
    const pool = new pg.Pool({ ...this.options(false), max: 8, options: '-c work_mem=5MB' });
    this.run('node-postgres pool', async (outcome) => {
      pool.on('error', ({ message }) => outcome.errors.push(message));
      pool.on('connect', (client) => client.on('error', () => {}));
      const text = `${INSERT} RETURNING current_setting('work_mem') AS value`;
      const user = (tag: string): Promise<void> =>
        this.repeat(outcome, tag, async (n) => {
          const { rows } = await pool.query({ name: 'add', text, values: [tag, n] });
          if (rows[0].value !== '5MB') outcome.errors.push('a setting was lost');
        });
      await Promise.all(Array.from({ length: 8 }, (_, at) => user(`pool${at}`)));
      await pool.end();
    });
  }

  newcomers(): void {
    this.run('a new connection each time', (outcome) =>
      this.repeat(
        outcome,
        'new',
        async (n) => {
          const client = await this.connect(n % 2 === 0);
          await client.query(INSERT, ['new', n]).finally(() => client.end());
        },
        10 * PAUSE_MS,
      ),
    );
  }

  /** Each is pinned by a temp table for a while, and then free for a moment. */
  pinned(): void {
    this.run('pinned, plain and TLS', async (outcome) => {
      const user = async (tls: boolean): Promise<void> => {
        const [tag, client] = [`pinned${tls}`, await this.connect(tls)];
        let pinnedAtMs: number | undefined;
        await this.repeat(
          outcome,
          tag,
          async (n) => {
            if (pinnedAtMs === undefined) await client.query('CREATE TEMP TABLE mine AS SELECT 1');
            pinnedAtMs ??= Date.now();
            await client.query(`INSERT INTO ledger SELECT $1, $2 FROM mine`, [tag, n]);
            if (Date.now() - pinnedAtMs < PIN_MS) return;
            pinnedAtMs = undefined;
            await client.query('DROP TABLE mine');
          },
          5 * PAUSE_MS,
        );
        await client.end();
      };
      await Promise.all([false, true].map(user));
    });
  }

  /** The wait is from a NOTIFY, sent straight to the server, to its arrival. */
  listeners(direct: pg.Client): void {
    this.run('listeners, plain and TLS', async ({ errors, waits }) => {
      const sentAtMs: number[] = [];
      const listeners = await Promise.all(
        [false, true, false, true].map(async (tls) => {
          const [client, heard] = [await this.connect(tls), [] as number[]];
          client.on('notification', ({ payload }) => {
            heard.push(Number(payload));
            waits.push([Date.now(), Date.now() - (sentAtMs[Number(payload)] ?? 0)]);
          });
          await client.query('LISTEN news');
          return { client, heard };
        }),
      );
      while (this.running) {
        await direct.query(`NOTIFY news, '${sentAtMs.push(Date.now()) - 1}'`);
        await sleep(PAUSE_MS / 2);
      }
      await sleep(1_000);
      for (const { client, heard } of listeners) {
        if (heard.join() !== [...sentAtMs.keys()].join())
          errors.push(
            `a listener heard ${heard.length} of ${sentAtMs.length} notifications, or in another order`,
          );
        await client.end();
      }
    });
  }

  /** They send nothing until the end. */
  async silent(count: number): Promise<void> {
    const clients: pg.Client[] = [];
    while (clients.length < count) clients.push(await this.connect(false));
    const stopped = new Promise<void>((resolve) => this.stoppers.push(resolve));
    this.run(`${count} silent`, async ({ errors }) => {
      await stopped;
      for (const client of clients) {
        await client.query('SELECT 1').catch(({ message }: Error) => errors.push(message));
        await client.end();
      }
    });
  }

  private run(name: string, load: (outcome: Outcome) => Promise<void>): void {
    const outcome: Outcome = { name, errors: [], commits: new Map(), waits: [] };
    this.work.push(
      load(outcome)
        .catch(({ message }: Error) => outcome.errors.push(message))
        .then(() => outcome),
    );
  }

  /** Until it is stopped, or has failed. */
  private async repeat(
    outcome: Outcome,
    tag: string,
    write: (n: number) => Promise<unknown>,
    pauseMs = PAUSE_MS,
  ): Promise<void> {
    try {
      for (let n = 1; this.running; n++) {
        const startMs = performance.now();
        await write(n);
        outcome.commits.set(tag, n);
        outcome.waits.push([Date.now(), performance.now() - startMs]);
        await sleep(pauseMs);
      }
    } catch (error) {
      outcome.errors.push((error as Error).message);
    }
  }

  private options(tls: boolean): pg.ClientConfig {
    const ssl = tls && { rejectUnauthorized: false };
    return { host: LOOPBACK, port: this.port, user: USER, password: PASSWORD, database: 'postgres', ssl };
  }

  private async connect(tls: boolean): Promise<pg.Client> {
    // A query on a connection that has been lost fails, which is where it is counted.
    const client = new pg.Client(this.options(tls)).on('error', () => {});
    await client.connect();
    return client;
  }
}
