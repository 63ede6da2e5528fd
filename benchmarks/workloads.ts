export interface Workload {
  /** The words that --only chooses by. */
  readonly name: string;
  /** The pgbench flags that choose the script. */
  readonly script: readonly string[];
  readonly protocol: 'simple' | 'extended' | 'prepared';
  readonly clients: number;
  /** Whether the tables must be tidied after each run. */
  readonly writes: boolean;
}

export const WORKLOADS: readonly Workload[] = [
  { name: 'select simple 64', script: ['-S'], protocol: 'simple', clients: 64, writes: false },
  { name: 'select extended 64', script: ['-S'], protocol: 'extended', clients: 64, writes: false },
  { name: 'update simple 64', script: ['-N'], protocol: 'simple', clients: 64, writes: true },
  { name: 'update extended 64', script: ['-N'], protocol: 'extended', clients: 64, writes: true },
  { name: 'select simple 1', script: ['-S'], protocol: 'simple', clients: 1, writes: false },
  { name: 'select extended 1', script: ['-S'], protocol: 'extended', clients: 1, writes: false },
  { name: 'update simple 1', script: ['-N'], protocol: 'simple', clients: 1, writes: true },
  { name: 'update extended 1', script: ['-N'], protocol: 'extended', clients: 1, writes: true },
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
