import { onTestFinished } from 'vitest';
import { type Client, type ConnectOptions, connect, type Queryable } from '../../src/client/index.js';

/** A client that is destroyed when the test ends. It takes nothing from the environment. */
export async function open({ port }: { port: number }, options: ConnectOptions = {}): Promise<Client> {
  const conninfo = `host=127.0.0.1 port=${port} user=postgres dbname=postgres sslmode=disable`;
  const client = await connect(conninfo, { env: {}, ...options });
  onTestFinished(async () => {
    client.destroy();
    await client.closed;
  });
  return client;
}

/** The first column of the first row. */
export async function value(client: Queryable, text: string, ...values: unknown[]): Promise<unknown> {
  return (await client.query<unknown[]>(text, values, { rowMode: 'array' })).rows[0]?.[0];
}

/** A client with an empty temporary table `t`, and what is in that. */
export async function openWithTable(server: { port: number }, options?: ConnectOptions) {
  const client = await open(server, options);
  await client.query('CREATE TEMP TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
  return { client, stored: () => value(client, 'SELECT array(SELECT n FROM t ORDER BY n)') };
}

/** For each promise, 'ok' or the code of its error. */
export function outcomes(promises: readonly Promise<unknown>[]): Promise<string[]> {
  return Promise.all(
    promises.map((promise) =>
      promise.then(
        () => 'ok',
        (error) => error.code ?? error.name,
      ),
    ),
  );
}

/** The client's socket, for tests of when it is written and read. */
export function socketOf(client: Client) {
  return Reflect.get(client, 'context').conversation.established.socket;
}
