// Outside the checkout, the gateway installs from Git and from its packages, and runs the README's config.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { CLIENTS, connect } from '../harness/client.mjs';
import { runReadmeConfig } from '../harness/manual.mjs';
import { BUILD_PATIENCE_MS, inRepository, Program, temporaryFolder } from '../harness/program.mjs';

// An unoptimised build in the checkout's target folder reuses the dependencies that `cargo test` compiled.
const INSTALL = 'cargo install --locked --debug --root . --target-dir "$CHECKOUT/target"';
const env = { CHECKOUT: inRepository('.'), CARGO_PROFILE_DEV_DEBUG: 'false' };

async function installAndRun(t, script) {
  const cwd = await temporaryFolder(t);
  const shell = ['bash', '-euxo', 'pipefail', '-c', script];
  await new Program(t, shell, { cwd, env, patienceMs: BUILD_PATIENCE_MS }).succeed();

  const client = await connect(t, CLIENTS.typescript, await runReadmeConfig(t, join(cwd, 'bin/listenmux')));
  const stream = await client.listen({ toolsListChanged: true });
  await client.call({ name: 'docs__toggle_beta_tool' });
  assert.equal(await stream.next(), 'tools/list_changed');
}

// A new repository of the tracked files has uncommitted edits too, and works when the checkout is shallow.
test('installs from a Git URL', (t) =>
  installAndRun(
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
  installAndRun(
    t,
    `cargo package --manifest-path "$CHECKOUT/Cargo.toml" --target-dir . --locked --allow-dirty --no-verify \\
      --workspace --exclude=listenmux-{testkit,bench,retrieval}
    for archive in package/*.crate; do tar --touch -xzf "$archive"; done
    mkdir .cargo
    libraries=$(printf '%s\\n' listenmux-[a-z]* | sed 's/-[0-9].*//')
    for library in $libraries; do
      echo "patch.crates-io.$library.path = '$(echo "$library"-[0-9]*)'" >> .cargo/config.toml
    done
    cargo update --manifest-path listenmux-[0-9]*/Cargo.toml $libraries
    ${INSTALL} --path listenmux-[0-9]*`,
  ));
