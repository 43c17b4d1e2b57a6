// A real browser on the status page.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { eventually, run } from './support.mjs';

export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 360, height: 740 };

/** `problems` gathers errors and requests to other places. `options` are those of Playwright's newPage. */
export async function openPage(t, url, options = {}) {
  const executablePath = (await run(['sh', '-c', 'command -v chromium'])).trim();
  const browser = await chromium.launch({ executablePath });
  t.after(() => browser.close());
  const [page, problems] = [await browser.newPage({ viewport: DESKTOP, ...options }), []];
  page.on('pageerror', (error) => problems.push(error.message));
  // Violations of the content security policy are reported here.
  page.on('console', (message) => problems.push(message.text()));
  page.on('request', (request) => request.url().startsWith(new URL(url).origin) || problems.push(request.url()));
  await page.goto(url);
  return { page, problems };
}

export const shows = (locator, pattern) => eventually(async () => assert.match(await locator.innerText(), pattern));

/** Checks that the view fits a phone and a desktop. With SCREENSHOTS set to a folder, it saves a picture of each. */
export async function assertFits(page, name) {
  for (const viewport of [PHONE, DESKTOP]) {
    await page.setViewportSize(viewport);
    const width = await page.locator('html').evaluate((root) => root.scrollWidth);
    assert.ok(width <= viewport.width, `${name} is ${width} wide on a screen of ${viewport.width}`);
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${name}-${viewport.width}.png`) });
  }
}
