// xterm.js writes `<style>` elements and `style` attributes, which the content security policy forbids.
// This makes the page's new elements set the same rules through the CSS object model.

const createPlain = document.createElement.bind(document);

export function allowStyles() {
  Object.assign(document, { createElement });
}

/** @param {string} tag */
function createElement(tag) {
  if (tag === "style") {
    const sheet = new CSSStyleSheet();
    document.adoptedStyleSheets.push(sheet);
    return Object.defineProperty(createPlain("template"), "textContent", { set: sheet.replaceSync.bind(sheet) });
  }
  return Object.assign(createPlain(tag), { setAttribute });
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
