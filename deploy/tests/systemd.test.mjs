import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { test } from 'node:test';

import { freeAddress, LISTENMUX } from '../../interop/harness/gateway.mjs';
import { inRepository, Program, temporaryFolder } from '../../interop/harness/program.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { callTool, eventually, run } from './support.mjs';

test('systemd accepts the units without a warning, and rates the service as hardened', async (t) => {
  const folder = await temporaryFolder(t);
  const units = ['service', 'socket'].map((kind) => `listenmux.${kind}`);
  for (const unit of units) {
    const text = await readFile(inRepository(`deploy/systemd/${unit}`), 'utf8');
    await writeFile(`${folder}/${unit}`, text.replace('/usr/local/bin/listenmux', LISTENMUX));
  }
  const verify = new Program(t, ['systemd-analyze', 'verify', ...units.map((unit) => `${folder}/${unit}`)]);
  assert.doesNotMatch(await verify.succeed(), /listenmux/);
  await run(['systemd-analyze', 'security', '--offline=true', '--threshold=20', `${folder}/listenmux.service`]);
});

test('with sockets from systemd, no call fails across a restart', async (t) => {
  const [{ url }, address, admin] = [await startServer(t, SERVERS.rust), await freeAddress(), await freeAddress()];
  // The shell holds the sockets between runs, as systemd does, and names each run as their owner.
  const once = `sh -c 'echo pid $$; LISTEN_PID=$$ exec "$0" --upstream ${url}' "$0"`;
  const activate = ['systemd-socket-activate', `--listen=${address}`, `--listen=${admin}`];
  const service = new Program(t, [...activate, 'sh', '-c', `while ${once}; do :; done`, LISTENMUX]);
  const call = () => callTool(`http://${address}/mcp`, 'touch_config');
  await eventually(call);

  let isOver = false;
  t.after(() => (isOver = true));
  const keepCalling = async () => {
    while (!isOver) await call();
  };
  const restartTwice = async () => {
    for (let run = 1; run <= 3; run++) {
      const [, pid] = await service.line(/^pid (\d+)/);
      await service.line(new RegExp(`^admin on http://${admin}`));
      if (run < 3) process.kill(Number(pid), 'SIGTERM');
    }
    isOver = true;
  };
  await Promise.all([keepCalling(), keepCalling(), restartTwice()]);
});
