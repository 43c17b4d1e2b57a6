// What the TypeScript servers have in common.
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { localhostHostValidation, localhostOriginValidation, toNodeHandler } from '@modelcontextprotocol/node';

export const capabilities = {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { listChanged: true, subscribe: true },
};

/** @param {string} value */
export const text = (value) => ({ type: /** @type {const} */ ('text'), text: value });

/** @param {string} value */
export const reply = (value) => ({ content: [text(value)] });

/**
 * Reports each step, if the call asked for progress.
 * @param {import('@modelcontextprotocol/server').ServerContext} context
 * @param {number[]} steps
 * @param {number} pauseMs
 */
export async function reportProgress({ mcpReq }, steps, pauseMs) {
  const progressToken = mcpReq._meta?.progressToken;
  for (const progress of steps) {
    if (progressToken !== undefined) {
      const params = { progressToken, progress, total: steps.at(-1) };
      await mcpReq.notify({ method: 'notifications/progress', params });
    }
    await sleep(pauseMs);
  }
}

/**
 * Serves /mcp on loopback, at the port given on the command line. SIGTERM ends listens cleanly.
 * @param {import('@modelcontextprotocol/server').McpHttpHandler} handler
 */
export function serve(handler) {
  const answer = toNodeHandler(handler);
  const guards = [localhostHostValidation(), localhostOriginValidation()];
  const http = createServer((request, response) => {
    if (request.url?.split('?')[0] !== '/mcp') response.writeHead(404).end();
    else if (guards.every((allows) => allows(request, response))) answer(request, response);
  });
  http.listen(Number(process.argv[2]), '127.0.0.1', () => {
    const { port } = /** @type {import('node:net').AddressInfo} */ (http.address());
    console.log(`listening on http://127.0.0.1:${port}`);
  });

  process.once('SIGTERM', async () => {
    http.close();
    await handler.close();
    await sleep(100); // let the closing results reach the sockets
    process.exit(0);
  });
}
