// Form controls. An editor is a node whose `readValue()` returns a JSON value.

const createEditor = (node, readValue) => Object.assign(node, { readValue });
const renderNumberInput = (value, limits) =>
  createElement("input", { type: "number", required: true, value, ...limits });
const includeValue = (values, value) => [...new Set([...values, value].filter(isPresent))];

function createBooleanEditor(value, trueLabel, falseLabel, defaultLabel = "Default") {
  const node = renderSelect([["", defaultLabel], ["true", trueLabel], ["false", falseLabel]], String(value));
  return createEditor(node, () => node.value && node.value === "true");
}

// An editable list with one `createValueEditor(value)` per element of `values`.
function createListEditor(noun, values, createValueEditor) {
  const dispatchInput = () => listEditor.dispatchEvent(new Event("input", { bubbles: true }));
  const createEntry = (value) => {
    const valueEditor = createValueEditor(value);
    const removeEntry = () => {
      node.remove();
      dispatchInput();
    };
    const node = createEditor(createElement("div", { class: "entry" }, valueEditor,
      renderButton(`Remove ${noun}`, removeEntry, "link-button")), valueEditor.readValue);
    return node;
  };
  const listEditor = createEditor(createElement("div", {}, values.map(createEntry)),
    () => [...listEditor.children].map((entry) => entry.readValue()));
  listEditor.addEntry = (value) => {
    listEditor.append(createEntry(value));
    dispatchInput();
  };
  return listEditor;
}

const renderNameInput = () =>
  createElement("input",
    { required: true, pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}", title: "Letters, digits, - _ and ." });
