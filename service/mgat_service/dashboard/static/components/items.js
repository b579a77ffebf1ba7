// Item rendering and search by title.

const MAX_MATCHES = 8;
const getItemTitle = (item) => item.title ?? `Item ${item.item}`;
const hasRemoteImage = (item) => /^https?:\/\//i.test(item.image ?? "");
const mayLoadRemoteImages = () => localStorage.getItem("pictures") === "yes";

function renderItemImage(item) {
  const placeholder = createElement("span", { class: "item-image", "aria-hidden": "true" }, [...getItemTitle(item)][0]);
  const canLoad = item.image?.startsWith("data:image/") || (hasRemoteImage(item) && mayLoadRemoteImages());
  if (!canLoad) return placeholder;
  return createElement("img",
    { class: "item-image", alt: "", src: item.image, error: ({ target }) => target.replaceWith(placeholder) });
}

// Images from other hosts are loaded only after the user opts in.
function renderImageToggle(items, onToggle) {
  const handleChange = ({ target }) => {
    localStorage.setItem("pictures", target.checked ? "yes" : "no");
    onToggle();
  };
  return items.some(hasRemoteImage) && createElement("label", { class: "checkbox" },
    createElement("input", { type: "checkbox", checked: mayLoadRemoteImages(), change: handleChange }),
    "Load pictures from the addresses in the catalogue");
}

const renderItemRow = (item, ...details) =>
  createElement("div", { class: "item-row" }, renderItemImage(item),
    createElement("div", {}, getItemTitle(item), renderNote(details)));

// `renderExtra` returns additional content for an item's tile.
function renderItemGrid(items, renderExtra) {
  if (!items.length) return createElement("p", {}, "The list is empty: no item is of this kind and passes the rules.");
  return createElement("ol", { class: "item-grid" }, items.map((item) =>
    createElement("li", { "data-item": item.item },
      renderItemImage(item),
      createElement("strong", {}, getItemTitle(item)),
      renderNote(item.price !== null && `${formatMoney(item.price)} · `, `id ${item.item}`),
      createElement("p", { class: "reason" }, formatReason(item.reason)),
      renderExtra(item))));
}

// Pages through the catalogue while `isCurrentQuery()` holds. An exact id match comes first.
async function findItems(query, isCurrentQuery) {
  const exactMatches = await callApi(buildUrl("items", { item_id: query }));
  const matchesById =
    new Map(exactMatches.map((entry) => [entry.item_id, { item: entry.item_id, title: entry.title }]));
  let after = "";
  while (after !== null && matchesById.size < MAX_MATCHES && isCurrentQuery()) {
    const page = await callApi(buildUrl("dashboard/items", { title: query, after }));
    for (const match of page.items) matchesById.set(match.item, match);
    after = page.next;
  }
  return [...matchesById.values()];
}

// `onSelect` is called with the selected item id.
function renderItemSearch(label, onSelect) {
  let debounceTimer;
  const createSelectHandler = (id) => () => {
    searchInput.value = "";
    matchesPanel.clearContent();
    onSelect(id);
  };
  const matchesPanel = createPanel(async () => {
    const query = searchInput.value.trim();
    const foundItems = await findItems(query, () => searchInput.isConnected && searchInput.value.trim() === query);
    return createElement("div", { class: "choices" },
      foundItems.map((match) => renderButton([getItemTitle(match), createElement("small", {}, ` id ${match.item}`)],
        createSelectHandler(match.item))),
      !foundItems.length && [renderNote("No title has those words."),
        renderButton(`Use “${query}” as an id`, createSelectHandler(query))]);
  }, { isLazy: true });
  const handleInput = () => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() =>
      (searchInput.value.trim() ? matchesPanel.reloadContent() : matchesPanel.clearContent()), 200);
  };
  const handleKeydown = (event) => event.key === "Enter" && event.preventDefault();
  const searchInput = createElement("input",
    { type: "search", placeholder: "Title or id", maxlength: 256, input: handleInput, keydown: handleKeydown });
  return createElement("div", { class: "search" }, renderField(label, searchInput), matchesPanel);
}
