/** A command cannot be carried out, which ends its client. */
export class CommandError extends Error {
  override readonly name = 'CommandError';
}
