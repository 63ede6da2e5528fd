/**
 * What a seed makes of its run. Each leaves out some kinds of statement and fault altogether, since a bug that needs
 * one thing to happen often is hidden where everything happens a little.
 */

import type { Config } from '../../src/config/config.js';
import { parseConfig } from '../../src/config/load.js';
import type { Dice } from './dice.js';
import { DATABASE } from './pooler.js';
import { type Habits, type Mix, SETTINGS } from './workload.js';
import type { Weather } from './world.js';

/** The general settings that a reload changes. */
export type Tuning = ReturnType<typeof drawTuning>;
export type Scenario = ReturnType<typeof drawScenario>;

const sometimes = (dice: Dice, chance: number, ...amounts: number[]): number =>
  dice.chance(chance) ? dice.pick(amounts) : 0;

export function drawScenario(dice: Dice) {
  // Lanes need a crowd of clients that have equal settings, and do little but plain reads.
  const rush = dice.chance(0.3);
  // Lazy blocks, and blocks that end early, need clients that begin many, and mostly read in them.
  const lazy = dice.chance(0.3);
  const blocks = lazy || dice.chance(0.25);
  const weather: Weather = {
    split: sometimes(dice, 0.6, 0.02, 0.1, 0.4),
    delay: sometimes(dice, 0.6, 0.02, 0.2),
    stall: sometimes(dice, 0.4, 0.002, 0.01),
    slowStatement: sometimes(dice, 0.8, 0.01, 0.05, 0.2),
    cancel: sometimes(dice, 0.5, 0.05, 0.3),
    desertion: sometimes(dice, 0.4, 0.02, 0.08),
  };
  return {
    weather,
    lazy,
    /** How likely each is after a segment has been answered. */
    upsets: {
      reset: sometimes(dice, 0.3, 0.01, 0.04),
      termination: sometimes(dice, 0.2, 0.01, 0.04),
      reload: sometimes(dice, 0.4, 0.02, 0.06),
      reconnect: sometimes(dice, 0.1, 0.02),
      pause: sometimes(dice, 0.1, 0.02),
    },
    moduleChance: dice.pick([0, 0, 0, 1, 1, 1, 0.5]),
    replica: dice.chance(0.25),
    mostLagMs: dice.pick([1, 10, 100]),
    consistency: dice.pick(['session', 'pool', 'pool', 'cluster']),
    workers: dice.chance(0.15) ? 2 : 1,
    users: dice.chance(0.3) ? ['ann', 'bob'] : ['ann'],
    /** Whether all users are groups of one pool, or each has a pool. */
    onePool: dice.chance(0.5),
    clients: rush ? dice.integer(5, 8) : dice.integer(2, 5),
    flights: rush ? dice.integer(8, 14) : dice.integer(3, 9),
    mostThinkMs: rush ? 0.1 : dice.pick([0.1, 0.1, 1, 20]),
    readers: rush ? 0.9 : 0.1,
    startupChance: dice.pick(rush ? [0, 0, 0.1] : [0, 0.1, 0.4]),
    mix: { ...drawMix(dice, rush), ...(blocks && { begin: rush ? 60 : 10, local: rush ? 40 : 4 }) },
    errors: sometimes(dice, 0.7, 0.03, 0.15),
    largeReplies: sometimes(dice, rush ? 0.3 : 0.1, 0.04),
  };
}

function drawMix(dice: Dice, rush: boolean): Mix {
  return {
    read: 10,
    write: sometimes(dice, 0.9, 2, 8),
    begin: sometimes(dice, 0.7, 2, 6),
    set: sometimes(dice, 0.7, 1, 5),
    local: 0,
    reset: sometimes(dice, 0.4, 1, 2),
    temp: sometimes(dice, 0.4, 1, 2),
    lock: sometimes(dice, 0.4, 1, 2),
    lastval: sometimes(dice, 0.15, 2),
    deallocate: sometimes(dice, 0.2, 1),
    discard: sometimes(dice, 0.2, 1),
    migrate: sometimes(dice, 0.15, rush ? 4 : 0.5),
    remark: sometimes(dice, 0.3, 1, 4),
    planned: sometimes(dice, 0.3, rush ? 20 : 2),
  };
}

export function drawHabits(dice: Dice, { mix, readers, errors, largeReplies }: Scenario): Habits {
  const reader = dice.chance(readers);
  const protocols = { simple: dice.pick([0, 1]), unnamed: dice.pick([0, 1]), named: dice.pick([0, 1]) };
  protocols[dice.pick(['simple', 'unnamed', 'named'])] += 1;
  return {
    mix: reader ? { ...mix, read: 150 } : mix,
    protocols,
    pipelining: reader ? 0 : dice.pick([0, 0.2, 0.5]),
    errors,
    largeReplies,
  };
}

export function drawStartup(dice: Dice, { startupChance }: Scenario): Map<string, string> {
  const names = Object.keys(SETTINGS).filter(() => dice.chance(startupChance));
  return new Map(names.map((name) => [name, dice.pick(SETTINGS[name])]));
}

export function drawTuning(dice: Dice) {
  return {
    defaultPoolSize: dice.pick([1, 2, 2, 3, 4]),
    minPoolSize: sometimes(dice, 0.1, 1),
    reservePoolSize: sometimes(dice, 0.2, 1),
    maxDbConnections: sometimes(dice, 0.25, 2, 3),
    maxPreparedStatements: dice.pick([1, 3, 200]),
    serverLifetimeMs: dice.chance(0.15) ? 50 : 3_600_000,
    serverRoundRobin: dice.chance(0.3),
    serverCheckDelayMs: dice.chance(0.15) ? 0 : 30_000,
    users: new Map([
      [
        'ann',
        {
          poolSize: undefined,
          poolMode: undefined,
          maxServers: sometimes(dice, 0.2, 1, 2),
          share: dice.pick([1, 1, 0.1, 10]),
        },
      ],
    ]),
    // A change to this one replaces the pools.
    sharedPipelines: dice.chance(0.9),
  } satisfies Partial<Config>;
}

/** Reading a file takes longer than some runs do. */
const configs = new Map<string, Config>();

/** No timeout may rescue a waiter that has been forgotten. */
export function configOf({ replica, consistency, onePool, lazy }: Scenario, tuning: Tuning): Config {
  const ini = `
    [databases]
    ${DATABASE} = host=primary${replica ? ' replicas=replica' : ''}${onePool ? ' user=ann' : ''}
    [pgbouncer]
    auth_type = trust
    pool_mode = transaction
    query_wait_timeout = 0
    query_wait_notify = 0
    reserve_pool_timeout = 0.02
    server_check_query = select 1
    server_login_retry = 0.01
    lazy_transactions = ${lazy ? 'on' : 'off'}
    read_consistency = ${consistency}`;
  const config = configs.get(ini) ?? parseConfig(ini).config;
  configs.set(ini, config);
  return { ...config, ...tuning };
}
