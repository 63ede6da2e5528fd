/** `pgtether check`: says what is wrong with a configuration, without starting anything. */

import { checkConfig } from '../config/load.js';
import { transportWarnings } from '../daemon/net/transports.js';
import { sourceOf } from './target.js';

/** Takes what the pooler takes, and throws if that would not start with it. */
export function check(target: string | undefined): void {
  const source = sourceOf(target, {});
  const ofTransport: string[] = [];
  const { faults, warnings } = checkConfig(source, (config) =>
    ofTransport.push(...transportWarnings(config)),
  );
  for (const { message } of faults) process.stdout.write(`error: ${message}\n`);
  for (const warning of [...warnings, ...ofTransport]) process.stdout.write(`warning: ${warning}\n`);
  const name = source.file ?? (source.url === undefined ? 'the environment' : 'the URL');
  if (faults.length > 0) throw new Error(`${name} cannot be used`);
  process.stdout.write(`${name} can be used\n`);
}
