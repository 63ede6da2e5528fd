/** Turns the command line's file or URL, the flags that go with it, and the environment into a configuration. */

import type { Source } from '../config/config.js';
import { ConfigError, type Place } from '../config/config-error.js';
import { poolerVariables } from '../config/environment.js';
import { type LoadedConfig, loadConfig } from '../config/load.js';
import { isConnectionUrl, mayHoldPassword } from '../config/url-grammar.js';
import * as values from '../config/values.js';

const FLAGS = {
  port: ['--port', 'listen_port', values.listenPort],
  poolSize: ['--pool-size', 'default_pool_size', values.poolSize],
  poolMode: ['--pool-mode', 'pool_mode', values.poolMode],
  workers: ['--workers', 'workers', values.workers],
  httpPort: ['--http-port', 'http_port', values.listenPort],
} as const;

export type TargetFlags = { readonly [Name in keyof typeof FLAGS]?: string };

export interface Target extends LoadedConfig {
  /** Whether the command line has a URL. */
  readonly isUrl: boolean;
}

const PLACE: Place = { file: 'command line' };

export function loadTarget(target: string | undefined, flags: TargetFlags): Target {
  const source = sourceOf(target, flags);
  return { ...loadConfig(source), isUrl: source.url !== undefined };
}

export function sourceOf(target: string | undefined, given: TargetFlags): Source {
  const variables = poolerVariables(process.env);
  const url = target !== undefined && isConnectionUrl(target) ? target : undefined;
  const file = url === undefined ? (target ?? (variables.PGTETHER_CONFFILE || undefined)) : undefined;
  if (file === '' || mayHoldPassword(file ?? ''))
    throw new ConfigError(PLACE, 'expected an ini file, or a URL that starts with postgres://');
  if (!(url || file || variables.DATABASE_URL || variables.DATABASE_URL_FILE))
    throw new Error('give an ini file or a postgres:// URL, or set DATABASE_URL; see pgtether --help');

  const flags = Object.entries(FLAGS).flatMap(([name, [flag, key, type]]) => {
    const value = given[name as keyof TargetFlags];
    if (value === undefined) return [];
    if (file !== undefined)
      throw new ConfigError(PLACE, `flags such as ${flag} go with a URL; in a file, set ${key}`);
    values.parseValue<unknown>(type, flag, value, PLACE);
    return { key, value, place: PLACE };
  });
  return { file, url, variables, flags };
}
