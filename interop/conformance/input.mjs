// The suite's tools and prompt that ask the client for input. For a legacy client, the SDK sends server requests.
import { randomBytes } from 'node:crypto';
import { createRequestStateCodec, inputRequired, inputResponse } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { reply, text } from '../serve.mjs';
import { described, prompt } from './content.mjs';

/** @typedef {import('@modelcontextprotocol/server').InputRequests} InputRequests */
/** @typedef {import('@modelcontextprotocol/server').ServerContext} Context */

export const stateCodec = createRequestStateCodec({ key: randomBytes(32) });

/** @param {Record<string, import('@modelcontextprotocol/server').PrimitiveSchemaDefinition>} properties */
const form = (properties) =>
  inputRequired.elicit({ message: 'Fill this in', requestedSchema: { type: 'object', properties } });
/** @param {string} name */
const field = (name) => form({ [name]: { type: 'string' } });
const sample = inputRequired.createMessage({
  messages: [{ role: 'user', content: text('Name a city.') }],
  maxTokens: 100,
});
const roots = inputRequired.listRoots();

const options = ['option1', 'option2', 'option3'];
const titled = ['value1', 'value2', 'value3'].map((value) => ({ const: value, title: value }));
const defaults = form({
  name: { type: 'string', default: 'John Doe' },
  age: { type: 'integer', default: 30 },
  score: { type: 'number', default: 95.5 },
  status: { type: 'string', enum: ['active', 'inactive', 'pending'], default: 'active' },
  verified: { type: 'boolean', default: true },
});
const enums = form({
  untitledSingle: { type: 'string', enum: options },
  titledSingle: { type: 'string', oneOf: titled },
  legacyEnum: { type: 'string', enum: ['opt1', 'opt2', 'opt3'], enumNames: options },
  untitledMulti: { type: 'array', items: { type: 'string', enum: options } },
  titledMulti: { type: 'array', items: { anyOf: titled } },
});

/**
 * What each tool asks for, round by round.
 * @type {Record<string, InputRequests[]>}
 */
const ROUNDS = {
  test_input_required_result_elicitation: [{ user_name: field('name') }],
  test_input_required_result_sampling: [{ capital_question: sample }],
  test_input_required_result_list_roots: [{ client_roots: roots }],
  test_input_required_result_request_state: [{ confirm: form({ ok: { type: 'boolean' } }) }],
  test_input_required_result_multiple_inputs: [{ user_name: field('name'), greeting: sample, client_roots: roots }],
  test_input_required_result_multi_round: [{ step1: field('name') }, { step2: field('color') }],
  test_input_required_result_tampered_state: [{ confirm: form({ ok: { type: 'boolean' } }) }],
  test_input_required_result_capabilities: [{ question: sample }],
  test_missing_capability: [{ question: sample }],
  test_streaming_elicitation: [{ user_name: field('name') }],
  test_sampling: [{ question: sample }],
  test_elicitation: [{ user: form({ username: { type: 'string' }, email: { type: 'string' } }) }],
  test_elicitation_sep1034_defaults: [{ defaults }],
  test_elicitation_sep1330_enums: [{ enums }],
};

/**
 * The next `input_required` result, or nothing once the last round is answered. The state is the round's index.
 * @param {InputRequests[]} rounds
 * @param {Context} context
 */
async function nextQuestion(rounds, { mcpReq }) {
  let round = Number(mcpReq.requestState() ?? 0);
  if (Object.keys(rounds[round]).every((key) => inputResponse(mcpReq.inputResponses, key).kind !== 'missing')) round++;
  if (round === rounds.length) return undefined;
  return inputRequired({ inputRequests: rounds[round], requestState: await stateCodec.mint(round) });
}

/** @param {import('@modelcontextprotocol/server').McpServer} server */
export function addQuestions(server) {
  for (const [name, rounds] of Object.entries(ROUNDS)) {
    server.registerTool(name, { ...described, inputSchema: z.looseObject({}) }, async (_, context) => {
      const answers = JSON.stringify(context.mcpReq.inputResponses);
      return (await nextQuestion(rounds, context)) ?? reply(`state-ok: ${answers}`);
    });
  }
  server.registerPrompt(
    'test_input_required_result_prompt',
    { ...described, argsSchema: z.object({}) },
    async (_, context) => (await nextQuestion([{ user_context: field('context') }], context)) ?? prompt(text('thanks')),
  );
}
