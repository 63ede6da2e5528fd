/** Runs a scenario's rounds and puts the results together. */

import { gatherConninfo } from '../../client/conninfo.js';
import { escapeControls } from '../../wire/describe.js';
import type { Driver, Measurement } from './driver.js';
import { runGroups } from './groups.js';
import { flagsOf } from './load-flags.js';
import { describeMachine } from './machine.js';
import { METRICS, type Metric } from './metrics.js';
import { blame, type PlannedGroup, type PlannedVariant } from './plan.js';
import { RESULTS_FORMAT, RESULTS_VERSION, type Results, type Series, type Variant } from './results.js';
import { type Figures, type Round, runRounds, type Turn } from './rounds.js';
import type { Scenario } from './scenario.js';
import { runSteps, withClient } from './setup.js';
import { analyze, DEFAULT_CONFIDENCE, type Measure } from './statistics.js';

export interface ComparisonOptions {
  readonly signal?: AbortSignal;
  /** Is given a line after each run of a variant. */
  onProgress?(line: string): void;
}

export class Comparison {
  private readonly variants: readonly PlannedVariant[];

  /** Throws if the driver cannot do what is planned. */
  constructor(
    private readonly scenario: Scenario,
    planned: readonly PlannedVariant[],
    private readonly driver: Driver,
  ) {
    for (const group of planned.flatMap(({ groups }) => groups)) driver.check?.(group);
    this.variants = planned.map(({ name, groups }) => ({
      name,
      groups: groups.map((group) => ({ ...group, load: driver.adapt?.(group.load) ?? group.load })),
    }));
  }

  setUp(): Promise<void> {
    return runSteps('setup', this.scenario.setup, this.variants);
  }

  /** The results are of the rounds that finished, which may be none. */
  async run({ signal, onProgress }: ComparisonOptions = {}): Promise<Results> {
    const { title, description, rounds: plannedRounds, warmUp } = this.scenario;
    const startedAt = new Date().toISOString();
    const variants: Variant[] = [];
    for (const variant of this.variants) variants.push(await blaming(variant, this.describe(variant)));

    const rounds: Round[] = [];
    let running = '';
    const measure = async (variant: PlannedVariant, turn: Turn): Promise<Figures> => {
      running = variant.name;
      const measurements = await this.runOnce(variant, signal);
      const stage = turn.warmUp ? `warm-up ${turn.round}/${warmUp}` : `round ${turn.round}/${plannedRounds}`;
      if (!signal?.aborted)
        onProgress?.(escapeControls(`${stage}, ${variant.name}: ${headline(variant, measurements)}`));
      return figuresOf(variant, measurements);
    };
    const options = { rounds: plannedRounds, warmUp, signal, onRound: (round: Round) => rounds.push(round) };
    const failure = await runRounds(this.variants, measure, options).then(
      () => undefined,
      (error: Error) => ({ variant: running, message: error.message }),
    );

    return {
      format: RESULTS_FORMAT,
      version: RESULTS_VERSION,
      title,
      description,
      startedAt,
      machine: describeMachine(),
      confidence: DEFAULT_CONFIDENCE,
      plannedRounds,
      rounds: rounds.map(({ order }) => [...order]),
      failure,
      interrupted: failure === undefined && rounds.length < plannedRounds,
      variants,
      warnings: this.variants.flatMap((variant) => warningsOf(variant, rounds)),
      series: analyze(rounds, this.measures()).map((series) =>
        this.withPublished(withoutRatiosOf(failure?.variant, series)),
      ),
    };
  }

  private async runOnce(variant: PlannedVariant, signal: AbortSignal | undefined): Promise<Measurement[]> {
    await runSteps('beforeEach', this.scenario.beforeEach, [variant]);
    return runGroups(variant.groups, this.driver, signal);
  }

  /** It connects, so a target that is down is found before any time is spent. */
  private async describe({ name, groups }: PlannedVariant): Promise<Variant> {
    const variant: Variant = { name, groups: [] };
    for (const { name, load } of groups) {
      const { connection, databases = [] } = load;
      const first = { ...connection, dbname: databases[0] ?? connection.dbname };
      const { server, parameters } = await withClient(first, async (client) => client);
      const database = gatherConninfo(first, process.env).get('dbname');
      const more = databases.length > 1 ? ` to ${databases.at(-1)}` : '';
      variant.server ??= `PostgreSQL ${parameters.get('server_version')}`;
      variant.groups.push({
        name,
        target: `${server.host}:${server.port}${database ? `/${database}${more}` : ''}`,
        driver: this.driver.name,
        flags: flagsOf(load),
        scripts: load.scripts.map(({ name, weight, text }) => ({ name, weight, text })),
      });
    }
    return variant;
  }

  /** Every variant has the same groups and metrics. */
  private measures(): Measure[] {
    return (this.variants[0]?.groups ?? []).flatMap((group) =>
      group.metrics.map((metric) => ({
        figure: figureName(group, metric),
        group: group.name,
        ...METRICS[metric],
      })),
    );
  }

  private withPublished(series: Series): Series {
    const ratios = series.ratios.map((ratio) => {
      const published = this.scenario.variants
        .find(({ name }) => name === ratio.variant)
        ?.published.find(
          ({ group = series.group, metric }) =>
            group === series.group && METRICS[metric].metric === series.metric,
        );
      return published ? { ...ratio, published: published.text } : ratio;
    });
    return { ...series, ratios };
  }
}

function blaming<T>({ name }: PlannedVariant, work: Promise<T>): Promise<T> {
  return work.catch((error) => Promise.reject(blame(`variant ${name}`, error)));
}

/** The rounds that a variant survived flatter it, so it neither wins nor makes another lose. */
function withoutRatiosOf(aborted: string | undefined, series: Series): Series {
  const ratios = series.ratios.filter(({ variant, baseline }) => variant !== aborted && baseline !== aborted);
  return { ...series, ratios };
}

function figureName(group: PlannedGroup, metric: keyof Measurement): string {
  return `${metric} of ${group.name}`;
}

function figuresOf({ groups }: PlannedVariant, measurements: readonly Measurement[]): Figures {
  const entries = groups.flatMap((group, index) =>
    Object.entries(measurements[index] ?? {})
      // Giving up is quick, so the time says nothing unless all the work was done.
      .filter(([metric]) => metric !== 'seconds' || !measurements[index]?.unfinished)
      .map(([metric, value]) => [figureName(group, metric as Metric), value]),
  );
  return Object.fromEntries(entries);
}

function warningsOf({ name, groups }: PlannedVariant, rounds: readonly Round[]): string[] {
  return groups.flatMap((group) => {
    const [unfinished = 0, done = 0] = (['unfinished', 'transactions'] as const).map((figure) =>
      rounds.reduce((sum, { figures }) => sum + (figures.get(name)?.[figureName(group, figure)] ?? 0), 0),
    );
    if (unfinished === 0) return [];
    const whose = groups.length > 1 ? `${group.name} of ${name}` : name;
    return `In ${whose}, ${unfinished} of ${unfinished + done} transactions failed or were skipped. Its figures are those of the rest.`;
  });
}

/** The first metric of each group. */
function headline({ groups }: PlannedVariant, measurements: readonly Measurement[]): string {
  const parts = groups.map(({ name, metrics: [metric = 'tps'] }, index) => {
    const value = measurements[index]?.[metric]?.toLocaleString('en', { maximumSignificantDigits: 4 });
    return `${groups.length > 1 ? `${name} ` : ''}${value ?? 'no'} ${METRICS[metric].unit}`;
  });
  return parts.join(', ');
}
