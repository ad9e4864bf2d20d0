// Building elements. A string is always text: nothing here, or anywhere in the console, parses markup.

const SVG = "http://www.w3.org/2000/svg";

/** h("a.button.primary", {href, onclick}, "text", child, [more]). Null and false are left out. */
export const h = (tag, ...rest) => build(tag, (name) => document.createElement(name), rest);
export const svg = (tag, ...rest) => build(tag, (name) => document.createElementNS(SVG, name), rest);

function build(tag, create, rest) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  const { value, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, given] of Object.entries(attributes)) {
    if (given == null || given === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), given);
    else if (key === "style") for (const pair of Object.entries(given)) element.style.setProperty(...pair);
    else element.setAttribute(key, given === true ? "" : given);
  }
  if (classes.length) element.classList.add(...classes);
  fill(element, rest);
  if (value != null) element.value = value; // After its options.
  return element;
}

/** Replaces an element's children. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Loads a page's own style sheet, before the page is shown. */
export const styles = (name) =>
  new Promise((done) => {
    const href = new URL(`css/${name}.css`, import.meta.url);
    document.head.append(h("link", { rel: "stylesheet", href, onload: done, onerror: done }));
  });

let serial = 0;
export const newId = () => `e${++serial}`;

const ICONS = {
  play: "M7 4.5v15l12-7.5z",
  list: "M9 6h11M9 12h11M9 18h11M4.5 6h.01M4.5 12h.01M4.5 18h.01",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  graph: "M9.5 3h5v5h-5zM3 16h5v5H3zM16 16h5v5h-5zM12 8v4M5.5 16v-4h13v4",
  book: "M5 18.5V5a2 2 0 0 1 2-2h12v14H7a2 2 0 0 0 0 4h12M9 7h6",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  plug: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  server: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  building: "M5 21V4h10v17M15 10h4v11M3 21h18M9 8h2M9 12h2M9 16h2",
  layers: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM11.2 12.3 20 3.5M16.5 7l3 3",
  chart: "M4 4v16h16M9 16v-5M13.5 16V8M18 16v-3",
  history: "M3.5 12a8.5 8.5 0 1 0 2.7-6.2L3.5 8.5M3.5 4v4.5H8M12 8v4l3 2",
  power: "M12 3v9M6.5 6.5a8 8 0 1 0 11 0",
  menu: "M4 7h16M4 12h16M4 17h16",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  out: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  plus: "M12 5v14M5 12h14",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  stop: "M6.5 6.5h11v11h-11z",
  step: "M6 5v14l9-7zM18 5v14",
  fork: "M6 3v6a3 3 0 0 0 3 3h6a3 3 0 0 0 3-3V3M12 12v9",
  clip: "M20 11.5l-8 8a5 5 0 0 1-7-7l8.5-8.5a3.3 3.3 0 0 1 4.7 4.7L9.8 17a1.6 1.6 0 0 1-2.3-2.3L15 7.2",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l4.5 4.5",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  edit: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19z",
  tool: "M14.5 4a5 5 0 0 0-4.6 6.9L3.5 17.3l3.2 3.2 6.4-6.4A5 5 0 0 0 20 9.5l-3 2-3.5-1.5L13 7z",
  spark: "M12 3l2.2 6.8L21 12l-6.8 2.2L12 21l-2.2-6.8L3 12l6.8-2.2z",
  user: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4.5 20.5a7.5 6 0 0 1 15 0",
  alert: "M12 4l9.5 16h-19zM12 10v4.5M12 17.3h.01",
  chevron: "M9 6l6 6-6 6",
};

export const icon = (name) => svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
