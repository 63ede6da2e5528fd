import type { SharedCounters, SharedCounterTable } from '../../stats/shared-counters.js';

const Word = { Version: 0, Host: 1, Timeline: 2, SystemIdHigh: 3, SystemIdLow: 4 } as const;

export interface PrimaryRecord {
  readonly address: string;
  readonly systemId: string;
  readonly timeline: number;
}

/** The latest primary that any pool of any worker has known on a set of hosts. */
export class LastPrimary {
  private readonly counters: SharedCounters;

  /** The addresses must be in the same order for every worker. */
  constructor(
    counterTable: SharedCounterTable,
    private readonly addresses: readonly string[],
  ) {
    this.counters = counterTable.open(['last primary', ...addresses], true);
  }

  /** 0 until there has been a primary. It changes whenever `latest` does. */
  get version(): number {
    return Atomics.load(this.counters.shared, Word.Version);
  }

  get latest(): PrimaryRecord | undefined {
    return this.counters.locked(() => this.read());
  }

  /** Of two on one timeline, the first stays. */
  record({ address, systemId, timeline }: PrimaryRecord): void {
    const { shared } = this.counters;
    this.counters.locked(() => {
      const latest = this.read();
      if (latest?.systemId === systemId && latest.timeline >= timeline) return;
      shared[Word.Host] = this.addresses.indexOf(address);
      shared[Word.Timeline] = timeline;
      shared[Word.SystemIdHigh] = Number(BigInt(systemId) >> 32n);
      shared[Word.SystemIdLow] = Number(BigInt.asIntN(32, BigInt(systemId)));
      Atomics.add(shared, Word.Version, 1);
    });
  }

  private read(): PrimaryRecord | undefined {
    const [version, host = 0, timeline = 0, high = 0, low = 0] = this.counters.shared;
    if (version === 0) return undefined;
    const systemId = String((BigInt(high) << 32n) | BigInt(low >>> 0));
    return { address: this.addresses[host] as string, systemId, timeline: timeline >>> 0 };
  }
}
