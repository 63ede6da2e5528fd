/** How a worker takes part in the plans of statements that act on other sessions. See io/coordinator.ts. */

import type { Register } from '../backends/arrangements.js';
import type { Target } from '../backends/signal.js';
import { Client } from '../frontend/client.js';
import type { ClientConnection } from '../frontend/client-connection.js';
import { ReplicationProxy } from '../frontend/replication-proxy.js';
import type { Coordinator } from '../io/coordinator.js';
import type { ClientRegistry } from './login/client-registry.js';
import type { SupervisorService } from './services.js';

export function coordinatorOf(supervisor: SupervisorService, worker: number): Coordinator {
  return {
    prepare: (id, plan) => supervisor.prepare(worker, id, plan),
    conclude: (id, succeeded) => supervisor.conclude(id, succeeded),
    onSweep: (mention) => void supervisor.onSweep(mention),
  };
}

export function registerOf(registry: ClientRegistry): Register {
  const targets = (): Target[] => Array.from(registry, ({ connection }) => connection).filter(isTarget);
  return {
    targets,
    targetOf(pid: number): Target | undefined {
      const guest = registry.withPid(pid);
      return isTarget(guest) ? guest : targets().findLast(({ toldPids }) => toldPids?.has(pid));
    },
  };
}

/** A console is no session of a server's. */
function isTarget(guest: ClientConnection | undefined): guest is Client | ReplicationProxy {
  return guest instanceof Client || guest instanceof ReplicationProxy;
}
