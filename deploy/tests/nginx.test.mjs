import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { test } from 'node:test';
import { startGateway } from '../../interop/harness/gateway.mjs';
import { inRepository, Program, temporaryFolder } from '../../interop/harness/program.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { callTool, eventually, listen, TOOLS, TOOLS_CHANGED } from './support.mjs';

const NGINX = '127.0.0.1:8081';

const CONFIGS = {
  'a plain proxy_pass': `events {} http { server { listen 8000; location / { proxy_pass http://127.0.0.1:8080; } } }`,
  'the documented config': /```nginx\n([^`]*)/.exec(await readFile(inRepository('docs/guides/load-balancer.md'), 'utf8'))[1],
};

for (const [name, config] of Object.entries(CONFIGS)) {
  test(`nginx with ${name} passes on the ack, each notification and the ending`, (t) => check(t, config));
}

// Nothing follows a message until it has arrived, so one that nginx held in its buffer would never come.
async function check(t, config) {
  const [folder, server] = [await temporaryFolder(t), await startServer(t, SERVERS.rust)];
  const gateway = await startGateway(t, { servers: { demo: { url: server.url } } });
  const placed = config
    .replace('listen 8000;', `listen ${NGINX}; access_log off;`)
    .replace('127.0.0.1:8080', new URL(gateway.origin).host);
  await writeFile(`${folder}/nginx.conf`, `daemon off; pid nginx.pid; ${placed}`);
  new Program(t, ['nginx', '-p', folder, '-c', 'nginx.conf', '-e', 'stderr']);
  const url = `http://${NGINX}/mcp`;
  await eventually(() => callTool(url, 'touch_config'));

  let started = performance.now();
  const stream = await listen(t, url, TOOLS);
  const waits = [performance.now() - started];
  for (let round = 0; round < 20; round++) {
    started = performance.now();
    await callTool(url, 'toggle_beta_tool');
    assert.equal(await stream.next(), TOOLS_CHANGED);
    waits.push(performance.now() - started);
  }
  t.diagnostic(`the longest wait for the ack or a notification was ${Math.max(...waits).toFixed(0)} ms`);

  await gateway.program.stop();
  assert.equal(await stream.next(), 'draining');
}
