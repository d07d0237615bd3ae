// Drives a headless Chromium. Each line of stdin is a JSON array of a step's name and its
// arguments, and is answered by a line of stdout with its `value` or its `error`.
//
// Usage: node browser.mjs TOOLS [SCREENSHOTS], where TOOLS is what `tests/external/run` installs into.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [tools, screenshots] = process.argv.slice(2);
const require = createRequire(`${tools}/runtimes/`);
const LOOKS = [1280, 390].flatMap((width) => ["light", "dark"].map((colorScheme) => ({ width, height: 800, colorScheme })));
const MAX_TAB_STOPS = 300;

const browser = await require("playwright-core").chromium.launch({ executablePath: `${tools}/chromium/bin/chromium` });
const context = await browser.newContext({ viewport: LOOKS[0], hasTouch: true });
context.setDefaultTimeout(60_000);

/** What no page may do: fail in a script, break its own policy, or ask another site. */
const faults = [];
let origin;
context.on("weberror", (error) => faults.push(error.error().stack));
context.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
context.on("request", (request) => request.url().startsWith(origin) || faults.push(`asked for ${request.url()}`));
context.on("dialog", (dialog) => (faults.push(dialog.message()), dialog.accept()));

const tabs = [await context.newPage()];
let page = tabs[0];
/** Where the last press or tap was. */
let spot;
/** Lets the replies through that are being held. */
let release;

const named = (role, name) => page.getByRole(role, { name, exact: true, disabled: false }).first();
/** While a question is open, only its buttons can be pressed. */
const control = (name) =>
  named("button", name).or(named("link", name)).or(page.getByText(name, { exact: true }).and(page.locator("summary, summary *")))
    .or(page.getByRole("dialog").getByRole("button", { name, exact: true }))
    .and(page.locator("dialog[open] *, body:not(:has(dialog[open])) *")).first();

async function aimAt(locator) {
  await locator.click({ trial: true });
  const { x, y, width, height } = await locator.boundingBox();
  spot = [x + width / 2, y + height / 2];
}

const steps = {
  async open(url) {
    origin = new URL(url).origin;
    await page.goto(url);
  },
  press: (name) => control(name).click(),
  /** Two clicks on one spot, whatever is there by the second. */
  async doubleClick(name) {
    await aimAt(control(name));
    await page.mouse.dblclick(...spot, { delay: 60 });
  },
  async tap(name) {
    if (name) await aimAt(control(name));
    await page.touchscreen.tap(...spot);
  },
  pointAt: (name) => control(name).hover(),
  pointAway: () => page.mouse.move(0, 0),
  /** Presses Tab until a control with this name has the focus. */
  async tabTo(name) {
    const target = control(name).or(page.getByLabel(name, { exact: true })).or(named("textbox", name)).or(named("combobox", name)).first();
    await target.waitFor();
    for (let stops = 0; !(await target.evaluate((it) => (it.closest("summary") ?? it) === it.ownerDocument.activeElement)); stops++) {
      if (stops > MAX_TAB_STOPS) throw new Error(`the keyboard does not reach ${name}`);
      await page.keyboard.press("Tab");
    }
  },
  type: (text) => page.keyboard.type(text),
  back: async () => void (await page.goBack()),
  reload: async () => void (await page.reload()),
  async tab(number) {
    page = tabs[number] ??= await context.newPage();
  },
  resize: (width) => page.setViewportSize({ width, height: 800 }),
  /** Lets requests whose address matches reach the console, and holds their replies until `release`. */
  async holdReplies(pattern) {
    const released = new Promise((resolve) => (release = resolve));
    await page.route(new RegExp(pattern), async (route) => {
      const response = await route.fetch().catch(() => null);
      await released;
      await (response ? route.fulfill({ response }) : route.abort()).catch(() => {});
    });
  },
  release: async () => release(),
  /** Lets the next action reach the console, and loses its reply. */
  async loseReply() {
    await page.route("**/act/**", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  },
  fill: (label, text) => named("textbox", label).or(named("searchbox", label)).or(named("combobox", label)).fill(text),
  choose: (label, value) => named("combobox", label).selectOption(value),
  tick: (label) => named("checkbox", label).click(),
  key: (key) => page.keyboard.press(key),
  see: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
  read: (expression) => page.evaluate(expression),
  /** Waits for an expression to be true. The page's policy forbids Playwright's own way. */
  async until(expression) {
    for (const deadline = Date.now() + 60_000; !(await page.evaluate(expression).catch(() => false)); ) {
      if (Date.now() > deadline) throw new Error(`never true: ${expression}`);
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
  },
  async heap() {
    const session = await page.context().newCDPSession(page);
    await session.send("HeapProfiler.collectGarbage");
    const { usedSize, embedderHeapUsedSize } = await session.send("Runtime.getHeapUsage");
    return usedSize + embedderHeapUsedSize;
  },
  /** Every fault so far, with all that axe-core finds on this page, wide and narrow, light and dark. */
  async audit(name) {
    await page.evaluate(require("axe-core").source);
    const own = page.viewportSize();
    for (const { colorScheme, ...size } of LOOKS.toReversed()) {
      const look = `${size.width}-${colorScheme}`;
      await page.setViewportSize(size);
      await page.emulateMedia({ colorScheme });
      const { violations } = await page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })");
      for (const { id, nodes } of violations) faults.push(`${name}, ${look}: ${id} in ${nodes[0].html}`);
      if (await page.evaluate("document.documentElement.scrollWidth > innerWidth")) faults.push(`${name}, ${look}: too wide`);
      if (screenshots) await page.screenshot({ path: `${screenshots}/${name}-${look}.png`, fullPage: true });
    }
    await page.setViewportSize(own);
    return faults.splice(0);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [step, ...args] = JSON.parse(line);
  const outcome = await steps[step](...args).then(
    (value) => ({ value }),
    async (error) => ({ error: `${error.message}\n${faults.join("\n")}\n${await page.innerText("body")}` }),
  );
  console.log(JSON.stringify(outcome));
}
await browser.close();
