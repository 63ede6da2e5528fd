import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { ConfigError, type Place } from '../config/config-error.js';
import { readTextFile, significantLines } from '../config/text-file.js';
import { type Environment, homeOf } from './environment.js';

type CheckKeyword<Keyword> = (key: string, place: Place) => Keyword;

/** The parameters of a service: from the user's file, or else from the system's. */
export function readService<Keyword extends string>(
  name: string,
  env: Environment,
  checkKeyword: CheckKeyword<Keyword>,
): Map<Keyword, string> {
  const paths = [
    env.PGSERVICEFILE || join(homeOf(env), '.pg_service.conf'),
    join(env.PGSYSCONFDIR || '/etc/postgresql-common', 'pg_service.conf'),
  ];
  for (const path of paths) {
    const service =
      path === env.PGSERVICEFILE || existsSync(path) ? readSection(path, name, checkKeyword) : undefined;
    if (service !== undefined) return service;
  }
  throw new ConfigError({ file: paths.join(', ') }, `definition of service "${name}" not found`);
}

/** As in libpq, the first section of that name counts, and in it the first of duplicate keys. */
function readSection<Keyword extends string>(
  path: string,
  name: string,
  checkKeyword: CheckKeyword<Keyword>,
): Map<Keyword, string> | undefined {
  let section: Map<Keyword, string> | undefined;
  for (const { text, place } of significantLines(readTextFile(path), path)) {
    if (text.startsWith('[')) {
      if (section !== undefined) break;
      if (text.startsWith(`[${name}]`)) section = new Map();
    } else if (section !== undefined) {
      const [, word, value = ''] = /^(\w+)\s*=\s*(.*)$/s.exec(text) ?? [];
      if (word === undefined) throw new ConfigError(place, 'expected key=value');
      const key = checkKeyword(word, place);
      if (key === 'service') throw new ConfigError(place, 'a service cannot name another');
      if (!section.has(key)) section.set(key, value);
    }
  }
  return section;
}
