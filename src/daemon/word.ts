/** One worker's word on another's new client, as plain data that can cross threads. */

import type { Word } from '../pool/login/newcomers.js';
import type { Generation } from '../session/generation.js';
import { Settings } from '../session/settings.js';

type Entries = readonly (readonly [string, string])[];

interface SentGeneration extends Omit<Generation, 'defaults' | 'resetValues'> {
  readonly defaults: Entries | undefined;
  readonly resetValues: Entries;
}

export interface SentWord {
  readonly greeting: Entries | undefined;
  readonly generation: SentGeneration | undefined;
  /** Of the last check. Each thread has a clock of its own. */
  readonly ageMs: number;
  readonly worthTrying: boolean;
}

export function packWord({ greeting, generation, checkedAtMs, worthTrying }: Word, nowMs: number): SentWord {
  return {
    greeting: greeting && [...greeting],
    generation: generation && {
      ...generation,
      defaults: generation.defaults && [...generation.defaults],
      resetValues: [...generation.resetValues],
    },
    ageMs: nowMs - checkedAtMs,
    worthTrying,
  };
}

/** The word of the worker that has checked last. No other counts against it, for they may know less. */
export function bestWord(answers: readonly (SentWord | undefined)[], askedAtMs: number): Word | undefined {
  const words = answers.filter((word) => word !== undefined).sort((a, b) => a.ageMs - b.ageMs);
  const [latest] = words;
  if (latest === undefined) return undefined;
  const greeting = latest.greeting ?? words.find((word) => word.greeting !== undefined)?.greeting;
  const generation = greeting === latest.greeting ? latest.generation : undefined;
  return {
    greeting: greeting && Settings.of(greeting),
    generation: generation && {
      ...generation,
      defaults: generation.defaults && Settings.of(generation.defaults),
      resetValues: Settings.of(generation.resetValues),
    },
    checkedAtMs: askedAtMs - latest.ageMs,
    askedAtMs,
    worthTrying: latest.worthTrying,
  };
}
