/** Turns the command line's file or URL, and the flags that go with it, into a configuration. */

import type { Config } from '../config/config.js';
import { ConfigError, type Place } from '../config/config-error.js';
import { type LoadedConfig, loadConfigFile } from '../config/load.js';
import { configFromUrl } from '../config/url.js';
import { isConnectionUrl, mayHoldPassword } from '../config/url-grammar.js';
import * as values from '../config/values.js';

export interface TargetFlags {
  readonly port?: string;
  readonly poolSize?: string;
  readonly poolMode?: string;
  readonly workers?: string;
  readonly httpPort?: string;
}

export interface Target extends LoadedConfig {
  readonly isUrl: boolean;
}

const PLACE: Place = { file: 'command line' };

export function loadTarget(target: string, flags: TargetFlags): Target {
  if (isConnectionUrl(target)) {
    const config = configFromUrl(target, {
      listenPort: parseFlag('--port', values.listenPort, flags.port),
      poolSize: parseFlag('--pool-size', values.poolSize, flags.poolSize),
      poolMode: parseFlag('--pool-mode', values.poolMode, flags.poolMode),
      workers: parseFlag('--workers', values.workers, flags.workers),
      httpPort: parseFlag('--http-port', values.listenPort, flags.httpPort),
    });
    refuseToLendIdentity(config);
    return { config, warnings: [], isUrl: true };
  }
  if (target === '' || mayHoldPassword(target)) {
    throw new ConfigError(PLACE, 'expected an ini file, or a URL that starts with postgres://');
  }
  if ((flags.port ?? flags.poolSize ?? flags.poolMode) !== undefined) {
    throw new ConfigError(
      PLACE,
      '--port, --pool-size and --pool-mode go with a URL; in a file, set listen_port, default_pool_size and pool_mode',
    );
  }
  if ((flags.workers ?? flags.httpPort) !== undefined)
    throw new ConfigError(
      PLACE,
      '--workers and --http-port go with a URL; in a file, set workers and http_port',
    );
  return { ...loadConfigFile(target), isUrl: false };
}

/** A server may know the pooler by its system account or its key, which the other users of this machine do not have. */
function refuseToLendIdentity({ authType, databases, serverTls }: Config): void {
  const overSocket = [...databases.values()].some(({ host }) => /^[/@]/.test(host));
  if (authType === 'trust' && (overSocket || serverTls.cert !== undefined)) {
    throw new ConfigError(
      PLACE,
      `with ${overSocket ? 'a Unix socket' : 'sslcert'} and no password, anyone on this machine could log in as you; put a password for clients in the URL, even if the server asks for none`,
    );
  }
}

function parseFlag<T>(flag: string, type: values.ValueType<T>, value: string | undefined): T | undefined {
  return value === undefined ? undefined : values.parseValue(type, flag, value, PLACE);
}
