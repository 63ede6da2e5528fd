/** Folds a name as a server does: in ASCII only. */
export function foldName(name: string): string {
  return name.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
}

/** Whether the setting ends with the transaction even when set without LOCAL. */
export function isTransactionSetting(name: string): boolean {
  return /^transaction_(?:isolation|read_only|deferrable)$/.test(name);
}

export function isCustomName(name: string): boolean {
  return name.includes('.');
}
