import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startGateway } from '../../interop/harness/gateway.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { openPage, shows } from './browser.mjs';
import { listen, TOOLS } from './support.mjs';

const MARKUP = 'file:///<img src=x onerror="document.title=1"><b>bold</b>';
const [GATEWAY_SECRET, CLIENT_SECRET] = ['the-gateways-token', 'the-clients-token'];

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
    const stream = await listen(
      t,
      url,
      { resourceSubscriptions: [MARKUP] },
      { token: CLIENT_SECRET, client: '<b>editor</b>' },
    );
    await shows(streams, /^1$/);
    await card.getByRole('link', { name: 'docs' }).click();
    assert.equal(await page.locator('.union code').innerText(), MARKUP);
    await page.getByRole('link', { name: 'Its clients' }).click();
    assert.equal(await page.locator('#found code').innerText(), MARKUP);
    await shows(page.locator('#found .holder'), /<b>editor<\/b>/);
    assert.equal(await page.locator('img, b').count(), 0);
    assert.equal(await page.title(), 'listenmux');

    const json = await (await fetch(`${gateway.admin}/status.json`)).text();
    assert.doesNotMatch(json + (await page.content()), new RegExp(`${GATEWAY_SECRET}|${CLIENT_SECRET}`));
    stream.close();
    await page.getByRole('link', { name: 'Servers' }).click();
    await shows(streams, /^0$/);
    await page.goBack();
    await shows(page.locator('#found'), /0 open streams[^]*the connection closed/i);
    await page.getByRole('link', { name: 'Servers' }).click();
  });

  await t.test('shows a sample of 100,000 URIs', async (t) => {
    const resourceSubscriptions = Array.from({ length: 100_000 }, (_, index) => `file:///${index}`);
    await listen(t, `${gateway.url}/keyed`, { resourceSubscriptions });
    await page.getByRole('link', { name: 'keyed' }).click();
    await shows(page.locator('#server-view'), /100,000 keys[^]*and 99,950 more/);
    assert.equal(await page.locator('.union code').count(), 50);
    await page.getByRole('link', { name: 'All servers' }).click();
  });

  await t.test('shows a full limit, a shed and a gap', async (t) => {
    await shows(streams, /^0$/);
    for (let opened = 0; opened < 3; opened++) await listen(t, url, TOOLS);
    await shows(page.locator('#limits'), /streams\/docs\s+2 of 2/);
    await shows(incidents, /shed\s+docs[^]*1 stream: overloaded/);
    await server.program.stop('SIGKILL');
    await shows(card, /In a gap for \d+ s/);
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
  await shows(group, /group of 1\s+listening\s+Streams\s+1\s+Listens\s+0/i);
  await shows(member, /2 of 2 endpoints up[^]*Streams\s+0\s+Listens\s+[1-9]/i);
  await shows(page.locator('.total.streams strong'), /^1$/);

  await replicas[0].program.stop('SIGKILL');
  await shows(member, /1 of 2 endpoints up\s+listening\s+1 endpoint down: connection refused/);
  await replicas[1].program.stop('SIGKILL');
  await shows(group, /Its clients are without docs/);
  assert.deepEqual(problems, []);
});
