// Drives the SDK clients, so that one test serves all three.
//
// A client is a program that takes a URL, and a bearer token in MCP_TOKEN. It prints `connected`, then answers each
// line {command, params} with a line {result} or {error}. It answers every elicitation with the name "Ada".
//
//   list                    the tools
//   call {name, arguments}  the result
//   read {uri}              the result
//   progress                waits for the next progress value of any call
//   listen FILTER           {stream, honoured}, once acknowledged
//   next STREAM             waits for that stream's next notification, or for {end: "clean" | "abrupt"}
import { inRepository, Program } from './program.mjs';
import { node, PYTHON } from './servers.mjs';

export const CLIENTS = {
  typescript: node('ts_client.mjs'),
  python: [PYTHON, inRepository('interop/py_client.py')],
  rust: [inRepository(process.env.RMCP_CLIENT_BIN ?? 'target/debug/examples/rmcp_client')],
};

/**
 * @param {import('./program.mjs').Test} test
 * @param {string[]} client one of CLIENTS
 * @param {string} url
 * @param {{token?: string}} [options]
 */
export async function connect(test, client, url, { token } = {}) {
  const program = new Program(test, [...client, url], { env: { MCP_TOKEN: token } });
  await program.line(/^connected$/);

  /** @type {(command: string, params?: unknown) => Promise<any>} */
  const ask = async (command, params) => {
    program.write(JSON.stringify({ command, params }));
    const { result, error } = JSON.parse((await program.line(/^\{.*/))[0]);
    if (error) throw new Error(`${command} ${JSON.stringify(params ?? {})}: ${error}`);
    return result;
  };

  return {
    /** @returns {Promise<string[]>} */
    toolNames: async () => (await ask('list')).map((/** @type {{name: string}} */ tool) => tool.name),

    /**
     * @param {{name: string, arguments?: object}} tool
     * @returns {Promise<string>} the result's text
     */
    async call(tool) {
      const { isError, content } = await ask('call', { arguments: {}, ...tool });
      if (isError) throw new Error(`${tool.name} failed: ${JSON.stringify(content)}`);
      return content[0].text;
    },

    /** @type {(uri: string) => Promise<string>} */
    read: async (uri) => (await ask('read', { uri })).contents[0].text,

    /** @type {() => Promise<number>} */
    nextProgress: () => ask('progress'),

    /** @param {object} filter */
    async listen(filter) {
      const { stream, honoured } = await ask('listen', filter);
      /** One line for what came next: `tools/list_changed`, `resources/updated URI`, `clean end` or `abrupt end`. */
      const next = async () => {
        const { end, method, params } = await ask('next', stream);
        return end ? `${end} end` : `${method.replace('notifications/', '')} ${params?.uri ?? ''}`.trim();
      };
      return { honoured, next };
    },
  };
}
