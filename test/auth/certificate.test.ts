import { createHash, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { certificateHash } from '../../src/client/certificate.js';
import { useCertificates } from '../support/certificates.js';

const { certify, openssl, path } = useCertificates();
certify('rsa', { rsa: true });
certify('ecdsa');

const SIGNATURES = ['rsa.key', 'rsa.key -sigopt rsa_padding_mode:pss', 'ecdsa.key'];

test.each(['sha1', 'sha224', 'sha256', 'sha384', 'sha512'])(
  'a channel is bound by the hash that signed: %s',
  (hash) => {
    for (const signature of SIGNATURES) {
      openssl(`req -config openssl.cnf -x509 -subj /CN=x -key ${signature} -${hash} -out signed.crt`);
      const { raw } = new X509Certificate(readFileSync(path('signed.crt')));
      const expected = createHash(hash === 'sha1' ? 'sha256' : hash)
        .update(raw)
        .digest();
      expect(certificateHash(raw), signature).toEqual(expected);
    }
  },
);
