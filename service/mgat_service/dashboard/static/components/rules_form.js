// The form that edits a placement's rules.

// Values are comma-separated. A value with a comma, a quote or surrounding whitespace is quoted as in CSV.
const formatValues = (values) =>
  values.map(String).map((text) =>
    (/[,"]|^\s|\s$|^$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text)).join(", ");
const parseValues = (text) =>
  [...text.matchAll(/"((?:[^"]|"")*)"|[^,\s](?:[^,]*[^,\s])?/g)]
    .map(([match, quoted]) => quoted?.replaceAll('""', '"') ?? match);

function createConditionEditor(attributes, [name, operator, value]) {
  const attributeSelect = renderSelect(toOptions(includeValue(attributes, name)), name);
  const formattedValue = Array.isArray(value) ? formatValues(value) : value;
  const operand = createElement("input", { required: true, step: "any", value: formattedValue });
  const operandField = renderField("Value", operand);
  const updateOperand = () => {
    operand.type = ["min", "max"].includes(operatorSelect.value) ? "number" : "text";
    operand.placeholder = operand.type === "text" ? "red, blue" : "";
    operand.disabled = operandField.hidden = ["same", "differs"].includes(operatorSelect.value);
  };
  const operatorSelect = renderSelect([...OPERATOR_LABELS], operator, { change: updateOperand });
  updateOperand();
  const readValue = () => {
    if (operand.disabled) return [attributeSelect.value, "same", operatorSelect.value === "same"];
    return [attributeSelect.value, operatorSelect.value,
      operand.type === "number" ? operand.valueAsNumber : parseValues(operand.value)];
  };
  return createEditor(renderRow(renderField("Attribute", attributeSelect), renderField("Test", operatorSelect),
    operandField), readValue);
}

function createFilterEditor(attributes, filter) {
  const listEditor = createListEditor("condition", listConditions(filter),
    (condition) => createConditionEditor(attributes, condition));
  const readValue = () => {
    const conditions = new Map();
    for (const [name, operator, value] of listEditor.readValue()) {
      if (operator in (conditions.get(name) ?? {})) {
        throw new Error(`${name} has the same test twice. Join the two into one.`);
      }
      conditions.set(name, { ...conditions.get(name), [operator]: value });
    }
    return Object.fromEntries(conditions);
  };
  const addCondition = () => listEditor.addEntry([attributes.includes("brand") ? "brand" : attributes[0], "any", []]);
  return createEditor(createElement("div", {}, listEditor,
    renderButton("Add a condition", addCondition, "link-button")), readValue);
}

function createBoostEditor(attributes, boost) {
  const filterEditor = createFilterEditor(attributes, boost.filter);
  const factor = renderNumberInput(boost.factor, { min: 0, step: "any" });
  return createEditor(createElement("div", {}, renderRow(renderField("Factor", factor)), filterEditor),
    () => ({ filter: filterEditor.readValue(), factor: factor.valueAsNumber }));
}

function createPinEditor(pin) {
  const renderTimeInput = (value) =>
    createElement("input",
      { type: "datetime-local", step: "any", value: value && new Date(value).toISOString().slice(0, 19) });
  const [from, until] = [renderTimeInput(pin.from), renderTimeInput(pin.until)];
  const item = createElement("input", { value: pin.item, required: true });
  const position = renderNumberInput(pin.position, { min: 1, max: 1000 });
  return createEditor(
    renderRow(renderField("Item id", item), renderField("Position", position), renderField("From (UTC)", from),
      renderField("Until (UTC)", until)),
    () => ({
      item: item.value,
      position: position.valueAsNumber,
      from: from.value || undefined,
      until: until.value || undefined,
    }));
}

// Keys of `rules` that have no control are preserved.
function createRulesEditor(serving, rules) {
  const attributes = [...serving.attributes, "item_id"];
  const renderOptionalSelect = (values, selectedValue, formatName) =>
    renderSelect([["", "Default"], ...toOptions(includeValue(values, selectedValue), formatName)], selectedValue);
  const updateModels = (selectedValue) => {
    const models = serving.models_by_kind[kindSelect.value];
    setChildren(modelSelect, [...renderOptionalSelect(models, undefined, getModelName).options]);
    modelSelect.value = models.includes(selectedValue) ? selectedValue : "";
  };
  const kindSelect = renderSelect(toOptions([...KIND_DESCRIPTIONS.keys()]), rules.kind,
    { change: () => updateModels(modelSelect.value) });
  const lengthInput = renderNumberInput(rules.k ?? 10, { min: 1, max: 1000 });
  const diversity = renderNumberInput(rules.diversity ?? 0, { min: 0, max: 1, step: "any" });
  const modelSelect = renderOptionalSelect(serving.models_by_kind[rules.kind], rules.model, getModelName);
  const behaviorSelect = renderOptionalSelect(serving.behaviors, rules.behavior, getEventName);
  const variants = createBooleanEditor(rules.one_per_group, "Only the best", "All");
  const fatigue = createBooleanEditor(rules.fatigue, "Move down each session", "Stay", "Default (stay)");
  const fields = createElement("input", { value: formatValues(rules.fields ?? []), placeholder: "title, price" });
  const exclude = createElement("input", { value: formatValues(rules.exclude ?? []), placeholder: "cart, view" });
  const filterEditor = createFilterEditor(attributes, rules.filter ?? {});
  const boosts = createListEditor("boost", rules.boost ?? [], (boost) => createBoostEditor(attributes, boost));
  const pins = createListEditor("pin", rules.pin ?? [], createPinEditor);
  const renderFieldset = (title, description, ...content) =>
    createElement("fieldset", {}, createElement("legend", {}, title), renderNote(description), content);

  const node = createElement("div", {},
    renderRow(renderField("Kind", kindSelect), renderField("Length", lengthInput),
      renderField("Diversity (0 to 1)", diversity), renderField("Variants", variants)),
    renderFieldset("Filter",
      "Only items that meet every condition are listed. “The item” is the one that the list is about.",
      filterEditor),
    renderFieldset("Boosts", "A factor of 2 lifts the 20th item to 10th. One of 0.5 sinks it to 40th.", boosts,
      renderButton("Add a boost", () => boosts.addEntry({ filter: { [attributes[0]]: [] }, factor: 2 }),
        "link-button")),
    renderFieldset("Pins", "A pinned item takes its position, unless it is sold out, filtered out or hidden.", pins,
      renderItemSearch("Pin an item", (item) => pins.addEntry({ item, position: pins.children.length + 1 }))),
    renderDetails("More", renderRow(renderField("Model", modelSelect), renderField("Behaviour", behaviorSelect),
      renderField("Ignored items", fatigue),
      renderField("Hide items with these events", exclude), renderField("Fields in each entry", fields))));

  return createEditor(node, () => omitEmptyRules({
    ...rules,
    kind: kindSelect.value,
    k: lengthInput.valueAsNumber,
    diversity: diversity.valueAsNumber,
    model: modelSelect.value,
    behavior: behaviorSelect.value,
    one_per_group: variants.readValue(),
    fatigue: fatigue.readValue(),
    fields: parseValues(fields.value),
    exclude: parseValues(exclude.value),
    filter: filterEditor.readValue(),
    boost: boosts.readValue(),
    pin: pins.readValue(),
  }));
}

const omitEmptyRules = (rules) =>
  Object.fromEntries(Object.entries(rules)
    .filter(([, value]) => !['""', "0", "[]", "{}"].includes(JSON.stringify(value))));
