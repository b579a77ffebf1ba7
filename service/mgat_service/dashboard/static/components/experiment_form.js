// The form that starts an experiment.

// An arm overrides rules individually, so rules that only `testedRules` has are reset with null.
const toArmChanges = (rules, testedRules) =>
  ({ ...Object.fromEntries(Object.keys(testedRules).map((rule) => [rule, null])), ...rules });

// Returns a map from each option's label to the arm's changes.
function listArmChoices(serving, versions, placements, testedName) {
  const rules = placements.get(testedName);
  const sameKindPlacements = [...placements].filter(([name, otherRules]) =>
    name !== testedName && otherRules.kind === rules.kind);
  const models = serving.models_by_kind[rules.kind];
  const otherVersions = versions.filter((version) => !version.current && version.verdict !== "broken");
  return new Map([
    ["The placement as it is", {}],
    ["A holdout, without a list", null],
    ...sameKindPlacements.map(([name, otherRules]) => [`The rules of “${name}”`, toArmChanges(otherRules, rules)]),
    ...models.map((model) => [`The model ${getModelName(model)}`, { model }]),
    ...otherVersions.map(({ id }) => [`Version ${id}`, { version: id }]),
  ]);
}

function renderExperimentForm(serving, versions, placements) {
  const getChoices = () => listArmChoices(serving, versions, placements, placementSelect.value);
  const createArmEditor = ([initialName, index]) => {
    const name = Object.assign(renderNameInput(), { value: initialName });
    const labels = [...getChoices().keys()];
    const choiceSelect = renderSelect(toOptions(labels), labels[index]);
    return createEditor(renderRow(renderField("Arm", name), renderField("Gets", choiceSelect)),
      () => [name.value, getChoices().get(choiceSelect.value)]);
  };
  let arms;
  const container = createElement("div");
  const resetArms = () =>
    setChildren(container, arms = createListEditor("arm", [["control", 1], ["mgat", 0]], createArmEditor));
  const idlePlacement = [...placements.keys()].find((placementName) =>
    !Object.hasOwn(serving.experiments, placementName));
  const placementSelect = renderSelect(toOptions([...placements.keys()]), idlePlacement, { change: resetArms });
  resetArms();

  const [name, actionStatus] = [renderNameInput(), createActionStatus()];
  const startExperiment = () => actionStatus.runAction(async () => {
    const design = { placement: placementSelect.value, arms: Object.fromEntries(arms.readValue()) };
    if (Object.keys(design.arms).length < arms.children.length) throw new Error("Give each arm a name of its own.");
    // Objects order integer-like keys first, which would change the baseline (the first arm).
    if (Object.keys(design.arms).some((arm, index) => arm !== arms.readValue()[index][0])) {
      throw new Error("Put a letter in each arm's name.");
    }
    await callApi(`experiments/${encodePathSegment(name.value)}`, "PUT", design);
    if (actionStatus.isConnected) location.assign(buildUrl("#experiments", { name: name.value }));
  });
  return [
    renderNote("Users are split evenly between the arms, and each arm is compared with the first. To test other rules, "
      + "save them as a new ", renderLink("placement", "placements"), " of the same kind."),
    renderForm(startExperiment,
      renderRow(renderField("Name", name), renderField("Placement", placementSelect)),
      container,
      renderButton("Add an arm", () => arms.addEntry(["", 0]), "link-button"),
      renderRow(createElement("button", { class: "primary" }, "Start"))),
    actionStatus,
  ];
}
