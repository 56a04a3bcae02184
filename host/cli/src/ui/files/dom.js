// Builds elements, and updates the page in place. Text only ever becomes text nodes.

/** @typedef {Node | string | number | false | null | undefined} Piece */
/** @typedef {Piece | Piece[]} Content */

const SVG_TAGS = new Set(["svg", "polyline", "rect"]);

/**
 * @param {string} tag
 * @param {Record<string, string | number | false>} attributes
 * @param {Content[]} content
 * @returns {Element}
 */
export function h(tag, attributes, ...content) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, String(value));
  }
  for (const piece of content.flat()) {
    if (piece || piece === 0) element.append(piece instanceof Node ? piece : String(piece));
  }
  return element;
}

/**
 * Gives `shown` the children of `wanted`. What has not changed is left alone, so that focus, a
 * selection and scrolling outlast an update.
 * @param {Node} shown
 * @param {Node} wanted
 */
export function update(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  children.forEach((child, at) => {
    const old = shown.childNodes[at];
    if (!old) {
      shown.appendChild(child);
    } else if (old.nodeName !== child.nodeName) {
      old.replaceWith(child);
    } else if (old instanceof Element && child instanceof Element) {
      updateElement(old, child);
    } else if (old.nodeValue !== child.nodeValue) {
      old.nodeValue = child.nodeValue;
    }
  });
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function updateElement(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown instanceof HTMLInputElement && shown !== document.activeElement) {
    shown.value = shown.defaultValue;
  }
  update(shown, wanted);
}
