// DOM builders. Children are nodes or text, never markup, because ids and titles are untrusted.

const isPresent = (child) => child !== null && child !== undefined && child !== false;
const setChildren = (node, ...children) => node.replaceChildren(...children.flat(Infinity).filter(isPresent));

function createElement(tagName, attributes = {}, ...children) {
  const node = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (isPresent(value)) node.setAttribute(name, value);
  }
  setChildren(node, children);
  return node;
}

const renderNote = (...text) => createElement("p", { class: "note" }, text);
const renderTag = (text, colorClass = "") => createElement("span", { class: `tag ${colorClass}` }, text);
const renderRow = (...children) => createElement("div", { class: "row" }, children);
const renderColumns = (...cards) => createElement("div", { class: "columns" }, cards);
const renderHeading = (title, subtitle) => [createElement("h1", {}, title), renderNote(subtitle)];
const renderCard = (title, ...content) =>
  createElement("section", { "aria-label": title }, createElement("h2", {}, title), content);
const renderDetails = (title, ...content) => createElement("details", {}, createElement("summary", {}, title), content);
const renderButton = (text, onClick, className) =>
  createElement("button", { type: "button", click: onClick, class: className }, text);

// Converts the backtick spans of a server message to <code> elements.
const renderInlineCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));

const renderStats = (pairs) =>
  createElement("dl", {},
    pairs.map(([name, value]) =>
      createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value))));

// On a narrow screen, CSS stacks the cells and shows `data-label` beside each.
function renderTable(columnNames, rows) {
  const renderCell = (content, index) =>
    createElement("td", { "data-label": columnNames[index] }, createElement("div", {}, content));
  return createElement("table", {},
    createElement("thead", {}, createElement("tr", {}, columnNames.map((name) => createElement("th", {}, name)))),
    createElement("tbody", {}, rows.map((cells) => createElement("tr", {}, cells.map(renderCell)))));
}

// `options` is an array of [value, text].
const renderSelect = (options, selectedValue, attributes = {}) =>
  createElement("select", attributes,
    options.map(([value, text]) => createElement("option", { value, selected: value === selectedValue }, text)));

const toOptions = (values, formatName = (value) => value) => values.map((value) => [value, formatName(value)]);

function renderField(name, control) {
  control.setAttribute("aria-label", name);
  return createElement("label", {}, createElement("span", {}, name), control);
}

function renderForm(onSubmit, ...children) {
  const handleSubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return createElement("form", { submit: handleSubmit }, children);
}

function showConfirmDialog(question, consequences, confirmLabel) {
  return new Promise((resolve) => {
    const handleClose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    const dialog = createElement("dialog", { close: handleClose },
      createElement("h2", {}, question),
      consequences.filter(isPresent).map((text) => createElement("p", {}, text)),
      renderRow(renderButton("Cancel", () => dialog.close()),
        renderButton(confirmLabel, () => dialog.close("yes"), "primary")));
    document.querySelector("main").append(dialog);
    dialog.showModal();
  });
}
