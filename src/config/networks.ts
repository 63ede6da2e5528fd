import { isIPv6 } from 'node:net';
import { z } from 'zod';
import { type Network, networkOf } from '../auth/network.js';
import { field, type Setting } from './setting.js';
import type { ValueType } from './values.js';

/** An address without a prefix length stands for itself. */
const networkList: ValueType<readonly Network[]> = z.string().transform((list, context) =>
  (list.match(/[^\s,]+/g) ?? []).map((entry, at) => {
    const [, address = entry, bits = isIPv6(entry) ? '128' : '32'] = /^(.*)\/(\d+)$/.exec(entry) ?? [];
    const network = networkOf(address, bits);
    if (network !== undefined) return network;
    context.addIssue(`entry ${at + 1} is not an address, or a network such as 10.0.0.0/8`);
    return z.NEVER;
  }),
);

const meaning =
  'The balancers that send a [PROXY header](proxy-protocol.md): addresses or networks, separated by commas';

export const PROXY_NETWORKS: Setting<'proxyNetworks'> = {
  ...field('proxyNetworks', networkList, '', meaning),
  show: ({ proxyNetworks }) => proxyNetworks.map(({ address, prefix }) => `${address}/${prefix}`).join(','),
};
