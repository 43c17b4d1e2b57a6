// Commands, conditions and a small MCP client.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { on, once } from 'node:events';
import { createServer, request } from 'node:http';
import { request as secureRequest } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { inRepository } from '../../interop/harness/program.mjs';

const VERSION = '2026-07-28';
export const TOOLS = { toolsListChanged: true };
export const TOOLS_CHANGED = 'notifications/tools/list_changed';

/** Runs a command in the repository's root, and returns its standard output. Rejects if it fails. */
export async function run([file, ...args], input) {
  const running = promisify(execFile)(file, args, { cwd: inRepository('.'), timeout: 120_000 });
  running.child.stdin.on('error', () => {}).end(input);
  return (await running).stdout;
}

/** Tries `attempt` until it stops throwing. */
export async function eventually(attempt, seconds = 60) {
  for (const deadline = Date.now() + seconds * 1000; ; await sleep(200)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** `options` are those of https.request, `token`, and the name of the `client`. */
async function post(url, method, params, { token, client, ...options } = {}) {
  const headers = {
    accept: 'application/json, text/event-stream',
    'content-type': 'application/json',
    'mcp-method': method,
    'mcp-protocol-version': VERSION,
    ...(params.name && { 'mcp-name': params.name }),
    ...(token && { authorization: `Bearer ${token}` }),
  };
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': VERSION,
    'io.modelcontextprotocol/clientCapabilities': {},
    ...(client && { 'io.modelcontextprotocol/clientInfo': { name: client, version: '1.0' } }),
  };
  const send = url.startsWith('https:') ? secureRequest : request;
  const sent = send(url, { method: 'POST', headers, agent: false, ...options });
  sent.end(JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { ...params, _meta } }));
  const [response] = await once(sent, 'response', { signal: AbortSignal.timeout(60_000) });
  return response;
}

export async function call(url, method, params = {}, options = {}) {
  const response = await post(url, method, params, options);
  return { status: response.statusCode, body: await text(response) };
}

export async function callTool(url, name, options) {
  const { status, body } = await call(url, 'tools/call', { name }, options);
  assert.equal(status, 200, body);
  return body;
}

/** Opens a stream and waits for its ack. `next` gives a notification's method, or the reason in the closing result. */
export async function listen(test, url, notifications, options) {
  const response = await post(url, 'subscriptions/listen', { notifications }, options);
  if (response.statusCode !== 200) assert.fail(`${response.statusCode}: ${await text(response)}`);
  const close = () => response.destroy();
  test.after(close);
  const lines = on(createInterface({ input: response }), 'line', { close: ['close'] });
  const next = async () => {
    const timer = setTimeout(() => response.destroy(new Error('no message in a minute')), 60_000);
    try {
      for (let line = await lines.next(); !line.done; line = await lines.next()) {
        if (!/^data: *\S/.test(line.value[0])) continue;
        const { method, result } = JSON.parse(line.value[0].slice('data:'.length));
        return method ?? result._meta['listenmux/reason'];
      }
    } finally {
      clearTimeout(timer);
    }
  };
  assert.equal(await next(), 'notifications/subscriptions/acknowledged');
  return { next, close };
}

/** Starts a server whose tool `search` answers each call with `isError`, and returns its URL. */
export async function startBrokenTool(test) {
  const serverInfo = { name: 'tickets', version: '2.4.1' };
  const results = {
    'server/discover': {
      supportedVersions: ['2026-07-28'],
      capabilities: { tools: {} },
      _meta: { 'io.modelcontextprotocol/serverInfo': serverInfo },
    },
    'tools/list': { tools: ['search', 'create_ticket'].map((name) => ({ name, inputSchema: { type: 'object' } })) },
  };
  const server = createServer(async (request, response) => {
    const { id, method, params } = JSON.parse(await text(request));
    const result = results[method] ?? { content: [], isError: params.name === 'search' };
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify({ jsonrpc: '2.0', id, result: { resultType: 'complete', ...result } }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/mcp`;
}
