/** `npm run simulate`: plays many seeds, or plants bugs and reports which seed catches each. */

import { Command, InvalidArgumentError } from 'commander';
import { huntPlantedBugs } from './planting.js';
import { explain, simulate } from './simulation.js';

const PROGRESS_SEEDS = 10_000;

function count(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('It must be a positive whole number.');
  return Number(text);
}

const { from, seeds, trace, keepGoing, planted } = new Command('npm run simulate --')
  .option('--from <seed>', 'the first seed', count, 1)
  .option('--seeds <count>', 'how many to play', count, 3_000)
  .option('--trace', 'print all that happens')
  .option('--keep-going', 'give each failure one line, and go on')
  .option('--planted', 'plant each known bug in a copy of the build, and look for a seed that catches it')
  .parse()
  .opts();

async function playSeeds(): Promise<boolean> {
  const totals: Record<string, number> = {};
  let failures = 0;
  for (let played = 1; played <= seeds; played++) {
    const seed = from + played - 1;
    const outcome = await simulate(seed, trace);
    for (const [name, count] of Object.entries(outcome.counts)) totals[name] = (totals[name] ?? 0) + count;
    if (trace) console.log(outcome.trace?.join('\n'));
    if (outcome.failure !== undefined) {
      failures++;
      console.log(
        keepGoing || trace
          ? `seed ${seed}: ${outcome.failure.replaceAll(/\n\s*/g, ' ')}`
          : await explain(seed),
      );
      if (!keepGoing) return false;
    }
    if (played % PROGRESS_SEEDS === 0) console.error(`${played} seeds played`);
    // The collector frees shared memory from the event loop, which a run never returns to.
    await new Promise(setImmediate);
  }
  const { user, system } = process.cpuUsage();
  for (const name of Object.keys(totals).sort()) console.log(`${String(totals[name]).padStart(12)} ${name}`);
  console.log(
    `Seeds ${from} to ${from + seeds - 1}: ${failures} failed, ${((user + system) / 1000 / seeds).toFixed(1)} ms of CPU each`,
  );
  return failures === 0;
}

const passed = planted ? huntPlantedBugs(from, seeds) : await playSeeds();
process.exitCode = passed ? 0 : 1;
