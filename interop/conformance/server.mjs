// Usage: node server.mjs PORT
// A server for the conformance suite, on the TypeScript SDK. It speaks 2026-07-28, and 2025-11-25 with sessions.
import { randomUUID } from 'node:crypto';
import {
  createMcpHandler,
  isLegacyRequest,
  McpServer,
  WebStandardStreamableHTTPServerTransport as SessionTransport,
} from '@modelcontextprotocol/server';
import { capabilities, reply, serve } from '../serve.mjs';
import { addPrompts, addResources, addTools, described } from './content.mjs';
import { addQuestions, stateCodec } from './input.mjs';

// With the SDK's default lifetime of zero, the gateway would have nothing to store.
const CACHEABLE = ['tools/list', 'prompts/list', 'resources/list', 'resources/templates/list', 'resources/read'];
const cacheHints = Object.fromEntries(CACHEABLE.map((method) => [method, { ttlMs: 60_000 }]));

function build() {
  const server = new McpServer(
    { name: 'conformance-peer', version: '1.0.0' },
    { capabilities: { ...capabilities, logging: {} }, cacheHints, requestState: { verify: stateCodec.verify } },
  );
  for (const add of [addTools, addPrompts, addResources, addQuestions]) add(server);
  server.registerTool('test_trigger_tool_change', described, () => {
    modern.notify.toolsChanged();
    return reply('changed');
  });
  server.registerTool('test_trigger_prompt_change', described, () => {
    modern.notify.promptsChanged();
    return reply('changed');
  });
  return server;
}

const modern = createMcpHandler(build, { legacy: 'reject' });

/** @type {Map<string, SessionTransport>} */
const sessions = new Map();

async function openSession() {
  /** @type {SessionTransport} */
  const transport = new SessionTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport),
    onsessionclosed: (id) => void sessions.delete(id),
  });
  const server = build();
  // No resource here ever changes, so there is nothing to remember.
  server.server.setRequestHandler('resources/subscribe', () => ({}));
  server.server.setRequestHandler('resources/unsubscribe', () => ({}));
  await server.connect(transport);
  return transport;
}

serve({
  ...modern,
  async fetch(request, options) {
    if (!(await isLegacyRequest(request, options?.parsedBody))) return modern.fetch(request, options);
    const id = request.headers.get('mcp-session-id');
    const session = id === null ? await openSession() : sessions.get(id);
    return session?.handleRequest(request, options) ?? new Response(null, { status: 404 });
  },
});
