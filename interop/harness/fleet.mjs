// What stands around several replicas of the gateway: a load balancer, and Valkey.

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';

import { freeAddress } from './gateway.mjs';
import { eventually, inRepository, Program, temporaryFolder } from './program.mjs';

/** @param {string} name */
const tool = (name) => inRepository(`interop/.tools/bin/${name}`);

/**
 * @param {import('./program.mjs').Test} test
 * @param {{address?: string, isTls?: boolean, options?: string[]}} [how] `address` takes the place of one that was stopped
 */
export async function startValkey(test, { address, isTls = false, options = [] } = {}) {
  address ??= await freeAddress();
  const [host, port] = address.split(':');
  const ports = isTls ? ['--port', '0', '--tls-port', port] : ['--port', port];
  const command = [tool('valkey-server'), '--bind', host, ...ports, '--save', '', ...options];
  const program = new Program(test, command, { cwd: await temporaryFolder(test) });
  await program.line(/Ready to accept connections/);
  /** @param {string[]} words */
  const ask = async (...words) => (await new Program(test, [tool('valkey-cli'), '-p', port, ...words]).succeed()).trim();
  return { program, address, url: `redis${isTls ? 's' : ''}://${address}`, ask };
}

/**
 * Balances each request on its own, with no affinity.
 * @param {import('./program.mjs').Test} test
 * @param {{origin: string, admin: string}[]} gateways
 */
export async function startHaproxy(test, gateways) {
  const [address, file] = [await freeAddress(), join(await temporaryFolder(test), 'haproxy.cfg')];
  const servers = gateways.map(({ origin, admin }, index) => {
    const check = `check port ${new URL(admin).port} inter 200ms fall 1 rise 1`;
    return `  server gateway${index} ${new URL(origin).host} ${check}`;
  });
  const lines = [
    'global',
    '  maxconn 1000',
    'listen mcp',
    '  mode http',
    `  bind ${address}`,
    '  balance roundrobin',
    '  option httpchk GET /readyz',
    '  option redispatch',
    '  timeout connect 5s',
    '  timeout client 1m',
    '  timeout server 1m',
    ...servers,
  ];
  await writeFile(file, `${lines.join('\n')}\n`);
  new Program(test, ['haproxy', '-db', '-f', file]);
  await eventually(() => fetch(`http://${address}/`));
  return `http://${address}/mcp`;
}
