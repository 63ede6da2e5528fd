/** The choice between the addon and Node's sockets. */

import type { Config } from '../../config/config.js';
import type { Log } from '../../io/log.js';
import { addonFault } from './native/addon.js';
import { nativeTransport } from './native/native-transport.js';
import { nodeTransport, settingsWithoutEffect } from './node-transport.js';
import type { Transport } from './transport.js';

export function transportOf(config: Pick<Config, 'transport'>): Transport {
  const wanted = wantedBy(config);
  if (wanted === 'node') return nodeTransport;
  const fault = addonFault();
  if (fault === undefined) return nativeTransport;
  if (wanted === 'native') throw new Error(`transport is native, but ${fault}`);
  return nodeTransport;
}

export function announceTransport(config: Config, log: Log): void {
  const { name } = transportOf(config);
  const cause = wantedBy(config) === name ? undefined : addonFault();
  log.info({ transport: name, ...(cause && { cause }) }, 'transport chosen');
  for (const warning of transportWarnings(config)) log.warn({}, warning);
}

/** What the config asks for and its transport cannot do. */
export function transportWarnings(config: Config): string[] {
  if (transportOf(config).name === 'native') return [];
  const { authType, accessRules } = config;
  const peer = authType === 'peer' || accessRules.some(({ method }) => method === 'peer');
  return [
    ...settingsWithoutEffect(config).map((key) => `${key} has no effect without the addon`),
    ...(peer
      ? ['peer logins are refused without the addon, as Node cannot tell who is on a Unix socket']
      : []),
  ];
}

/** The variable also reaches a pooler that a program has configured. */
function wantedBy({ transport }: Pick<Config, 'transport'>): string | undefined {
  return transport === 'auto' ? process.env.PGTETHER_TRANSPORT : transport;
}
