/** A TCP relay that can go silent: while it is cut, no byte and no close gets through, in either direction. */

import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';

export interface Cable {
  readonly port: number;
  cut(): void;
  /** Delivers what was sent meanwhile, as TCP's retransmissions would. */
  mend(): void;
  /** Whether something has been sent since it was cut. */
  readonly holding: boolean;
  /** While this is set, new connections are reset, and open ones carry on. */
  refusing: boolean;
  /** How many connections have been made to it. */
  connections: number;
}

/** It is removed when the calling test ends. */
export async function layCable(serverPort: number): Promise<Cable> {
  const sockets = new Set<Socket>();
  let held: (() => void)[] | undefined;
  const pass = (deliver: () => void): void => void (held ? held.push(deliver) : deliver());
  const join = (from: Socket, to: Socket): void => {
    sockets.add(from);
    from.on('data', (chunk) => pass(() => to.write(chunk)));
    from.on('end', () => pass(() => to.end()));
    from.on('error', () => pass(() => to.destroy()));
    from.on('close', () => sockets.delete(from));
  };
  const options = { noDelay: true, allowHalfOpen: true };
  const listener = createServer(options, (near) => {
    cable.connections++;
    if (cable.refusing) return void near.resetAndDestroy();
    const far = connect({ host: '127.0.0.1', port: serverPort, ...options });
    join(near, far);
    join(far, near);
  });
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    listener.close();
    for (const socket of sockets) socket.destroy();
  });
  const cable: Cable = {
    refusing: false,
    connections: 0,
    port: (listener.address() as AddressInfo).port,
    get holding(): boolean {
      return held !== undefined && held.length > 0;
    },
    cut(): void {
      held = [];
    },
    mend(): void {
      const late = held ?? [];
      held = undefined;
      for (const deliver of late) deliver();
    },
  };
  return cable;
}
