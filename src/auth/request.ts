/** The body of an Authentication message: its int32 code, and the bytes after it. */
export interface AuthRequest {
  readonly code: number;
  readonly data: Buffer;
}

export const AuthCode = { Ok: 0, Cleartext: 3, Md5: 5, Sasl: 10, SaslContinue: 11, SaslFinal: 12 } as const;

/** A login that cannot go on. The message holds no secret, so it may be logged and sent to the client. */
export class AuthError extends Error {
  override readonly name = 'AuthError';
  /** The SQLSTATE. */
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

export function protocolViolation(message: string): AuthError {
  return new AuthError('08P01', message);
}
