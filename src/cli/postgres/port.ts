import { randomInt } from 'node:crypto';
import { createServer, type Server } from 'node:net';

export const LOOPBACK = '127.0.0.1';

// Below the range that the system hands to outgoing connections and to listeners on port 0.
const FIRST_PORT = 20_000;
const PORT_PAIRS = 6_000;
const MAX_ATTEMPTS = 100;

export interface PortClaim {
  readonly port: number;
  release(): void;
}

/**
 * Claims a loopback port for another program to listen on.
 *
 * Asking the system for a free port and closing it would leave a gap in which a neighbour could take it,
 * and another whenever the server is stopped. So ports go in pairs: whoever listens on the odd one owns the
 * even one. That lock works across processes and ends with its holder.
 */
export async function claimPort(): Promise<PortClaim> {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const port = FIRST_PORT + 2 * randomInt(PORT_PAIRS);
    const lock = await tryListen(port + 1);
    if (!lock) continue;
    const trial = await tryListen(port);
    if (trial) {
      await new Promise((resolve) => trial.close(resolve));
      lock.unref();
      return { port, release: (): void => void lock.close() };
    }
    lock.close();
  }
  throw new Error(`found no free port on ${LOOPBACK} in ${MAX_ATTEMPTS} attempts`);
}

function tryListen(port: number): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy());
    server.once('error', () => resolve(undefined));
    server.listen(port, LOOPBACK, () => resolve(server));
  });
}
