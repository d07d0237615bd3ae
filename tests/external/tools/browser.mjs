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
const FOCUS_IS_SEEN = `(it => {
  const { left, right, top, bottom } = it.getClientRects()[0];
  const isMarked = getComputedStyle(it).outlineStyle != "none" || it.matches(".reply :is(input, textarea)");
  return isMarked && it.contains(document.elementFromPoint((left + right) / 2, (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2));
})(document.activeElement)`;

const browser = await require("playwright-core").chromium.launch({ executablePath: `${tools}/chromium/bin/chromium` });
const context = await browser.newContext({ viewport: LOOKS[0], hasTouch: true });
context.setDefaultTimeout(60_000);

/** What no page may do: fail in a script, break its own policy, or ask another site. */
const faults = [];
/** Those that the test has opened, or expects to be sent to. */
const origins = new Set();
context.on("weberror", (error) => faults.push(error.error().stack));
context.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
context.on("request", (request) => origins.has(new URL(request.url()).origin) || faults.push(`asked for ${request.url()}`));
context.on("dialog", (dialog) => (faults.push(dialog.message()), dialog.accept()));

const tabs = [await context.newPage()];
let page = tabs[0];
/** Where the last press or tap was. */
let spot;
/** Lets the replies through that are being held. */
let release;

/** Whether `press`, `fill`, `choose` and `tick` use the keyboard alone. */
let isKeyboardOnly = false;

const named = (role, name) => page.getByRole(role, { name, exact: true, disabled: false });
/** While a question is open, only its buttons can be pressed. */
const controls = (name) =>
  named("button", name).or(named("link", name)).or(page.getByText(name, { exact: true }).and(page.locator("summary, summary *")))
    .or(page.getByRole("dialog").getByRole("button", { name, exact: true }))
    .and(page.locator("dialog[open] *, body:not(:has(dialog[open])) *"));
const control = (name) => controls(name).first();
const fields = (label) => ["textbox", "searchbox", "combobox", "spinbutton"].map((role) => named(role, label)).reduce((all, it) => all.or(it));

/** Presses Tab until one of these has the focus, which must then be marked and in sight. */
async function tabToOneOf(targets) {
  await targets.first().waitFor();
  let handles = await targets.elementHandles();
  const hasFocus = () => page.evaluate((all) => all.some((it) => (it.closest("summary") ?? it) === it.ownerDocument.activeElement), handles);
  for (let stops = 0; !(await hasFocus()); stops++) {
    if (stops > MAX_TAB_STOPS) throw new Error(`the keyboard does not reach ${targets}`);
    await page.keyboard.press("Tab");
    // An update may have replaced them.
    if (stops % 50 === 49) handles = await targets.elementHandles();
  }
  await steps.until(FOCUS_IS_SEEN);
  return page.locator(":focus");
}

async function aimAt(locator) {
  await locator.click({ trial: true });
  const { x, y, width, height } = await locator.boundingBox();
  spot = [x + width / 2, y + height / 2];
}

const steps = {
  async open(url) {
    await steps.expectSite(url);
    await page.goto(url);
  },
  expectSite: async (url) => void origins.add(new URL(url).origin),
  keyboardOnly: async () => void (isKeyboardOnly = true),
  press: async (name) => (isKeyboardOnly ? (await tabToOneOf(controls(name))).press("Enter") : control(name).click()),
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
  tabTo: async (name) => void (await tabToOneOf(controls(name).or(page.getByLabel(name, { exact: true })).or(fields(name)))),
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
  async fill(label, text) {
    if (!isKeyboardOnly) return fields(label).first().fill(text);
    await tabToOneOf(fields(label));
    await page.keyboard.press("Control+A");
    await page.keyboard.type(text);
  },
  async choose(label, value) {
    if (!isKeyboardOnly) return named("combobox", label).first().selectOption(value);
    const menu = await tabToOneOf(named("combobox", label));
    const distance = await menu.evaluate((it, wanted) => [...it.options].findIndex((option) => option.value === wanted) - it.selectedIndex, value);
    for (let count = Math.abs(distance); count > 0; count--) await page.keyboard.press(distance > 0 ? "ArrowDown" : "ArrowUp");
    await steps.until(`document.activeElement.value == ${JSON.stringify(value)}`);
  },
  tick: async (label) => (isKeyboardOnly ? (await tabToOneOf(named("checkbox", label))).press("Space") : named("checkbox", label).first().click()),
  attach: (label, paths) => page.getByLabel(label, { exact: true }).setInputFiles(paths),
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
