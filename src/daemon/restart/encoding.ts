/** JSON, with the values that it lacks. V8's own format would not do, since the two processes may run different Nodes. */

type Tagged = { readonly $: string; readonly value?: string };

/** Lets the caller add a kind of value. */
type Convert = (value: unknown) => unknown;

export function encode(message: unknown, convert: Convert = (value) => value): string {
  return JSON.stringify(message, function (this: Record<string, unknown>, key) {
    const value = convert(this[key]);
    if (value === undefined) return Array.isArray(this) ? { $: 'undefined' } : undefined;
    if (value instanceof Uint8Array) return { $: 'bytes', value: Buffer.from(value).toString('base64') };
    if (value instanceof Error) return { $: 'error', value: value.message };
    if (typeof value === 'bigint') return { $: 'bigint', value: String(value) };
    if (typeof value === 'number' && !Number.isFinite(value)) return { $: 'number', value: String(value) };
    return value;
  });
}

export function decode<T>(text: string, convert: Convert = (value) => value): T {
  return JSON.parse(text, (_, given: unknown) => {
    if (typeof given !== 'object' || given === null || !('$' in given)) return given;
    const { $, value = '' } = given as Tagged;
    if ($ === 'undefined') return undefined;
    if ($ === 'bytes') return Buffer.from(value, 'base64');
    if ($ === 'error') return new Error(value);
    if ($ === 'bigint') return BigInt(value);
    return $ === 'number' ? Number(value) : convert(given);
  });
}
