import type { SslMode } from '../config/config.js';
import type { Route } from '../io/channel.js';
import { type ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Destination } from './destination.js';
import type { ServerLogin } from './login.js';

/** Says where the next server connection goes, and what else to try when one has failed. */
export class HostRotation {
  private cursor = 0;

  next({ address, hosts, sticky }: Destination): Route {
    if (hosts === undefined) return address;
    return {
      host: hosts[(sticky ? this.cursor : this.cursor++) % hosts.length] as string,
      port: address.port,
    };
  }

  /** `tried` is how many attempts have failed for this server, this one included. */
  after(
    { route, encrypted }: ServerLogin,
    error: ErrorResponse,
    tried: number,
    { hosts }: Destination,
    mode: SslMode,
  ): Route | undefined {
    // pg_hba.conf may take the other kind of connection.
    const hasOtherWay = !route.fallback && (encrypted ? mode === 'prefer' : mode === 'allow');
    if (error.code === SqlState.InvalidAuthorization && hasOtherWay) return { ...route, fallback: true };
    const unreachable = error.code === SqlState.ConnectionFailure || error.code === SqlState.CannotConnectNow;
    if (hosts === undefined || !unreachable || tried >= hosts.length) return undefined;
    this.cursor = (hosts.indexOf(route.host) + 1) % hosts.length;
    return { host: hosts[this.cursor] as string, port: route.port };
  }
}
