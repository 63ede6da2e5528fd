/** A TCP relay that holds what the server sends for about a millisecond. It is a program, to have its own loop. */

import { connect, createServer } from 'node:net';
import { LOOPBACK } from '../dist/cli/postgres/port.js';

const [port, serverPort] = process.argv.slice(2).map(Number);

createServer({ noDelay: true }, (near) => {
  const far = connect({ host: LOOPBACK, port: Number(serverPort), noDelay: true });
  near.pipe(far).on('data', (chunk: Buffer) => setTimeout(() => near.write(chunk), 1));
  near.on('error', () => far.destroy());
  far.on('error', () => near.destroy()).on('close', () => setTimeout(() => near.end(), 2));
}).listen(port, LOOPBACK);
