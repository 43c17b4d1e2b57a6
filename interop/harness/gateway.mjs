// The gateway under test.
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { inRepository, Program, temporaryFolder } from './program.mjs';

export const LISTENMUX = inRepository(process.env.LISTENMUX_BIN ?? 'target/release/listenmux');

/** The values of a server's `cache.mode` that tests repeat for. */
export const CACHE_MODES = (process.env.CACHE_MODES ?? 'off,collapse,store').split(',');

/** @param {string} url */
export const overStdio = (url) => [LISTENMUX, 'stdio', '--upstream', url];

/** For a config that has to name the gateway's own URL. */
export async function freeAddress() {
  const holder = createServer().listen(0, '127.0.0.1');
  await once(holder, 'listening');
  const { port } = /** @type {import('node:net').AddressInfo} */ (holder.address());
  await once(holder.close(), 'close');
  return `127.0.0.1:${port}`;
}

/**
 * Waits until a gateway has printed its addresses.
 * @param {Program} program
 */
export async function attach(program) {
  const [, origin] = await program.line(/^listening on (\S+)/);
  const [, admin] = await program.line(/^admin on (\S+)/);
  return {
    program,
    origin,
    admin,
    url: `${origin}/mcp`,

    /**
     * The sum of a metric's series, used or not.
     * @param {string} name
     * @param {string} [label] such as `reason="expired"`, to pick only some
     */
    async metric(name, label = '') {
      const page = await (await fetch(`${admin}/metrics?series=all`)).text();
      const series = [...page.matchAll(new RegExp(`^${name}(?:\\{.*\\})? (\\S+)$`, 'gm'))];
      if (series.length === 0) throw new Error(`no metric ${name}`);
      return series.filter(([line]) => line.includes(label)).reduce((sum, [, value]) => sum + Number(value), 0);
    },
  };
}

/**
 * Starts a gateway on free ports, with a state of its own. To keep one across a restart, set `state_dir`.
 * @param {import('./program.mjs').Test} test
 * @param {object} config as in the config file
 * @param {NodeJS.ProcessEnv} [env]
 */
export async function startGateway(test, config, env) {
  const file = join(await temporaryFolder(test), 'config.json');
  await writeFile(file, JSON.stringify({ bind: '127.0.0.1:0', admin_bind: '127.0.0.1:0', ...config }));
  return { ...(await attach(new Program(test, [LISTENMUX, '--config', file], { env }))), file };
}
