import { setFlagsFromString } from 'node:v8';

// As the program does. Optimizing the SQL parser's WebAssembly costs a test's process more than it saves.
setFlagsFromString('--no-wasm-tier-up --no-wasm-dynamic-tiering');

// The poolers that tests start must not be configured by the developer's shell, least of all to serve its database.
for (const name of Object.keys(process.env)) {
  if (
    /^(DATABASE_(URL|PASSWORD)|PGTETHER_(CONFFILE|WORKERS|(LISTEN|HTTP|AUTH|POOL|SERVER|CLIENT)_))/.test(name)
  )
    delete process.env[name];
}
