// Elements and controls. Text only ever enters the page as text nodes, so no markup in it can act.

/** An element: `h("a.quiet", {href}, "text", child)`. Children that are null, false or "" are left out. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

function table(header, rows, name = "table") {
  const heads = header.map((title) => (title?.tagName === "TH" ? title : h("th", { scope: "col" }, title)));
  return h("div.scroll", h(name, h("thead", h("tr", heads)), h("tbody", rows)));
}

function notice(kind, ...children) {
  return h(`p.notice.${kind}`, h("strong", { bad: "▲ ", warn: "! ", info: "" }[kind]), children);
}

/** A labelled menu of `[value, text]` pairs. */
function menu(label, options, chosen, onchange) {
  const select = h(
    "select",
    { "aria-label": label, onchange: () => onchange(select.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  return h("label", h("span", label), select);
}

function searchBox(label, value, onchange) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && onchange(input.value), 150);
  };
  const input = h("input", { type: "search", value, oninput, "aria-keyshortcuts": "/" });
  return h("label.grow", h("span", label), input);
}

/** Fill an element with what a promise gives, or with why it failed. Of several, only the latest counts. */
function later(element, promise) {
  element.awaited = promise;
  element.setAttribute("aria-busy", "true");
  const settle = (content) => {
    if (element.awaited === promise) fill(element, content).removeAttribute("aria-busy");
  };
  promise.then(settle, (error) => settle(notice("warn", error.message)));
  return element;
}

/** A long list, a page at a time. `draw` gives the nodes for some of the items, or a promise of them. */
function paged(items, size, draw, { page = 1, onturn = () => {} } = {}) {
  const pages = Math.max(1, Math.ceil(items.length / size));
  const body = h("div");
  const number = h("input", { type: "number", min: 1, max: pages, onchange: () => turn(number.value) });
  const step = (text, by) => h("button", { type: "button", onclick: () => turn(page + by) }, text);
  const [back, on] = [step("← Previous page", -1), step("Next page →", 1)];
  const show = (wanted) => {
    number.value = page = Math.min(pages, Math.max(1, Math.trunc(wanted) || 1));
    back.ariaDisabled = page === 1;
    on.ariaDisabled = page === pages;
    later(body, Promise.resolve(items.slice((page - 1) * size, page * size)).then(draw));
  };
  const turn = (wanted) => {
    show(wanted);
    onturn(page);
    if (body.getBoundingClientRect().top < 0) body.scrollIntoView();
  };
  show(page);
  return [body, pages > 1 && h("div.pager", back, h("label", "Page ", number, ` of ${count(pages)}`), on)];
}
