import type pg from 'pg';
import type { Analysis } from '../../src/sql/analysis.js';
import type { CatalogCache } from '../../src/sql/catalog-cache.js';
import type { CatalogSource } from '../../src/sql/catalog-entries.js';
import { LOOKUP_SETTINGS, setLocally } from '../../src/sql/catalog-queries.js';
import { shape } from './describe-analysis.js';

const asByteStrings = { getTypeParser: () => (value: string) => Buffer.from(value).toString('latin1') };

export function sourceOn(client: pg.Client): CatalogSource {
  return {
    async run(statements) {
      const text = [setLocally(LOOKUP_SETTINGS), ...statements].join(';');
      const results = await client.query({ text, rowMode: 'array', types: asByteStrings });
      return [results].flat().flatMap((result) => result.rows);
    },
  };
}

export async function lookUp(cache: CatalogCache, source: CatalogSource, text: string): Promise<Analysis> {
  await cache.load(cache.lacking([shape(text)]), source);
  return cache.analyze(shape(text));
}
