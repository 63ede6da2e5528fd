/** The steps of a scenario that prepare its databases. */

import { type Client, connect } from '../../client/client.js';
import { type Conninfo, parseConninfo } from '../../client/conninfo.js';
import { quoteIdentifier } from '../../client/sql-text.js';
import { initialize } from '../driver/initialize.js';
import { blame, type PlannedVariant } from './plan.js';
import type { Step } from './scenario.js';

/** `section` is the name of the list, for errors. Variants with the same target share one run of a step. */
export async function runSteps(
  section: string,
  steps: readonly Step[],
  variants: readonly PlannedVariant[],
): Promise<void> {
  const connections = variants.flatMap(({ groups }) => groups[0]?.load.connection ?? []);
  const distinct = [...new Map(connections.map((each) => [JSON.stringify(each), each])).values()];
  for (const [index, step] of steps.entries()) {
    try {
      const targets = step.target === undefined ? distinct : [Object.fromEntries(parseConninfo(step.target))];
      for (const target of targets) await runStep(step, target);
    } catch (error) {
      throw blame(`${section}[${index}]`, error);
    }
  }
}

export async function withClient<T>(target: Conninfo, use: (client: Client) => Promise<T>): Promise<T> {
  const client = await connect(target);
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}

async function runStep({ databases, initialize: scale, sql }: Step, target: Conninfo): Promise<void> {
  if (databases) await withClient(target, (client) => createMissing(client, databases));
  for (const connection of databases?.map((dbname) => ({ ...target, dbname })) ?? [target]) {
    if (scale !== undefined) await initialize(connection, { scale });
    await withClient(connection, async (client) => {
      for (const text of sql) await client.script(text);
    });
  }
}

async function createMissing(client: Client, databases: readonly string[]): Promise<void> {
  const { rows } = await client.query<{ datname: string }>('select datname from pg_catalog.pg_database');
  const present = new Set(rows.map(({ datname }) => datname));
  for (const name of databases) {
    if (!present.has(name)) await client.script(`create database ${quoteIdentifier(name)}`);
  }
}
