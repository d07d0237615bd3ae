// Drives one headless Chromium page. Each line of stdin is a JSON array of a step's name and its
// arguments, and is answered by a line of stdout with its `value` or its `error`.
//
// Usage: node browser.mjs TOOLS [SCREENSHOTS], where TOOLS is what `tests/external/run` installs into.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [tools, screenshots] = process.argv.slice(2);
const require = createRequire(`${tools}/runtimes/`);
const LOOKS = [
  { name: "wide", width: 1280, height: 800, colorScheme: "light" },
  { name: "narrow", width: 390, height: 800, colorScheme: "dark" },
];

const browser = await require("playwright-core").chromium.launch({ executablePath: `${tools}/chromium/bin/chromium` });
const page = await browser.newPage({ viewport: LOOKS[0] });
page.setDefaultTimeout(60_000);

/** What no page may do: fail in a script, break its own policy, or ask another site. */
const faults = [];
let origin;
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(origin) || faults.push(`asked for ${request.url()}`));
page.on("dialog", (dialog) => (dialog.type() === "confirm" || faults.push(dialog.message()), dialog.accept()));

const named = (role, name) => page.getByRole(role, { name, exact: true }).first();
const steps = {
  async open(url) {
    origin = new URL(url).origin;
    await page.goto(url);
  },
  press: (name) => named("button", name).or(named("link", name)).first().click(),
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
  /** Every fault so far, with the serious findings of axe-core on this page, wide and narrow. */
  async audit(name) {
    await page.evaluate(require("axe-core").source);
    for (const { name: look, colorScheme, ...size } of LOOKS.toReversed()) {
      await page.setViewportSize(size);
      await page.emulateMedia({ colorScheme });
      const { violations } = await page.evaluate("axe.run({ preload: false })");
      for (const { id, impact, nodes } of violations) {
        if (["serious", "critical"].includes(impact)) faults.push(`${name}, ${look}: ${id} in ${nodes[0].html}`);
      }
      if (await page.evaluate("document.documentElement.scrollWidth > innerWidth")) faults.push(`${name}, ${look}: too wide`);
      if (screenshots) await page.screenshot({ path: `${screenshots}/${name}-${look}.png`, fullPage: true });
    }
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
