import { type Config, formatAddress } from '../../config/config.js';
import type { ConnectionInfo } from '../../io/channel.js';
import { parseOptions, RESERVED_NAMES } from '../../session/startup-settings.js';
import { foldName } from '../../sql/setting-names.js';

/** PgBouncer never ignores these. */
const TRACKED = [
  'application_name',
  'client_encoding',
  'datestyle',
  'standard_conforming_strings',
  'timezone',
];

/** Applies ignore_startup_parameters and application_name_add_host. */
export function adjustParameters(
  given: ReadonlyMap<string, string>,
  { ignoreStartupParameters: ignored, trackExtraParameters, applicationNameAddHost }: Config,
  describe: () => ConnectionInfo,
): ReadonlyMap<string, string> {
  if (ignored.length === 0 && !applicationNameAddHost) return given;
  const tracked = (name: string): boolean =>
    TRACKED.includes(name) || trackExtraParameters.includes(name) || name.startsWith('pgtether.');
  const keeps = (name: string): boolean => tracked(foldName(name)) || !ignored.includes(foldName(name));
  const options = parseOptions(given.get('options') ?? '');
  const inOptions = (options ?? []).filter(
    ([name]) => !RESERVED_NAMES.includes(name) && (keeps('options') ? keeps(name) : tracked(foldName(name))),
  );
  // Options that were understood go first, since a parameter of the same name wins.
  const others = [...given].filter(([name]) => keeps(name) && (name !== 'options' || options === undefined));
  const parameters = new Map([...inOptions, ...others]);
  if (applicationNameAddHost) {
    const { remote } = describe();
    const name = parameters.get('application_name') || 'app';
    parameters.set('application_name', `${name} - ${remote === undefined ? 'unix' : formatAddress(remote)}`);
  }
  return parameters;
}
