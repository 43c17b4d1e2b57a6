// The commands of the README, the tutorial and the guides, run as printed, do what those say.
// They need ports 3000, 8080 and 9464 to be free.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { browserCommand } from '../harness/browser.mjs';
import { connect, LEGACY_CLIENTS } from '../harness/client.mjs';
import { connectEmbedded } from '../harness/embedded.mjs';
import { attach, LISTENMUX, startGateway } from '../harness/gateway.mjs';
import { startGuardedServer } from '../harness/guarded_server.mjs';
import { blocksOf, emptyFolder, follow, patternOf, runReadmeConfig } from '../harness/manual.mjs';
import { BUILD_PATIENCE_MS, inRepository, Program, temporaryFolder } from '../harness/program.mjs';
import { GATEWAY_CLIENT, startAccountsProvider, startPlainProvider } from '../harness/provider.mjs';
import { PYTHON, SERVERS, startServer } from '../harness/servers.mjs';
import { linkIn, newUserAgent } from '../harness/user_agent.mjs';

const isCommand = ({ language }) => language === 'sh';
const [demoCommand, testCommand] = (await blocksOf('README.md')).filter(isCommand).map(({ code }) => code);

test("the README's test command is the one that CI runs", async () => {
  assert((await readFile(inRepository('.ci/run'), 'utf8')).includes(` step ${testCommand}\n`), testCommand);
});

test("the README's first command shows an event, and the command that it prints opens a stream", async (t) => {
  const options = { cwd: inRepository('.'), patienceMs: BUILD_PATIENCE_MS };
  const { program } = await attach(new Program(t, ['bash', '-c', demoCommand], options));
  const shown = (await blocksOf('README.md')).find(({ language }) => language === 'text');
  for (const line of shown.code.split('\n')) await program.line(patternOf(line));
  await new Program(t, ['bash', '-c', /^curl .*'$/ms.exec(program.output)[0]]).line(/acknowledged/);
  assert.equal(await program.stop('SIGINT'), 0);
});

test("the README's config serves a client at the URL that it names", async (t) => {
  const client = await connect(t, LEGACY_CLIENTS['typescript 1.x'], await runReadmeConfig(t, LISTENMUX));
  assert.equal(await client.call({ name: 'docs__touch_config' }), 'config updated');
  assert.match(await client.call({ name: 'memory__read_graph' }), /entities/);
});

test('the tutorial', async (t) => follow(t, 'docs/tutorial.md', await emptyFolder(t, LISTENMUX)));

/** A copy of a guide, with the URL that its reader puts in place of an example. */
async function filledIn(t, guide, example, url) {
  const copy = join(await temporaryFolder(t), guide);
  await writeFile(copy, (await readFile(inRepository(`docs/guides/${guide}`), 'utf8')).replaceAll(example, url));
  return copy;
}

async function followLogin(t, guide) {
  await startServer(t, SERVERS.rust, '3000');
  const issuer = await startPlainProvider(t, 'http://localhost:8080/oauth/callback');
  const [browser, { cwd, env }] = [await browserCommand(t), await emptyFolder(t, LISTENMUX)];
  const variables = { ...env, CLIENT_SECRET: GATEWAY_CLIENT.client_secret, BROWSER: browser.command };
  await Promise.all([
    follow(t, await filledIn(t, guide, 'https://login.example.com', issuer), { cwd, env: variables }),
    browser.opened().then(newUserAgent('ada').open),
  ]);
}

/** The guide's commands end where the editor takes over. */
async function followHostedServer(t, guide) {
  const { issuer, holderOf } = await startAccountsProvider(t, ['lovelace']);
  const { url } = await startGuardedServer(t, holderOf, issuer);
  await follow(t, await filledIn(t, guide, 'https://mcp.tracker.example/mcp', url), await emptyFolder(t, LISTENMUX));
  const { client } = await connectEmbedded(t, 'http://127.0.0.1:8080/mcp/tracker');
  const textOf = async (name) => (await client.callTool({ name })).content[0].text;
  const { open } = newUserAgent();
  await open(linkIn(await textOf('connect')));
  assert.equal(await textOf('whoami'), 'lovelace');
  assert.match(await open('http://127.0.0.1:8080/oauth/links'), /tracker.*Unlink/s);
}

/** A REST API with two operations. It repeats the header that it was sent. */
async function startOrdersApi(t) {
  const parameters = [{ name: 'id', in: 'path', required: true, schema: { type: 'integer' } }];
  const operation = (operationId) => ({ operationId, parameters, responses: { 200: { description: 'The order' } } });
  const paths = { '/orders/{id}': { get: operation('get_order'), delete: operation('delete_order') } };
  const description = { openapi: '3.1.0', info: { title: 'Orders', version: '1' }, paths };
  const api = createServer(({ url, headers }, response) => {
    response.writeHead(headers.authorization === 'Bearer the-orders-token' ? 200 : 401);
    response.end(JSON.stringify(url === '/openapi.json' ? description : { url, sent: headers.authorization }));
  });
  await once(api.listen(0, '127.0.0.1'), 'listening');
  t.after(() => api.close().closeAllConnections());
  return `http://127.0.0.1:${api.address().port}`;
}

async function followOpenApi(t, guide) {
  const [url, { cwd, env }] = [await startOrdersApi(t), await emptyFolder(t, LISTENMUX)];
  const variables = { PATH: `${dirname(PYTHON)}:${env.PATH}`, API_TOKEN: 'the-orders-token' };
  await follow(t, await filledIn(t, guide, 'https://api.example.com', url), { cwd, env: variables });
  const client = await connect(t, LEGACY_CLIENTS['typescript 1.x'], 'http://127.0.0.1:8080/mcp/orders');
  assert.deepEqual(await client.toolNames(), ['get_order']);
  const order = JSON.parse(await client.call({ name: 'get_order', arguments: { id: 7 } }));
  assert.deepEqual(order, { url: '/orders/7', sent: 'Bearer ****************' });
  await assert.rejects(client.call({ name: 'delete_order', arguments: { id: 7 } }), /in the shop itself/);
}

const WITH_PROVIDER = { 'login.md': followLogin, 'hosted-server.md': followHostedServer, 'openapi.md': followOpenApi };

/** Starts the server that the guides expect on port 3000. Returns the variables that a guide tells its reader to set. */
async function prepare(t, guide) {
  if (guide === 'wake-an-agent.md') return; // its receiver takes that port
  if (guide !== 'token-checking-server.md') return void (await startServer(t, SERVERS.rust, '3000'));
  const tokens = { TOKEN: 'a-users-token', WATCHER_TOKEN: 'the-watchers-token' };
  const auth = { api_keys: Object.entries(tokens).map(([name, key]) => ({ name, key })) };
  const { url } = await startServer(t, SERVERS.rust);
  await startGateway(t, { bind: '127.0.0.1:3000', auth, servers: { inner: { url } } });
  return tokens;
}

for (const guide of await readdir(inRepository('docs/guides'))) {
  const page = `docs/guides/${guide}`;
  if (!(await blocksOf(page)).some(isCommand)) continue;
  test(page, async (t) => {
    if (guide in WITH_PROVIDER) return WITH_PROVIDER[guide](t, guide);
    const { cwd, env } = await emptyFolder(t, LISTENMUX);
    await follow(t, page, { cwd, env: { ...env, ...(await prepare(t, guide)) } });
  });
}
