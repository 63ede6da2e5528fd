import type { ErrorResponse } from '../wire/error-response.js';
import type { PidOwner, Server } from './server.js';

export function pidOf({ loginResult }: Server): number {
  return loginResult.cancelKey.length < 4 ? 0 : loginResult.cancelKey.readInt32BE();
}

/** A process id means something only on the same server. This is equal for all host names that lead to one. */
export function placeOf({ loginResult: { route } }: Server): string {
  return `${route.ip || route.host}:${route.port}`;
}

/** Ends a client as pg_terminate_backend would, which lets nothing that it has sent finish. */
export function terminate(target: PidOwner, error: ErrorResponse): void {
  const { server } = target;
  if (server !== undefined && server.failure === undefined && !server.pending.empty)
    server.home.servers.cancel(server, () => {});
  target.close(error.message, error);
}
