// Access to the page's elements, timers and visibility.

export const getElement = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const waitForVisibilityChange = () =>
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));

/** Users' text stays text: nothing in the page is parsed as HTML. */
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text; // screen readers announce each write
  return element;
}

export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}
