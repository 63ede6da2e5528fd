import { fileURLToPath } from 'node:url';

export const SCALE = 10;

export type Condition = 'fsync' | 'tls' | 'scram';

export interface Workload {
  /** The words that --only chooses by. */
  readonly name: string;
  /** The pgbench flags that choose the script. */
  readonly script: readonly string[];
  readonly protocol: 'simple' | 'extended' | 'prepared';
  readonly clients: number;
  /** What it compares, unless --targets says otherwise. */
  readonly targets: readonly string[];
  /** Whether the tables must be tidied after each run. */
  readonly writes?: boolean;
  readonly condition?: Condition;
  /** Whether it measures the 99th percentile of latency, at half the rate that its first target can reach. */
  readonly paced?: boolean;
}

/** The flags for a script in benchmarks/scripts. */
export const scriptFile = (name: string): string[] => [
  '-f',
  fileURLToPath(new URL(`../benchmarks/scripts/${name}.sql`, import.meta.url)),
];

/** pgbench finds the scale by itself only for its own scripts. */
const scaled = (name: string): string[] => [...scriptFile(name), '-D', `scale=${SCALE}`];

const SCRIPTS = {
  select: { script: ['-S'] },
  update: { script: ['-N'], writes: true },
  tpcb: { script: ['-b', 'tpcb-like'], writes: true },
  mix: { script: ['-b', 'select-only@90', '-b', 'simple-update@10'], writes: true },
  connect: { script: ['-S', '-C'] },
  application: { script: scriptFile('application') },
  'own-name': { script: [...scaled('own-name'), '-D', 'named=0'] },
  block: { script: scaled('block') },
  tenant: { script: scaled('tenant') },
  'read-write': { script: scaled('read-write'), writes: true },
  autocommit: { script: scaled('autocommit'), writes: true },
  insert: { script: scriptFile('insert'), writes: true },
  'insert-block': { script: scriptFile('insert-block'), writes: true },
  sleep: { script: scriptFile('sleep') },
  scan: { script: scriptFile('scan') },
} as const;

const RIVALS = ['direct', 'pgbouncer', 'pgtether'];
const POOLERS = ['pgbouncer', 'pgtether'];
const LAZY = [...POOLERS, 'lazy'];
const LANES = ['no-lanes', 'pgtether'];

function workload(
  script: keyof typeof SCRIPTS,
  protocol: Workload['protocol'],
  clients: number,
  targets: readonly string[],
  variant?: Condition | 'paced',
): Workload {
  const name = [script, protocol, clients, variant ?? 'plain'].join(' ');
  const special = variant === 'paced' ? { paced: true } : variant && { condition: variant };
  return { name, ...SCRIPTS[script], protocol, clients, targets, ...special };
}

export const WORKLOADS: readonly Workload[] = [
  workload('select', 'prepared', 64, RIVALS),
  workload('select', 'extended', 64, RIVALS),
  workload('select', 'simple', 64, RIVALS),
  workload('own-name', 'extended', 64, POOLERS),
  workload('select', 'extended', 1000, POOLERS),
  workload('application', 'extended', 64, POOLERS),
  workload('block', 'extended', 64, LAZY),
  workload('tenant', 'extended', 64, LAZY),
  workload('read-write', 'extended', 64, LAZY),
  workload('update', 'extended', 64, LAZY),
  workload('update', 'extended', 64, POOLERS, 'fsync'),
  workload('update', 'extended', 64, POOLERS, 'tls'),
  workload('tpcb', 'simple', 64, POOLERS),
  workload('mix', 'simple', 64, POOLERS),
  workload('autocommit', 'extended', 64, POOLERS),
  workload('insert', 'extended', 64, POOLERS),
  workload('insert-block', 'simple', 64, POOLERS),
  workload('select', 'extended', 8, POOLERS),
  workload('select', 'extended', 1, POOLERS),
  workload('update', 'extended', 1, POOLERS),
  workload('connect', 'extended', 16, POOLERS),
  workload('connect', 'extended', 16, POOLERS, 'scram'),
  workload('select', 'simple', 1, LANES),
  workload('select', 'extended', 64, ['pgbouncer', ...LANES], 'paced'),
  workload('sleep', 'extended', 64, LANES),
  workload('scan', 'extended', 64, LANES),
];

/** The workloads whose name has every word of at least one filter. No filter means all of them. */
export function selectWorkloads(filters: readonly string[]): readonly Workload[] {
  if (filters.length === 0) return WORKLOADS;
  const idle = filters.find((filter) => !WORKLOADS.some((workload) => matches(workload, filter)));
  if (idle !== undefined) {
    throw new Error(
      `no workload matches "${idle}"; there are: ${WORKLOADS.map(({ name }) => name).join(', ')}`,
    );
  }
  return WORKLOADS.filter((workload) => filters.some((filter) => matches(workload, filter)));
}

function matches({ name }: Workload, filter: string): boolean {
  return filter.split(' ').every((word) => name.split(' ').includes(word));
}
