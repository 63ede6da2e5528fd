import { readFileSync, writeFileSync } from 'node:fs';
import { rootCertificates } from 'node:tls';
import { expect, test } from 'vitest';
import { changeSetting, listSettings } from '../../src/config/changes.js';
import { parseConfig } from '../../src/config/load.js';
import { configFromUrl } from '../../src/config/url.js';
import { useCertificates } from '../support/certificates.js';

const { certify, openssl, path } = useCertificates();
const ca = certify('ca');
const own = certify('own', { ca: 'ca' });
const textOf = (file: string) => readFileSync(file, 'utf8');
openssl('pkey -in own.key -aes128 -passout pass:word -out locked.key');
writeFileSync(path('cut.crt'), textOf(ca.cert) + textOf(own.cert).slice(0, 200));
openssl('ec -in own.key -aes128 -passout pass:word -out old-locked.key');
writeFileSync(path('gap.crt'), `${textOf(ca.cert)}${textOf(own.cert).slice(0, 200)}\n${textOf(ca.cert)}`);
writeFileSync(path('short.crt'), textOf(ca.cert) + textOf(own.cert).replace(/\n.*/, ''));
writeFileSync(path('empty.crt'), '');

const SERVING = `client_tls_sslmode = require\nclient_tls_key_file = ${own.key}\nclient_tls_cert_file = ${own.cert}`;
const parse = (lines = '') => parseConfig(`[pgbouncer]\n${SERVING}\n${lines}`, 'f.ini').config;

test('files become PEM text, however they were saved', () => {
  writeFileSync(path('saved.crt'), `\ufeff${textOf(ca.cert).trim().replaceAll('\n', '\r\n')}`, 'utf16le');
  expect(parse(`client_tls_ca_file = ${path('saved.crt')}`).clientTls).toMatchObject({
    key: textOf(own.key),
    cert: textOf(own.cert),
    ca: textOf(ca.cert),
  });
});

test('a bundle of public authorities is taken whole, with a weak one and with text between them', () => {
  openssl(
    'req -config openssl.cnf -x509 -nodes -newkey rsa:512 -subj /CN=weak -keyout weak.key -out weak.crt',
  );
  const bundle = [textOf(path('weak.crt')).trim(), ...rootCertificates].join('\nThe next:\n');
  expect(bundle).toMatch(/^[^-]*END/m);
  writeFileSync(path('bundle.crt'), bundle);
  expect(parse(`server_tls_ca_file = ${path('bundle.crt')}`).serverTls.ca).toBe(`${bundle}\n`);
});

test.each([
  ['client_tls_protocols', 'tlsv1.3', { minVersion: 'TLSv1.3', maxVersion: 'TLSv1.3' }],
  ['client_tls_protocols', 'all', { minVersion: 'TLSv1', maxVersion: 'TLSv1.3' }],
  ['client_tls_ciphers', 'HIGH:!aNULL', { ciphers: 'HIGH:!aNULL' }],
  [
    'client_tls13_ciphers',
    'TLS_AES_128_GCM_SHA256',
    { ciphers: expect.stringMatching(/^TLS_AES_128_GCM_SHA256:ECDHE/) },
  ],
  ['client_tls_ecdhcurve', 'secp384r1', { ecdhCurve: 'secp384r1' }],
  ['client_tls_dheparams', 'none', { dhparam: undefined }],
])('%s = %s is given as Node takes it, and listed as written', (key, value, expected) => {
  const config = parse(`${key} = ${value}`);
  expect(config.clientTls).toMatchObject(expected);
  expect(listSettings(config).find((row) => row.key === key).value).toBe(value);
});

test.each([
  ['client_tls_key_file', ca.key, 'does not match the certificate'],
  ['client_tls_key_file', own.cert, 'a private key in PEM format'],
  ['client_tls_key_file', path('locked.key'), 'has a passphrase'],
  ['client_tls_key_file', path('old-locked.key'), 'has a passphrase'],
  ['client_tls_ca_file', path('gap.crt'), 'is damaged'],
  ['client_tls_ca_file', path('short.crt'), 'is damaged'],
  ['client_tls_ca_file', path('empty.crt'), 'certificates in PEM format'],
  ['client_tls_cert_file', own.key, 'certificates in PEM format'],
  ['client_tls_ca_file', path('cut.crt'), 'is damaged'],
  ['client_tls_ca_file', path('missing'), 'no such file'],
  ['client_tls_sslmode', 'verify-full', 'needs client_tls_ca_file'],
  ['client_tls_protocols', 'tlsv1.1, tlsv1.3', 'without gaps'],
  ['client_tls_protocols', 'sslv3', 'must be secure'],
  ['client_tls_ciphers', 'ROT13', 'refuses client_tls_ciphers'],
  ['client_tls13_ciphers', 'TLS_ROT13', 'refuses client_tls13_ciphers'],
  ['client_tls_ecdhcurve', 'banana', 'refuses client_tls_ecdhcurve'],
  ['server_tls_sslmode', 'verify-ca', 'needs server_tls_ca_file'],
  ['server_tls_cert_file', own.cert, 'needs server_tls_key_file too'],
])('a faulty %s is refused with its line (%#)', (key, value, cause) => {
  expect(() => parse(`${key} = ${value}`)).toThrow(new RegExp(`^f\\.ini:5: .*${cause}`));
});

test('clients are not offered TLS without a certificate', () => {
  const { config, warnings } = parseConfig('[pgbouncer]\nclient_tls_sslmode = prefer');
  expect(config.clientTls.mode).toBe('disable');
  expect(warnings[0]).toContain('not offered TLS');
});

test('SET reads the file that it names, and keeps the text of the others', () => {
  writeFileSync(path('changing.crt'), textOf(ca.cert));
  const started = parse(`client_tls_ca_file = ${path('changing.crt')}`);
  writeFileSync(path('changing.crt'), textOf(own.cert));
  const caAfter = (key: string, value: string) => changeSetting(started, key, value).config.clientTls.ca;
  expect(caAfter('client_tls_sslmode', 'verify-ca')).toBe(textOf(ca.cert));
  expect(caAfter('client_tls_ca_file', path('changing.crt'))).toBe(textOf(own.cert));
});

test.each(['client', 'server'])('SET changes the %s key, and then its certificate', (side) => {
  const started = parse(`server_tls_key_file = ${own.key}\nserver_tls_cert_file = ${own.cert}`);
  const half = changeSetting(started, `${side}_tls_key_file`, ca.key);
  expect(half.warnings).toEqual([expect.stringContaining('TLS stays as it was')]);
  expect(half.config[`${side}Tls`]).toBe(started[`${side}Tls`]);
  const whole = changeSetting(half.config, `${side}_tls_cert_file`, ca.cert);
  expect(whole).toMatchObject({
    warnings: [],
    config: { [`${side}Tls`]: { key: textOf(ca.key), cert: textOf(ca.cert) } },
  });
  expect(() => changeSetting(started, `${side}_tls_key_file`, path('missing'))).toThrow('no such file');
});

test('a URL names its files as in libpq', () => {
  const tls = (query: string) => configFromUrl(`postgres://u@h/d?${query}`).serverTls;
  expect(tls(`sslmode=require&sslrootcert=${ca.cert}&sslcert=${own.cert}&sslkey=${own.key}`)).toMatchObject({
    mode: 'verify-ca',
    ca: textOf(ca.cert),
    cert: textOf(own.cert),
    key: textOf(own.key),
  });
  expect(tls('sslrootcert=system')).toMatchObject({ mode: 'verify-full', ca: undefined });
  expect(() => tls(`sslcert=${own.cert}`)).toThrow('go together');
  expect(() => tls(`sslcert=${own.cert}&sslkey=${ca.key}`)).toThrow('does not match');
});
