// Discovery against a real API server, with the chart's config, service account and roles.
// No controller runs, so the tests write the EndpointSlices.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { attach, LISTENMUX } from '../../interop/harness/gateway.mjs';
import { Program, temporaryFolder } from '../../interop/harness/program.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { openPage, shows } from './browser.mjs';
import { parse, startApiServer } from './cluster.mjs';
import { call, callTool, eventually, listen, run, TOOLS, TOOLS_CHANGED } from './support.mjs';

const EXPOSED = { 'listenmux.io/expose': 'true' };
const POD_PORT = 3000;
const OUTAGE_MS = 60_000;
const SECRET = 'the-platforms-token';

const helm = (...args) =>
  run(['helm', 'template', 'listenmux', 'deploy/helm/listenmux', '--namespace=platform', ...args]);
const apply = ({ kubectl }, ...items) =>
  kubectl(['apply', '--filename=-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));

function service(name, { spec, ...metadata } = {}) {
  const ports = [
    { name: 'metrics', port: 9090 },
    { name: 'web', port: 80, appProtocol: 'mcp' },
  ];
  metadata = { name, namespace: 'team', labels: EXPOSED, ...metadata };
  return { apiVersion: 'v1', kind: 'Service', metadata, spec: spec ?? { ports } };
}

function slice(name, ready, terminating = [], namespace = 'team') {
  const endpoint = (conditions) => (pod) => ({ addresses: [pod.address], conditions });
  return {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name: `${name}-1`, namespace, labels: { 'kubernetes.io/service-name': name } },
    addressType: 'IPv4',
    ports: [
      { name: 'metrics', port: 1 },
      { name: 'web', port: POD_PORT },
    ],
    endpoints: [
      ...ready.map(endpoint({ ready: true })),
      ...terminating.map(endpoint({ ready: false, serving: true, terminating: true })),
    ],
  };
}

/** A TypeScript SDK server, behind an address that a slice may have. deploy/check has a network of its own. */
async function startPod(t, number) {
  const [address, requests, { url }] = [`10.9.0.${number}`, [], await startServer(t, SERVERS.typescript)];
  await run(['ip', 'address', 'add', `${address}/32`, 'dev', 'lo']);
  const front = createServer((incoming, response) => {
    requests.push(incoming.headers);
    const headers = { ...incoming.headers, host: new URL(url).host };
    const sent = request(new URL(incoming.url, url), { method: incoming.method, headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.pipe(response);
    });
    incoming.pipe(sent).on('error', () => response.destroy());
    response.on('close', () => sent.destroy());
  });
  await once(front.listen(POD_PORT, address), 'listening');
  const stop = () => front.close().closeAllConnections();
  t.after(stop);
  const count = (method) => requests.filter((headers) => headers['mcp-method'] === method).length;
  return { address, requests, count, stop, change: () => callTool(url, SERVERS.typescript.changeTools.name) };
}

/** Installs the chart's account and roles, and runs its config under that account. */
async function startGateway(t, cluster, ...values) {
  const objects = parse(await helm('--set=discovery.enabled=true', ...values));
  const rights = objects.filter(({ kind }) => /Role|ServiceAccount/.test(kind));
  if (rights.length > 0) await apply(cluster, ...rights);
  const ofKind = (wanted) => objects.find(({ kind }) => kind === wanted);
  const { serviceAccountName, automountServiceAccountToken } = ofKind('Deployment').spec.template.spec;
  assert.equal(automountServiceAccountToken, true);
  const token = (await cluster.kubectl(['create', 'token', serviceAccountName, '--namespace=platform'])).trim();
  const folder = await temporaryFolder(t);
  const kubeconfig = {
    clusters: [{ name: 'it', cluster: { server: cluster.url, 'certificate-authority': cluster.authority } }],
    users: [{ name: 'it', user: { token } }],
    contexts: [{ name: 'it', context: { cluster: 'it', user: 'it' } }],
    'current-context': 'it',
  };
  await writeFile(`${folder}/kubeconfig`, JSON.stringify(kubeconfig));
  await writeFile(`${folder}/config.yaml`, ofKind('ConfigMap').data['listenmux.yaml']);
  const command = [LISTENMUX, `--config=${folder}/config.yaml`, '--bind=127.0.0.1:0', '--admin-bind=127.0.0.1:0'];
  const gateway = await attach(new Program(t, command, { env: { KUBECONFIG: `${folder}/kubeconfig` } }));
  t.after(() => gateway.program.stop('SIGKILL'));
  const status = async () => (await fetch(`${gateway.admin}/status.json`)).json();
  const answers = (route, expected) =>
    eventually(async () => assert.equal((await call(`${gateway.url}/${route}`, 'tools/list')).status, expected));
  const refusals = async () => (await status()).refused.map(({ error }) => error).join('\n');
  return { ...gateway, status, answers, refusals };
}

/** Calls back to back while `work` runs, and fails if one call does. */
async function whileCalling(url, work) {
  let isWorking = true;
  const calling = (async () => {
    while (isWorking) await callTool(url, 'slow');
  })();
  await Promise.all([calling, work().finally(() => (isWorking = false))]);
}

test('discovery', async (t) => {
  let cluster = await startApiServer(t, '127.0.0.4');
  const namespace = (name) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } });
  await apply(cluster, ...['platform', 'team', 'other'].map(namespace));
  const [a, b, c] = await Promise.all([1, 2, 3].map((number) => startPod(t, number)));
  await apply(cluster, service('docs', { labels: {} }), slice('docs', [a, b]), service('old'), slice('old', [c]));
  await apply(cluster, service('far', { namespace: 'other' }), slice('far', [c], [], 'other'));
  const defaults = { timeout: '1m', headers: { authorization: SECRET } };
  const config = { defaults, groups: { team: { servers: ['team-*'] } } };
  const values = [
    '--set=discovery.namespaces={team}',
    ...Object.entries(config).map(([key, value]) => `--set-json=config.${key}=${JSON.stringify(value)}`),
  ];
  const gateway = await startGateway(t, cluster, ...values);
  const docs = `${gateway.url}/team-docs`;
  const replicas = (count) =>
    eventually(async () => {
      const { endpoints } = (await gateway.status()).servers.find(({ name }) => name === 'team-docs');
      assert.deepEqual(endpoints, { up: count, total: count });
    });

  await t.test('has what was there from its first request on, and only in its namespaces', async () => {
    assert.equal((await call(`${gateway.url}/team-old`, 'tools/list')).status, 200);
    for (const route of ['team-docs', 'other-far']) await gateway.answers(route, 404);
    assert.equal(await gateway.refusals(), '');
  });

  await t.test('a label adds a route, and the group hears of it', async (t) => {
    const group = await listen(t, `${gateway.url}/team`, TOOLS);
    await cluster.kubectl(['label', '--namespace=team', 'service/docs', 'listenmux.io/expose=true']);
    assert.equal(await group.next(), TOOLS_CHANGED);
    assert.match((await call(`${gateway.url}/team`, 'tools/list')).body, /team-docs__slow/);
  });

  await t.test('every pod is heard, and scaling loses no change and fails no call', async (t) => {
    const stream = await listen(t, docs, TOOLS);
    const isHeard = async (pod) => {
      const fresh = await listen(t, docs, TOOLS);
      await pod.change();
      assert.equal(await fresh.next(), TOOLS_CHANGED);
      assert.equal(await stream.next(), TOOLS_CHANGED);
      fresh.close();
    };
    await whileCalling(docs, async () => {
      for (const pod of [a, b]) await isHeard(pod);
      const added = await startPod(t, 4);
      await apply(cluster, slice('docs', [a, b, added]));
      await eventually(() => assert.ok(added.count('subscriptions/listen') > 0));
      await replicas(3);
      await isHeard(added);

      // A change just before a pod leaves must reach the client, as an event or as a repair.
      const watching = await listen(t, docs, TOOLS);
      await Promise.all([apply(cluster, slice('docs', [b], [a, added])), a.change()]);
      assert.equal(await watching.next(), TOOLS_CHANGED);
      await replicas(1);
      const calls = a.count('tools/call') + added.count('tools/call');
      for (let round = 0; round < 3; round++) await callTool(docs, 'slow');
      assert.equal(a.count('tools/call') + added.count('tools/call'), calls);
      added.stop();
      await apply(cluster, slice('docs', [b]));
      await isHeard(b);
    });
  });

  await t.test('no pod gets a credential from the defaults, nor a token that they would replace', async () => {
    await callTool(docs, 'slow', { token: SECRET });
    const requests = [a, b, c].flatMap((pod) => pod.requests);
    assert.ok(requests.some(({ host }) => host === 'docs.team.svc:80'));
    assert.doesNotMatch(JSON.stringify(requests), new RegExp(SECRET));
  });

  await t.test('a bad Service is refused with its cause, and affects no other', async (t) => {
    const bad = [
      service('outside', { spec: { type: 'ExternalName', externalName: 'example.test' } }),
      service('udp', { spec: { ports: [{ port: 53, protocol: 'UDP' }] } }),
      service('strange', { annotations: { 'listenmux.io/path': '/../<b>' } }),
    ];
    await apply(cluster, ...bad, service('empty'), slice('empty', []));
    const { page } = await openPage(t, gateway.admin);
    for (const cause of [
      /team\/outside: an ExternalName/,
      /team\/udp: it has no TCP port/,
      /team\/strange: the annotation/,
    ]) {
      await shows(page.getByRole('alert'), cause);
    }
    assert.match((await call(`${gateway.url}/team-empty`, 'tools/list')).body, /no ready pod/);
    await page.goto(`${gateway.admin}/#server?name=team-docs`);
    await shows(page.locator('#server-view'), /Service team\/docs/);
    await callTool(docs, 'slow');
    await cluster.kubectl(['delete', 'service', '--namespace=team', 'outside', 'udp', 'strange', 'empty']);
    await eventually(async () => assert.equal(await gateway.refusals(), ''));
  });

  await t.test('routes work while the API server is away, and its changes are then taken up', async (t) => {
    const stream = await listen(t, docs, TOOLS);
    await whileCalling(docs, async () => {
      await cluster.program.stop('SIGKILL');
      const outage = sleep(OUTAGE_MS);
      await eventually(async () => assert.match(await gateway.refusals(), /API server is unreachable/));
      const elsewhere = await cluster.serve(6444);
      await apply(elsewhere, service('new'), slice('new', [c]), slice('docs', [a, b]));
      await elsewhere.kubectl(['delete', 'service', '--namespace=team', 'old']);
      await elsewhere.program.stop('SIGKILL');
      await b.change();
      assert.equal(await stream.next(), TOOLS_CHANGED);
      await outage;
      await gateway.answers('team-old', 200);

      cluster = await cluster.serve(6443);
      await gateway.answers('team-new', 200);
      await gateway.answers('team-old', 404);
      await replicas(2);
      await eventually(async () => assert.equal(await gateway.refusals(), ''));
    });
  });

  await t.test('taking the label away ends the streams cleanly', async (t) => {
    const stream = await listen(t, docs, TOOLS);
    await cluster.kubectl(['label', '--namespace=team', 'service/docs', 'listenmux.io/expose-']);
    let next;
    while ((next = await stream.next()) === TOOLS_CHANGED);
    assert.equal(next, 'reconfigured');
    await gateway.answers('team-docs', 404);
  });

  await t.test('a namespace that the role lacks is reported, and a cluster role has them all', async (t) => {
    const unbound = [
      '--set=discovery.rbac=false,serviceAccountName=listenmux',
      '--set=discovery.namespaces={team,other}',
    ];
    const limited = await startGateway(t, cluster, ...unbound);
    await limited.answers('team-new', 200);
    assert.match(await limited.refusals(), /^Kubernetes namespace other: .*forbidden/);

    const everywhere = await startGateway(t, cluster, '--set=discovery.namespaces={*}');
    for (const route of ['team-new', 'other-far']) await everywhere.answers(route, 200);
  });
});

test('without discovery the chart makes no role and mounts no token', async () => {
  const objects = parse(await helm());
  assert.ok(!objects.some(({ kind }) => /Role|ServiceAccount/.test(kind)));
  assert.equal(
    objects.find(({ kind }) => kind === 'Deployment').spec.template.spec.automountServiceAccountToken,
    false,
  );
});
