import assert from 'node:assert/strict';
import { test } from 'node:test';
import { chromium } from 'playwright-core';
import { startGateway } from '../../interop/harness/gateway.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { eventually, listen, run, TOOLS } from './support.mjs';

const MARKUP = 'file:///<img src=x onerror="document.title=1"><b>bold</b>';
const [GATEWAY_SECRET, CLIENT_SECRET] = ['the-gateways-token', 'the-clients-token'];

async function openPage(t, url) {
  const executablePath = (await run(['sh', '-c', 'command -v chromium'])).trim();
  const browser = await chromium.launch({ executablePath });
  t.after(() => browser.close());
  const [page, problems] = [await browser.newPage(), []];
  page.on('pageerror', (error) => problems.push(error.message));
  // Violations of the content security policy are reported here.
  page.on('console', (message) => problems.push(message.text()));
  page.on('request', (request) => request.url().startsWith(url) || problems.push(request.url()));
  await page.goto(url);
  return { page, problems };
}

const shows = (locator, pattern) => eventually(async () => assert.match(await locator.innerText(), pattern));

test('the status page', async (t) => {
  // The Rust SDK's server is too slow to acknowledge 100,000 URIs.
  const server = await startServer(t, SERVERS.typescript);
  const servers = {
    docs: { url: server.url, max_streams: 2 },
    keyed: { url: server.url, headers: { authorization: `Bearer ${GATEWAY_SECRET}` } },
  };
  const gateway = await startGateway(t, { servers, limits: { ack_timeout: '50s' } });
  const { page, problems } = await openPage(t, gateway.admin);
  const [url, card] = [`${gateway.url}/docs`, page.getByRole('article', { name: 'docs' })];
  const [streams, incidents] = [page.locator('.total.streams strong'), page.locator('#incidents')];
  await shows(card, /idle/);

  await t.test('sees a stream come and go, and shows its URI as text', async (t) => {
    const stream = await listen(t, url, { resourceSubscriptions: [MARKUP] }, { token: CLIENT_SECRET });
    await shows(streams, /^1$/);
    await card.locator('summary').click();
    assert.equal(await card.locator('code').innerText(), MARKUP);
    assert.equal(await page.locator('img, b').count(), 0);
    assert.equal(await page.title(), 'listenmux');

    const json = await (await fetch(`${gateway.admin}/status.json`)).text();
    assert.doesNotMatch(json + (await page.content()), new RegExp(`${GATEWAY_SECRET}|${CLIENT_SECRET}`));
    stream.close();
    await shows(streams, /^0$/);
  });

  await t.test('shows a sample of 100,000 URIs', async (t) => {
    const resourceSubscriptions = Array.from({ length: 100_000 }, (_, index) => `file:///${index}`);
    await listen(t, `${gateway.url}/keyed`, { resourceSubscriptions });
    const keyed = page.getByRole('article', { name: 'keyed' });
    await keyed.locator('summary').click();
    await shows(keyed, /100,000 keys[^]*and 99,950 more/);
    assert.equal(await keyed.locator('code').count(), 50);
  });

  await t.test('shows a full limit, a shed and a gap', async (t) => {
    await shows(streams, /^0$/);
    for (let opened = 0; opened < 3; opened++) await listen(t, url, TOOLS);
    await shows(page.locator('#limits'), /streams\/docs\s+2 of 2/);
    await shows(incidents, /shed\s+docs[^]*1 stream: overloaded/);
    await server.program.stop('SIGKILL');
    await shows(card, /in a gap for \d+ s/);
    await shows(incidents, /gap\s+docs/);
  });

  await t.test('raises no error and loads nothing from elsewhere', () => assert.deepEqual(problems, []));

  await t.test('says when the gateway is gone', async () => {
    await gateway.program.stop('SIGKILL');
    await shows(page.getByRole('status'), /unreachable/);
  });
});

test('the status page shows a group, and the endpoints of its member', async (t) => {
  const replicas = [await startServer(t, SERVERS.rust), await startServer(t, SERVERS.rust)];
  const servers = { docs: { endpoints: replicas.map(({ url }) => url) } };
  const gateway = await startGateway(t, { servers, groups: { team: { servers: ['docs'] } } });
  const { page, problems } = await openPage(t, gateway.admin);
  const [group, member] = ['team', 'docs'].map((name) => page.getByRole('article', { name }));

  await listen(t, `${gateway.url}/team`, TOOLS);
  await shows(group, /listening\s+group\s+docs\s+Streams\s+1\s+Listens\s+0/i);
  await shows(member, /2 of 2 endpoints up[^]*Streams\s+0\s+Listens\s+[1-9]/i);
  await shows(page.locator('.total.streams strong'), /^1$/);

  await replicas[0].program.stop('SIGKILL');
  await shows(member, /listening\s+1 of 2 endpoints up/);
  await replicas[1].program.stop('SIGKILL');
  await shows(group, /docs is in a gap/);
  assert.deepEqual(problems, []);
});
