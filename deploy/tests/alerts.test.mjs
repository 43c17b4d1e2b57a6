import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { parse } from 'yaml';
import { startAgent } from '../../interop/harness/agent.mjs';
import { attach, LISTENMUX, startGateway } from '../../interop/harness/gateway.mjs';
import { inRepository, Program, temporaryFolder } from '../../interop/harness/program.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { call, callTool, eventually, listen, run, startBrokenTool, TOOLS, TOOLS_CHANGED } from './support.mjs';

const PROMETHEUS = '127.0.0.1:9090';
const MAX_STREAMS = 200;

const read = (path) => readFile(inRepository(path), 'utf8');
const rules = parse(await read('deploy/alerts.yaml')).groups.flatMap((group) => group.rules);
const panels = JSON.parse(await read('deploy/dashboard.json')).panels.filter(({ type }) => type !== 'row');

async function startPrometheus(t, folder, gateways) {
  const targets = gateways.map(({ admin }) => new URL(admin).host);
  const config = {
    global: { scrape_interval: '2s', evaluation_interval: '2s' },
    rule_files: [inRepository('deploy/alerts.yaml')],
    scrape_configs: [{ job_name: 'gateways', static_configs: [{ targets }] }],
  };
  await writeFile(`${folder}/prometheus.yml`, JSON.stringify(config));
  const options = [`--config.file=${folder}/prometheus.yml`, `--storage.tsdb.path=${folder}/data`];
  new Program(t, ['prometheus', ...options, `--web.listen-address=${PROMETHEUS}`]);
  await eventually(async () => assert.equal((await query('listenmux_build_info')).length, targets.length));
}

async function query(expression) {
  const response = await fetch(`http://${PROMETHEUS}/api/v1/query?${new URLSearchParams({ query: expression })}`);
  const { data, error } = await response.json();
  assert.equal(error, undefined, expression);
  return data.result;
}

async function firing() {
  const alerts = await query('ALERTS{alertstate="firing"}');
  return alerts.map(({ metric }) => `${metric.alertname} ${metric.limit ?? metric.server ?? ''}`.trim()).sort();
}

/** Repeats `round` four times a second, until the returned function is called or the test ends. */
function keepUp(t, round) {
  let isOver = false;
  const rounds = (async () => {
    for (; !isOver; await sleep(250)) await round();
  })();
  const stop = () => ((isOver = true), rounds);
  t.after(() => stop().catch(() => {}));
  return stop;
}

/** The metrics of events appear with their first use. */
async function deliverWebhooks(agent, url, token) {
  await (await agent.connect(url, token)).subscribe({ name: 'clock.tick' });
  await eventually(() => assert.ok(agent.events.length > 1));
}

test('promtool accepts the rules and their tests', async () => {
  await run(['promtool', 'check', 'rules', 'deploy/alerts.yaml']);
  await run(['promtool', 'test', 'rules', 'deploy/tests/alerts.test.yaml']);
});

test('every alert has a rule test that fires it, and a runbook entry', async () => {
  const cases = parse(await read('deploy/tests/alerts.test.yaml')).tests.flatMap((group) => group.alert_rule_test);
  const fired = new Set(cases.filter(({ exp_alerts }) => exp_alerts).map(({ alertname }) => alertname));
  const entries = (await read('docs/monitoring.md')).match(/(?<=^### )Listenmux\w+/gm);
  const names = new Set(rules.map(({ alert }) => alert));
  assert.deepEqual(fired, names);
  assert.deepEqual(new Set(entries), names);
});

test('promtool accepts the metrics, and the rules, panels and docs name only those that exist', async (t) => {
  const { url } = await startServer(t, SERVERS.rust);
  const [agent, key] = [await startAgent(t), randomUUID()];
  const gateway = await startGateway(t, {
    auth: { api_keys: [{ name: 'agent', key }] },
    webhooks: { allow: [`${agent.origin}/*`] },
    servers: { docs: { url } },
    // A refusal has a series only while it lasts.
    include: 'missing.yaml',
  });
  await deliverWebhooks(agent, `${gateway.url}/docs`, key);
  const metrics = await (await fetch(`${gateway.admin}/metrics?series=all`)).text();
  await run(['promtool', 'check', 'metrics'], metrics);
  await run(['promtool', 'check', 'metrics'], await (await fetch(`${gateway.admin}/metrics`)).text());
  const named = JSON.stringify([rules, panels]) + (await read('docs/monitoring.md'));
  for (const name of named.match(/\b(listenmux|process)_[a-z_]+/g)) {
    assert.match(metrics, new RegExp(`^(# TYPE )?${name}[ {]`, 'm'), `${name} is not exported`);
  }
});

// The rules are the shipped ones, so this takes as long as their thresholds: over two minutes.
test('a real Prometheus sees load, an outage and shedding', async (t) => {
  const folder = await temporaryFolder(t);
  const [healthy, doomed] = [await startServer(t, SERVERS.rust), await startServer(t, SERVERS.rust)];
  const servers = {
    busy: { url: healthy.url, max_streams: MAX_STREAMS, cache: { mode: 'store' } },
    broken: { url: await startBrokenTool(t) },
    clock: { url: healthy.url },
    failing: { url: doomed.url },
    replicated: { endpoints: [healthy.url, doomed.url] },
  };
  const client = { token: randomUUID() };
  const auth = { api_keys: [{ name: 'load', key: client.token }] };
  const agent = await startAgent(t);
  const webhooks = { allow: [`${agent.origin}/*`] };
  const config = JSON.stringify({ bind: '127.0.0.1:0', admin_bind: '127.0.0.1:0', auth, webhooks, servers });
  await writeFile(`${folder}/config.json`, config);
  const gateway = await attach(new Program(t, [LISTENMUX, `--config=${folder}/config.json`]));
  const replica = await startGateway(t, { servers });
  const [busy, failing] = [`${gateway.url}/busy`, `${gateway.url}/failing`];
  await startPrometheus(t, folder, [gateway, replica]);

  await deliverWebhooks(agent, `${gateway.url}/clock`, client.token);
  const waiting = await listen(t, failing, TOOLS, client);
  await listen(t, `${gateway.url}/replicated`, TOOLS, client);
  for (let opened = 0; opened < MAX_STREAMS; opened++) await listen(t, busy, TOOLS, client);
  assert.deepEqual(await query('ALERTS{limit!="streams/busy"}'), []);

  await doomed.program.stop('SIGKILL');
  await replica.program.stop('SIGKILL');
  await writeFile(`${folder}/config.json`, 'misspelt: true');
  const stopLoad = keepUp(t, async () => {
    await callTool(busy, 'toggle_beta_tool', client);
    await callTool(`${gateway.url}/broken`, 'search', client);
    await Promise.all([busy, busy, busy, failing].map((url) => call(url, 'tools/list', {}, client)));
    assert.equal((await call(busy, 'tools/list')).status, 401);
    assert.equal(await (await listen(t, busy, TOOLS, client)).next(), 'overloaded');
  });

  await t.test('the matching alerts fire, and no others', async () => {
    const expected = [
      'ListenmuxCallErrors failing',
      'ListenmuxDown',
      'ListenmuxEndpointsDown replicated',
      'ListenmuxGap failing',
      'ListenmuxNearLimit streams/busy',
      'ListenmuxReloadFailed',
      'ListenmuxServerDown failing',
      'ListenmuxShedding busy',
      'ListenmuxToolErrors broken',
    ];
    await eventually(async () => assert.deepEqual(await firing(), expected), 200);
  });

  await t.test("every panel's query returns data", async () => {
    for (const { title, targets } of panels) {
      for (const { expr } of targets) {
        const series = await query(expr.replaceAll('$__rate_interval', '5m').replace(/\$(job|instance|server)/g, '.*'));
        assert.ok(
          series.some(({ value }) => Number.isFinite(Number(value[1]))),
          `${title}: ${expr}`,
        );
      }
    }
  });

  await t.test('the alerts for the gap, the endpoint and the reload end with their causes', async () => {
    await startServer(t, SERVERS.rust, doomed.port);
    await writeFile(`${folder}/config.json`, config);
    assert.equal(await waiting.next(), TOOLS_CHANGED);
    await eventually(async () => assert.doesNotMatch(String(await firing()), /Gap|ServerDown|Endpoints|ReloadFailed/));
  });
  await stopLoad();
});
