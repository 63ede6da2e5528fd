import { join } from 'node:path';

/** The size of sun_path, less its terminator. Node would cut a longer path short without a word. */
const MAX_PATH_BYTES = process.platform === 'linux' ? 107 : 103;

/** Whether a host is the directory of a Unix socket, or its prefix in Linux's abstract namespace. */
export function isSocketDirectory(host: string): boolean {
  return host.startsWith('/') || host.startsWith('@');
}

/** As Node takes it: an abstract name begins with a zero byte. */
export function socketPath(directory: string, port: number): string {
  const file = `.s.PGSQL.${port}`;
  const abstract = directory.startsWith('@');
  const path = abstract ? `\0${directory.slice(1)}/${file}` : join(directory, file);
  if (Buffer.byteLength(path) > MAX_PATH_BYTES)
    throw new Error(`the path of the Unix socket in ${directory} is longer than ${MAX_PATH_BYTES} bytes`);
  return path;
}
