import { formatAddress } from '../../config/config.js';
import type { Pool } from '../../pool/pool.js';
import type { Monitor } from './monitor.js';
import { type HostSettings, Survey } from './survey.js';

/** The settings that are compared because a read has asked for them. A read of any other stays on the primary. */
const MAX_NAMED_SETTINGS = 256;
/** The least time from one survey to the next, and to the next after one that failed. */
const SURVEY_INTERVAL_MS = 5;
const RETRY_MS = 1_000;

/** The settings that one pool's sessions start with on one host, read again whenever they may have changed. */
export class HostDefaults {
  readonly survey: Survey;
  private settings: HostSettings | undefined;
  /** The monitor's count when they were asked for. */
  private reconfigurations = -1;
  private readonly names = new Set<string>();
  private failed = false;
  private dueAtMs = 0;

  constructor(
    private readonly pool: Pool,
    private readonly monitor: Monitor,
    private readonly onNews: () => void,
  ) {
    this.survey = new Survey(pool, monitor);
  }

  /** The settings as they are now, with these among them. Those of a host that is down are the last that it had. */
  get(names: readonly string[], nowMs: number): HostSettings | 'awaited' | 'unknown' {
    const { settings, monitor } = this;
    let complete = this.reconfigurations === monitor.reconfigurations;
    for (const name of names) complete &&= settings?.named.has(name) === true;
    if (complete && settings !== undefined) return settings;
    for (const name of names) if (this.names.size < MAX_NAMED_SETTINGS) this.names.add(name);
    if (!names.every((name) => this.names.has(name))) return 'unknown';
    if (monitor.status === undefined) return monitor.heard ? 'unknown' : 'awaited';
    if (!this.survey.underWay && nowMs >= this.dueAtMs) this.read(nowMs);
    return this.failed ? 'unknown' : 'awaited';
  }

  /** Has these read again, unless they have been. */
  outdate(settings: HostSettings): void {
    if (this.settings === settings) this.settings = undefined;
  }

  private read(nowMs: number): void {
    const { runtime, spec } = this.pool;
    const { reconfigurations, address } = this.monitor;
    this.dueAtMs = nowMs + SURVEY_INTERVAL_MS;
    this.survey.start([...this.names], (outcome) => {
      if (typeof outcome !== 'string') {
        [this.settings, this.reconfigurations] = [outcome, reconfigurations];
      } else {
        const fields = {
          database: spec.database,
          user: spec.destination.user,
          server: formatAddress(address),
        };
        if (!this.failed && !this.pool.router.closed)
          runtime.log.warn(
            { ...fields, cause: outcome },
            "could not read a host's settings, to compare them",
          );
        this.dueAtMs = runtime.now() + RETRY_MS;
      }
      this.failed = typeof outcome === 'string';
      this.onNews();
    });
  }
}
