// Usage: node ts_server.mjs PORT|stdio
// A 2026-07-28 server on the TypeScript SDK. Over HTTP it prints `listening on http://ADDR` and serves /mcp.
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';
import { capabilities, reply, reportProgress, serve, text } from './serve.mjs';

const person = z.object({ name: z.string() });

function build() {
  const server = new McpServer({ name: 'ts-peer', version: '1.0.0' }, { capabilities });
  server.registerTool('echo', { inputSchema: z.object({ text: z.string() }) }, (input) => reply(input.text));
  server.registerTool('change_tools', {}, () => {
    if (handler) handler.notify.toolsChanged();
    else server.sendToolListChanged();
    return reply('changed');
  });
  server.registerTool('touch', { inputSchema: z.object({ uri: z.string() }) }, async ({ uri }) => {
    if (handler) handler.notify.resourceUpdated(uri);
    else await server.server.sendResourceUpdated({ uri });
    return reply('touched');
  });
  server.registerTool('slow', {}, async (context) => {
    await reportProgress(context, [1, 2, 3], 200);
    return reply('done');
  });
  server.registerTool('ask_name', {}, ({ mcpReq }) => {
    const answer = acceptedContent(mcpReq.inputResponses, 'who', person);
    if (answer) return reply(`hello ${answer.name}`);
    const who = inputRequired.elicit({ message: 'What is your name?', requestedSchema: person });
    return inputRequired({ inputRequests: { who } });
  });
  server.registerPrompt('greet', {}, () => ({ messages: [{ role: 'user', content: text('hello') }] }));
  for (const name of ['a', 'b']) {
    server.registerResource(name, `file:///${name}`, {}, (uri) => ({ contents: [{ uri: uri.href, text: name }] }));
  }
  return server;
}

// Over HTTP the SDK builds one server per request, so notifications go through the shared handler.
const handler = process.argv[2] === 'stdio' ? undefined : createMcpHandler(build);
if (handler) serve(handler);
else serveStdio(build);
