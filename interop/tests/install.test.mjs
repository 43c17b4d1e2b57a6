// Outside the checkout, the gateway installs from Git and from its packages, and runs its demo.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { CLIENTS, connect } from '../harness/client.mjs';
import { attach } from '../harness/gateway.mjs';
import { BUILD_PATIENCE_MS, inRepository, Program, temporaryFolder } from '../harness/program.mjs';
import { SERVERS } from '../harness/servers.mjs';

// An unoptimised build in the checkout's target folder reuses the dependencies that `cargo test` compiled.
const INSTALL = 'cargo install --locked --debug --root . --target-dir "$CHECKOUT/target"';
const env = { CHECKOUT: inRepository('.'), CARGO_PROFILE_DEV_DEBUG: 'false' };

async function installAndRunDemo(t, script) {
  const cwd = await temporaryFolder(t);
  const shell = ['bash', '-euxo', 'pipefail', '-c', script];
  await new Program(t, shell, { cwd, env, patienceMs: BUILD_PATIENCE_MS }).succeed();

  const demo = [join(cwd, 'bin/listenmux'), '--demo', '--bind', '127.0.0.1:0', '--admin-bind', '127.0.0.1:0'];
  const gateway = await attach(new Program(t, demo, { cwd }));
  const client = await connect(t, CLIENTS.typescript, gateway.url);
  const stream = await client.listen({ toolsListChanged: true });
  await client.call(SERVERS.rust.changeTools);
  assert.equal(await stream.next(), 'tools/list_changed');
}

// A new repository of the tracked files has uncommitted edits too, and works when the checkout is shallow.
test('installs from a Git URL', (t) =>
  installAndRunDemo(
    t,
    `git init --quiet origin
    git -C "$CHECKOUT" ls-files -z | tar -cC "$CHECKOUT" --null --files-from - | tar -xC origin
    git -C origin add --all --force
    git -C origin -c user.name=test -c user.email=test@example.com commit --quiet --message snapshot
    ${INSTALL} --git "file://$PWD/origin" listenmux`,
  ));

// The patch stands in for the registry, which has not got the libraries. Without --touch, the archives' fixed
// dates would let Cargo take an earlier run's build for fresh.
test('installs from the output of cargo package', (t) =>
  installAndRunDemo(
    t,
    `cargo package --manifest-path "$CHECKOUT/Cargo.toml" --target-dir . --locked --allow-dirty --no-verify \\
      --workspace --exclude listenmux-testkit --exclude listenmux-bench
    for archive in package/*.crate; do tar --touch -xzf "$archive"; done
    mkdir .cargo
    libraries=$(echo listenmux-{wire,core,config,runtime,http1,upstream,auth,discovery,hub})
    for library in $libraries; do
      echo "patch.crates-io.$library.path = '$(echo "$library"-[0-9]*)'" >> .cargo/config.toml
    done
    cargo update --manifest-path listenmux-[0-9]*/Cargo.toml $libraries
    ${INSTALL} --path listenmux-[0-9]*`,
  ));
