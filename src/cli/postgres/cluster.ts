import { appendFileSync, createWriteStream } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { serverAccount } from './account.js';
import type { Child } from './child.js';
import type { Installation } from './locate.js';
import { claimPort, LOOPBACK, type PortClaim } from './port.js';
import { Workspace } from './workspace.js';

export const SUPERUSER = 'postgres';

export interface ClusterOptions {
  /** Entries for postgresql.conf. They win over ours. */
  readonly settings?: Readonly<Record<string, string>>;
  /** The lines of pg_hba.conf. The superuser is still trusted on the Unix socket, which `sql` uses. */
  readonly hba?: string;
  /** Abandons the start, leaving nothing behind. */
  readonly signal?: AbortSignal;
}

/** The line of postmaster.pid, from 0, in which the server says how far it has come. */
const PID_FILE_STATUS_LINE = 7;

/** A throwaway PostgreSQL server on loopback: UTF8, trust, no fsync. It ends with this process at the latest. */
export class Cluster {
  readonly port: number;
  readonly socketDir: string;
  /** The directory of psql, pgbench and the rest. */
  readonly bin: string;
  /** The major version. */
  readonly version: number;
  readonly logFile: string;
  private readonly account = serverAccount();
  private readonly workspace = new Workspace(this.account);
  private readonly dataDir = join(this.workspace.directory, 'data');
  private postmaster: Child | undefined;

  private constructor(
    installation: Installation,
    private readonly claim: PortClaim,
  ) {
    this.port = claim.port;
    this.socketDir = this.workspace.directory;
    this.bin = installation.bin;
    this.version = installation.version;
    this.logFile = this.workspace.write('postgres.log', '');
  }

  static async start(installation: Installation, options: ClusterOptions = {}): Promise<Cluster> {
    const cluster = new Cluster(installation, await claimPort());
    const abandon = (): void => void cluster.stop();
    options.signal?.addEventListener('abort', abandon);
    try {
      options.signal?.throwIfAborted();
      await cluster.initialize(options);
      await cluster.resume();
      return cluster;
    } catch (error) {
      await cluster.stop();
      throw error;
    } finally {
      options.signal?.removeEventListener('abort', abandon);
    }
  }

  /** Runs a script as the superuser, a statement at a time. Returns rows as `a|b` lines; throws at an error. */
  async sql(text: string, database = 'postgres'): Promise<string> {
    const server = ['-h', this.socketDir, '-p', String(this.port), '-U', SUPERUSER, '-d', database];
    const psql = this.client('psql', [...server, '-XAtqw', '-v', 'ON_ERROR_STOP=1']);
    return (await psql.output(text)).replace(/\n$/, '');
  }

  /** Starts one of this installation's client programs. It is stopped with the cluster. */
  client(program: 'psql' | 'pgbench', args: readonly string[]): Child {
    return this.workspace.start(join(this.bin, program), args);
  }

  /** Shuts the server down, ending its sessions. The data and the claim on the port stay. */
  async halt(): Promise<void> {
    await this.postmaster?.stop('SIGINT');
    this.postmaster = undefined;
  }

  /** Starts the server on the same port, unless it is running. */
  async resume(): Promise<void> {
    if (this.postmaster) return;
    const postmaster = this.workspace.start(join(this.bin, 'postgres'), ['-D', this.dataDir], {
      account: this.account,
      stopSignal: 'SIGQUIT', // No checkpoint: the data is about to be deleted.
    });
    postmaster.process.stderr.pipe(createWriteStream(this.logFile, { flags: 'a' }));
    this.postmaster = postmaster;
    await postmaster.until('it accepted connections', () => this.isReady());
  }

  /** Stops the server and deletes it. */
  async stop(): Promise<void> {
    await this.workspace.remove();
    this.claim.release();
  }

  private async initialize({ settings, hba }: ClusterOptions): Promise<void> {
    const args = [
      '-D',
      this.dataDir,
      '-U',
      SUPERUSER,
      '-A',
      'trust',
      '-E',
      'UTF8',
      '--no-locale',
      '--no-sync',
    ];
    await this.workspace.start(join(this.bin, 'initdb'), args, { account: this.account }).output();

    const lines = Object.entries({
      listen_addresses: LOOPBACK,
      port: String(this.port),
      unix_socket_directories: this.socketDir,
      fsync: 'off',
      ...settings,
    }).map(([name, value]) => `${name} = '${value.replace(/['\\]/g, '$&$&')}'\n`);
    appendFileSync(join(this.dataDir, 'postgresql.conf'), lines.join(''));
    if (hba !== undefined) this.workspace.write('data/pg_hba.conf', `local all ${SUPERUSER} trust\n${hba}\n`);
  }

  private async isReady(): Promise<boolean> {
    const pidFile = await readFile(join(this.dataDir, 'postmaster.pid'), 'utf8').catch(() => '');
    return pidFile.split('\n')[PID_FILE_STATUS_LINE]?.trim() === 'ready';
  }
}
