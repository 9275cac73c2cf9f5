// Makes and finds elements. A string child becomes a text node, so a name from a profile is never parsed as markup.
"use strict";

/** @typedef {Record<string, string | number>} Attributes */

/** @type {<T extends Element>(node: T, attributes: Attributes, children: (Node | string)[]) => T} */
const fillElement = (node, attributes, children) => {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.append(...children);
  return node;
};

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => HTMLElement} */
const element = (tag, attributes = {}, ...children) => fillElement(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => SVGElement} */
const svgElement = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/**
 * Parses the JSON that the page embeds under `id`.
 * @type {(id: string) => any}
 */
const readData = (id) => JSON.parse(byId(id).textContent);

/** @type {(value: number, low: number, high: number) => number} */
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * Runs the action of a pressed key in place of the browser's. The browser keeps its shortcuts with Ctrl, Alt and Meta.
 * @param {Element} target
 * @param {Record<string, () => void>} actions By the name of the key.
 */
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.altKey || event.metaKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/**
 * Scrolls `container`, and not the page, just enough to show the pixels from `top` to `bottom` of its content.
 * @type {(container: Element, top: number, bottom: number) => void}
 */
const scrollWithin = (container, top, bottom) => {
  container.scrollTop = clamp(container.scrollTop, bottom - container.clientHeight, top);
};
