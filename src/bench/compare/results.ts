/** The outcome of a comparison. It is stored as JSON, so a change that is not an addition needs a new version. */

import { z } from 'zod';

export const RESULTS_FORMAT = 'pgtether-compare';
export const RESULTS_VERSION = 1;

const script = z.object({ name: z.string(), weight: z.number(), text: z.string() });

/** What one group of clients ran. No password is kept. */
const group = z.object({
  name: z.string(),
  target: z.string(),
  driver: z.string(),
  flags: z.array(z.string()),
  scripts: z.array(script),
});

const variant = z.object({ name: z.string(), server: z.string().optional(), groups: z.array(group) });

const sample = z.object({
  variant: z.string(),
  /** One for each finished round. */
  values: z.array(z.number()),
  median: z.number(),
  min: z.number(),
  max: z.number(),
  mean: z.number(),
  deviation: z.number(),
});

const ratio = z.object({
  variant: z.string(),
  baseline: z.string(),
  /** The geometric mean of the ratios within each round. */
  ratio: z.number(),
  /** Absent with fewer than two rounds. */
  interval: z.tuple([z.number(), z.number()]).optional(),
  verdict: z.enum(['better', 'worse', 'no clear difference']),
  /** What others have reported for this ratio, and who. */
  published: z.string().optional(),
});

/** One figure of one group, in every variant that has it. */
const series = z.object({
  group: z.string(),
  metric: z.string(),
  unit: z.string(),
  better: z.enum(['higher', 'lower']),
  samples: z.array(sample),
  /** None where a value is 0, and none with a variant that aborted. */
  ratios: z.array(ratio),
});

export const resultsSchema = z.object({
  format: z.literal(RESULTS_FORMAT),
  version: z.literal(RESULTS_VERSION),
  title: z.string(),
  description: z.string().optional(),
  /** ISO 8601. */
  startedAt: z.string(),
  machine: z.string(),
  confidence: z.number(),
  plannedRounds: z.number(),
  /** For each finished round, the variants in the order that they ran. Fewer than planned if it ended early. */
  rounds: z.array(z.array(z.string())),
  /** The error that ended it early, and the variant that was running. */
  failure: z.object({ variant: z.string(), message: z.string() }).optional(),
  /** Whether a signal ended it early. */
  interrupted: z.boolean().optional(),
  variants: z.array(variant),
  /** What a reader must know before believing the figures. */
  warnings: z.array(z.string()).optional(),
  series: z.array(series),
});

export type Results = z.infer<typeof resultsSchema>;
export type Variant = z.infer<typeof variant>;
export type Series = z.infer<typeof series>;
export type Sample = z.infer<typeof sample>;
export type Ratio = z.infer<typeof ratio>;
