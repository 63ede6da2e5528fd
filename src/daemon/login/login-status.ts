/** What one worker knows of logins, for another's new client, as plain data that can cross threads. */

import type { LoginStatus } from '../../pool/login/pending-logins.js';
import type { Generation } from '../../session/generation.js';
import { Settings } from '../../session/settings.js';

type Entries = readonly (readonly [string, string])[];

interface SentGeneration extends Omit<Generation, 'defaults' | 'resetValues'> {
  readonly defaults: Entries | undefined;
  readonly resetValues: Entries;
}

export interface SentLoginStatus {
  readonly greeting: Entries | undefined;
  readonly formerGreeting: Entries | undefined;
  readonly generation: SentGeneration | undefined;
  /** Of the last check. Each thread has a clock of its own. */
  readonly ageMs: number;
  readonly worthTrying: boolean;
}

export function packStatus(
  { greeting, formerGreeting, generation, checkedAtMs, worthTrying }: LoginStatus,
  nowMs: number,
): SentLoginStatus {
  return {
    greeting: greeting && [...greeting],
    formerGreeting: formerGreeting && [...formerGreeting],
    generation: generation && {
      ...generation,
      defaults: generation.defaults && [...generation.defaults],
      resetValues: [...generation.resetValues],
    },
    ageMs: nowMs - checkedAtMs,
    worthTrying,
  };
}

/** The status from the worker that has checked last. No other counts against it, for they may know less. */
export function latestStatus(
  answers: readonly (SentLoginStatus | undefined)[],
  askedAtMs: number,
): LoginStatus | undefined {
  const statuses = answers.filter((status) => status !== undefined).sort((a, b) => a.ageMs - b.ageMs);
  const [latest] = statuses;
  if (latest === undefined) return undefined;
  const greeting = latest.greeting ?? statuses.find((status) => status.greeting !== undefined)?.greeting;
  const former = statuses.find((status) => status.formerGreeting !== undefined)?.formerGreeting;
  const generation = greeting === latest.greeting ? latest.generation : undefined;
  return {
    greeting: greeting && Settings.of(greeting),
    formerGreeting: former && Settings.of(former),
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
