import type { Plan, Preparation } from '../io/coordinator.js';
import type { Runtime } from '../io/runtime.js';
import type { Pools } from '../pool/pools.js';
import { ErrorResponse } from '../wire/error-response.js';
import { type OpenSubstitute, Signal, type Target } from './signal.js';
import { Substitute } from './substitute.js';
import { type Premises, Vacancy } from './vacancy.js';

/** For each worker. They are beside every cap on servers. */
const MAX_SUBSTITUTES = 64;
const POLL_MS = 2;

export interface Register {
  targets(): Target[];
  /** By the process id of its greeting, or one that it has been shown. */
  targetOf(pid: number): Target | undefined;
}

interface Arrangement {
  /** The worker of the client whose statement it is for. */
  readonly worker: number;
  readonly signals: Signal[];
  readonly vacancies: readonly Vacancy[];
  readonly substitutes: Substitute[];
  ending: boolean;
}

/** What one worker has done for the plans of statements that are under way, on whichever worker. */
export class Arrangements implements Premises {
  readonly sweeps: Premises['sweeps'] = new WeakMap();
  private readonly byId = new Map<number, Arrangement>();

  constructor(
    private readonly runtime: Runtime,
    readonly pools: Pools,
    private readonly register: Register,
  ) {}

  targets(): Target[] {
    return this.register.targets();
  }

  onSweep(mention: string): void {
    const sweep = { atMs: this.runtime.now(), id: this.runtime.nextId() };
    for (const pool of this.pools.primaries())
      if (mention.includes(pool.spec.destination.database)) this.sweeps.set(pool, sweep);
  }

  async prepare(worker: number, id: number, plan: Plan): Promise<Preparation> {
    const vacancies = plan.databases.map((change) => new Vacancy(this, change, plan.clientId));
    const arrangement: Arrangement = { worker, signals: [], vacancies, substitutes: [], ending: false };
    const open: OpenSubstitute = (...given) => {
      if (this.substitutes().length >= MAX_SUBSTITUTES) return undefined;
      const substitute = new Substitute(...given);
      arrangement.substitutes.push(substitute);
      return substitute;
    };
    this.byId.set(id, arrangement);
    await Promise.all(vacancies.map((vacancy) => vacancy.begin(open)));
    while (vacancies.some(({ closing }) => closing))
      await new Promise<void>((resolve) => this.runtime.schedule(POLL_MS, resolve));

    const pids: [number, number][] = [];
    let failure: Preparation['failure'];
    const begin = async (pid: number): Promise<void> => {
      const target = this.register.targetOf(pid);
      if (target === undefined) return;
      const signal = new Signal(target, plan);
      arrangement.signals.push(signal);
      const real = await signal.begin(open);
      if (real instanceof ErrorResponse) {
        const message = `the pooler could not open a server connection to signal process ${pid}: ${real.message}`;
        failure = { code: real.code, message };
      } else if (real !== undefined) pids.push([pid, real]);
    };
    await Promise.all(plan.pids.map(begin));
    return { pids, failure };
  }

  async conclude(id: number, succeeded: boolean): Promise<void> {
    const arrangement = this.byId.get(id);
    if (arrangement === undefined || arrangement.ending) return;
    arrangement.ending = true;
    const { signals, vacancies } = arrangement;
    await Promise.all([...signals, ...vacancies].map((part) => part.end(succeeded)));
    this.byId.delete(id);
  }

  /** That worker has died. What its statements did is not known. */
  abandon(worker: number): void {
    for (const [id, arrangement] of this.byId)
      if (arrangement.worker === worker) void this.conclude(id, true);
  }

  tick(nowMs: number): void {
    for (const { substitutes, vacancies, ending } of this.byId.values()) {
      for (const substitute of substitutes) substitute.tick(nowMs);
      for (const vacancy of ending ? [] : vacancies) vacancy.review();
    }
  }

  close(): void {
    for (const substitute of this.substitutes()) substitute.close();
  }

  private substitutes(): Substitute[] {
    return [...this.byId.values()].flatMap(({ substitutes }) => substitutes);
  }
}
