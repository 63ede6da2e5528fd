import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PLANTED_BUGS } from './planted-bugs.js';
import { explain, simulate } from './simulation.js';

const SEEDS = 120;

/** What must happen in those seeds for their passing to mean anything. */
const AT_LEAST = {
  'segments checked': 2_000,
  pipelines: 150,
  commits: 200,
  'failed transactions': 15,
  'servers with the module': 100,
  'servers without it': 100,
  probes: 100,
  'version checks': 100,
  replays: 300,
  'pins: temp objects': 15,
  'pins: advisory locks': 15,
  lanes: 40,
  'lazy transactions': 10,
  'commits ahead': 5,
  're-runs: error': 3,
  'reads on the replica': 50,
  'fallbacks: behind': 5,
  splits: 1_000,
  'reads paused': 200,
  'cancels landed': 40,
  'clients that deserted': 20,
  'clients that lost their server': 15,
  reloads: 20,
};

test(`${SEEDS} seeds pass, and bring about all that they are meant to`, async () => {
  const totals = {};
  for (let seed = 1; seed <= SEEDS; seed++) {
    const { failure, counts } = await simulate(seed);
    if (failure !== undefined) expect.fail(await explain(seed));
    for (const [name, count] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + count;
    await new Promise(setImmediate);
  }
  for (const [name, least] of Object.entries(AT_LEAST))
    expect.soft(totals[name], name).toBeGreaterThanOrEqual(least);
});

test('a seed replays exactly, traced or not, and whatever ran before it', async () => {
  for (const seed of [SEEDS + 1, SEEDS + 2]) {
    const first = await simulate(seed, true);
    expect((await simulate(seed)).counts).toEqual(first.counts);
    await simulate(seed + 100);
    expect((await simulate(seed, true)).trace).toEqual(first.trace);
    expect(first.trace?.length).toBeGreaterThan(100);
  }
});

test('every planted bug still has its place in the source', () => {
  for (const { name, file, right } of PLANTED_BUGS) {
    const source = readFileSync(new URL(`../../src/${file}.ts`, import.meta.url), 'utf8');
    expect.soft(source.split(right).length - 1, name).toBe(1);
  }
});
