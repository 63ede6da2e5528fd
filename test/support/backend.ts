/**
 * The process id of the backend that runs a statement. A bare pg_backend_pid() would make the pooler keep that server
 * from every other client.
 */
export const BACKEND = '(SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid())';
