import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import ipaddr from 'ipaddr.js';
import { afterAll, expect, test } from 'vitest';
import { certifies, findRule } from '../../src/auth/hba.js';
import { contains, networkOf } from '../../src/auth/network.js';
import { ConfigError } from '../../src/config/config-error.js';
import { loadAccessRules } from '../../src/config/hba-file.js';

const folder = mkdtempSync(join(tmpdir(), 'pgtether-hba-'));
afterAll(() => rmSync(folder, { recursive: true }));

function write(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

const load = (hba, ident = '', warnings = []) =>
  loadAccessRules(write('hba', hba), write('ident', ident), warnings);
const USUAL = {
  address: '10.1.2.3',
  encrypted: false,
  database: 'shop',
  user: 'ann',
  physical: false,
  interfaces: () => [
    { address: '10.1.2.3', prefix: 24 },
    { address: 'fd00::1', prefix: 64 },
  ],
};
const fits = (rule, applicant) => findRule(load(rule), { ...USUAL, ...applicant }) !== undefined;
write('staff', 'bob, "c d" # the day shift\n@night\n');
write('night', 'eve');
write('loop', '@loop');

test.each([
  ['local all all', { address: undefined }, {}],
  ['host all all all', { encrypted: true }, { address: undefined }],
  ['hostssl all all all', { encrypted: true }, {}],
  ['hostnossl all all all', {}, { encrypted: true }],
  ['host sameuser all all', { database: 'ann' }, { database: 'sameuser' }],
  ['host replication all all', { physical: true }, { database: 'replication' }],
  ['host all all all', {}, { physical: true }],
  ['host "all" all all', { database: 'all' }, {}],
  ['host a, shop,b all all', {}, { database: 'Shop' }],
  ['host a , shop ,b all all', {}, { database: 'all' }],
  ['host all all samehost', { address: '::ffff:10.1.2.3' }, { address: '10.1.2.4' }],
  ['host all all samenet', { address: '10.1.2.4' }, { address: '10.1.3.3' }],
  ['hostnogssenc all all samenet', { address: 'fd00::2' }, { address: 'fd01::1' }],
  ['host all @staff all', { user: 'c d' }, { user: 'shift' }],
  ['host all @staff all', { user: 'eve' }, { user: '@night' }],
  ['host all "@staff" all', { user: '@staff' }, { user: 'bob' }],
  ['host all all 10.1.2.0/23', { address: '::ffff:10.1.3.9' }, { address: '10.1.4.0' }],
  ['host all all 10.1.0.0 255.255.0.0', {}, { address: '10.2.0.0' }],
  ['host all all ::/0', { address: 'fe80::1%eth0' }, {}],
  ['host all all ::/0', { address: '::10.1.2.3' }, { address: '::ffff:10.1.2.3' }],
  ['host all all 10.1.2.3/8', { address: '10.0.0.0' }, { address: '::10.1.2.3' }],
  ['host all all fe80:: ffc0::', { address: 'febf::1' }, { address: 'fec0::1' }],
  ['host all all 0.0.0.0/0', {}, { address: '::1' }],
  ['host all all ::ffff:10.0.0.0/104', {}, { address: '11.0.0.0' }],
])('%s fits %j and not %j', (rule, yes, no) => {
  expect([fits(`${rule} md5`, yes), fits(`${rule} md5`, no)]).toEqual([true, false]);
});

test.each([
  ['host all all all ldap ldapserver=x', 'LDAP needs ldapbasedn'],
  ['host all all 10.0.0.300/8 reject', 'not "10.0.0.300/8"'],
  ['host all all all md4', 'did you mean md5?'],
  ['host all all 10.0.0.1 reject', 'needs a valid prefix length'],
  ['host all all 10.0.0.1/33 reject', 'needs a valid prefix length'],
  ['host all all 10.0.0.0 255.0.255.0 reject', 'needs a valid prefix length'],
  ['host all all 10.0.0.0 ffff:: reject', 'needs a valid prefix length'],
  ['host ALL all all reject', 'write all for the keyword'],
  ['host all “ann” all reject', 'curly quotes'],
  ['host all "ann all reject', 'not closed'],
  ['host all all \\', 'backslash'],
  ['host all all all', 'ends before the method'],
  ['hostsl all all all md5', 'did you mean host'],
  ['hostssl all all all md5 clientcert=yes', 'must be verify-ca or verify-full'],
  ['hostssl all all all md5 clientcrt=verify-full', 'did you mean clientcert?'],
  ['hostssl all all all cert map=none', 'no map "none"'],
  ['local all all cert', 'needs TLS'],
  ['host all @missing all reject', 'cannot read'],
])('%s is an error, not a line to skip', (rule, cause) => {
  const attempt = () => load(`# rules\n${rule}\nhost all all all trust`);
  expect(attempt).toThrow('hba:2: ');
  expect(attempt).toThrow(cause);
});

test.each([
  ['host shop all all ident map=any', 'ident authentication', {}, { database: 'other' }],
  ['host all ann all pam', 'pam authentication', {}, { user: 'bob' }],
  ['host shop +staff all md5', '+staff', {}, { database: 'other' }],
  ['host samerole ann all md5', 'samerole', {}, { user: 'bob' }],
  ['host all "/^b" 10.0.0.0/8 md5', 'regular expressions', {}, { address: '11.0.0.1' }],
  ['host all ann .example.com md5', 'host names', {}, { user: 'bob' }],
  ['host all ann all cert clientname=DN', 'clientname', {}, { user: 'bob' }],
])('%s warns, and refuses whoever it might fit', (rule, cause, might, cannot) => {
  const warnings = [];
  const rules = load(`${rule}\nhost all all all trust`, '', warnings);
  expect(warnings).toEqual([expect.stringContaining(`hba:1: ${cause}`)]);
  expect([might, cannot].map((who) => findRule(rules, { ...USUAL, ...who }).method)).toEqual([
    'reject',
    'trust',
  ]);
});

test('a name beside a group keeps its rule', () => {
  const rules = load('host all ann,+staff all md5');
  expect(['ann', 'bob'].map((user) => findRule(rules, { ...USUAL, user }).method)).toEqual(['md5', 'reject']);
});

test('a line of a map that cannot be honoured lets no one in', () => {
  const warnings = [];
  expect(load('hostssl all all all cert map=m', 'm /^(.*)$ all\nm ann +staff', warnings)).toMatchObject([
    { map: [] },
  ]);
  expect(warnings).toHaveLength(2);
});

test('a file of names cannot include itself', () => {
  expect(() => load('local all @loop md5')).toThrow('include itself');
});

test('peer loads', () => {
  expect(load('local all all peer')).toMatchObject([{ method: 'peer' }]);
});

test('a map replaces the rule that a name stands for itself', () => {
  const [{ map }] = load('hostssl all all all cert map=m', 'm "Ann Lee" ann\nm root all\nother bob bob');
  const pairs = ['Ann Lee:ann', 'root:bob', 'Ann Lee:bob', 'ann:ann', 'bob:bob'];
  expect(pairs.filter((pair) => certifies(...pair.split(':'), map))).toEqual(pairs.slice(0, 2));
});

test.each([
  ['CRLF and a BOM', (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`],
  ['UTF-16', (text) => Buffer.from(`\ufeff${text}`, 'utf16le')],
  ['tabs and no last newline', (text) => text.replaceAll(' ', '\t').trimEnd()],
])('files with %s read the same', (_, save) => {
  const [hba, ident] = ['local all zoë md5\nhostssl all all ::1/128 cert map=m\n', 'm Zoë zoë\n'];
  expect(load(save(hba), save(ident))).toEqual(load(hba, ident));
});

test('any name can be quoted', () => {
  const names = fc.string({ minLength: 1 }).filter((name) => !name.startsWith('/'));
  fc.assert(
    fc.property(names, (name) => {
      const [rule] = load(`local all "${name.replaceAll('"', '""')}" md5`);
      expect(rule.users).toEqual({ names: [name], keywords: [] });
    }),
  );
});

test('any line gives a rule or a ConfigError', () => {
  const word = fc.oneof(fc.constantFrom('all', 'md5', '::1/128', '"', ',', '#', 'map='), fc.string());
  const words = fc.array(word.filter((text) => !text.includes('@')));
  fc.assert(
    fc.property(words, (line) => {
      let outcome: unknown;
      try {
        outcome = load(`host ${line.join(' ')}`).length;
      } catch (error) {
        outcome = error;
      }
      expect(outcome === 1 || outcome === 2 || outcome instanceof ConfigError).toBe(true);
    }),
  );
});

test.each([
  ['ipv4', fc.ipV4(), 32],
  ['ipv6', fc.ipV6().filter((address) => !/ffff|\./i.test(address)), 128],
])('%s networks agree with ipaddr.js', (_, addresses, bits) => {
  const lengths = fc.oneof(fc.nat(3), fc.nat(bits));
  fc.assert(
    fc.property(addresses, addresses, lengths, (base, address, length) => {
      const network = networkOf(base, String(length));
      expect([contains(network, base), contains(network, address)]).toEqual([
        true,
        ipaddr.parse(address).match(ipaddr.parse(base), length),
      ]);
    }),
  );
});
