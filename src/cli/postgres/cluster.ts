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
  /** The `dataDir` of a halted cluster, to copy rather than run initdb. The copy has the same system identifier. */
  readonly template?: string;
  /** A program and its arguments, such as valgrind's, to run the server under. It must keep the process id. */
  readonly runUnder?: readonly string[];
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
  readonly dataDir = join(this.workspace.directory, 'data');
  private postmaster: Child | undefined;

  private constructor(
    installation: Installation,
    private readonly claim: PortClaim,
    private readonly runUnder: readonly string[],
  ) {
    this.port = claim.port;
    this.socketDir = this.workspace.directory;
    this.bin = installation.bin;
    this.version = installation.version;
    this.logFile = this.workspace.write('postgres.log', '');
  }

  static start(installation: Installation, options: ClusterOptions = {}): Promise<Cluster> {
    return Cluster.create(installation, options, (cluster) => cluster.initialize(options.template));
  }

  /** Starts a streaming hot standby. It has the primary's settings and HBA rules, unless `options` differ. */
  static startStandby(primary: Cluster, options: ClusterOptions = {}): Promise<Cluster> {
    return Cluster.create(primary, options, (standby) => standby.copy(primary));
  }

  private static async create(
    installation: Installation,
    options: ClusterOptions,
    makeData: (cluster: Cluster) => Promise<void>,
  ): Promise<Cluster> {
    const cluster = new Cluster(installation, await claimPort(), options.runUnder ?? []);
    const abandon = (): void => void cluster.stop();
    options.signal?.addEventListener('abort', abandon);
    try {
      options.signal?.throwIfAborted();
      await makeData(cluster);
      cluster.configure(options);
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
    const psql = this.client('psql', [...this.address(), '-d', database, '-XAtqw', '-v', 'ON_ERROR_STOP=1']);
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

  /** Stops the server at once and without a checkpoint, as a crash would. `resume` then recovers. */
  async kill(): Promise<void> {
    await this.postmaster?.stop('SIGQUIT');
    this.postmaster = undefined;
  }

  /** Starts the server on the same port, unless it is running. */
  async resume(): Promise<void> {
    if (this.postmaster) return;
    const [program, ...args] = [...this.runUnder, join(this.bin, 'postgres')];
    const postmaster = this.workspace.start(program, [...args, '-D', this.dataDir], {
      account: this.account,
      stopSignal: 'SIGQUIT', // No checkpoint: the data is about to be deleted.
    });
    postmaster.process.stderr.pipe(createWriteStream(this.logFile, { flags: 'a' }));
    this.postmaster = postmaster;
    await postmaster.until('it accepted connections', () => this.isReady());
  }

  /** Makes a standby a primary, and returns once it accepts writes. */
  async promote(): Promise<void> {
    if ((await this.sql('select pg_promote()')) !== 't')
      throw new Error('the standby was not promoted in time');
  }

  /**
   * Has a standby stream from `primary`, without waiting until it does. A stopped primary comes back as a
   * standby. Either way, it must have no WAL that `primary` lacks.
   */
  follow(primary: Cluster): void {
    this.appendSettings({
      primary_conninfo: `host='${primary.socketDir}' port=${primary.port} user=${SUPERUSER}`,
    });
    if (this.postmaster) this.postmaster.process.kill('SIGHUP');
    else this.workspace.write('data/standby.signal', '');
  }

  /** Stops the server and deletes it. */
  async stop(): Promise<void> {
    await this.workspace.remove();
    this.claim.release();
  }

  private address(): string[] {
    return ['-h', this.socketDir, '-p', String(this.port), '-U', SUPERUSER];
  }

  private async initialize(template: string | undefined): Promise<void> {
    if (template === undefined) {
      await this.writeData('initdb', ['-U', SUPERUSER, '-A', 'trust', '-E', 'UTF8', '--no-locale']);
    } else {
      await this.workspace.start('cp', ['-Rp', template, this.dataDir], { account: this.account }).output();
    }
  }

  private async copy(primary: Cluster): Promise<void> {
    await this.writeData('pg_basebackup', [...primary.address(), '-w', '--checkpoint=fast', '--no-manifest']);
    this.follow(primary);
  }

  private async writeData(program: 'initdb' | 'pg_basebackup', args: readonly string[]): Promise<void> {
    const all = ['-D', this.dataDir, '--no-sync', ...args];
    await this.workspace.start(join(this.bin, program), all, { account: this.account }).output();
  }

  private configure({ settings, hba }: ClusterOptions): void {
    this.appendSettings({
      listen_addresses: LOOPBACK,
      port: String(this.port),
      unix_socket_directories: this.socketDir,
      fsync: 'off',
      // Standbys have no slots, and each new one's checkpoint would remove WAL that the others need.
      wal_keep_size: '256MB',
      ...settings,
    });
    if (hba === undefined) return;
    this.workspace.write('data/pg_hba.conf', `local all,replication ${SUPERUSER} trust\n${hba}\n`);
  }

  /** The last entry for a name is the one that counts. */
  private appendSettings(settings: Readonly<Record<string, string>>): void {
    const lines = Object.entries(settings).map(
      ([name, value]) => `${name} = '${value.replace(/['\\]/g, '$&$&')}'\n`,
    );
    appendFileSync(join(this.dataDir, 'postgresql.conf'), lines.join(''));
  }

  private async isReady(): Promise<boolean> {
    const pidFile = await readFile(join(this.dataDir, 'postmaster.pid'), 'utf8').catch(() => '');
    return pidFile.split('\n')[PID_FILE_STATUS_LINE]?.trim() === 'ready';
  }
}
