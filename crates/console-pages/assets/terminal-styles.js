// xterm.js writes `<style>` elements and `style` attributes, which the content security policy forbids.
// This gives it a document whose elements set the same rules through the CSS object model.

/** @type {Document} */
export const styleSafeDocument = new Proxy(document, {
  get(target, name) {
    const value = name === "createElement" ? createElement : Reflect.get(target, name);
    return typeof value === "function" ? value.bind(target) : value;
  },
});

/** @param {string} tag */
function createElement(tag) {
  if (tag === "style") {
    const sheet = new CSSStyleSheet();
    document.adoptedStyleSheets.push(sheet);
    return Object.defineProperty(document.createElement("template"), "textContent", { set: sheet.replaceSync.bind(sheet) });
  }
  return Object.assign(document.createElement(tag), { setAttribute });
}

/**
 * @this {HTMLElement}
 * @param {string} name
 * @param {string} value
 */
function setAttribute(name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}
