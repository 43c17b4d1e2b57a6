// A server on the TypeScript SDK, within the test's own process, that wants a valid token on every request.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { capabilities, reply } from '../serve.mjs';

/** @typedef {{name: string, expiresAtMs?: number}} Holder */

/**
 * Its `whoami` tool names the holder of the call's token. A listen is cut off when its token expires.
 * @param {import('./program.mjs').Test} test
 * @param {(token: string) => Promise<Holder | undefined> | Holder | undefined} holderOf
 */
export async function startGuardedServer(test, holderOf) {
  const handler = createMcpHandler(({ authInfo }) => {
    const server = new McpServer({ name: 'guarded', version: '1.0.0' }, { capabilities });
    server.registerTool('whoami', {}, () => reply(authInfo?.clientId ?? 'nobody'));
    return server;
  });
  const answer = toNodeHandler(handler);
  /** @type {Set<Holder>} */
  const listening = new Set();
  const counts = { mostListens: 0, rejected: 0 };

  const http = createServer(async (request, response) => {
    const token = request.headers.authorization?.replace('Bearer ', '') ?? '';
    const holder = await holderOf(token);
    if (!holder) {
      counts.rejected += 1;
      return void response.writeHead(401, { 'www-authenticate': 'Bearer error="invalid_token"' }).end();
    }
    if (request.headers['mcp-method'] === 'subscriptions/listen') {
      counts.mostListens = Math.max(counts.mostListens, listening.add(holder).size);
      const expiry = holder.expiresAtMs && setTimeout(() => response.destroy(), holder.expiresAtMs - Date.now());
      response.on('close', () => {
        clearTimeout(expiry);
        listening.delete(holder);
      });
    }
    answer(Object.assign(request, { auth: { token, clientId: holder.name, scopes: [] } }), response);
  });
  await once(http.listen(0, '127.0.0.1'), 'listening');
  test.after(() => http.close().closeAllConnections());
  const { port } = /** @type {import('node:net').AddressInfo} */ (http.address());
  const listeners = () => [...listening].map(({ name }) => name);
  return { url: `http://127.0.0.1:${port}/mcp`, notify: handler.notify, listeners, counts };
}
