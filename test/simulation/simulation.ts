/**
 * One run of the real pool, session, sql and routing code between model clients and a model server.
 *
 * Faults come until most of the work is done. Then they stop, and every client must finish, the servers must come to
 * rest with nothing left on them, and the pooler must be able to close. Everything follows from the seed.
 */

import type { Pool } from '../../src/pool/pool.js';
import { loadParser } from '../../src/sql/shapes.js';
import { PoolCell } from '../../src/stats/counters.js';
import { Counts } from '../../src/stats/snapshot.js';
import { Table } from '../../src/stats/table.js';
import { Cluster } from './backend.js';
import { Caps } from './caps.js';
import { type Crowd, ModelClient } from './client.js';
import { Socket } from './network.js';
import { Pooler } from './pooler.js';
import { configOf, drawHabits, drawScenario, drawStartup, drawTuning, type Scenario } from './scenario.js';
import { CALM, World } from './world.js';

/** On the simulated clock. It is far above every delay of the pooler's own. */
const PATIENCE_MS = 20_000;
const STORM_MS = 3_000;
/** The share of the flights that are sent among faults. */
const STORMY_SHARE = 0.85;

export interface Outcome {
  readonly failure: string | undefined;
  /** How often each thing that the run is meant to bring about did happen. */
  readonly counts: Readonly<Record<string, number>>;
  readonly trace: readonly string[] | undefined;
}

export async function simulate(seed: number, traced = false): Promise<Outcome> {
  await loadParser();
  const world = new World(seed, traced);
  await new Simulation(world).run();
  return world;
}

/** Plays a seed that has failed once more, and tells what led up to that. */
export async function explain(seed: number, lines = 80): Promise<string> {
  const { failure, trace = [] } = await simulate(seed, true);
  const command = `npm run simulate -- --from ${seed} --seeds 1 --trace`;
  return [`seed ${seed}: ${failure}`, ...trace.slice(-lines), `For the whole trace: ${command}`].join('\n');
}

class Simulation {
  private readonly scenario: Scenario;
  private readonly cluster: Cluster;
  private readonly caps: Caps;
  private readonly pooler: Pooler;
  private readonly crowd: Crowd;
  private lastClient = 0;
  /** How many clients have flights left, whether or not they are connected just now. */
  private unfinished = 0;

  constructor(private readonly world: World) {
    const scenario = drawScenario(world.dice);
    const tuning = drawTuning(world.dice);
    world.note('scenario', JSON.stringify({ ...scenario, tuning }));
    this.scenario = scenario;
    this.cluster = new Cluster(world, scenario.moduleChance, scenario.mostLagMs);
    this.caps = new Caps(tuning, (failure) => world.fail(failure));
    this.pooler = new Pooler(world, configOf(scenario, tuning), scenario.workers, ({ host }) => {
      const [poolers, servers] = Socket.pair(world);
      this.caps.watch(poolers, host);
      this.cluster.accept(servers, host === 'replica');
      return poolers;
    });
    this.crowd = {
      world,
      pooler: this.pooler,
      ledger: this.cluster.ledger,
      present: new Set(),
      consistency: scenario.consistency,
      acknowledged: 0,
      serverLost: false,
    };
  }

  async run(): Promise<void> {
    const { world, scenario, pooler, crowd, cluster } = this;
    world.weather = scenario.weather;
    for (; this.unfinished < scenario.clients; this.unfinished++) this.arrive(scenario.flights);
    await this.storm();

    world.note('faults', 'stop');
    world.weather = CALM;
    pooler.reload(pooler.config);
    if (!(await world.runUntil(() => this.unfinished === 0, PATIENCE_MS)))
      world.fail(`these never finished: ${Array.from(crowd.present, ({ activity }) => activity).join(', ')}`);
    if (!(await world.runUntil(() => this.unrest() === undefined, PATIENCE_MS)))
      world.fail(`after the last client had left, ${this.unrest()}`);
    this.countCoverage();

    pooler.close();
    if (!(await world.runUntil(() => pooler.empty && cluster.backends.size === 0, PATIENCE_MS)))
      world.fail('the pooler could not close its servers');
  }

  private arrive(flights: number): void {
    const { world, scenario } = this;
    const { dice } = world;
    world.after(dice.span(0.01, 3), () => {
      const character = {
        id: ++this.lastClient,
        user: dice.pick(scenario.users),
        startup: drawStartup(dice, scenario),
        habits: drawHabits(dice, scenario),
        flights,
        mostThinkMs: scenario.mostThinkMs,
      };
      new ModelClient(this.crowd, character, (left) => (left > 0 ? this.arrive(left) : this.unfinished--));
    });
  }

  /** Upsets follow the clients' progress and not the clock, or most would fall where all is stalled. */
  private async storm(): Promise<void> {
    const { world, scenario } = this;
    const progress = (): number => world.counts['segments checked'] ?? 0;
    const over = (): boolean =>
      this.unfinished <= (1 - STORMY_SHARE) * scenario.clients || world.nowMs > STORM_MS;
    while (!over() && world.failure === undefined) {
      const before = progress();
      await world.runUntil(() => progress() > before || over(), Number.POSITIVE_INFINITY);
      for (const [upset, chance] of Object.entries(scenario.upsets))
        if (world.dice.chance(chance)) world.after(world.dice.span(0.01, 2), () => this.upset(upset));
    }
  }

  private upset(upset: string): void {
    const { world, pooler, caps } = this;
    const victim = world.dice.pick([...this.cluster.backends.values()]);
    if (world.weather === CALM || victim === undefined) return;
    world.count(`${upset}s`);
    if (upset === 'reload') {
      caps.tuning = drawTuning(world.dice);
      world.note('faults', `reload ${JSON.stringify(caps.tuning)}`);
      pooler.reload(configOf(this.scenario, caps.tuning));
    } else if (upset === 'pause') {
      world.note('faults', 'pause');
      pooler.reload(pooler.config, true);
      world.after(world.dice.span(0.1, 100), () => pooler.reload(pooler.config));
    } else if (upset === 'reconnect') {
      world.note('faults', 'reconnect');
      for (const pool of pooler.pools) pool.reconnect();
    } else {
      world.note('faults', `${upset} of ${victim.name}`);
      this.crowd.serverLost = true;
      if (upset === 'reset') victim.socket.reset();
      else victim.terminate();
    }
  }

  /** What keeps the pooler and its servers from being at rest. */
  private unrest(): string | undefined {
    const busy = this.pooler.pools.find((pool) => !isAtRest(pool));
    if (busy !== undefined)
      return `the pool of ${busy.spec.destination.user} on ${busy.spec.destination.address.host} stayed busy`;
    for (const { name, interpreter } of this.cluster.backends.values()) {
      if (interpreter !== undefined && (interpreter.state.pinned || interpreter.state.status !== 'I'))
        return `${name} kept a client's state or transaction`;
    }
    return this.caps.excess;
  }

  private countCoverage(): void {
    const { world } = this;
    const rows = new Table(this.pooler.statistics.pools, 0).read();
    const counts = Counts.sum(rows.map(({ cells }) => new Counts(cells)));
    world.count('commits', this.cluster.ledger.version);
    world.count('probes', counts.get(PoolCell.Probes));
    world.count('version checks', counts.get(PoolCell.VersionChecks));
    world.count('catalog lookups', counts.get(PoolCell.CatalogLookups));
    world.count('lanes', counts.lanes.batches);
    world.count('lazy transactions', counts.get(PoolCell.LazyTransactions));
    world.count('reads in lanes', counts.lanes.reads);
    world.count('reads on the replica', counts.get(PoolCell.ReplicaReads));
    for (const [cause, count] of Object.entries(counts.lanes.reruns)) world.count(`re-runs: ${cause}`, count);
    for (const [cause, count] of Object.entries(counts.fallbacks)) world.count(`fallbacks: ${cause}`, count);
    for (const reason of ['temp objects', 'advisory locks'] as const)
      world.count(`pins: ${reason}`, counts.pins[reason]);
  }
}

function isAtRest({ clients, quiet, servers, groups, connector: { connectionLimits } }: Pool): boolean {
  return (
    clients === 0 &&
    quiet &&
    [groups.own, ...groups].every((group) => group.held + group.waiting === 0 && !group.claiming) &&
    connectionLimits.held === servers.size &&
    connectionLimits.sharedLimit.pins().pinned === 0
  );
}
