import type { Frame } from './frame.js';
import { Backend, toBytes, toText } from './protocol.js';
import type { MessageWriter } from './writer.js';

export type Severity = 'NOTICE' | 'ERROR' | 'FATAL';

export const SqlState = {
  Success: '00000',
  ConnectionFailure: '08006',
  ProtocolViolation: '08P01',
  FeatureNotSupported: '0A000',
  NumericValueOutOfRange: '22003',
  InvalidParameterValue: '22023',
  InvalidTextRepresentation: '22P02',
  ReadOnlySqlTransaction: '25006',
  InvalidStatementName: '26000',
  InvalidAuthorization: '28000',
  InvalidPassword: '28P01',
  InvalidCatalogName: '3D000',
  SerializationFailure: '40001',
  InsufficientPrivilege: '42501',
  SyntaxError: '42601',
  TooManyConnections: '53300',
  ProgramLimitExceeded: '54000',
  ObjectNotInPrerequisiteState: '55000',
  LockNotAvailable: '55P03',
  QueryCanceled: '57014',
  AdminShutdown: '57P01',
  CrashShutdown: '57P02',
  CannotConnectNow: '57P03',
  InternalError: 'XX000',
} as const;

/** An ErrorResponse, read from a server or made to be sent. Fields go by their one-letter codes. */
export class ErrorResponse {
  constructor(private readonly fields: ReadonlyMap<string, string>) {}

  static of(severity: Severity, code: string, message: string, detail?: string): ErrorResponse {
    const fields = new Map<string, string>([
      ['S', severity],
      ['V', severity],
      ['C', code],
      ['M', toBytes(message)],
    ]);
    if (detail !== undefined) fields.set('D', toBytes(detail));
    return new ErrorResponse(fields);
  }

  /** Of a message that has arrived in part, only the severity and code are read, which come first. */
  static read(frame: Frame): ErrorResponse {
    const fields = new Map<string, string>();
    for (let field = frame.rewind().byte(); field !== 0; field = frame.byte()) {
      fields.set(String.fromCharCode(field), frame.string());
      if (frame.remaining > 0 && fields.has('C')) break;
    }
    return new ErrorResponse(fields);
  }

  get code(): string {
    return this.field('C') ?? SqlState.InternalError;
  }

  get message(): string {
    return toText(this.field('M') ?? '');
  }

  /** Whether the sender closes the connection after it. */
  get fatal(): boolean {
    const severity = this.field('V') ?? this.field('S');
    return severity === 'FATAL' || severity === 'PANIC';
  }

  entries(): Iterable<[letter: string, value: string]> {
    return this.fields.entries();
  }

  field(letter: string): string | undefined {
    return this.fields.get(letter);
  }

  with(letter: string, value: string): ErrorResponse {
    return new ErrorResponse(new Map(this.fields).set(letter, value));
  }

  asFatal(): ErrorResponse {
    return this.fatal ? this : this.with('S', 'FATAL').with('V', 'FATAL');
  }

  replaceAll(from: string, to: string): ErrorResponse {
    const fields = [...this.fields].map(([letter, value]) => [letter, value.split(from).join(to)] as const);
    return new ErrorResponse(new Map(fields));
  }

  write(out: MessageWriter): void {
    out.begin(this.field('V') === 'NOTICE' ? Backend.NoticeResponse : Backend.ErrorResponse);
    for (const [letter, value] of this.fields) out.raw(letter).string(value);
    out.byte(0).end();
  }
}

export const CANCELED: ErrorResponse = ErrorResponse.of(
  'ERROR',
  SqlState.QueryCanceled,
  'canceling statement due to user request',
);

/** Thrown to end a connection with this response. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
  readonly response: ErrorResponse;

  constructor(code: string, message: string, detail?: string) {
    super(message);
    this.response = ErrorResponse.of('FATAL', code, message, detail);
  }
}
