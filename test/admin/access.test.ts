import { createHash, createHmac, pbkdf2Sync } from 'node:crypto';
import { expect, test } from 'vitest';
import { type Caller, Gate, type Roster } from '../../src/admin/access.js';

function remote(user: string, password: string): Caller {
  return { authorization: `Basic ${Buffer.from(`${user}:${password}`).toString('base64')}`, token: null };
}

function md5(user: string, password: string): string {
  return `md5${createHash('md5').update(`${password}${user}`).digest('hex')}`;
}

function verifier(password: string): string {
  const salt = Buffer.from('a pinch of salt');
  const salted = pbkdf2Sync(password, salt, 4096, 32, 'sha256');
  const key = (name: string) => createHmac('sha256', salted).update(name).digest();
  const stored = createHash('sha256').update(key('Client Key')).digest('base64');
  return `SCRAM-SHA-256$4096:${salt.toString('base64')}$${stored}:${key('Server Key').toString('base64')}`;
}

function roster(secret: string): Roster {
  const secrets = new Map([
    ['ann', secret],
    ['app', 'secret'],
  ]);
  return { secrets, statsUsers: ['ann', 'ghost'], adminUsers: [] };
}

test("only the gate's own token gets in, and only whole", async () => {
  const gate = new Gate();
  const judge = (token: string | null) => gate.judge({ authorization: undefined, token }, roster('secret'));
  expect(await judge(gate.token)).toBe('admitted');
  for (const wrong of [null, '', gate.token.slice(0, -1), `${gate.token}\0`, new Gate().token])
    expect(await judge(wrong)).toBe('refused');
});

test.each([
  ['a password', 'pä:ss'],
  ['an MD5 hash', md5('ann', 'pä:ss')],
  ['a SCRAM verifier', verifier('pä:ss')],
])('against %s, only the password gets in', async (_, secret) => {
  const gate = new Gate();
  expect(await gate.judge(remote('ann', 'pä:ss'), roster(secret))).toBe('admitted');
  for (const wrong of ['pä', 'pä:ss ', '', md5('ann', 'pä:ss'), verifier('pä:ss')])
    expect(await gate.judge(remote('ann', wrong), roster(secret))).toBe('refused');
});

test.each(['', md5('ann', ''), verifier('')])('an empty password fails against "%s"', async (secret) => {
  expect(await new Gate().judge(remote('ann', ''), roster(secret))).toBe('refused');
});

test.each(['app', 'ghost', 'nobody', ''])('"%s" is not both listed and known', async (user) => {
  expect(await new Gate().judge(remote(user, 'secret'), roster('secret'))).toBe('refused');
});

test('a change of the configuration counts at once', async () => {
  const gate = new Gate();
  const ann = remote('ann', 'old');
  expect(await gate.judge(ann, roster('old'))).toBe('admitted');
  expect(await gate.judge(ann, roster('new'))).toBe('refused');
  expect(await gate.judge(ann, { ...roster('old'), statsUsers: [] })).toBe('refused');
  expect(await gate.judge(ann, { ...roster('old'), statsUsers: [], adminUsers: ['ann'] })).toBe('admitted');
});

test('few guesses are hashed at once, and whoever has got in needs no hashing', async () => {
  const gate = new Gate();
  const users = roster(verifier('right'));
  await gate.judge(remote('ann', 'right'), users);
  const verdicts = ['a', 'b', 'c', 'right'].map((password) => gate.judge(remote('ann', password), users));
  expect(await Promise.all(verdicts)).toEqual(['refused', 'refused', 'busy', 'admitted']);
});
