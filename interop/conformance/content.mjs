// The suite's tools, prompts and resources that need nothing from the client. The suite fixes their names.
import { setTimeout as sleep } from 'node:timers/promises';
import { completable, fromJsonSchema, ResourceTemplate } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { reply, reportProgress, text } from '../serve.mjs';

/** @typedef {import('@modelcontextprotocol/server').McpServer} McpServer */
/** @typedef {import('@modelcontextprotocol/server').ContentBlock} Block */

/** The suite wants a description on everything. */
export const described = { description: 'A fixture of the conformance suite' };

const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==';
const SILENCE = 'UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQAAAAA=';
/** @type {Block} */
const image = { type: 'image', data: PIXEL, mimeType: 'image/png' };
/** @type {(uri: string) => Block} */
const embedded = (uri) => ({ type: 'resource', resource: { uri, mimeType: 'text/plain', text: 'embedded' } });

const string = { type: /** @type {const} */ ('string') };
const region = { ...string, 'x-mcp-header': 'Region' };
const schemas = {
  test_custom_headers: fromJsonSchema({ type: 'object', properties: { region }, required: ['region'] }),
  json_schema_2020_12_tool: fromJsonSchema({
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    type: 'object',
    $defs: { address: { $anchor: 'addressDef', type: 'object', properties: { street: string, city: string } } },
    properties: { address: { $ref: '#/$defs/address' }, contactMethod: string, phone: string, email: string },
    allOf: [{ anyOf: [{ required: ['phone'] }, { required: ['email'] }] }],
    if: { properties: { contactMethod: { const: 'phone' } }, required: ['contactMethod'] },
    then: { required: ['phone'] },
    else: { required: ['email'] },
    additionalProperties: false,
  }),
};

/** @param {Block[]} blocks */
export const prompt = (...blocks) => ({
  messages: blocks.map((content) => ({ role: /** @type {const} */ ('user'), content })),
});

/** @param {McpServer} server */
export function addTools(server) {
  /** @type {Record<string, Block[]>} */
  const contents = {
    test_simple_text: [text('This is a simple text response for testing.')],
    test_image_content: [image],
    test_audio_content: [{ type: 'audio', data: SILENCE, mimeType: 'audio/wav' }],
    test_embedded_resource: [embedded('test://embedded-resource')],
    test_multiple_content_types: [text('mixed'), image, embedded('test://mixed-content-resource')],
  };
  for (const [name, content] of Object.entries(contents)) server.registerTool(name, described, () => ({ content }));

  server.registerTool('test_error_handling', described, () => ({ ...reply('fails on purpose'), isError: true }));
  server.registerTool('test_tool_with_progress', described, async (context) => {
    await reportProgress(context, [0, 50, 100], 50);
    return reply('done');
  });
  for (const name of ['test_tool_with_logging', 'test_logging_tool']) {
    server.registerTool(name, described, async ({ mcpReq }) => {
      for (const stage of ['started', 'working', 'completed']) {
        await mcpReq.log('info', stage);
        await sleep(50);
      }
      return reply('done');
    });
  }

  for (const [name, inputSchema] of Object.entries(schemas)) {
    server.registerTool(name, { ...described, inputSchema }, (input) => reply(JSON.stringify(input)));
  }
}

/** @param {McpServer} server */
export function addPrompts(server) {
  server.registerPrompt('test_simple_prompt', described, () => prompt(text('This is a simple prompt for testing.')));
  server.registerPrompt('test_prompt_with_image', described, () => prompt(image, text('Describe the image.')));
  server.registerPrompt(
    'test_prompt_with_arguments',
    { ...described, argsSchema: z.object({ arg1: completable(z.string(), () => ['paris']), arg2: z.string() }) },
    ({ arg1, arg2 }) => prompt(text(`Prompt with arguments: arg1='${arg1}', arg2='${arg2}'`)),
  );
  server.registerPrompt(
    'test_prompt_with_embedded_resource',
    { ...described, argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) => prompt(embedded(resourceUri), text('Summarise the resource.')),
  );
}

/** @param {McpServer} server */
export function addResources(server) {
  const bodies = {
    'static-text': { mimeType: 'text/plain', text: 'This is the content of the static text resource.' },
    'static-binary': { mimeType: 'image/png', blob: PIXEL },
    'watched-resource': { mimeType: 'text/plain', text: 'watched' },
  };
  for (const [name, body] of Object.entries(bodies)) {
    server.registerResource(name, `test://${name}`, described, (uri) => ({ contents: [{ uri: uri.href, ...body }] }));
  }
  const template = new ResourceTemplate('test://template/{id}/data', { list: undefined });
  server.registerResource('template', template, described, (uri, { id }) => ({
    contents: [{ uri: uri.href, mimeType: 'application/json', text: JSON.stringify({ id }) }],
  }));
}
