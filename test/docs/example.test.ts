import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { useCertificates } from '../support/certificates.js';
import { startProgram } from '../support/pooler-process.js';

const EXAMPLE = readFileSync(new URL('../../examples/pgtether.ini', import.meta.url), 'utf8');

const { certify, path } = useCertificates();
certify('root');
certify('pooler', { ca: 'root' });
writeFileSync(path('users.txt'), '"admin" "one"\n"monitor" "two"\n');
writeFileSync(path('billing-password'), 'three\n');

test.each([
  ['as it is', EXAMPLE],
  ['with every optional setting', EXAMPLE.replace(/^;(?=\w)/gm, '')],
])('the example file passes the check without a warning, %s', async (_, text) => {
  writeFileSync(path('pgtether.ini'), text);
  expect(await startProgram(['check', 'pgtether.ini'], path('.')).ended).toEqual({
    status: 0,
    stdout: 'pgtether.ini can be used\n',
    stderr: '',
  });
});
