import { fileURLToPath } from 'node:url';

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
  /** Whether the server is a millisecond away. */
  readonly distant?: boolean;
  /** Whether it measures the 99th percentile of latency, at half the rate that its first target can reach. */
  readonly paced?: boolean;
}

/** The flags for a script in benchmarks/scripts. */
export const scriptFile = (name: string): string[] => [
  '-f',
  fileURLToPath(new URL(`../benchmarks/scripts/${name}.sql`, import.meta.url)),
];

const SCRIPTS = {
  select: { script: ['-S'] },
  update: { script: ['-N'], writes: true },
  tpcb: { script: ['-b', 'tpcb-like'], writes: true },
  mix: { script: ['-b', 'select-only@90', '-b', 'simple-update@10'], writes: true },
  application: { script: scriptFile('application') },
  sleep: { script: scriptFile('sleep') },
  scan: { script: scriptFile('scan') },
} as const;

const RIVALS = ['direct', 'pgbouncer', 'pgtether'];
const POOLERS = ['pgbouncer', 'pgtether'];
const LANES = ['no-lanes', 'pgtether'];

function workload(
  script: keyof typeof SCRIPTS,
  protocol: Workload['protocol'],
  clients: number,
  targets: readonly string[],
  variant?: 'distant' | 'paced',
): Workload {
  const name = [script, protocol, clients, ...(variant ? [variant] : [])].join(' ');
  return { name, ...SCRIPTS[script], protocol, clients, targets, ...(variant && { [variant]: true }) };
}

export const WORKLOADS: readonly Workload[] = [
  workload('select', 'prepared', 64, ['direct', 'pgbouncer', 'probes', 'pgtether']),
  workload('select', 'extended', 64, RIVALS),
  workload('select', 'simple', 64, RIVALS),
  workload('select', 'extended', 1000, POOLERS),
  workload('application', 'extended', 64, POOLERS),
  workload('select', 'extended', 64, POOLERS, 'distant'),
  workload('update', 'simple', 64, POOLERS),
  workload('update', 'extended', 64, POOLERS),
  workload('tpcb', 'simple', 64, POOLERS),
  workload('mix', 'simple', 64, POOLERS),
  workload('select', 'simple', 1, ['pgbouncer', ...LANES]),
  workload('select', 'extended', 1, POOLERS),
  workload('update', 'simple', 1, POOLERS),
  workload('update', 'extended', 1, POOLERS),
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
