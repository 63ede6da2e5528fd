import { lookup } from 'node:dns/promises';
import type { Usage } from '../../admin/controls.js';
import type { Config } from '../../config/config.js';

/** Beyond this many, the oldest names without connections are forgotten. */
export const MAX_NAMES = 1024;
/** However short its life, a name is not looked up more often than this merely because it has connections. */
const MIN_REFRESH_MS = 1_000;

export type Resolver = (name: string) => Promise<readonly string[]>;

interface Watcher {
  readonly address: string;
  readonly onGone: () => void;
}

interface Entry {
  addresses: readonly string[];
  /** Why there are none. */
  failure: Error | undefined;
  answeredAtMs: number;
  asking: Promise<void> | undefined;
  turn: number;
  readonly watchers: Set<Watcher>;
}

const systemResolver: Resolver = async (name) =>
  (await lookup(name, { all: true })).map(({ address }) => address);

/** The addresses of the servers' names. The system's resolver gives no lifetimes, so the settings do. */
export class NameCache {
  private readonly entries = new Map<string, Entry>();

  constructor(
    private readonly settings: () => Pick<Config, 'dnsMaxTtlMs' | 'dnsNxdomainTtlMs'>,
    private readonly resolve: Resolver = systemResolver,
    private readonly now: () => number = () => performance.now(),
  ) {}

  /** All of them, beginning each time with the next. */
  async addressesOf(name: string): Promise<string[]> {
    const entry = this.entryOf(name);
    if (this.lifeLeftMs(entry) <= 0) await this.refresh(name, entry);
    const { addresses, failure } = entry;
    if (addresses.length === 0) throw new Error(`could not look up ${name}: ${failure?.message}`);
    const first = entry.turn++ % addresses.length;
    return [...addresses.slice(first), ...addresses.slice(0, first)];
  }

  /** Calls back when an answer for the name lacks the address. Returns what ends the watch. */
  watch(name: string, address: string, onGone: () => void): () => void {
    const { watchers } = this.entryOf(name);
    const handler = { address, onGone };
    watchers.add(handler);
    return () => void watchers.delete(handler);
  }

  tick(): void {
    for (const [name, entry] of this.entries) {
      const due = this.lifeLeftMs(entry) <= 0 && this.now() - entry.answeredAtMs >= MIN_REFRESH_MS;
      if (due && entry.watchers.size > 0) void this.refresh(name, entry);
    }
  }

  list(): Usage['dnsHosts'] {
    return Array.from(this.entries, ([name, entry]) => ({
      name,
      ttlMs: Math.max(0, this.lifeLeftMs(entry)),
      addresses: entry.addresses,
    }));
  }

  private lifeLeftMs({ answeredAtMs, failure }: Entry): number {
    const { dnsMaxTtlMs, dnsNxdomainTtlMs } = this.settings();
    return answeredAtMs + (failure === undefined ? dnsMaxTtlMs : dnsNxdomainTtlMs) - this.now();
  }

  private entryOf(name: string): Entry {
    const known = this.entries.get(name);
    if (known !== undefined) return known;
    for (const [oldest, { watchers }] of this.entries) {
      if (this.entries.size < MAX_NAMES) break;
      if (watchers.size === 0) this.entries.delete(oldest);
    }
    const entry: Entry = {
      addresses: [],
      failure: undefined,
      answeredAtMs: -Infinity,
      asking: undefined,
      turn: 0,
      watchers: new Set(),
    };
    this.entries.set(name, entry);
    return entry;
  }

  private refresh(name: string, entry: Entry): Promise<void> {
    entry.asking ??= this.resolve(name)
      .then(
        (addresses) => {
          entry.addresses = [...new Set(addresses)];
          entry.failure = undefined;
          for (const { address, onGone } of entry.watchers) if (!addresses.includes(address)) onGone();
        },
        (failure: NodeJS.ErrnoException) => {
          // While the resolver is merely out of reach, its last answer is the best there is.
          if (failure.code === 'ENOTFOUND') entry.addresses = [];
          entry.failure = failure;
        },
      )
      .then(() => {
        entry.answeredAtMs = this.now();
        entry.asking = undefined;
      });
    return entry.asking;
  }
}
