// DOM helpers. Strings become text nodes; the content security policy forbids parsing HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
export const DOUBLE_TAP_MS = 600;

/** Usage: `createElement("a.button", {href, onclick}, ...children)`. Null children are skipped. */
export function createElement(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") {
      for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    } else if (key.startsWith("aria-")) element.setAttribute(key, value);
    else if (value != null && value !== false)
      element.setAttribute(key, value === true ? "" : value);
  }
  return setChildren(element, ...rest);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const renderedKeys = new WeakMap();

/** Render only if `state` has changed, so that polling does not interrupt a click or focus. */
export function renderIfChanged(element, state, render) {
  const key = JSON.stringify(state);
  if (renderedKeys.get(element) !== key) setChildren(element, render(state));
  renderedKeys.set(element, key);
}

export function createIcon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS(SVG_NAMESPACE, tag));
  svg.classList.add("icon");
  use.setAttribute("href", `#i-${name}`);
  svg.append(use);
  return svg;
}

export const createIconButton = (label, iconName, onclick) =>
  createElement(
    "button.icon-button",
    { type: "button", "aria-label": label, title: label, onclick },
    createIcon(iconName),
  );

/** Return a click handler that ignores the second tap of a double tap, but never the keyboard. */
export function ignoreDoubleTap(onclick) {
  let previousTapMs = -Infinity;
  return ({ detail: tapCount, timeStamp }) => {
    if (tapCount && timeStamp - previousTapMs < DOUBLE_TAP_MS) return;
    if (tapCount) previousTapMs = timeStamp;
    onclick();
  };
}

export const toCssPercent = (fraction) => `${(100 * fraction).toFixed(3)}%`;
export const createCard = (title, ...children) =>
  createElement("section.card", createElement("h2", title), children);
export const createStatistic = (value, label) =>
  createElement(".statistic", createElement("b", value), createElement("span", label));
export const createDownloadLink = (href, text) =>
  createElement("a.button", { href, download: true }, createIcon("download"), text);

/** Return a single-selection button group. `options` maps each value to its label. */
export function createButtonGroup(label, options, selectedValue, onSelect) {
  const createButton = ([value, text]) =>
    createElement(
      "button",
      { "aria-pressed": value === selectedValue, onclick: () => onSelect(value) },
      text,
    );
  return createElement(
    ".button-group",
    { role: "group", "aria-label": label },
    Object.entries(options).map(createButton),
  );
}
