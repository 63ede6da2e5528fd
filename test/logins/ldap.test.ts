import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { TLSSocket } from 'node:tls';
import { expect, onTestFinished, type TestContext, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { useCertificates } from '../support/certificates.js';
import { cstring, message, startup } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { BASE, startSlapd } from '../support/slapd.js';
import { errorsOf } from '../support/transcript.js';

const PASSWORD = 'sésame ouvre-toi';
const PEOPLE = `ou=people,${BASE}`;
/** Each of its signs means something in a name or in a filter. */
const ODD = "#zoë, (o'+*) \\ $& =";

const postgres = usePostgres(`CREATE ROLE ann LOGIN PASSWORD '${PASSWORD}'`, {
  hba: 'host all ann 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust',
});
const certificates = useCertificates();
const authority = certificates.certify('authority');
const own = certificates.certify('directory', { ca: 'authority', names: 'IP:127.0.0.1' });

const person = (dn: string, description = 'staff') => ({ dn, description, userPassword: PASSWORD });
const ENTRIES = [
  { dn: PEOPLE },
  { dn: `ou=guests,${PEOPLE}` },
  person(`uid=ann,${PEOPLE}`),
  person(`uid=\\#zoë\\, (o'\\+*) \\\\ $& \\=,${PEOPLE}`),
  person(`uid=${'n'.repeat(64)},${PEOPLE}`),
  person(`uid=twin,${PEOPLE}`),
  person(`uid=twin,ou=guests,${PEOPLE}`),
  person(`uid=bob,ou=guests,${PEOPLE}`, 'guest'),
];
const BY_BIND = `ldapprefix="uid=" ldapsuffix=",${PEOPLE}"`;
const READER = `ldapbinddn="cn=reader,${BASE}" ldapbindpasswd="read, only"`;
const BY_SEARCH = `ldapbasedn="${PEOPLE}" ${READER}`;

async function start(skip: TestContext['skip'], options: string, slapdSettings?: string) {
  const { port, tlsPort } = await startSlapd(skip, ENTRIES, own, slapdSettings);
  const server = `ldapserver=127.0.0.1 ldapport=${port}`;
  const pooler = await startTestPooler(postgres, {
    settings: { auth_type: 'ldap', auth_ldap_options: `${server} ${options}` },
    databases: { postgres: '', shared: 'dbname=postgres user=postgres' },
  });
  const use = (text: string) => pooler.controls.set('auth_ldap_options', text);
  return { pooler, port, tlsPort, server, use };
}

/** 'in', or the SQLSTATE. */
async function attempt({ port }: TestPooler, user: string, password = PASSWORD): Promise<string> {
  const client = await RawClient.open(port);
  client.send(startup({ user, database: 'shared' }));
  await client.read('R');
  client.send(message('p', cstring(password)));
  const [error] = errorsOf(await client.readToReady());
  client.vanish();
  if (error?.C === '28000') expect(error.M).toMatch(/^LDAP authentication failed for user/);
  return error?.C ?? 'in';
}

test.for([
  ['bind', BY_BIND, ['bob,ou=guests', 'bob']],
  ['search', BY_SEARCH, ['a*', 'ann)(uid=ann', '\\61nn', 'twin']],
] as const)('by %s, only the right name with its password gets in', async ([, options, others], { skip }) => {
  const { pooler } = await start(skip, options);
  // The server asks for the same password.
  const target = { port: pooler.port, user: 'ann', password: PASSWORD };
  expect(await psql(postgres, target, 'SELECT current_user')).toMatchObject({ stdout: 'ann\n' });
  expect(await attempt(pooler, ODD)).toBe('in');
  for (const wrong of ['wrong', '']) expect(await attempt(pooler, 'ann', wrong)).toBe('28000');
  for (const name of ['nobody', 'n'.repeat(64), ...others])
    expect(await attempt(pooler, name), name).toBe('28000');
  expect(pooler.logged.join()).toMatch(/InvalidCredentials.*the password is empty/);
  expect(pooler.logged.join()).not.toMatch(/sésame|read, only/);
});

test('a name with several entries is refused by a directory that shows only one', async ({ skip }) => {
  const { pooler } = await start(skip, BY_SEARCH, 'sizelimit 1');
  expect([await attempt(pooler, 'ann'), await attempt(pooler, 'twin')]).toEqual(['in', '28000']);
  expect(pooler.logged.at(-1)).toMatch(/several entries/);
});

test('a URL gives the scope and the filter, and each HBA rule has its own options', async ({ skip }) => {
  const { pooler, port, server, use } = await start(skip, BY_SEARCH);
  const outcomes = async () => [await attempt(pooler, 'ann'), await attempt(pooler, 'bob')];
  expect(await outcomes()).toEqual(['in', 'in']);
  await use(`ldapurl="ldap://127.0.0.1:${port}/${PEOPLE}?uid?one" ${READER}`);
  expect(await outcomes()).toEqual(['in', '28000']);
  await use(
    `ldapurl="ldap://127.0.0.1:${port}/${PEOPLE}??sub?(%26(description=guest)(uid=$username))" ${READER}`,
  );
  expect(await outcomes()).toEqual(['28000', 'in']);

  const file = certificates.path('hba.conf');
  const rules = [`bob all ldap ${server} ${BY_SEARCH}`, `all all ldap ${server} ${BY_BIND}`];
  writeFileSync(file, rules.map((rule) => `host all ${rule}\n`).join(''));
  await pooler.reload({ settings: { auth_type: 'hba', auth_hba_file: file } });
  expect([...(await outcomes()), await attempt(pooler, 'twin')]).toEqual(['in', 'in', 'in']);
});

test('under ldaps and StartTLS, the certificate is checked', async ({ skip }) => {
  const { pooler, port, tlsPort, use } = await start(skip, BY_BIND);
  for (const way of [`ldapscheme=ldaps ldapport=${tlsPort}`, `ldaptls=1 ldapport=${port}`]) {
    await use(`ldapserver=127.0.0.1 ${way} ${BY_SEARCH}`);
    await pooler.controls.set('auth_ldap_ca_file', '');
    expect(await attempt(pooler, 'ann')).toBe('08006');
    expect(pooler.logged.at(-1)).toMatch(/unable to verify/);
    await pooler.controls.set('auth_ldap_ca_file', authority.cert);
    expect([await attempt(pooler, 'ann'), await attempt(pooler, 'ann', 'wrong')]).toEqual(['in', '28000']);
    await use(`ldapserver=localhost ${way} ${BY_SEARCH}`);
    expect(await attempt(pooler, 'ann')).toBe('08006');
    expect(pooler.logged.at(-1)).toMatch(/does not match/);
  }
});

test('bytes that came before StartTLS are no part of an answer', async () => {
  const [Bind, Extended, InvalidCredentials] = [0x61, 0x78, 49];
  /** Without its text, of which `more` bytes are to come. */
  const answer = (id: number, type: number, result: number, more = 0) =>
    Buffer.from([0x30, 12 + more, 2, 1, id, type, 7 + more, 10, 1, result, 4, 0, 4, more]);
  const directory = createServer((socket) =>
    socket.once('data', (request) => {
      socket.write(Buffer.concat([answer(request[4], Extended, 0), answer(request[4] + 1, Bind, 0, 14)]));
      const options = { isServer: true, key: readFileSync(own.key), cert: readFileSync(own.cert) };
      const secure = new TLSSocket(socket, options).on('error', () => {});
      secure.once('data', (bind) => secure.write(answer(bind[4], Bind, InvalidCredentials)));
    }),
  ).listen(0, '127.0.0.1');
  onTestFinished(() => void directory.close());
  await once(directory, 'listening');
  const { port } = directory.address() as AddressInfo;
  const pooler = await startTestPooler(postgres, {
    settings: {
      auth_type: 'ldap',
      auth_ldap_options: `ldapserver=127.0.0.1 ldapport=${port} ldaptls=1 ${BY_BIND}`,
      auth_ldap_ca_file: authority.cert,
    },
    databases: { shared: 'dbname=postgres user=postgres' },
  });
  expect(await attempt(pooler, 'ann', 'wrong')).toBe('28000');
});

test('a directory that cannot answer is no wrong password, and the next server is tried', async ({
  skip,
}) => {
  const { pooler, port, server, use } = await start(skip, BY_SEARCH.replace('read, only', 'stale'));
  expect(await attempt(pooler, 'ann')).toBe('08006');
  expect(pooler.logged.at(-1)).toMatch(/the bind as ldapbinddn failed: InvalidCredentials/);
  await use(`ldapserver="127.0.0.2 127.0.0.1" ldapport=${port} ${BY_BIND}`);
  expect(await attempt(pooler, 'ann')).toBe('in');
  await use(`${server} ldapprefix=""`);
  expect(await attempt(pooler, 'EXTERNAL')).toBe('28000');

  const rude = createServer((socket) => socket.once('data', () => socket.destroy())).listen(0, '127.0.0.1');
  onTestFinished(() => void rude.close());
  await once(rude, 'listening');
  await use(`ldapserver=127.0.0.1 ldapport=${(rude.address() as AddressInfo).port} ${BY_BIND}`);
  expect(await attempt(pooler, 'ann')).toBe('08006');
});

test.each([
  ['ldapprefix=cn=', 'needs ldapserver'],
  ['ldapserver=a', 'needs ldapbasedn, ldapprefix or ldapsuffix'],
  ['ldapserver=a:389 ldapprefix=cn=', 'ldapserver must be'],
  ['ldapserver=a ldapport=x ldapprefix=cn=', 'ldapport must be'],
  ['ldapserver=a ldapprefix=cn= ldapbindpasswd=hunter2', 'ldapbindpasswd cannot go with ldapprefix'],
  ['ldapserver=a ldapbasedn=o=b ldapbindpasswd=x,hunter2=', 'option 4 is not known; a value with a comma'],
  ['ldapserver=a ldapbindpasswd="hunter2', 'open quote'],
  ['ldapsever=a', 'ldapserver'],
  ['ldapurl=http://a/o=b', 'ldapurl must be'],
  ['ldapurl=ldap://a/o=b?uid?all', 'the scope'],
  ['ldapurl=ldap://a/o=b?uid?sub?(cn=$username)', 'cannot go with ldapsearchfilter'],
  ['ldapurl=ldap://a/o=b??sub?(cn=ann)', 'must contain $username'],
  ['ldapurl=ldap://a/o=b??sub?(cn$username)', 'malformed'],
  ['ldapurl=ldaps://a/o=b ldaptls=1', 'encrypted already'],
  ['ldapurl=ldap://a/o=b ldaptls=on', 'must be 0 or 1'],
])('%s is refused at load', (options, cause) => {
  const load = () => parseConfig(`[pgtether]\nauth_ldap_options = ${options}`);
  expect(load).toThrow(cause);
  expect(load).not.toThrow('hunter2');
});
