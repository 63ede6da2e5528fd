/** Each way to log in, tried with libpq. */

import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { connect as connectTls, createServer as createTlsServer } from 'node:tls';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { useCertificates } from '../support/certificates.js';
import { Caller, REFUSED } from '../support/libpq.js';
import { startup } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const LONG = 'p'.repeat(60_000);
const postgres = usePostgres(
  `CREATE ROLE ann LOGIN PASSWORD 'sesame'; CREATE ROLE bob LOGIN PASSWORD 'pässword'; CREATE ROLE barred PASSWORD 'sesame';
   CREATE ROLE expired LOGIN PASSWORD 'sesame' VALID UNTIL '2001-01-01'; CREATE ROLE blank LOGIN;
   CREATE ROLE "o'hara" LOGIN PASSWORD 'sesame'; CREATE ROLE ${'n'.repeat(63)} LOGIN PASSWORD 'sesame';
   CREATE FUNCTION raising(text, OUT text, OUT text) LANGUAGE plpgsql AS $$ BEGIN RAISE 'no such user'; END $$;
   CREATE FUNCTION untidy(text, OUT text, OUT text) LANGUAGE sql
     AS $$ SELECT pg_advisory_lock(1); SELECT usename::text, passwd FROM pg_shadow WHERE usename = $1 $$`,
  { hba: 'host all postgres,blank 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256' },
);
const files = useCertificates();
const secrets = { postgres: '', ann: 'sesame', bob: 'pässword' };
let tls: Record<string, string>;

beforeAll(() => {
  files.certify('ca');
  for (const name of ['ann', 'robot']) files.certify(name, { ca: 'ca' });
  files.certify('proxy', { names: 'IP:127.0.0.1' });
  const { key, cert } = files.certify('pooler', { ca: 'ca', names: 'IP:127.0.0.1', hash: 'sha384' });
  tls = {
    client_tls_sslmode: 'prefer',
    client_tls_key_file: key,
    client_tls_cert_file: cert,
    client_tls_ca_file: files.path('ca.crt'),
  };
});

/** Returns what gives, for each set of connection parameters, who the session is, or REFUSED. */
async function start(settings, options = {}) {
  const pooler = await startTestPooler(postgres, { secrets, settings, ...options });
  const caller = new Caller(postgres.cluster, { PGPORT: String(pooler.port), PGCLIENTENCODING: 'UTF8' });
  const tryAll = (cases) => Promise.all(cases.map((conninfo) => caller.psql(conninfo, 'current_user')));
  const check = async (cases) => expect(await tryAll(Object.keys(cases))).toEqual(Object.values(cases));
  return { pooler, caller, check };
}

const holding = (name) =>
  `sslmode=require sslcert=${files.path(`${name}.crt`)} sslkey=${files.path(`${name}.key`)}`;
const verifierOf = (user) =>
  postgres.admin.value(`SELECT rolpassword FROM pg_authid WHERE rolname = '${user}'`);

test.each(['plain', 'md5', 'scram-sha-256'])(
  '%s takes the right password only, whatever is stored',
  async (auth_type) => {
    const { check } = await start({ auth_type }, { secrets: { ...secrets, ann: await verifierOf('ann') } });
    await check({
      'user=ann password=sesame': 'ann',
      'user=bob password=pässword': 'bob',
      'user=ann password=pässword': REFUSED,
      'user=bob password=sesame': REFUSED,
      'user=nobody password=sesame': REFUSED,
      'user=postgres password=x': REFUSED,
    });
  },
);

test('a password may be as long as a server takes', async () => {
  const { check } = await start({ auth_type: 'plain' }, { secrets: { postgres: LONG } });
  await check({ [`password=${LONG}`]: 'postgres', [`password=${LONG.slice(1)}`]: REFUSED });
});

test('trust takes a listed user, and any takes whoever comes', async () => {
  await (await start({ auth_type: 'trust' })).check({ 'user=ann': 'ann', 'user=nobody': REFUSED });
  await (await start({ auth_type: 'any' }, { databases: { postgres: 'user=ann' } })).check({
    'user=nobody': 'ann',
  });
});

test('SCRAM binds the channel, so that a relay with its own certificate cannot pass a login on', async () => {
  const { pooler, check } = await start({ auth_type: 'scram-sha-256', ...tls });
  const identity = {
    key: readFileSync(files.path('proxy.key')),
    cert: readFileSync(files.path('proxy.crt')),
  };
  const inside = createTlsServer(identity, (client) => {
    const options = {
      host: '127.0.0.1',
      port: pooler.port,
      rejectUnauthorized: false,
      ALPNProtocols: ['postgresql'],
    };
    client
      .on('error', () => {})
      .pipe(connectTls(options).on('error', () => {}))
      .pipe(client);
  });
  const relay = createServer((socket) =>
    socket.once('data', () => socket.write('S', () => inside.emit('connection', socket))),
  );
  onTestFinished(() => void relay.close());
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  const [ann, relayed] = ['user=ann password=sesame sslmode=require', `port=${relay.address().port}`];
  await check({
    [`${ann} channel_binding=require`]: 'ann',
    [`${ann} channel_binding=disable ${relayed}`]: 'ann',
    [`${ann} channel_binding=require ${relayed}`]: REFUSED,
  });
});

test('a certificate that gives no hash to bind to does not keep clients out', async () => {
  const { key, cert } = files.certify('edwards', { ed25519: true });
  const own = { client_tls_key_file: key, client_tls_cert_file: cert };
  const { check } = await start({ auth_type: 'scram-sha-256', ...tls, ...own });
  await check({
    'user=ann password=sesame sslmode=require': 'ann',
    'user=ann password=sesame sslmode=require channel_binding=require': REFUSED,
  });
});

test('cert takes the user that the certificate names', async () => {
  const { check } = await start({ auth_type: 'cert', ...tls, client_tls_sslmode: 'verify-full' });
  await check({
    [`user=ann ${holding('ann')}`]: 'ann',
    [`user=bob ${holding('ann')}`]: REFUSED,
    [`user=robot ${holding('robot')}`]: REFUSED,
    'user=ann password=sesame sslmode=require': REFUSED,
  });
});

test('hba goes by the first rule that fits, and an ident map by its lines', async () => {
  const rules = [
    'local all ann trust',
    'local all all peer',
    'hostssl all bob 127.0.0.0/8 cert map=machines',
    'host all bob all reject',
    'hostnossl postgres ann 127.0.0.1 255.255.255.255 scram-sha-256',
  ];
  writeFileSync(files.path('hba'), `\ufeff${rules.join('\r\n')}`);
  writeFileSync(files.path('ident'), 'machines\trobot\tbob');
  const settings = {
    auth_type: 'hba',
    auth_hba_file: files.path('hba'),
    auth_ident_file: files.path('ident'),
    ...tls,
  };
  const { pooler, check } = await start(settings, { databases: { postgres: '', other: 'dbname=postgres' } });
  const ann = 'user=ann password=sesame';
  await check({
    [`user=ann host=${pooler.socketDir}`]: 'ann',
    [`user=bob password=pässword host=${pooler.socketDir}`]: REFUSED,
    [`user=bob ${holding('robot')}`]: 'bob',
    [`user=bob ${holding('ann')}`]: REFUSED,
    'user=bob password=pässword sslmode=disable': REFUSED,
    [`${ann} sslmode=disable`]: 'ann',
    [`${ann} sslmode=require`]: REFUSED,
    [`${ann} sslmode=disable dbname=other`]: REFUSED,
    'user=ann password=wrong sslmode=disable': REFUSED,
  });
});

test('clientcert= asks for a certificate as well, and samehost and samenet know this machine', async () => {
  const rules =
    'hostssl all ann samehost md5 clientcert=verify-full\nhostssl all bob samenet md5 clientcert=verify-ca';
  writeFileSync(files.path('both'), rules);
  const { check } = await start({ auth_type: 'hba', auth_hba_file: files.path('both'), ...tls });
  await check({
    [`user=ann password=sesame ${holding('ann')}`]: 'ann',
    [`user=ann password=wrong ${holding('ann')}`]: REFUSED,
    [`user=ann password=sesame ${holding('robot')}`]: REFUSED,
    [`user=bob password=pässword ${holding('robot')}`]: 'bob',
    [`user=bob password=pässword ${holding('proxy')}`]: REFUSED,
    'user=bob password=pässword sslmode=require': REFUSED,
  });
});

test('a connection that was reset before it was accepted has no address, and is not taken for a local one', async () => {
  writeFileSync(files.path('local-only'), 'local all all trust');
  const { pooler, check } = await start({ auth_type: 'hba', auth_hba_file: files.path('local-only') });
  const hex = startup({ user: 'postgres' }).toString('hex');
  // The pooler is on this thread, and so accepts nothing meanwhile.
  execFileSync(process.execPath, [
    '-e',
    `const s = net.connect(${pooler.port}, '127.0.0.1', () => s.write('${hex}', 'hex', () => s.resetAndDestroy()))`,
  ]);
  await check({ 'user=postgres': REFUSED });
  expect(pooler.pools()).toEqual([]);
});

test('auth_query finds those who may log in, and everyone else looks like a wrong password', async () => {
  const { check, caller } = await start(
    { auth_type: 'scram-sha-256', auth_user: 'postgres' },
    { secrets: { postgres: '' } },
  );
  const name = 'n'.repeat(63);
  await check({
    'user=ann password=sesame': 'ann',
    "user=o\\'hara password=sesame": "o'hara",
    [`user=${name} password=sesame`]: name,
  });
  for (const who of [
    'bob',
    'barred',
    'expired',
    'blank',
    'nobody',
    'postgres',
    `${name}x`,
    'ann dbname=nowhere',
  ]) {
    expect(await caller.library(`password=sesame user=${who}`, 'current_user')).toBe(REFUSED);
    expect(caller.error).toMatchObject({
      code: '28P01',
      message: `password authentication failed for user "${who.split(' ')[0]}"`,
    });
  }
});

test("a database's own auth_query runs as auth_user in auth_dbname, and leaves nothing behind", async () => {
  const databases = {
    postgres: `user=blank auth_user=postgres auth_dbname=users auth_query='SELECT * FROM untidy($1)'`,
    users: 'dbname=postgres user=blank',
    broken: `dbname=postgres auth_user=postgres auth_query='SELECT usename, passwd FROM pg_shadow WHERE $1::text IS NOT NULL'`,
  };
  const { check, pooler } = await start({ auth_type: 'md5' }, { databases, secrets: { postgres: '' } });
  await check({
    'user=ann password=sesame': 'blank',
    'user=ann password=x': REFUSED,
    'user=ann password=sesame dbname=broken': REFUSED,
  });
  await expect
    .poll(() => postgres.admin.value(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'`))
    .toBe('0');
  expect(pooler.logged.join()).toContain('more than one row');
});

test('a look-up that fails is told apart from a wrong password, unless that would show which names exist', async () => {
  const asking = (sql) => `dbname=postgres auth_query='${sql}'`;
  const cases = {
    folded: [
      asking('SELECT usename, passwd FROM pg_shadow WHERE usename = lower($1)'),
      '28P01',
      'another name',
    ],
    endless: [asking('SELECT $1::text, generate_series(1, 1e12)'), '28P01', 'more than one row'],
    narrow: [asking('SELECT $1::text'), '28P01', 'two columns'],
    raising: [asking('SELECT * FROM raising($1)'), '28P01', 'no such user'],
    missing: ['', '28P01', 'does not exist'],
    homeless: ['dbname=postgres auth_dbname=missing', '08006', 'does not exist'],
    mistyped: [asking('SELECT * FROM hidden($1)'), '08006', 'hidden'],
    copying: [asking('COPY pg_description FROM STDIN WHERE description = $1'), '08006', 'parameters'],
    killed: [asking('SELECT $1::text, pg_terminate_backend(pg_backend_pid())'), '08006', 'terminating'],
  };
  const databases = Object.fromEntries(Object.entries(cases).map(([name, [line]]) => [name, line]));
  const { caller, pooler } = await start({ auth_type: 'plain', auth_user: 'postgres' }, { databases });
  for (const [name, [, code, cause]] of Object.entries(cases)) {
    expect(await caller.library(`user=ANN password=sesame dbname=${name}`, '1')).toBe(REFUSED);
    expect(caller.error, name).toMatchObject({ code, message: expect.not.stringContaining(cause) });
    expect(pooler.logged.findLast((line) => line.startsWith('could not look up'))).toContain(cause);
  }
});

test("a look-up gives up its place when its client leaves, and sees nothing of auth_user's clients", async () => {
  const auth_query = `SELECT $1::text, '' WHERE current_setting('search_path') <> 'mine'`;
  const { pooler, check } = await start({ auth_user: 'postgres', auth_query, default_pool_size: 1 });
  const holder = await pooler.login();
  await holder.rows('SET search_path = mine; BEGIN; SELECT 1');
  const leaver = await RawClient.open(pooler.port);
  leaver.send(startup({ user: 'blank', database: 'postgres' }));
  await until(() => pooler.pool().waiting === 1);
  leaver.vanish();
  await until(() => pooler.pool().waiting === 0);
  await holder.rows('COMMIT');
  await check({ 'user=blank': 'blank' });
  expect(await holder.value('SHOW search_path')).toBe('mine');
});

test('a look-up that hangs is cancelled, and frees its server', async () => {
  const auth_query = `SELECT $1::text, '' FROM pg_sleep(CASE $1 WHEN 'slow' THEN 600 ELSE 0 END)`;
  const settings = { auth_user: 'postgres', auth_query, default_pool_size: 1 };
  const { pooler, check } = await start(settings);
  const slow = RawClient.attempt(pooler.port, { user: 'slow' });
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await pooler.reload({ settings: { ...settings, client_login_timeout: 0.01 } });
  expect(errorsOf((await slow).greeting)).toMatchObject([{ S: 'FATAL', C: expect.stringMatching(/^08/) }]);
  expect(pooler.logged.find((line) => line.startsWith('login failed'))).toContain(`user: 'slow'`);
  await postgres.untilBackends(0, `wait_event = 'PgSleep'`);
  await pooler.reload({ settings });
  await check({ 'user=blank': 'blank' });
});
