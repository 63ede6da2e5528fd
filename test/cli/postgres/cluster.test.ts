import { existsSync, readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type Cluster, startCluster } from '../../support/cluster.js';

describe('a running cluster', () => {
  let cluster: Cluster;
  beforeAll(async () => {
    cluster = await startCluster({
      settings: { 'app.motto': "it's a \\ path" },
      hba: 'host all postgres 127.0.0.1/32 trust',
    });
  });
  afterAll(() => cluster.stop());

  const overTcp = (user: string) =>
    cluster
      .client('psql', ['-XAtw', `host=127.0.0.1 port=${cluster.port} user=${user} dbname=postgres`])
      .output('select 1');

  test('runs scripts in UTF8 and returns their rows', async () => {
    await cluster.sql('create database other; create role stranger login');
    expect(await cluster.sql("select current_database(), length('żółw')", 'other')).toBe('other|4');
    expect(await cluster.sql('show server_version_num')).toMatch(new RegExp(`^${cluster.version}`));
  });

  test('throws the error of a statement, and logs it', async () => {
    await expect(cluster.sql('select 1/0; select 1')).rejects.toThrow('division by zero');
    await expect.poll(() => readFileSync(cluster.logFile, 'utf8')).toContain('division by zero');
  });

  test('takes settings and HBA rules', async () => {
    expect(await cluster.sql('show app.motto')).toBe("it's a \\ path");
    expect(await overTcp('postgres')).toBe('1\n');
    await expect(overTcp('stranger')).rejects.toThrow('no pg_hba.conf entry');
  });

  test('keeps its port and its data while halted', async () => {
    await cluster.sql('create table kept as select 42');
    await cluster.halt();
    await expect(overTcp('postgres')).rejects.toThrow('refused');
    await cluster.resume();
    expect(await overTcp('postgres')).toBe('1\n');
    expect(await cluster.sql('table kept')).toBe('42');
  });

  test('is deleted when stopped', async () => {
    await cluster.stop();
    expect(existsSync(cluster.socketDir)).toBe(false);
  });
});

test('a server that cannot start says why', async () => {
  await expect(startCluster({ settings: { no_such_setting: 'on' } })).rejects.toThrow('no_such_setting');
});
