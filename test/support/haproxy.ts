import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { descriptorOf } from '../../src/daemon/net/descriptors.js';
import { createSandbox } from './sandbox.js';

/** Sends connections to these ports in turn, with `options` on each server line. Resolves to its own port. */
export async function startHaproxy(program: string, ports: readonly number[], options = ''): Promise<number> {
  const file = join(createSandbox(), 'haproxy.cfg');
  const lines = [
    'global\n maxconn 100\n nbthread 1',
    'listen poolers\n bind fd@3\n balance roundrobin\n retries 3\n option redispatch 1',
    ' timeout connect 30s\n timeout client 100s\n timeout server 100s',
    ...ports.map((port) => ` server s${port} 127.0.0.1:${port} ${options}`),
  ];
  writeFileSync(file, `${lines.join('\n')}\n`);
  // It inherits a socket, so that no one can take the port first.
  const listener = createServer().listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const { port } = listener.address() as AddressInfo;
  const haproxy = spawn(program, ['-db', '-f', file], {
    stdio: ['ignore', 'ignore', 'inherit', descriptorOf(listener)],
  });
  listener.close();
  onTestFinished(() => void haproxy.kill('SIGKILL'));
  await once(haproxy, 'spawn');
  return port;
}
