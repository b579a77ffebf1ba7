// The storefront screen: a user's list, history and item explanations.

function renderStorefrontScreen() {
  return [
    renderHeading("Storefront", "What does this shopper see, and why? Nothing you look at here counts as served."),
    createServingPanel(renderStorefront),
  ];
}

function getListRequest() {
  const urlParams = getUrlParams();
  return {
    placement: urlParams.get("placement") ?? "for-you",
    user: urlParams.get("user"),
    item: urlParams.getAll("item"),
    behavior: urlParams.get("behavior"),
    model: urlParams.get("model"),
    exclude: urlParams.getAll("exclude"),
  };
}

const requiresAnchorItems = (kind) => kind === "similar" || kind === "cart";

function renderStorefront(serving) {
  const explanationPanel = createPanel(() => renderExplanation(getListRequest(), getUrlParams().get("why")),
    { isLazy: !getUrlParams().has("why") });
  const explainItem = async (candidate) => {
    pushUrlParams({ why: candidate });
    await explanationPanel.reloadContent({ clearFirst: true });
    explanationPanel.scrollIntoView({ block: "nearest" });
  };
  const showList = (changes) => {
    pushUrlParams({ ...changes, why: null });
    explanationPanel.clearContent();
    listPanel.reloadContent({ clearFirst: true });
  };
  const listPanel = createPanel(async () => {
    const listRequest = getListRequest();
    const kind = serving.placements[listRequest.placement];
    if (kind === "similar" && !listRequest.item.length) {
      return renderCard("Choose an item", renderNote("This list is about an item. Find one above by its title."));
    }
    const response = await callApi("dashboard/storefront", "POST", listRequest);
    const userLabel = listRequest.user === null ? "a new visitor" : `user ${listRequest.user}`;
    const renderRemoveButton = ({ item }) =>
      renderButton("Remove", () => showList({ item: listRequest.item.filter((id) => id !== item) }), "link-button");
    return createElement("div", { class: listRequest.user !== null && "with-sidebar" },
      renderCard(`“${listRequest.placement}” for ${userLabel}`,
        renderNote(KIND_DESCRIPTIONS.get(kind),
          response.model && `. By ${getModelName(response.model)}, for ${getEventName(response.behavior)}s`, "."),
        response.arm && renderArmNote(response.arm),
        response.about.map((item) => renderItemRow(item, "The list is about this. ", renderRemoveButton(item))),
        renderImageToggle([...response.items, ...response.history], listPanel.reloadContent),
        renderItemGrid(response.items, ({ item }) => renderButton("Why?", () => explainItem(item), "link-button"))),
      listRequest.user !== null && renderHistoryCard(response));
  });
  return [
    renderRequestCard(serving, showList),
    listPanel,
    renderCard("Why is an item listed, or not?", renderItemSearch("Ask about any item", explainItem), explanationPanel),
  ];
}

const renderArmNote = ({ experiment, name, holdout }) =>
  createElement("p", { class: holdout ? "warning" : "note" },
    `This user is in the arm “${name}” of the experiment `,
    renderLink(experiment, "experiments", { name: experiment }), ". ",
    holdout && "That is a holdout, so they get an empty list. Below is what they would get otherwise.");

function renderRequestCard(serving, showList) {
  const initialRequest = getListRequest();
  const submitRequest = (overrides) => {
    updateModelOptions(model.value);
    const item = requiresAnchorItems(serving.placements[placement.value]) ? getUrlParams().getAll("item") : [];
    const selection = { placement: placement.value, behavior: behavior.value, model: model.value,
      exclude: excludeSelect.value };
    showList({ ...selection, user: user.value, item, ...overrides });
    recentUsersPanel.reloadContent();
  };
  const handleChange = () => submitRequest();
  const defaultOption = ["", "Default"];
  const user = createElement("input", { value: initialRequest.user, placeholder: "A new visitor", maxlength: 256 });
  const placement = renderSelect(toOptions(Object.keys(serving.placements)), initialRequest.placement,
    { change: handleChange });
  const behavior = renderSelect([defaultOption, ...toOptions(serving.behaviors, getEventName)], initialRequest.behavior,
    { change: handleChange });
  const excludeSelect = renderSelect([defaultOption, ["all", "All they touched"], ["none", "Nothing"]],
    initialRequest.exclude[0], { change: handleChange });
  const model = renderSelect([], null, { change: handleChange });
  const updateModelOptions = (selectedModel) => {
    const isTargetBehavior = ["", serving.target].includes(behavior.value);
    const models = (serving.models_by_kind[serving.placements[placement.value]] ?? [])
      .filter((name) => isTargetBehavior || serving.models_for_any_behavior.includes(name));
    setChildren(model, [...renderSelect([defaultOption, ...toOptions(models, getModelName)], selectedModel).options]);
    model.value = models.includes(selectedModel) ? selectedModel : "";
  };
  updateModelOptions(initialRequest.model);

  const selectItem = (id) => {
    if (!requiresAnchorItems(serving.placements[placement.value])) placement.value = "similar";
    const cartItems = serving.placements[placement.value] === "cart" ? getUrlParams().getAll("item") : [];
    submitRequest({ item: [...new Set([...cartItems, id])] });
  };
  const recentUsersPanel = createPanel(() => renderRecentUsers((id) => {
    user.value = id;
    submitRequest();
  }));
  return renderCard("Who is looking, and where",
    renderForm(submitRequest,
      renderRow(renderField("User", user), renderField("Placement", placement), renderField("Behaviour", behavior),
        renderField("Model", model), renderField("Hide", excludeSelect),
        createElement("button", { class: "primary" }, "Show"))),
    recentUsersPanel,
    renderItemSearch("Or start from an item", selectItem));
}

async function renderRecentUsers(onSelect) {
  const renderUserButton = ({ user, events }) =>
    renderButton([user, createElement("small", {}, ` (${formatQuantity(events, "event")})`)], () => onSelect(user));
  return createElement("div", { class: "choices" }, renderNote("Recent users"),
    (await callApi("dashboard/users")).map(renderUserButton));
}

const renderHistoryCard = ({ history, n_events: eventCount }) =>
  renderCard("Their history",
    renderNote(eventCount > history.length && `The latest ${history.length} of `,
      `${formatQuantity(eventCount, "event")}.`),
    createElement("div", { class: "scrollable", tabindex: 0 }, history.map((event) =>
      renderItemRow(event, capitalizeText(getEventName(event.behavior)),
        event.timestamp && [", ", renderTime(event.timestamp)]))));
