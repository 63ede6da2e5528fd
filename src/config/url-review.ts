/** A URL is one line, written in haste. What would make it unsafe is refused, at the start and at every change. */

import { isIP } from 'node:net';
import type { AccessRule } from '../auth/hba.js';
import { contains } from '../auth/network.js';
import type { Config } from './config.js';
import type { Place } from './config-error.js';
import type { Findings } from './findings.js';

const LOOPBACK = [
  { address: '127.0.0.0', prefix: 8 },
  { address: '::1', prefix: 128 },
];

export function reviewUrlConfig(config: Config, place: Place, findings: Findings): void {
  const { authType, accessRules, listenAddresses, listenPort, serverTls, urlLogin } = config;
  const trusting = authType === 'hba' ? accessRules.filter(({ method }) => method === 'trust') : [];
  const trustsAll = authType === 'trust' || authType === 'any';
  const advice =
    urlLogin?.password === '' && authType === 'trust'
      ? 'put a password for clients in the URL, even if the server asks for none'
      : 'choose a method that asks for a password or a certificate, in place of trust';

  const exposed = listenAddresses.find((address) => !isLoopback(address));
  if (exposed !== undefined && (trustsAll || trusting.some(reachesOtherMachines)))
    findings.fault(place, `with listen_addr ${exposed}, other machines could log in unchecked; ${advice}`);

  const source =
    (config.serverPasswordCommand && 'server_password_command') ??
    (config.serverPasswordFile && 'server_password_file');
  for (const { host, port } of config.databases.values()) {
    // A server may know the pooler by its system account or its key, which the other users of this machine do not have.
    const identity = /^[/@]/.test(host) ? 'a Unix socket' : serverTls.cert ? 'sslcert' : source;
    if (identity && trustsAll)
      findings.fault(
        place,
        `with ${identity} and no password, anyone on this machine could log in as you; ${advice}`,
      );
    if (port === listenPort && listenAddresses.some((address) => answersAt(address, host)))
      findings.fault(
        place,
        `the URL leads to the pooler's own port, ${port}; give it the server's, or change listen_port`,
      );
  }
}

/** Whether other machines can connect, be it through a balancer on this one. */
export function isExposed({ listenAddresses, proxyNetworks }: Config): boolean {
  return proxyNetworks.length > 0 || !listenAddresses.every(isLoopback);
}

function isLoopback(host: string): boolean {
  return isIP(host) ? LOOPBACK.some((network) => contains(network, host)) : host === 'localhost';
}

function reachesOtherMachines({ type, network, clientCert }: AccessRule): boolean {
  if (type === 'local' || clientCert !== undefined || network === 'samehost') return false;
  if (network === 'samenet') return true;
  return !LOOPBACK.some((own) => network && contains(own, network.address) && network.prefix >= own.prefix);
}

function answersAt(listenAddress: string, host: string): boolean {
  const numeric = (name: string): string => (name === 'localhost' ? '127.0.0.1' : name);
  return listenAddress === '*' ? isLoopback(host) : numeric(listenAddress) === numeric(host);
}
