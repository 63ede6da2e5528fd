import type { Cluster } from '../postgres/cluster.js';

export const DATABASE = 'shop';

const SAMPLE_DATA = `
create table products (
  id integer generated always as identity primary key,
  name text not null,
  price numeric(6, 2) not null
);
create table orders (
  id bigint generated always as identity primary key,
  product_id integer not null references products,
  quantity integer not null,
  served_by_pid integer not null default pg_backend_pid()
);
insert into products (name, price)
select material || ' ' || item, length(material) * length(item) - 0.01
from unnest(array['cotton', 'hemp', 'nylon', 'sisal', 'steel']) as material,
     unnest(array['cord', 'hawser', 'lanyard', 'tether']) as item;
`;

/** A pgbench script. The server records which of its processes took each order. */
export const PLACE_ORDER = `
\\set product random(1, 20)
\\set quantity random(1, 5)
insert into orders (product_id, quantity) values (:product, :quantity);
`;

export async function createShop(cluster: Cluster): Promise<void> {
  await cluster.sql(`create database ${DATABASE}`);
  await cluster.sql(SAMPLE_DATA, DATABASE);
}
