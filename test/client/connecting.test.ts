import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Cluster } from '../../src/cli/postgres/cluster.js';
import { formatMessage } from '../../src/client/index.js';
import { Caller, mockServer, PASSWORD, REFUSED } from '../support/libpq.js';
import { cstring, int32, message } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { until } from '../support/until.js';

const ODD = String.raw`a b:c\d'e@f/ü#`;

const postgres = usePostgres(
  `CREATE ROLE scram LOGIN PASSWORD '${PASSWORD}'; CREATE ROLE clear LOGIN PASSWORD '${PASSWORD}';
   CREATE ROLE odd LOGIN PASSWORD $$${ODD}$$; CREATE ROLE "zoë" LOGIN PASSWORD '${PASSWORD}';
   SET password_encryption = md5; CREATE ROLE hashed LOGIN PASSWORD '${PASSWORD}'`,
  {
    hba: `host all postgres 127.0.0.1/32 trust
          host all clear 127.0.0.1/32 password
          host all all 127.0.0.1/32 md5
          local all all scram-sha-256`,
  },
);

const caller = (variables = {}) => new Caller(postgres.cluster, variables);
const fill = (text) =>
  text.replaceAll('PORT', postgres.port).replaceAll('SOCKETS', postgres.cluster.socketDir);

describe('parameters', () => {
  const WHO = `concat_ws(' ', current_user, current_database(), inet_server_addr() IS NULL)`;

  test.each([
    [`postgres://scram:${PASSWORD}@127.0.0.1:PORT/template1`, 'scram template1 f'],
    [`postgresql://odd:${encodeURIComponent(ODD)}@127.0.0.1:PORT`, 'odd postgres f'],
    [`postgres://zo%C3%AB:${PASSWORD}@127.0.0.1:PORT/`, 'zoë postgres f'],
    [`postgres://nobody@127.0.0.1:PORT/none?user=postgres&dbname=template1`, 'postgres template1 f'],
    ['postgres:///template1?host=SOCKETS&port=PORT', 'postgres template1 t'],
    ['postgres://127.0.0.1:PORT?ssl=true', REFUSED],
    [`user = odd\n password = '${ODD.replace(/['\\]/g, '\\$&')}'`, 'odd postgres f'],
    ['user=nobody user=postgres', 'postgres postgres f'],
    ['host=SOCKETS sslmode=require', 'postgres postgres t'],
    ['host=SOCKETS hostaddr=127.0.0.1', 'postgres postgres f'],
    ['template1', 'postgres template1 f'],
    ['dbname=none', REFUSED],
    ['colour=red', REFUSED],
  ])('%s gives %s', async (conninfo, expected) => {
    expect(await caller().both(fill(conninfo), WHO)).toBe(expected);
  });

  test('variables give defaults', async () => {
    const user = caller({
      PGUSER: 'scram',
      PGPASSWORD: PASSWORD,
      PGAPPNAME: 'shop',
      PGOPTIONS: '-c work_mem=7MB',
      PGTZ: 'Asia/Tokyo',
      PGDATESTYLE: 'ISO, DMY',
    });
    const settings = ['application_name', 'work_mem', 'TimeZone', 'DateStyle'].map(
      (name) => `current_setting('${name}')`,
    );
    const all = `concat_ws(' ', current_user, ${settings})`;
    expect(await user.both('', all)).toBe('scram shop 7MB Asia/Tokyo ISO, DMY');
    expect(await user.both("application_name=till options=''", all)).toBe(
      'scram till 4MB Asia/Tokyo ISO, DMY',
    );
  });

  test('a service lies between what is given and the variables', async () => {
    const user = caller({ PGUSER: 'nobody', PGSERVICE: 'shop' });
    const address = fill('host=127.0.0.1\nport=PORT');
    user.write(
      '.pg_service.conf',
      `# mine\n[shop]\n${address}\nuser=scram\nuser=odd\npassword=${PASSWORD}\n[next]\nx=y\n`,
    );
    user.write('pg_service.conf', `[shop]\n${address}\nuser=odd\n[system]\n${address}\nuser=postgres\n`);
    expect(await user.both('')).toBe('scram');
    expect(await user.both('user=clear')).toBe('clear');
    expect(await user.both('service=system')).toBe('postgres');
    expect(await user.both('service=none user=postgres')).toBe(REFUSED);
  });
});

describe('passwords', () => {
  test.each([
    ['scram', 'SASL SCRAM-SHA-256'],
    ['hashed', 'MD5Password'],
    ['clear', 'CleartextPassword'],
  ])('%s logs in by %s', async (name, method) => {
    const [user, lines] = [caller(), [] as string[]];
    await user.connect(`user=${name} password=${PASSWORD}`, {
      trace: (traced) => lines.push(formatMessage(traced)),
    });
    expect(lines.join('\n')).toContain(`< Authentication ${method}`);
    for (const password of [`not-${PASSWORD}`, "''"]) {
      expect(await user.both(`user=${name} password=${password}`)).toBe(REFUSED);
      expect(user.error).toMatchObject({ code: '28P01' });
    }
  });

  test.each([
    [
      `# note\n127.0.0.1:1:*:*:no\n127.0.0.1:PORT:postgres:scram:${PASSWORD}\n*:*:*:*:no`,
      'user=scram',
      'scram',
    ],
    [`*:*:*:odd:${ODD.replace(/[:\\]/g, '\\$&')}:comment\r\n`, 'user=odd', 'odd'],
    [`SOCKETS:*:*:*:${PASSWORD}`, 'host=SOCKETS user=scram', 'scram'],
    [`named:*:*:*:${PASSWORD}`, 'host=named hostaddr=127.0.0.1 user=scram', 'scram'],
    [`*:*:*:scram\n*:*:*:*:${PASSWORD}`, 'user=scram', 'scram'],
    [`*:*:*:scram:\n*:*:*:*:${PASSWORD}`, 'user=scram', REFUSED],
    [`\\*:*:*:*:${PASSWORD}`, 'user=scram', REFUSED],
    [`*:*:*:*:${PASSWORD} `, 'user=scram', REFUSED],
    [`*:*:*:*:${PASSWORD}`, 'user=scram password=no', REFUSED],
  ])('.pgpass %j with %s gives %s', async (content, conninfo, expected) => {
    const user = caller();
    user.write('.pgpass', fill(content));
    expect(await user.both(fill(conninfo))).toBe(expected);
  });

  test('a password file that others can read is passed over', async () => {
    const user = caller();
    const passfile = user.write('open', `*:*:*:*:${PASSWORD}`, 0o644);
    expect(await user.both(`user=scram passfile=${passfile}`)).toBe(REFUSED);
    expect(user.error?.message).toContain('chmod 0600');
    expect(await user.both(`passfile=${passfile}`)).toBe('postgres');
  });
});

describe('several hosts', () => {
  let standby: Cluster;
  beforeAll(async () => {
    standby = await Cluster.startStandby(postgres.cluster);
  });
  afterAll(() => standby?.stop());

  const hosts = (...ports) => `host=${ports.map(() => '127.0.0.1')} port=${ports}`;
  const ROLE = `CASE WHEN pg_is_in_recovery() THEN 'S' ELSE 'P' END`;

  test.each([
    ['any', 'P', 'S', 'P', 'S'],
    ['read-write', 'P', 'P', 'P', REFUSED],
    ['primary', 'P', 'P', 'P', REFUSED],
    ['read-only', 'S', 'S', REFUSED, 'S'],
    ['standby', 'S', 'S', REFUSED, 'S'],
    ['prefer-standby', 'S', 'S', 'P', 'S'],
  ])('target_session_attrs=%s', async (target, ...expected) => {
    const [user, p, s] = [caller({ PGTARGETSESSIONATTRS: target }), postgres.port, standby.port];
    const lists = [hosts(p, s), hosts(s, p), hosts(p), hosts(s)];
    expect(await Promise.all(lists.map((list) => user.both(list, ROLE)))).toEqual(expected);
  });

  test('a primary can be read-only', async () => {
    const user = caller({ PGOPTIONS: '-c default_transaction_read_only=on' });
    expect(await user.both('target_session_attrs=read-only', ROLE)).toBe('P');
    expect(await user.both('target_session_attrs=read-write', ROLE)).toBe(REFUSED);
  });

  test('a host that is down is passed over, and each failure is named', async () => {
    const user = caller();
    const list = `host=${user.home},127.0.0.1 port=${standby.port}`;
    expect(await user.both(list, ROLE)).toBe('S');
    expect(await user.both(`${list} target_session_attrs=primary`)).toBe(REFUSED);
    expect(user.error?.message).toMatch(/ENOENT.*; nor to .*is a standby/);
  });

  test.each([
    ['57P03', 'postgres'],
    ['28000', REFUSED],
  ])('after a refusal with %s, the next host gives %s', async (code, expected) => {
    const refusal = message('E', ...['SFATAL', `C${code}`, 'Mno', ''].map(cstring));
    const port = await mockServer((socket) => socket.end(refusal));
    expect(await caller().both(`${hosts(port, postgres.port)} sslmode=disable`)).toBe(expected);
  });

  test('load_balance_hosts=random reaches each', async () => {
    const [user, seen] = [caller({ PGLOADBALANCEHOSTS: 'random' }), new Set()];
    await until(
      async () => seen.add(await user.library(hosts(postgres.port, standby.port), ROLE)).size === 2,
    );
    expect(seen).toEqual(new Set('PS'));
  });
});

describe('protocol versions', () => {
  test.each(['3.0', '3.2'])(
    'asking for %s gives what the server has, and a key that cancels',
    async (version) => {
      const long = version === '3.2' && postgres.cluster.version >= 18;
      const sizes = new Map();
      const trace = ({ name, bytes }) => sizes.set(name, bytes?.length);
      const client = await caller().connect(`max_protocol_version=${version}`, { trace });
      expect(client.server.protocol).toBe(long ? '3.2' : '3.0');
      expect(sizes.get('BackendKeyData')).toBe(9 + (long ? 32 : 4));
      expect(sizes.has('NegotiateProtocolVersion')).toBe(version === '3.2' && !long);

      const controller = new AbortController();
      const sleep = client
        .query('SELECT pg_sleep(100)', [], { signal: controller.signal })
        .catch((error) => error);
      await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
      controller.abort();
      expect(await sleep).toBe(controller.signal.reason);
    },
  );

  test('min_protocol_version refuses an older server', async () => {
    expect(await caller().library('min_protocol_version=3.2', '1')).toBe(
      postgres.cluster.version >= 18 ? '1' : REFUSED,
    );
  });
});

describe('a server that misbehaves', () => {
  const STAGES = [
    ['start-up', 'disable', ''],
    ['the request for TLS', 'prefer', ''],
    ['the handshake', 'prefer', 'S'],
  ];

  test.each(STAGES)('silence at %s ends with connect_timeout', async (_, mode, answer) => {
    const port = await mockServer((socket) => socket.write(answer));
    await expect(caller().connect(`port=${port} sslmode=${mode} connect_timeout=0.05`)).rejects.toMatchObject(
      {
        name: 'ConnectionError',
        message: expect.stringContaining('no answer within 0.05 s'),
        safeToRetry: true,
      },
    );
  });

  test.each(STAGES)(
    'silence at %s ends with the signal, and the socket is closed',
    async (_, mode, answer) => {
      const [controller, reason] = [new AbortController(), new Error('enough')];
      let closed = false;
      const port = await mockServer((socket) => {
        socket.on('close', () => {
          closed = true;
        });
        if (answer) socket.once('data', () => controller.abort(reason)).write(answer);
        else controller.abort(reason);
      });
      await expect(
        caller().connect(`port=${port} sslmode=${mode}`, { signal: controller.signal }),
      ).rejects.toBe(reason);
      await until(() => closed);
    },
  );

  test('each host has a timeout of its own', async () => {
    let reached = 0;
    const ports = [await mockServer(() => {}), await mockServer((socket) => socket.end(`${++reached}`))];
    const conninfo = `host=127.0.0.1,127.0.0.1 port=${ports} connect_timeout=0.05`;
    await until(async () => (await caller().library(conninfo, '1')) === REFUSED && reached > 0);
    expect(reached).toBeGreaterThan(0);
  });

  const welcome = Buffer.concat([message('R', int32(0)), message('Z', Buffer.from('I'))]);

  test.each([
    ['bytes before the handshake', 'require', Buffer.concat([Buffer.from('S'), welcome]), 'invalid answer'],
    [
      'an error in place of TLS',
      'prefer',
      message('E', cstring(`Msend ${PASSWORD}`), cstring('')),
      'invalid answer',
    ],
    ['another protocol', 'disable', 'HTTP/1.1 400 Bad Request\r\n', 'does not speak'],
    ['no authentication', 'disable', message('Z', Buffer.from('I')), 'unexpected message'],
    ['GSSAPI', 'disable', message('R', int32(7)), 'GSSAPI'],
    ['half a message', 'disable', welcome.subarray(0, 7), 'closed the connection'],
  ])('%s', async (_, mode, answer, cause) => {
    const [user, port] = [caller(), await mockServer((socket) => socket.end(answer))];
    expect(await user.both(`port=${port} sslmode=${mode}`)).toBe(REFUSED);
    expect(user.error?.message).toContain(cause);
  });
});
