import type { Address } from '../config/config.js';

export interface ChannelListener {
  /** `chunk` is valid only during the call. */
  onData(chunk: Buffer, length: number): void;
  /** All that was written has been taken. */
  onDrain(): void;
  /** The other side will send no more. */
  onEnd(): void;
  /** Called once, and last. */
  onClose(error: Error | undefined): void;
}

/** How to reach a server. */
export interface Route extends Address {
  /** One of the host's addresses, where no other will do. */
  readonly ip?: string | undefined;
  /** Whether to take the second choice of server_tls_sslmode: TLS under `allow`, and none under `prefer`. */
  readonly fallback?: boolean | undefined;
  /** Whether it is another pooler, which takes cancel requests without TLS. */
  readonly peer?: boolean;
}

/** The two ends of a channel. They are undefined for a Unix socket, and before it has connected. */
export interface ConnectionInfo {
  readonly remote: Address | undefined;
  readonly local: Address | undefined;
  readonly tls:
    | {
        /** Such as `TLSv1.3/TLS_AES_256_GCM_SHA384`. */
        readonly description: string;
        /** The hash of the accepting side's certificate, for SCRAM. */
        readonly binding: Uint8Array | undefined;
        /** That of the other side's certificate, if it had one that was verified. */
        readonly commonName: string | undefined;
        /** Whether the authorities vouch for the other side's certificate. */
        readonly verified?: boolean;
      }
    | undefined;
}

/** A byte stream in both directions. None of its methods calls the listener before it returns. */
export interface Channel {
  listener: ChannelListener | undefined;
  /** Whether the name that it was opened by has ceased to lead to its address. */
  readonly outdated: boolean;
  /** Whether some of what was written is still queued here, and would be lost if the process ended. */
  readonly sending: boolean;
  describe(): ConnectionInfo;
  /** Keeps no reference to `bytes`. Returns false when some had to be queued; `onDrain` then follows. */
  write(bytes: Buffer, start: number, end: number): boolean;
  /** One more chunk may come in the same turn of the loop. */
  pause(): void;
  resume(): void;
  /** Sends what is queued, and closes the writing side. Unless it is `patient`, it waits only seconds for the other side. */
  end(patient?: boolean): void;
  /** Like `end`, where the other side has said that it will send no more, and so need not be waited for. */
  hangUp?(): void;
  destroy(): void;
}
