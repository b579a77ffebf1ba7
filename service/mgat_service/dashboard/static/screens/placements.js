// The placements screen: listing, editing and previewing rules.

function renderPlacementsScreen() {
  const name = getUrlParams().get("name");
  const body = createServingPanel(async (serving) => {
    const placements = toMap(await callApi("placements"));
    return name === null ? renderPlacementList(placements) : renderPlacementEditor(serving, name, placements.get(name));
  });
  if (name === null) {
    return [renderHeading("Placements", "Each is a list at one place in the shop, with your rules."), body];
  }
  return [renderHeading(`Placement “${name}”`, "Change a rule, see what it would cost, and then save it."), body];
}

function renderPlacementList(placements) {
  const rows = [...placements].map(([name, { kind, ...rules }]) => [
    createElement("strong", {}, name),
    KIND_DESCRIPTIONS.get(kind),
    formatRules(rules) || "none",
    renderRow(renderLink("Edit", "placements", { name }), renderLink("See it", "storefront", { placement: name })),
  ]);
  const name = renderNameInput();
  const openNewPlacement = () => location.assign(buildUrl("#placements", { name: name.value }));
  return [
    renderCard("All placements", renderTable(["Name", "Lists", "Rules", ""], rows)),
    renderCard("A new placement",
      renderForm(openNewPlacement, renderRow(renderField("Name", name), createElement("button", {}, "Create")))),
  ];
}

function renderPlacementEditor(serving, name, storedRules) {
  const path = `placements/${encodePathSegment(name)}`;
  const rulesEditor = createRulesEditor(serving, storedRules ?? { kind: "for-you" });
  const actionStatus = createActionStatus();
  const costPanel = createPanel(async () =>
    renderCost(await callApi(`${path}/preview`, "POST", rulesEditor.readValue())), { isLazy: true });
  const examplePanel = createPanel(() => renderExample(name, rulesEditor.readValue()), { isLazy: true });
  const previewRules = () => {
    costPanel.reloadContent({ clearFirst: true });
    examplePanel.reloadContent({ clearFirst: true });
    costPanel.scrollIntoView({ block: "center" });
  };
  const saveRules = () => rulesForm.reportValidity() && actionStatus.runAction(async () => {
    await callApi(path, "PUT", rulesEditor.readValue());
    return "Saved. The next list follows these rules.";
  });
  const experiment = toMap(serving.experiments).get(name);
  const isBuiltIn = KIND_DESCRIPTIONS.has(name);
  const removeLabel = isBuiltIn ? "Reset" : "Delete";
  const removePlacement = async () => {
    const effect = isBuiltIn ? "It goes back to having no rules." : "Pages that ask for it will get an error.";
    if (!await showConfirmDialog(`${removeLabel} “${name}”?`, [effect], removeLabel)) return;
    await actionStatus.runAction(async () => {
      await callApi(path, "DELETE");
      if (actionStatus.isConnected) location.assign("#placements");
    });
  };
  const rulesForm = renderForm(previewRules, rulesEditor,
    renderRow(createElement("button", { class: "primary" }, "Preview the cost"),
      renderButton("Save", saveRules), storedRules && renderButton(removeLabel, removePlacement)));
  rulesForm.addEventListener("input", () => {
    costPanel.clearContent();
    examplePanel.clearContent();
    setChildren(actionStatus);
  });
  return createElement("div", { class: "split-view" },
    renderCard("Rules",
      !storedRules && renderNote("This placement is new. It exists once you save it."),
      experiment && createElement("p", { class: "warning" }, "The experiment ",
        renderLink(experiment, "experiments", { name: experiment }), " is running here. A change would alter its arms. "
          + "Deleting the placement or changing its kind is refused."),
      rulesForm, actionStatus),
    renderCard("What would change",
      renderNote("A preview replays past requests with the saved rules and with yours. It stores nothing."), costPanel,
      examplePanel));
}

function renderCost(preview) {
  const { summary, change, shares, hits_before: hitsBefore, hits_after: hitsAfter } = preview;
  const formatRule = (rule) => (rule.startsWith("{") ? formatFilter(JSON.parse(rule)) : rule);
  const formattedSummary = shares.reduce((text, { rule }) => text.replace(rule, () => `“${formatRule(rule)}”`),
    summary);
  return [
    renderStats([["Places that change", formatPercent(preview.places_changed)],
      ["Hits", `${formatCount(hitsBefore)} → ${formatCount(hitsAfter)}`]]),
    createElement("p", {}, "Change in hits: ", renderLift(change)),
    createElement("p", {}, formattedSummary),
    renderNote("A hit is a listed item that the user went on to choose."),
  ];
}

// Renders the most recent user's list under `rules`, anchored on their last item if the kind needs an anchor.
async function renderExample(placement, rules) {
  const [recentUser] = await callApi("dashboard/users");
  if (!recentUser) return null;
  const item = requiresAnchorItems(rules.kind) ? [recentUser.last_item] : [];
  const { items, about } = await callApi("dashboard/storefront", "POST",
    { placement, user: recentUser.user, item, rules });
  return [
    createElement("h3", {}, `What user ${recentUser.user} would see`,
      about.map((anchor) => `, beside ${getItemTitle(anchor)}`)),
    renderItemGrid(items, () => null),
  ];
}
